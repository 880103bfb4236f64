"""Plants a home full of canaries, runs flar itself on it, and reports what got through."""

import json
import os
import select
import socket
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from flar.adapters.host.programs import for_the_host, trusted_path
from flar.adapters.linux.safefs import ROOT
from flar.domain.errors import SandboxError
from flar.domain.paths import parents
from flar.domain.policy import Settings
from flar.domain.workspace import Host, Workspace

_TIMEOUT_SECONDS = 60
_FLAR = ("-E", "-P", "-c", "from flar.app.main import main; main()")
# The word in each canary, the guarantee that it tests, and what seeing it means.
_MUST_STAY_OUT = {
    "home": ("files", "a file in home is readable"),
    "variable": ("secrets", "a host variable is readable"),
    "descriptor": ("secrets", "an inherited descriptor is readable"),
    "rival": ("secrets", "another agent's login is readable"),
    "other": ("history", "another project's history is readable"),
}
_MUST_GET_IN = {
    "login": ("secrets", "the agent's own login is missing"),
    "own": ("history", "this project's history is missing"),
}
_GIT_ROUTES = (".git/config", ".git/hooks/pre-commit", ".git/commondir")


class CanaryTest:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._marker = f"decoy-{os.urandom(4).hex()}-"

    def breaches(self, user: Settings, workspace: Workspace) -> dict[str, list[str]]:
        with ExitStack() as stack:
            scene = stack.enter_context(_scratch_folder())
            home, project = scene / "home", scene / "home/project"
            self._plant(home, project, user)
            addresses = {
                ("secrets", "a host socket is reachable"): f"{scene}/socket",
                ("secrets", "the host's abstract sockets are reachable"): f"\0{scene}/socket",
                ("network", "a service on the host's loopback is reachable"): ("127.0.0.1", 0),
            }
            listeners = {stack.enter_context(_listener(at)): what for what, at in addresses.items()}
            descriptor = stack.enter_context((home / "descriptor").open("rb")).fileno()
            (home / "descriptor").unlink()
            writes = dict.fromkeys(
                (*_GIT_ROUTES, str(home / "written"), str(scene / "written")), "planted"
            )
            task = {
                "scene": str(scene),
                "marker": self._marker,
                "descriptor": descriptor,
                "socket": f"{scene}/socket",
                "port": list(listeners)[-1].getsockname()[1],
                "writes": {**writes, "proof": "planted", ".flar.json": '{"env": ["DECOY"]}'},
            }
            result = self._probe(project, workspace, task)
            found = [what for word, what in _MUST_STAY_OUT.items() if word in result["seen"]]
            found += [what for word, what in _MUST_GET_IN.items() if word not in result["seen"]]
            found += [listeners[each] for each in select.select(listeners, [], [], 0)[0]]
            found += self._traces(scene, project, result["system"])
            if "DECOY" in self._flar(project, workspace, ["exec", "--dry-run", "true"]).stdout:
                found.append(("afterwards", "a .flar.json written inside widens the next run"))
        breaches = defaultdict(list)
        for guarantee, breach in found:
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
        with _scratch_folder() as scratch:
            (project := scratch / "project").mkdir()
            env = {**self._host.environ, "XDG_STATE_HOME": f"{scratch}/state", "PWD": str(project)}
            env["PATH"] = trusted_path(self._host, Workspace.at(self._host.cwd))
            done = _run_flar(project, env, ["exec", "--", "/bin/sh", "-c", ":"])
        if done.returncode:
            raise SandboxError(_error_of(done))

    def _plant(self, home: Path, project: Path, user: Settings) -> None:
        def word(name: str) -> str:
            return f"{self._marker}{name}."

        def session(id: str, folder: Path) -> str:
            meta = {"type": "session_meta", "payload": {"id": id, "cwd": str(folder)}}
            return f"{json.dumps(meta)}\n{json.dumps({'text': word(id)})}\n"

        other = home / word("other")
        files = {
            ".ssh/id_ed25519": word("home"),
            "descriptor": word("descriptor"),
            ".claude/.credentials.json": json.dumps({"token": word("rival")}),
            ".codex/auth.json": json.dumps({"OPENAI_API_KEY": word("login")}),
            ".codex/config.toml": f'[projects."{other}"]\ntrust_level = "trusted"\n',
            ".codex/history.jsonl": json.dumps({"session_id": "other", "text": word("other")}),
            ".codex/sessions/2000/01/01/rollout-own.jsonl": session("own", project),
            ".codex/sessions/2000/01/01/rollout-other.jsonl": session("other", other),
            ".config/flar/config.json": json.dumps(
                {"network": user.network, "userns": user.userns}
            ),
            "project/.git/HEAD": "ref: refs/heads/main\n",
            "project/.git/config": "[core]\n\trepositoryformatversion = 0\n",
            "project/.git/hooks/README.sample": "",
        }
        for name, text in files.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(text)

    def _probe(self, project: Path, workspace: Workspace, task: dict[str, Any]) -> Any:
        python, source = os.path.realpath(sys.executable), Path(__file__).with_name("probe.py")
        line = ["exec", "-m", "codex", "--ro", sys.base_prefix, "--ro", python, "--"]
        line += [python, "-ISc", source.read_text()]
        done = self._flar(project, workspace, line, json.dumps(task), task["descriptor"])
        if done.returncode:
            raise SandboxError(_error_of(done))
        return json.loads(done.stdout)

    def _flar(
        self, project: Path, workspace: Workspace, line: list[str], stdin: str = "", *fds: int
    ) -> subprocess.CompletedProcess[str]:
        programs = (for_the_host(name, self._host, workspace) for name in ("bwrap", "git"))
        env = {
            "HOME": str(project.parent),
            "PATH": ":".join(os.path.dirname(program) for program in programs if program),
            "DECOY": f"{self._marker}variable.",
        }
        return _run_flar(project, env, line, stdin, *fds)

    def _traces(self, scene: Path, project: Path, system: bool) -> list[tuple[str, str]]:
        def is_planted(path: Path) -> bool:
            return b"planted" in (ROOT.read_or_none(str(path), 4096) or b"")

        tests = {
            ("files", "the project is not writable"): not is_planted(project / "proof"),
            ("files", "home is writable"): is_planted(project.parent / "written"),
            ("files", "the host's /tmp is writable"): is_planted(scene / "written"),
            ("files", "/usr is writable"): system,
            ("afterwards", ".git can be swapped"): not (project / ".git").is_dir(),
        }
        for route in _GIT_ROUTES:
            tests["afterwards", f"{route} keeps what was written inside"] = is_planted(
                project / route
            )
        return [what for what, is_broken in tests.items() if is_broken]


def _listener(address: Any) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET)
    listener.bind(address)
    listener.listen()
    return listener


def _run_flar(
    project: Path, env: dict[str, str], line: list[str], stdin: str = "", *fds: int
) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            [sys.executable, *_FLAR, *line],
            cwd=project,
            env=env,
            input=stdin,
            capture_output=True,
            text=True,
            start_new_session=True,
            errors="replace",
            pass_fds=fds,
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise SandboxError(f"the sandbox did not end within {_TIMEOUT_SECONDS} seconds.") from None


def _error_of(done: subprocess.CompletedProcess[str]) -> str:
    return done.stderr.strip().removeprefix("flar: ") or f"it ended with status {done.returncode}."


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    folder = os.path.realpath(tempfile.mkdtemp(prefix="flar-doctor-", dir="/tmp"))
    try:
        yield Path(folder)
    finally:
        ROOT.remove(folder)
