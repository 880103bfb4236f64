"""The grants `gh` and `registries`.

Each needs only files and a trusted CA inside, so `flar allow` can add it to a live run. Without
the grant its hosts stay opaque, and a wrapper names the grant when the tool fails.
"""

import json
import os
from collections.abc import Collection
from functools import partial

from flar.adapters.credentials import tool_settings
from flar.adapters.credentials.ca import CertificateAuthority
from flar.adapters.credentials.keyring.reader import KeyringReader
from flar.adapters.credentials.tool_settings import Read
from flar.adapters.host.view import View
from flar.adapters.linux.safefs import resolve_links
from flar.adapters.state.writable import was_ever_writable, writable_roots
from flar.domain.credentials import Credential, Shape, destination, is_local
from flar.domain.errors import KeyringError
from flar.domain.masking import reachable
from flar.domain.paths import within_any
from flar.domain.plan import PlanFragment, PrivateFile, Step, private_folder, wrapper_folder
from flar.domain.run import Run
from flar.domain.workspace import Host

GRANTS = ("gh", "registries")
_UNTRUSTED = (
    "{} is not used, since it is in, or leads through, a folder that a sandbox could write. "
    "Check it, and put a copy in its place that is outside any project."
)
_WRAPPER = """\
#!/bin/sh
# flar: names the grant that {program} may lack.
here=${{0%/*}} real=
set -f; IFS=:
for folder in $PATH; do
    if [ ! "$folder" -ef "$here" ] && [ -x "$folder/{program}" ] && [ ! -d "$folder/{program}" ]; then
        real=$folder/{program}; break
    fi
done
[ "$real" ] || {{ echo "{program}: not found" >&2; exit 127; }}
[ -e "$here/../granted-{grant}" ] && exec "$real" "$@"
case ${{1-}} in {commands}) ;; *) exec "$real" "$@" ;; esac
"$real" "$@"
status=$?
{test} && echo 'flar: {problem}. To use yours, run on the host: flar allow --grant {grant}' >&2
exit $status
"""  # noqa: E501


class ToolGrants:
    def __init__(self, host: Host, keyring: KeyringReader, ca: CertificateAuthority) -> None:
        self._host, self._keyring, self._ca = host, keyring, ca

    def plan(self, run: Run) -> PlanFragment:
        if run.kind == "gate":
            return PlanFragment()
        grants = [grant for grant in GRANTS if grant in run.policy.grants]
        wrappers = self._wrappers(run, grants)
        if not (grants or wrappers):
            return PlanFragment()
        fragment = self.granted(run, grants)
        return fragment._replace(files=(*fragment.files, *wrappers))

    def granted(self, run: Run, grants: Collection[str]) -> PlanFragment:
        untrusted: list[str] = []
        read, steps, parts = self._reader(run, untrusted), list[Step](), []
        if "gh" in grants:
            parts.append(self._gh(read, steps))
        if "registries" in grants:
            parts.append(self._registries(run, read))
        credentials = [
            each._replace(destinations=reachable(each.destinations, run.policy.network))
            for part in parts
            for each in part.credentials
        ]
        fragment, private = self._ca.fragment(credentials), private_folder(self._host.home)
        marks = (PrivateFile(f"{private}/granted-{g}", b"", f"--grant {g}") for g in grants)
        return fragment._replace(
            files=(*(file for part in parts for file in part.files), *marks),
            mirrors=tuple(name for part in parts for name in part.mirrors),
            vendor_hosts=tuple(t.authority for each in credentials for t in each.destinations),
            authorities=tuple(bundle for part in parts for bundle in part.authorities),
            notices=(
                *(_UNTRUSTED.format(path) for path in dict.fromkeys(untrusted)),
                *(notice for part in parts for notice in part.notices),
            ),
            steps=(*steps, *fragment.steps),
        )

    def _reader(self, run: Run, untrusted: list[str]) -> Read:
        """A file that a sandbox could write must not choose where a token goes."""
        writable = writable_roots(run.workspace, run.policy)
        view = View(self._host, run.workspace, {})

        def read(path: str, limit: int) -> bytes | None:
            links, real = resolve_links(path)
            steps = (real, *dict(links))
            if any(within_any(s, writable) for s in steps) or was_ever_writable(self._host, steps):
                untrusted.extend([path] if os.path.exists(path) else [])
                return None
            return view.read(path, limit)

        return read

    def _gh(self, read: Read, steps: list[Step]) -> PlanFragment:
        from flar.adapters.credentials import github_cli

        from_keyring, flag = partial(self._keyring.read_or_unlock, steps), "--grant gh"
        try:
            account = github_cli.find_account(self._host, "", read, from_keyring)
        except KeyringError as error:
            return PlanFragment(notices=(f"{flag}: {error}, so gh has no login.",))
        if account is None:
            return PlanFragment(notices=(f"{flag}: gh has no login. Run `gh auth login` first.",))
        name, user, token, protocol = account
        targets = (
            [destination(f"https://{part}.{name}") for part in ("api", "uploads")]
            if tool_settings.is_hosted(name)
            else [destination(f"https://{name}", ("/api/*",))]
        )
        what = f"all the rights of {user or 'your account'} on {name}"
        key, shape = self._ca.placeholder_key, Shape(github_cli.PREFIX)
        made = Credential.of(what, token, key, tuple(filter(None, targets)), flag, shape)
        login = {"oauth_token": made.placeholder}
        entry = {**login, "git_protocol": protocol or "https"}
        named = {"user": user, "users": {user: login}} if user else {}
        folder, hosts = f"{self._host.home}/.config/gh", {name: {**entry, **named}}
        return PlanFragment(
            credentials=(made,),
            files=(
                PrivateFile(f"{folder}/hosts.yml", json.dumps(hosts).encode(), flag),
                PrivateFile(f"{folder}/config.yml", b'version: "1"\n', flag),
            ),
            mirrors=tuple(target.authority for target in made.destinations),
        )

    def _registries(self, run: Run, read: Read) -> PlanFragment:
        from flar.adapters.credentials import registry_files

        own = self._ca.fragment(()).ca_certificate
        fragment = registry_files.for_the_sandbox(self._host, read, self._ca.placeholder_key, own)
        targets = filter(None, (destination(f"https://{each}") for each in fragment.mirrors))
        ports = {target.port for target in targets if is_local(target)}
        notices = [
            f"--grant registries: a mirror is on this machine. It needs -allow-port {port}, "
            "and for its token a mode other than -network host."
            for port in sorted(ports)
            if port not in run.policy.allow_ports or run.policy.network == "host"
        ]
        if not fragment.files:
            notices.append("--grant registries: npm, pip, uv and Cargo have no mirror or token.")
        return fragment._replace(notices=tuple(notices))

    def _wrappers(self, run: Run, granted: Collection[str]) -> list[PrivateFile]:
        """Only for tools that the user has, and has set up."""
        host, read, wanted = self._host, View(self._host, run.workspace, {}).read, []
        if "gh" not in granted and tool_settings.may_have_login(host):
            # gh ends with 4 when it has no login, and `gh auth` with 1.
            test = '[ $status = 4 ] || [ "$status ${1-}" = "1 auth" ]'
            wanted += self._wrapper("gh", "gh", "*", test, "gh has no login in this sandbox")
        for name, tool in tool_settings.tools(host).items():
            if "registries" not in granted and tool_settings.is_set_up(tool, host, read):
                problem = f"the mirrors and tokens for {name} stay outside this sandbox"
                for program in tool.programs:
                    test = "[ $status != 0 ]"
                    wanted += self._wrapper(program, "registries", tool.downloads, test, problem)
        return wanted

    def _wrapper(
        self, program: str, grant: str, commands: str, test: str, problem: str
    ) -> list[PrivateFile]:
        """`commands` is a shell's pattern for the subcommands that may need the grant."""
        on_path = self._host.environ.get("PATH", "").split(":")
        if not any(os.access(f"{folder}/{program}", os.X_OK) for folder in on_path):
            return []
        text = _WRAPPER.format(
            program=program, grant=grant, commands=commands, test=test, problem=problem
        )
        path = f"{wrapper_folder(self._host.home)}/{program}"
        return [PrivateFile(path, text.encode(), f"names --grant {grant}", 0o700)]
