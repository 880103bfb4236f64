"""`--secret NAME@HOST`: any variable, as a placeholder."""

from flar.adapters.credentials.ca import CertificateAuthority
from flar.domain import environment
from flar.domain.credentials import SECRET, Credential, Destination, is_local, parse_secret
from flar.domain.errors import UsageError
from flar.domain.masking import reachable
from flar.domain.plan import PlanFragment
from flar.domain.run import Run
from flar.domain.workspace import Host


class SecretPlanner:
    def __init__(self, host: Host, ca: CertificateAuthority) -> None:
        self._host, self._ca = host, ca

    def plan(self, run: Run) -> PlanFragment:
        policy = run.policy
        if not policy.secrets:
            return PlanFragment()
        requested = environment.requested(self._host.environ, policy.env)
        environ = {**self._host.environ, **{each.name: each.value for each in requested}}
        bound: dict[str, tuple[Destination, ...]] = {}
        for name, targets in map(parse_secret, policy.secrets):
            bound[name] = (*bound.get(name, ()), *targets)
        credentials, variables, notices = [], [], []
        for name, targets in bound.items():
            if not (value := environ.get(name, "").strip()):
                notices.append(f"--secret {name}: there is no such variable. Export it first.")
                continue
            if not value.isprintable():
                raise UsageError(f"--secret {name}: no header can hold its value. Use --env.")
            usable = reachable(targets, policy.network)
            if usable != targets:
                notices.append(
                    f"--secret {name}: with -network host, flar does not see requests to this "
                    "machine. Use -allow-port instead, or --env."
                )
            closed = {each.port for each in usable if is_local(each)} - set(policy.allow_ports)
            notices += [f"--secret {name}: to reach it, add -allow-port {port}." for port in closed]
            key = self._ca.placeholder_key
            credentials.append(Credential.of(f"the secret {name}", value, key, usable, SECRET))
            variables.append(environment.Variable(name, credentials[-1].placeholder, SECRET))
        hosts = [each.authority for targets in bound.values() for each in targets]
        return self._ca.fragment(credentials)._replace(
            variables=tuple(variables), hosts=tuple(hosts), notices=tuple(notices)
        )
