"""The store of snapshots under strain: a full disk, a power cut, limits and pruning."""

import os
import re
import sys
from unittest.mock import create_autospec

from support.scene import FLAR, PYTHON

from flar.adapters.snapshots import walk
from flar.domain.manifest import Manifest

LOWERED = """
import sys
from flar.domain import manifest
from flar.adapters.snapshots import pruning
for name, value in eval(sys.argv.pop(1)).items():
    setattr(manifest if hasattr(manifest, name) else pruning, name, value)
from flar.app.main import main
main()
"""
EARLIER_BOOT = """
from flar.adapters.snapshots import contents
contents.booted = lambda real=contents.booted: real() - 3600 * 10**9
from flar.app.main import main
main()
"""
MIB = 1 << 20


def lowered(scene, limits, script):
    """A run with limits that a test can reach."""
    return scene.run(sys.executable, "-P", "-c", LOWERED, repr(limits), "exec", "sh", "-c", script)


def size(scene):
    return scene.report("status")["snapshots"][0]["size"]


def on_one_small_disk(scene, script):
    """The project and flar's state share 12 MiB."""
    disk = scene.folder("disk")
    setup = f"""set -e; mount -t tmpfs -o size=12m x {disk}; mkdir {disk}/p; cd {disk}/p
        export XDG_STATE_HOME={disk}/state; flar() {{ {FLAR} "$@"; }}
        fill() {{ cat /dev/zero > {disk}/filler 2>/dev/null || true; }}
        free() {{ rm {disk}/filler; }}"""
    return scene.run("unshare", "-Urm", "sh", "-c", f"{setup}\n{script}")


def test_a_snapshot_leaves_half_of_the_free_space(scene):
    done = on_one_small_disk(
        scene,
        """head -c 5M /dev/urandom > large; echo small > small; md5sum large small > ../sums
        flar exec sh -c 'rm large small; head -c 5M /dev/zero > new'
        flar undo --yes >/dev/null; md5sum -c ../sums; ls""",
    )
    assert done.stdout == "large: OK\nsmall: OK\nlarge\nsmall\n"
    assert "the snapshot has no copy of large" in done.stderr


def test_a_full_disk_costs_the_project_nothing(scene):
    done = on_one_small_disk(
        scene,
        """seq 100000 > work; md5sum work > ../sums; flar exec true
        fill; echo x > /dev/null; flar exec rm work || echo refused; md5sum -c ../sums; free
        flar exec sh -c 'echo run > work; echo {} > .mcp.json; cat /dev/zero > log' || true
        test -e .mcp.json || echo reviewed; rm log .mcp.json*; flar status >/dev/null
        fill; flar undo --yes >/dev/null || echo failed; cat work; free
        flar undo --yes >/dev/null; md5sum -c ../sums; ls -A""",
    )
    assert done.stdout == "refused\nwork: OK\nreviewed\nfailed\nrun\nwork: OK\nwork\n"


def test_past_the_total_the_largest_files_are_only_linked(scene):
    for name, length in (("a", MIB), ("b", MIB), ("large", 3 * MIB)):
        scene.write(scene.project / name, os.urandom(length))
    limits = {"MAX_SNAPSHOT": 4 * MIB}
    assert "has no copy of large (" in lowered(scene, limits, "true").stderr
    assert lowered(scene, limits, "true").stderr == ""
    assert size(scene) < 3 * MIB


def test_pruning_keeps_what_kept_runs_need(scene):
    kept = os.urandom(MIB)
    scene.write(scene.project / "kept", kept)
    scene.write(scene.project / "dropped by the user", os.urandom(4 * MIB))
    scene.outside("truncate -s 2G huge")
    scene.inside("rm kept")
    scene.outside("rm dropped* huge")
    assert size(scene) > 5 * MIB
    lowered(scene, {"_INTERVAL_SECONDS": 0}, "true")
    assert size(scene) < 2 * MIB
    assert not list(scene.state.glob("projects/*/snapshots/links/*/*"))
    scene.flar("undo", "--yes")
    assert (scene.project / "kept").read_bytes() == kept


def test_past_the_limit_the_oldest_changes_go(scene):
    for _ in range(4):
        lowered(scene, {"MAX_STORE": 3 * MIB}, "head -c 1M /dev/urandom > file")
    newest, *_, oldest = (each["id"] for each in scene.report("ps", "--all")["runs"])
    assert size(scene) < 4 * MIB
    assert "were pruned" in scene.flar("diff", "--run", oldest, status=1).stderr
    assert "restore  file" in scene.flar("undo", "--yes", "--run", newest).stdout


def test_a_damaged_copy_is_never_restored(scene):
    scene.write(scene.project / "file", "precious")
    scene.inside("echo run > file")
    for pack in scene.state.glob("projects/*/snapshots/packs/*.pack"):
        pack.write_bytes(pack.read_bytes().replace(b"precious", b"previous"))
    assert re.search(
        "could not undo file: .* damaged", scene.flar("undo", "--yes", status=1).stderr
    )
    assert scene.outside("ls -A; cat file").stdout == "file\nrun\n"


def test_after_a_power_cut_the_next_snapshot_is_whole(scene):
    scene.write(scene.project / "file", "precious")
    scene.inside("true")
    for path in scene.state.glob("projects/*/snapshots/**/*"):
        if path.is_file() and path.suffix != ".index":
            path.write_bytes(b"")
    scene.inside("rm file")
    scene.flar("undo", "--yes")
    assert (scene.project / "file").read_text() == "precious"


def test_after_a_reboot_a_copy_that_never_reached_the_disk_is_made_anew(scene):
    scene.write(scene.project / "file", "precious")
    scene.write(scene.project / "other", "intact")
    scene.run(sys.executable, "-P", "-c", EARLIER_BOOT, "exec", "true")
    (pack,) = scene.state.glob("projects/*/snapshots/packs/*.pack")
    pack.with_suffix(".synced").unlink(missing_ok=True)
    pack.write_bytes(pack.read_bytes().replace(b"precious", bytes(8)))
    scene.inside("rm file other")
    scene.flar("undo", "--yes")
    assert scene.outside("cat file other").stdout == "preciousintact"


def test_a_run_whose_copies_are_lost_is_still_reviewed(scene):
    scene.repository()
    scene.write(scene.project / "file", "precious")
    run = scene.start("read x; git commit -qam x; echo run > file; ln -s ~/x CLAUDE.local.md")
    scene.outside(f"rm {scene.state}/projects/*/snapshots/packs/*.pack")
    said = run.communicate("\n")[1]
    assert "the snapshot has no copy of: file" in said
    assert "is not finished" not in said
    assert not (scene.project / "CLAUDE.local.md").is_symlink()


def test_a_write_through_mmap_is_found_on_tmpfs(scene):
    write = "import mmap; f = open('file', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[0] = m[0] + 1"
    scene.write("work/alpha/write.py", write)
    done = on_one_small_disk(
        scene,
        f"""echo a > file; cp {scene.project}/write.py .; flar exec true
        flar exec {PYTHON} write.py; cat file; flar undo --yes >/dev/null; cat file""",
    )
    assert done.stdout == "b\na\n"


def test_a_project_that_is_locked_or_deleted_during_the_run(scene):
    scene.write("work/alpha/file", "mine")
    scene.inside("rm file; chmod 0 .")
    scene.flar("undo", "--yes", scene.project, cwd=scene.home)
    assert (scene.project / "file").read_text() == "mine"
    run = scene.start("read x")
    scene.outside("rm -r work/alpha", cwd=scene.home)
    assert "in a new folder there, restores its files" in run.communicate("\n")[1]
    scene.folder("work/alpha")
    scene.flar("undo", "--yes")
    assert (scene.project / "file").read_text() == "mine"


def test_a_walk_on_several_cores_finds_what_one_does(scene, monkeypatch):
    scene.repository(scene.project / "a/repository")
    scene.outside(
        "mkdir -p a/b/c/d e/f g/h i/target/j k/l; touch a/b/c/d/x e/f/y g/h/z; ln a/b/c/d/x a/b"
    )
    before = walk.walk(str(scene.project), Manifest({})).manifest
    scene.outside(
        "mkdir a/b/c/d/new; touch e/f/y; mv g/h k/l; ln -s ../k/l/h g/h; touch i/Cargo.toml; "
        "git init -q --bare i/target/j; chmod 0 e"
    )
    alone = walk.walk(str(scene.project), before)
    monkeypatch.setattr(walk, "_FOLDERS_PER_PROCESS", 1)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(3))
    spy = create_autospec(walk._Walker._reuse, side_effect=walk._Walker._reuse)
    monkeypatch.setattr(walk._Walker, "_reuse", spy)
    together = walk.walk(str(scene.project), before)
    assert (together, list(together.manifest.folders)) == (alone, list(alone.manifest.folders))
    assert {"a", "a/b", "a/b/c", "k"} <= {call.args[1] for call in spy.call_args_list}
