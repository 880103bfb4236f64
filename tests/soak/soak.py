"""Three agents in two worktrees, beside host git, an editor, kills and a disk that fills.

It is not collected with the other tests. docs/development.md says how to run it.
"""

import os
import random
import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from support import isolation
from support.agents import TURNS
from support.repositories import Shell
from support.scene import FLAR, bytes_below, crash, name_of, processes_with

from flar.domain.run import MAX_RECORDS

SECONDS = 60 * float(os.environ.get("FLAR_SOAK_MINUTES", "20"))
AGENTS = ("claude", "codex", "copilot")
STATE_MIB, MAX_STATE_MIB, MAX_MEMORY_MIB, MAX_DESCRIPTORS = 1024, 512, 300, 300
# Each step that has succeeded leaves a note, which git ignores.
COMMIT = (
    "echo {0} >{0}.txt && touch notes/file-{0} && git add {0}.txt && "
    "git commit -qm {0} {0}.txt && touch notes/commit-{0}"
)


class Soak:
    def __init__(self, scene, agents, trees):
        self.scene, self.agents, self.trees = scene, agents, trees
        self.deadline, self.full_until = time.monotonic() + SECONDS, 0
        self.sessions, self.samples, self.kills, self.fills = [], [], 0, 0

    def rounds(self, pause):
        while time.monotonic() + pause < self.deadline:
            time.sleep(pause)
            yield f"R{uuid.uuid4().hex.upper()}"

    def agent(self, name):
        rng = random.Random(name)
        for word in self.rounds(2):
            line = [FLAR, "-m", name, *self.agents.flags, "--", *TURNS[name][0]]
            start = time.monotonic()
            with subprocess.Popen(
                [*line, f"WORD_{word} RUN<<{COMMIT.format(word)}>>"],
                cwd=rng.choice(self.trees),
                env=self.scene.env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
            ) as run:
                with suppress(subprocess.TimeoutExpired):
                    run.communicate(timeout=rng.uniform(0, 5) if rng.random() < 0.3 else 180)
                if is_killed := run.returncode is None:
                    self.kills += 1
                    crash(f"WORD_{word}") if rng.random() < 0.5 else run.kill()
                said = run.communicate()[1]
            assert "Traceback" not in said, said
            if not is_killed and self.full_until < start:
                assert run.returncode == 0, said
                self.sessions.append((name, word))

    def host_git(self):
        for number, word in enumerate(self.rounds(3)):
            self.scene.outside(COMMIT.format(word), cwd=self.trees[number % 2], status=None)
            if number % 20 == 19:
                self.scene.git("gc", "-q", status=None)

    def editor(self):
        for _ in self.rounds(0.5):
            for tree in self.trees:
                self.scene.git("status", cwd=tree, status=None)

    def disk(self):
        filler = self.scene.state.parent / "filler"
        for _ in self.rounds(min(120, SECONDS / 3)):
            self.full_until = float("inf")
            self.scene.outside(f"cat /dev/zero >{filler}; sleep 5; rm {filler}")
            self.full_until, self.fills = time.monotonic(), self.fills + 1

    def sample(self, shell):
        """flar's processes for one run that lasts as long as the test."""
        for _ in self.rounds(10):
            pids = [p for p in processes_with(shell.marker) if name_of(p).startswith("flar")]
            assert pids, shell.process.stderr.read()
            pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids)
            descriptors = sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids)
            size = self.scene.run("du", "-sm", self.scene.state, status=None).stdout.split()[0]
            self.samples.append((pages * os.sysconf("SC_PAGESIZE") >> 20, descriptors, int(size)))


def noted(tree, kind):
    return {path.name.partition("-")[2] for path in tree.glob(f"notes/{kind}-*")}


@pytest.mark.timeout(SECONDS + 600)
def test_nothing_is_lost_and_nothing_grows(scene, agents):
    size = f"size={STATE_MIB}m".encode()
    isolation.call("mount", b"state", bytes(scene.folder(".local/state")), b"tmpfs", 0, size)
    scene.repository()
    scene.outside("echo notes >>.git/info/exclude; git worktree add -q ../second")
    trees = [scene.folder(f"work/{name}/notes").parent for name in ("alpha", "second")]
    scene.inside("""echo '{"OPENAI_API_KEY": "WORD_LOGIN"}' >~/.codex/auth.json""", "-m", "codex")
    soak, shell = Soak(scene, agents, trees), Shell(scene)

    with ThreadPoolExecutor(8) as pool:
        tasks = [pool.submit(soak.agent, name) for name in AGENTS]
        tasks += map(pool.submit, (soak.host_git, soak.editor, soak.disk))
        tasks.append(pool.submit(soak.sample, shell))
    assert [task.exception() for task in tasks if task.exception()] == []
    shell.process.communicate("exit\n")

    for tree in trees:
        assert "not finished" not in scene.inside("git status", cwd=tree).stderr
    commits = set().union(*(noted(tree, "commit") for tree in trees))
    memory, descriptors, state = zip(*soak.samples, strict=True)
    print(f"\n{len(soak.sessions)} sessions, {len(commits)} commits, {soak.kills} kills, ", end="")
    print(f"{soak.fills} full disks")
    for title, values in (("MiB", memory), ("descriptors", descriptors), ("MiB of state", state)):
        print(f"{title}: first {values[0]}, last {values[-1]}, most {max(values)}")

    assert min(len(soak.sessions), len(commits), soak.kills, soak.fills) > 0
    assert commits - set(scene.git("log", "--all", "--format=%s").split()) == set()
    scene.git("fsck", "--no-dangling")
    for tree in trees:
        assert [word for word in noted(tree, "file") if not (tree / f"{word}.txt").exists()] == []
    stored = {name: bytes_below(scene.state / name) for name in AGENTS}
    assert [(name, word) for name, word in soak.sessions if word.encode() not in stored[name]] == []
    assert "WORD_LOGIN" in scene.inside("cat ~/.codex/auth.json", "-m", "codex").stdout
    for runs in scene.state.glob("projects/*/runs"):
        assert len(os.listdir(runs)) <= MAX_RECORDS + 1
    assert max(memory) < MAX_MEMORY_MIB
    assert max(descriptors) < MAX_DESCRIPTORS
    assert max(state) < MAX_STATE_MIB
