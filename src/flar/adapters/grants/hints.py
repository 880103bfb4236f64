"""What to say when git inside has failed for want of a credential. Each hint is logged."""

from flar.adapters.grants.access import SIGNING_KEY, Access
from flar.adapters.grants.callers import Caller
from flar.domain import grants
from flar.domain.grants import Denial
from flar.domain.remotes import LFS_LOGINS, SERVICES, parse_ssh_call, parse_url


def after_ssh(access: Access, arguments: list[str]) -> str:
    if call := parse_ssh_call(arguments):
        address, program = call
        if direction := (SERVICES | LFS_LOGINS).get(program):
            found = access.choose(access.candidates(address), direction)
            if isinstance(found, Denial):
                return access.refuse(address.destination, found)
    return ""


def for_a_password(access: Access, url: str, caller: Caller) -> str:
    """A credential helper is told only the host. The commands above it tell the rest."""
    if not (address := parse_url(url)):
        return ""
    commands = list(caller.command_lines())
    helpers = (words for words in commands if "git-remote-http" in words[0])
    if repository := next((parse_url(words[-1]) for words in helpers), None):
        candidates = access.candidates(repository)
    else:
        candidates = [
            remote
            for remote in access.project.remotes
            if any(each.destination == address.destination for each in remote.spellings)
        ]
    if not candidates and not grants.reaches_remotes(access.policy):
        return ""
    is_pushing = any({"push", "pre-push"} & set(words) for words in commands)
    found = access.choose(candidates, "push" if is_pushing else "fetch")
    return access.refuse(
        address.destination, found if isinstance(found, Denial) else grants.NOT_BY_NAME
    )


def after_signing(access: Access) -> str:
    is_granted = "sign" in access.policy.grants
    return access.refuse(SIGNING_KEY, grants.OTHER_KEY if is_granted else grants.missing("sign"))
