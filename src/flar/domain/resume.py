"""The command that resumes a session in the sandbox."""

import re
import shlex

from flar.domain.agent import Profile
from flar.domain.run import Run, for_the_record

_AGENT_FLAGS = ("m", "agent")
_ESCAPE_SEQUENCE = r"\x1b\[[0-?]*[ -/]*[@-~]"
_PRINTED_ID = r"[ =]+([A-Za-z0-9][A-Za-z0-9_-]{23,127})"


def arguments(profile: Profile, id: str) -> list[str]:
    return [word.replace("{id}", id) for word in profile.history.resume]


def printed_id(profile: Profile, output: bytes) -> str:
    """The id in the last resume command that the agent printed; empty if there is none."""
    flag = profile.history.resume[0].partition("=")[0]
    text = re.sub(_ESCAPE_SEQUENCE, " ", output.decode(errors="replace"))
    found = re.findall(rf"{re.escape(profile.command)} .*?{re.escape(flag)}{_PRINTED_ID}", text)
    return str(found[-1]) if found else ""


def command(profile: Profile, run: Run, id: str, cwd: str) -> str:
    """For a shell in `cwd`, where the run was started. It is stored, so it has no --env value."""
    words = ["flar", *for_the_record(run).flags]
    names = {word.lstrip("-").partition("=")[0] for word in run.flags if word.startswith("-")}
    if names.isdisjoint(_AGENT_FLAGS):
        words[1:1] = ["-m", profile.name]
    if run.workspace.start != cwd:
        words.append(run.workspace.spelled)
    return shlex.join([*words, "--", *arguments(profile, id)])
