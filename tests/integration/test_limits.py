"""Each stated limit on a file, at and far past it, with flar's memory and time capped."""

import pytest
from support.histories import append, codex_session
from support.scene import FLAR

CAPPED = ("prlimit", f"--as={1 << 30}", "--cpu=20", FLAR)


def sparse(path, size):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.truncate(size)


@pytest.mark.parametrize(("size", "status"), [(256 << 10, 0), ((256 << 10) + 1, 2), (8 << 30, 2)])
def test_a_config_file(scene, size, status):
    hosts = '{"allow_hosts": [' + ", ".join(f'"h{n}.test"' for n in range(15_000)) + "]}"
    sparse(scene.write(".config/flar/config.json", hosts.ljust(256 << 10)), size)
    done = scene.run(*CAPPED, "exec", "true", status=status)
    assert ("larger than 256 KiB" in done.stderr) == bool(status)


@pytest.mark.parametrize(("size", "status"), [(64 << 20, 0), (8 << 30, 2)])
def test_an_agents_settings_file(scene, size, status):
    sparse(scene.write(".claude.json", "{}".ljust(64 << 20)), size)
    done = scene.run(*CAPPED, "exec", "-m", "claude", "true", status=status)
    assert ("too large" in done.stderr) == bool(status)


def test_history_lines_files_and_depth(scene):
    home = scene.home / ".codex"
    codex_session(home, "fits", scene.project, "x" * ((8 << 20) - 100))
    sparse(codex_session(home, "huge", scene.project, ""), 5 << 30)
    sparse(codex_session(home, "holes", scene.project, ""), 1 << 30)
    append(home / "history.jsonl", b"x" * (100 << 20) + b"\n" + b"[" * (1 << 20) + b"\n")
    output = scene.run(*CAPPED, "seed", "-m", "codex").stdout
    assert all(text in output for text in ("Forked 1 ", "2 too large", "2 damaged"))


def test_what_a_sandbox_can_leave_for_flar_to_read(scene):
    scene.repository()
    deep = "/".join(["d"] * 1500)
    huge = "~/.codex/auth.json ~/.codex/config.toml .mcp.json .venv/pyvenv.cfg below/.git other/.git/config"
    script = f"mkdir -p ~/.cache/{deep} ~/.codex/sessions/{deep} .vscode/{deep} .venv below other/.git; truncate -s 1T {huge}"
    scene.run(*CAPPED, "exec", "-m", "codex", "sh", "-c", script)
    for line in ("exec -m codex true", "status", "seed -m codex --refresh", "forget --yes"):
        scene.run(*CAPPED, *line.split())
    assert not list(scene.state.glob("*/alpha-*"))
