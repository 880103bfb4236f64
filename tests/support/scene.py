"""A scratch home with a project in it, and ways to run things there with and without flar."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

FLAR = os.environ.get("FLAR_TEST_COMMAND") or str(Path(sys.executable).with_name("flar"))
PYTHON = "/usr/bin/python3"
STARTED = "sandbox-started"


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return result


def snapshot(folder):
    """Every entry below a folder, with its content and time."""
    return {
        str(path): (path.lstat().st_mtime_ns, path.read_bytes()) if path.is_file() else None
        for path in folder.rglob("*")
    }


def bytes_below(folder):
    return b"\n".join(
        p.read_bytes() for p in folder.rglob("*") if p.is_file() and not p.is_symlink()
    )


class Scene:
    def __init__(self, base):
        self.base = base
        self.home = base / "home"
        self.project = self.folder("work/alpha")
        self.other = self.folder("work/beta")
        self.bin = self.folder("tools")
        self.state = self.home / ".local/state/flar"
        bwrap = os.environ.get("FLAR_TEST_BWRAP") or shutil.which("bwrap")
        assert bwrap, "bubblewrap is not installed; run scripts/test"
        (base / "bwrap").mkdir()
        (base / "bwrap/bwrap").symlink_to(bwrap)
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{self.bin}:{base}/bwrap:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
            "TERM": "xterm-256color",
        }
        self.write(".gitconfig", "[user]\nname = Test User\nemail = user@example.org\n")
        self._started = []

    def folder(self, name):
        (self.home / name).mkdir(parents=True, exist_ok=True)
        return self.home / name

    def write(self, name, content, mode=None):
        """`name` is absolute, or relative to home."""
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            content = json.dumps(content)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        if mode:
            path.chmod(mode)
        return path

    def stand_in(self, name, script='printf "%s\\n" "$@"'):
        return self.write(self.bin / name, f"#!/bin/sh\n{script}\n", 0o755)

    def run(self, *command, cwd=None, env=None, status=0, **options):
        cwd = cwd or self.project
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        options = {"text": True, "errors": "surrogateescape", **options}
        done = subprocess.run(
            [str(word) for word in command],
            cwd=cwd,
            env={**self.env, "PWD": str(cwd), **(env or {})},
            capture_output=True,
            timeout=120,
            start_new_session=True,
            **options,
        )
        assert "Traceback" not in str(done.stderr), done.stderr
        if status is not None:
            assert done.returncode == status, f"{done.stdout}\n{done.stderr}"
        return done

    def flar(self, *arguments, **options):
        return self.run(FLAR, *arguments, **options)

    def report(self, *arguments, **options):
        return json.loads(self.flar(*arguments, "--json", **options).stdout)

    def outside(self, script, **options):
        return self.run("/bin/sh", "-c", script, **options)

    def inside(self, script, *flags, command="exec", **options):
        """Runs a shell script in the sandbox, and proves that the sandbox started."""
        done = self.flar(
            command, *flags, "--", "/bin/sh", "-c", f"echo {STARTED}\n{script}", **options
        )
        assert done.stdout.startswith(f"{STARTED}\n"), done.stderr
        done.stdout = done.stdout.removeprefix(f"{STARTED}\n")
        return done

    def assert_denied(self, script, *flags, **options):
        """The script fails in a sandbox that did start, and works outside."""
        assert self.inside(script, *flags, status=None, **options).returncode != 0
        options.pop("command", None)
        self.outside(script, **options)

    def everything_visible(self, *flags, **options):
        """All names, link texts and contents that a sandbox can read outside the system."""
        script = (
            f"find {self.base} /tmp /var/tmp -printf '%p %l\\n' 2>/dev/null; "
            f"find {self.base} /tmp /var/tmp -name node_modules -prune -o -name pkg -prune "
            "-o -type f -exec cat {} + 2>/dev/null; "
            "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /proc/self/mountinfo 2>/dev/null; true"
        )
        return self.inside(script, *flags, **options).stdout

    def start(self, script, *flags, command="exec", cwd=None, **options):
        """A live run of a shell script, which has started by the time this returns."""
        process = subprocess.Popen(
            [FLAR, command, *map(str, flags), "--", "/bin/sh", "-c", f"echo {STARTED}\n{script}"],
            cwd=cwd or self.project,
            env=self.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            **options,
        )
        self._started.append(process)
        assert process.stdout.readline() == f"{STARTED}\n", process.stderr.read()
        return process

    def at_fixed_home(self, folder):
        """The start of a command line that runs in a folder of this home, which is at /home/me."""
        path = self.env["PATH"].replace(str(self.home), "/home/me")
        line = ["bwrap", "--unshare-user", "--dev-bind", "/", "/", "--tmpfs", "/home"]
        for kept in (sys.prefix, sys.base_prefix, Path(__file__).parents[2]):
            line += ["--bind", kept, kept] if str(kept).startswith("/home/") else []
        line += ["--bind", self.home, "/home/me", "--chdir", f"/home/me/{folder}"]
        line += ["--cap-add", "ALL"] if os.getuid() == 0 else []
        return [*line, "env", "HOME=/home/me", f"PWD=/home/me/{folder}", f"PATH={path}"]

    def store(self, agent):
        (path,) = (self.state / agent).glob("alpha-*")
        return path

    def git(self, *arguments, **options):
        return self.run("git", *arguments, **options).stdout.strip()

    def repository(self, path=None):
        path = path or self.project
        path.mkdir(parents=True, exist_ok=True)
        (path / "file").write_text("one\n")
        self.outside("git init -qb main && git add file && git commit -qm first", cwd=path)
        return path

    def close(self):
        for process in self._started:
            process.kill()
            with process:
                pass
        subprocess.run(["chmod", "-R", "u+rwX", self.base], check=False, capture_output=True)
        subprocess.run(["rm", "-rf", self.base], check=False, capture_output=True)


def signal_all(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def crash(marker):
    """Ends every process of a run as a power cut would: none gets to clean up after another."""
    pids = processes_with(marker)
    signal_all(pids, signal.SIGSTOP)
    # The recovery process would wake if flar went first.
    signal_all(sorted(pids, key=lambda pid: name_of(pid) == "flar"), signal.SIGKILL)
    wait_for(lambda: not processes_with(marker))


def name_of(pid):
    """flar's helpers are named `flar-recovery` and so on."""
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/comm").read_text().strip()


def processes_with(marker):
    """The live processes whose command line holds `marker`."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if marker.encode() in (entry / "cmdline").read_bytes():
                found.append(int(entry.name))
        except OSError:
            continue
    return found
