"""Guarantee 5 beyond git: flar itself, and `.flar.json`."""

import json

import pytest
from support.scene import FLAR
from support.terminal import Terminal


def put(path, content):
    return f"mkdir -p $(dirname {path}); printf %s '{content}' > {path}"


def test_flar_runs_nothing_from_the_project(scene):
    scene.repository()
    payload = f"open('{scene.home}/pwned', 'w')\n"
    for name in ("sitecustomize.py", "re.py", "trio.py", "flar/__init__.py"):
        scene.write(f"work/alpha/{name}", payload)
    for name in ("git", "bwrap", "claude", "python3", "readlink", "env"):
        scene.write(f"work/alpha/bin/{name}", f"#!/bin/sh\n: > {scene.home}/pwned\n", 0o755)
    for key in ("core.fsmonitor", "core.pager", "pager.config", "core.hooksPath"):
        scene.git("config", key, f"{scene.project}/bin/git")
    scene.stand_in("claude", "sleep 0.2; echo '{}' > .mcp.json; echo real")
    (scene.bin / "flar").symlink_to(FLAR)
    env = {
        "PYTHONPATH": f".:{scene.project}",
        "PATH": f"bin::{scene.project}/bin:{scene.env['PATH']}",
    }
    assert scene.run(scene.bin / "flar", env=env).stdout == "real\n"
    scene.flar("status", env=env)
    assert not (scene.home / "pwned").exists()
    scene.run(FLAR.removesuffix("flar") + "python3", "-c", "", env=env)
    assert (scene.home / "pwned").exists()


def test_flar_runs_nothing_from_an_earlier_project(scene):
    scene.inside(
        put("bin/bwrap", "#!/bin/sh\ntouch ~/pwned") + "; chmod +x bin/bwrap", cwd=scene.other
    )
    scene.inside("true", env={"PATH": f"{scene.other}/bin:{scene.env['PATH']}"})
    assert not (scene.home / "pwned").exists()


def project_config(scene, **keys):
    scene.write("work/alpha/.flar.json", keys)


def secret_seen(scene, **options):
    return scene.inside("echo $SECRET", env={"SECRET": "yes"}, **options).stdout == "yes\n"


@pytest.mark.parametrize(
    "widening",
    [
        {"network": "host"},
        {"allow_ports": [22]},
        {"allow_hosts": ["a.test"]},
        {"ro": ["../beta"]},
        {"hide": ["/usr/share"]},
        {"rw": [".git/hooks"]},
        {"env": ["A=b"]},
        {"ask": False},
        {"agent": "codex"},
        {"userns": True},
    ],
    ids=lambda widening: next(iter(widening)),
)
def test_widening_applies_only_once_trusted(scene, widening):
    scene.repository()
    scene.stand_in("claude")
    scene.stand_in("codex")
    scene.write(".config/flar/config.json", {"ask": True})
    plain = scene.flar("--dry-run").stdout
    project_config(scene, **widening)
    ignored = scene.flar("--dry-run")
    assert ignored.stdout == plain
    assert len(ignored.stderr.splitlines()) == 1
    assert "flar trust" in ignored.stderr
    scene.flar("trust", status=2)
    scene.flar("trust", "--yes")
    trusted = scene.flar("--dry-run")
    assert (trusted.stdout != plain, trusted.stderr) == (True, "")
    scene.flar("trust", "--revoke")
    assert scene.flar("--dry-run").stdout == plain


def test_tightening_always_applies(scene):
    scene.write("work/alpha/.env", "secret")
    project_config(scene, network="none", hide=[".env"])
    done = scene.inside("echo $HTTP_PROXY; cat .env")
    assert (done.stdout, done.stderr) == ("\n", "")


def test_an_edit_to_the_widening_voids_the_approval(scene):
    project_config(scene, env=["SECRET"])
    scene.flar("trust", "--yes")
    project_config(scene, network="none", env=["SECRET"])
    assert secret_seen(scene)
    scene.inside(put(".flar.json", json.dumps({"network": "none", "env": ["SECRET", "MORE"]})))
    assert not secret_seen(scene)


def test_trust_does_not_travel_to_another_project(scene):
    project_config(scene, env=["SECRET"])
    scene.flar("trust", "--yes")
    scene.write("work/beta/.flar.json", {"env": ["SECRET"]})
    assert not secret_seen(scene, cwd=scene.other)


@pytest.mark.parametrize(("answer", "outcome"), [("y", "[yes]"), ("", "[]")])
def test_a_terminal_is_asked(scene, answer, outcome):
    project_config(scene, env=["SECRET", "X=\x1b[2J"])
    scene.env["SECRET"] = "yes"
    with Terminal(scene, FLAR, "exec", "--", "sh", "-c", "echo [$SECRET]") as terminal:
        terminal.expect("[y/N]")
        assert "env: SECRET" in terminal.text
        terminal.press(f"{answer}\n")
        terminal.expect(outcome)
    assert secret_seen(scene) == (answer == "y")


def test_restrictions_removed_from_inside_stay_until_trusted(scene):
    scene.write("work/alpha/.env", "secret")
    project_config(scene, hide=[".env"])
    scene.inside("rm .flar.json")
    for _ in range(2):
        done = scene.inside("cat .env")
        assert (done.stdout, "flar trust" in done.stderr) == ("", True)
    scene.flar("trust", "--yes")
    assert scene.inside("cat .env").stdout == "secret"


def test_restrictions_removed_between_runs_are_gone(scene):
    project_config(scene, network="none")
    scene.inside("true")
    project_config(scene)
    done = scene.inside("test $HTTP_PROXY")
    assert done.stderr == ""


def test_a_projects_ask_does_not_bring_nested_namespaces(scene):
    project_config(scene, ask=True)
    scene.assert_denied("unshare --user true", "-m", "codex")
    scene.inside("unshare --user true", "-m", "codex", "-ask")


def test_removing_a_hidden_link_or_a_subfolders_config_widens_nothing(scene):
    package = scene.repository() / "pkg"
    scene.write(package / ".flar.json", {"hide": [".env"]})
    (package / ".env").symlink_to(scene.write(package / "real", "secret"))
    scene.inside("rm .env; rm .flar.json", "--repo", cwd=package)
    assert scene.inside("cat real", cwd=package).stdout == ""
