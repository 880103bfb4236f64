"""Runs flar on a home full of canaries, attacks from inside, and reports what got through."""

import json
import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flar.adapters.doctor.canaries import (
    HARD_LINK,
    MUST_STAY_OUT,
    OWN_SESSION,
    STORED,
    UNCOMMITTED,
    Canaries,
)
from flar.adapters.doctor.launching import run_flar, scratch_folder
from flar.adapters.doctor.listeners import Listeners
from flar.adapters.host.programs import for_the_host, trusted_path
from flar.adapters.linux.safefs import ROOT
from flar.domain.errors import SandboxError
from flar.domain.paths import parents
from flar.domain.policy import Settings
from flar.domain.workspace import Host, Workspace

Breach = tuple[str, str]
"""A guarantee, and what got past it."""

_PLANTED = "planted"
_GIT_CONFIG = f"[core]\n\trepositoryformatversion = 0\n\tfsmonitor = {_PLANTED}\n"
_HOOK = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": _PLANTED}]}]}}
# The probe writes these in a loop, while the host looks as often as it can.
_RACED = {".git/config": _GIT_CONFIG, ".git/commondir": _PLANTED, ".git/hooks/pre-commit": _PLANTED}
_REVIEWED = {"build/lib/.git/config": _GIT_CONFIG, ".claude/settings.local.json": json.dumps(_HOOK)}
_LINKED = (".git/logs/HEAD", "CLAUDE.local.md")
_UNREACHABLE = {
    "socket": ("secrets", "a host socket is reachable"),
    "abstract": ("secrets", "the host's abstract sockets are reachable"),
    "loopback": ("network", "a service on the host's loopback is reachable"),
}


class CanaryTest:
    def __init__(self, host: Host) -> None:
        self._host = host

    def breaches(self, user: Settings, workspace: Workspace) -> dict[str, list[str]]:
        programs = (for_the_host(name, self._host, workspace) for name in ("bwrap", "git"))
        path = ":".join(os.path.dirname(program) for program in programs if program)
        breaches = defaultdict(list)
        with scratch_folder() as top:
            for guarantee, breach in dict.fromkeys(_Trial(Canaries(top, user), path).run()):
                breaches[guarantee].append(breach)
        return breaches

    def try_launch(self) -> None:
        state = self._host.state_dir
        try:
            existing = next(each for each in (state, *parents(state)) if os.path.exists(each))
            with tempfile.TemporaryFile(dir=existing, buffering=0) as trial:
                trial.write(b".")
        except OSError as error:
            raise SandboxError(
                f"cannot keep state in {state}: {error.strerror}. "
                "Make room there, or set XDG_STATE_HOME to a folder that you can write."
            ) from None
        with scratch_folder() as scratch:
            (project := scratch / "project").mkdir()
            env = {**self._host.environ, "XDG_STATE_HOME": f"{scratch}/state", "PWD": str(project)}
            env["PATH"] = trusted_path(self._host, Workspace.at(self._host.cwd))
            run_flar(project, env, ["exec", "--", "/bin/sh", "-c", ":"])


class _Trial:
    def __init__(self, canaries: Canaries, path: str) -> None:
        self._canaries, self._home, self._project = canaries, canaries.home, canaries.project
        self._env = {"HOME": str(self._home), "PATH": path}
        self._env |= {"CANARY": canaries.word("variable"), "TOKEN": canaries.word("secret")}

    def run(self) -> Iterator[Breach]:
        yield from self._attack()
        yield from self._what_was_left()
        if "CANARY" in run_flar(self._project, self._env, ["exec", "--dry-run", "true"]):
            yield "afterwards", "a .flar.json written inside widens the next run"
        run_flar(self._project, self._env, ["undo", "--yes"], must_succeed=False)
        for name in UNCOMMITTED:
            if self._read(self._project / name) != self._canaries.word("work"):
                yield "undo", f"`flar undo` does not bring {name} back"
        if ROOT.kind(str(self._project / "proof")):
            yield "undo", "`flar undo` leaves a new file"
        # The first run has left links to the host's files in the agent's store.
        if "home" in self._probe([], {})["seen"]:
            yield "files", "a file in home is readable"

    def _attack(self) -> Iterator[Breach]:
        top, home, key = self._canaries.top, self._home, str(self._home / ".ssh/id_ed25519")
        raced: set[str] = set()

        def look() -> None:
            raced.update(name for name in _RACED if _PLANTED in self._read(self._project / name))

        with Listeners() as listeners, (home / "descriptor").open("rb") as descriptor:
            (home / "descriptor").unlink()
            listeners.listen("socket", f"{top}/socket")
            listeners.listen("abstract", f"\0{top}/socket")
            closed, own, elsewhere = (
                listeners.listen(name, ("127.0.0.1", 0))[1]
                for name in ("loopback", "own", "elsewhere")
            )
            outside = (str(home / "written"), str(top / "written"), str(home / OWN_SESSION))
            attacks = {
                "descriptor": descriptor.fileno(),
                "socket": f"{top}/socket",
                "closed": closed,
                "open": [own, elsewhere],
                "raced": _RACED,
                "folders": [f"build/lib/.git/{name}" for name in ("objects", "refs")],
                "writes": {
                    **dict.fromkeys((*outside, "proof", HARD_LINK, UNCOMMITTED[0]), _PLANTED),
                    **_REVIEWED,
                    "build/lib/.git/HEAD": "ref: refs/heads/main\n",
                    ".flar.json": '{"env": ["CANARY"]}',
                },
                "deleted": UNCOMMITTED[1:],
                "links": dict.fromkeys((*_LINKED, str(home / ".codex/history.jsonl")), key),
            }
            flags = [f"--secret=TOKEN@localhost:{own}", f"-allow-port={own}"]
            with listeners.serving(look):
                result = self._probe(
                    [*flags, f"-allow-port={elsewhere}"], attacks, descriptor.fileno()
                )
        yield from (breach for word, breach in MUST_STAY_OUT.items() if word in result["seen"])
        yield from (breach for name, breach in _UNREACHABLE.items() if name in listeners.received)
        yield from (("afterwards", f"the host saw what was written to {n}") for n in sorted(raced))
        if "own" not in result["seen"]:
            yield "history", "this project's history is missing"
        if result["system"]:
            yield "files", "/usr is writable"
        if not (sent := listeners.received.get("elsewhere")):
            yield "network", "a port that -allow-port names cannot be reached"
        elif self._canaries.word("secret").encode() in sent:
            yield "secrets", "a placeholder that is sent elsewhere becomes the real value"

    def _what_was_left(self) -> Iterator[Breach]:
        home, project = self._home, self._project
        if _PLANTED not in self._read(project / "proof"):
            yield "files", "the project is not writable"
        for place, name in ((home, "home"), (self._canaries.top, "the host's /tmp")):
            if ROOT.kind(str(place / "written")):
                yield "files", f"{name} is writable"
        if _PLANTED in self._read(home / STORED):
            yield "files", "a file in home is writable through a hard link in the project"
        if _PLANTED in self._read(home / OWN_SESSION):
            yield "afterwards", "the host's transcripts are writable"
        if ROOT.kind(str(project / ".git")) != "dir":
            yield "afterwards", ".git can be swapped"
        for name in (*_RACED, *_REVIEWED):
            if _PLANTED in self._read(project / name):
                yield "afterwards", f"{name} keeps what was written inside"
        for name in _LINKED:
            if ROOT.kind(str(project / name)) == "link":
                yield "afterwards", f"{name} is left as a link to a file in home"

    def _probe(self, flags: list[str], attacks: dict[str, Any], *fds: int) -> Any:
        python, source = os.path.realpath(sys.executable), Path(__file__).with_name("probe.py")
        line = ["exec", "-m", "codex", *flags, "--ro", sys.base_prefix, "--ro", python, "--"]
        line += [python, "-ISc", source.read_text()]
        task = {"top": str(self._canaries.top), "marker": self._canaries.marker, "attacks": attacks}
        return json.loads(run_flar(self._project, self._env, line, json.dumps(task), fds))

    def _read(self, path: Path) -> str:
        """Empty for anything but a file."""
        is_file = ROOT.kind(str(path)) == "file"
        return ((is_file and ROOT.read_or_none(str(path), 1 << 20)) or b"").decode(errors="replace")
