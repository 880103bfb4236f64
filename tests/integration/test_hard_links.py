"""A hard link in the project gives a run no way to a file outside it."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from support import mirrors
from support.scene import FLAR, PYTHON

KILLED = """
import os, signal
from flar.adapters.snapshots.separating import Separator
Separator._put_in_place = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
from flar.app.main import main
main()
"""
# Only root could give a file away.
AS_ANOTHER_USERS = """
from flar.adapters.snapshots import shared_files
access = shared_files.Access
shared_files.Access = lambda *given: access(*given)._replace(uid=-1)
from flar.app.main import main
main()
"""


def link(scene, *paths, content="stored"):
    """A file in home, with these names in the project."""
    stored = scene.write(f"store/{paths[0]}", content)
    for path in paths:
        (scene.project / path).parent.mkdir(parents=True, exist_ok=True)
        os.link(stored, scene.project / path)
    return stored


@pytest.mark.parametrize("manager", ["pnpm", "uv"])
def test_a_package_managers_store_does_not_change(scene, installed, manager):
    if manager == "pnpm":
        files = {"package/package.json": '{"name": "a", "version": "1.0.0"}', "package/a.js": "42"}
        scene.write(scene.project / "a.tgz", mirrors.tarball(files))
        scene.write(scene.project / "package.json", {"dependencies": {"a": "file:a.tgz"}})
        pnpm = installed / "managers/node_modules/pnpm10/bin/pnpm.cjs"
        install = f"{shutil.which('node')} {pnpm} i --offline --package-import-method hardlink"
        file = "node_modules/a/a.js"
    else:
        with mirrors.serving(scene.folder("mirror")) as mirror:
            wheel = mirrors.python_tool(mirror, "a")
        uv = Path(sys.executable).with_name("uv")
        scene.outside(f"{uv} venv -q -p {PYTHON}")
        install, file = f"{uv} pip install --link-mode hardlink {wheel}", ".venv/lib/*/*/a.py"
    scene.outside(install)
    (stored,) = scene.outside(f"find ~/.[lc]* -samefile {file}").stdout.split()
    content = Path(stored).read_text()

    assert scene.inside(f"cat {file}", command="gate").stdout == content
    scene.inside("true")
    assert scene.inside("true").stderr == ""
    assert "changed" not in scene.flar("diff", "--stat", status=None).stdout
    scene.outside(install)
    assert scene.inside(f"echo x | tee {file}; cat {file}").stdout == "x\nx\n"
    assert Path(stored).read_text() == content


def test_the_copy_is_the_same_file_and_is_named_once(scene):
    scene.repository()
    stored = link(scene, "notes", "locked/notes")
    os.setxattr(stored, "user.colour", b"blue")
    scene.outside("truncate -s 20M notes; chmod 550 notes locked; touch -d 2001-01-01 notes")
    scene.outside("ln file twin; git add -A; git commit -qm links")
    was, twin = stored.stat(), (scene.project / "twin").stat()

    assert "replace 1 hard link with copies" in scene.flar("exec", "--dry-run", "true").stdout
    assert stored.stat().st_nlink == 3
    assert "notes, locked/notes. To share" in scene.inside("git diff --exit-code").stderr
    now = (scene.project / "notes").stat()
    assert (stored.stat().st_nlink, now.st_nlink) == (1, 2)
    assert (now.st_mode, now.st_mtime_ns) == (was.st_mode, was.st_mtime_ns)
    assert now.st_blocks < 100
    assert os.getxattr(scene.project / "locked/notes", "user.colour") == b"blue"
    assert os.path.samestat(twin, (scene.project / "twin").stat())
    assert scene.outside(f"cmp notes {stored}; git status -s --ignored").stdout == ""
    assert scene.inside("chmod 700 notes; echo x > notes; cat locked/notes").stdout == "x\n"
    assert (stored.stat().st_mode, stored.stat().st_size) == (was.st_mode, was.st_size)
    scene.flar("undo", "--yes")
    scene.outside(f"cmp notes {stored}")


def test_only_names_that_a_run_can_write_are_replaced(scene):
    link(scene, "node_modules/a")
    scene.inside("echo x > node_modules/a", command="gate")
    stored = [link(scene, name) for name in ("secret", "vendor/a", "wanted")]
    scene.outside("ln vendor/a alias")
    flags = ("--hide", "secret", "--ro", "vendor", "--ro", "node_modules", "--rw", "wanted")
    scene.inside("echo x > alias; echo x > wanted", *flags)
    assert [each.read_text() for each in stored] == ["stored", "stored", "x\n"]
    assert scene.outside("stat -c %h ~/store/*/a secret wanted alias").stdout.split() == [*"22221"]


def test_a_local_clones_objects_do_not_change(scene):
    scene.repository(scene.other)
    scene.outside(f"git clone -q {scene.other} . && git clone -q --bare {scene.other} bare.git")
    scene.inside("find . -path '*objects/??/*' -exec sh -c 'chmod +w $0; : > $0' {} ';'")
    scene.git("fsck", cwd=scene.other)


def test_a_file_that_is_open_for_writing_is_read_only(scene):
    stored = link(scene, "log")
    with stored.open("a"):
        assert "read-only inside: log" in scene.inside("cat log").stderr
        scene.assert_denied("echo x >> log")
    assert stored.read_text() == "storedx\n"


def test_another_users_file_is_read_only_and_no_copy_is_tried(scene):
    stored = link(scene, "shared")
    stored.chmod(0o666)
    line = (sys.executable, "-P", "-c", AS_ANOTHER_USERS, "exec")
    assert "with copies" not in scene.run(*line, "--dry-run", "true").stdout
    done = scene.run(*line, "sh", "-c", "cat shared; ! test -w shared")
    assert (done.stdout, "read-only inside: shared" in done.stderr) == ("stored", True)
    assert stored.stat().st_nlink == 2


def test_what_does_not_fit_on_the_disk_is_read_only(scene):
    disk = scene.folder("disk")
    script = f"""set -e; mount -t tmpfs -o size=4m x {disk}; cd {disk}; mkdir -p store/big p
        head -c 6000 /dev/urandom | split -b 10 - store/big/; echo small > store/small
        cp -al store/* p; md5sum store/small store/big/* > sums; cd p
        {FLAR} exec sh -c 'echo x > small; echo x > big/aa; cat small'
        cd ..; md5sum --quiet -c sums; ls -A p p/big | grep -c flar || true"""
    done = scene.run("unshare", "-Urm", "sh", "-c", script)
    assert done.stdout == "x\n0\n"
    assert "read-only inside: big." in done.stderr


def test_a_kill_leaves_the_file_whole_and_the_next_launch_tidies_up(scene):
    stored = link(scene, "a")
    scene.run(sys.executable, "-P", "-c", KILLED, "exec", "true", status=-9)
    assert len(os.listdir(scene.project)) == 2
    assert scene.inside("ls -A; cat a; echo x > a").stdout == "a\nstored"
    assert stored.read_text() == "stored"


def test_what_a_kill_leaves_does_not_show_a_hidden_file(scene):
    link(scene, "a")
    scene.run(sys.executable, "-P", "-c", KILLED, "exec", "true", status=-9)
    assert len(os.listdir(scene.project)) == 2
    assert scene.inside("ls -A; cat a", "--hide", "a").stdout == "a\n"


def test_a_live_run_does_not_take_the_copies_for_its_changes(scene):
    stored = link(scene, "node_modules/a")
    run = scene.start("read x; touch new", "--ro", "node_modules")
    scene.inside("true")
    assert stored.stat().st_nlink == 1
    run.communicate("\n")
    scene.flar("undo", "--yes")
    assert scene.outside("ls; cat node_modules/a").stdout == "node_modules\nstored"


@pytest.mark.parametrize(("flag", "seen"), [("--hide", ""), ("--ro", "stored")])
def test_a_file_that_a_live_run_has_covered_is_not_replaced(scene, flag, seen):
    stored = link(scene, ".env")
    run = scene.start("read x; cat .env", flag, ".env")
    done = scene.inside("cat .env; ! test -w .env")
    assert (done.stdout, stored.stat().st_nlink) == ("stored", 2)
    assert "read-only inside: .env" in done.stderr
    assert run.communicate("\n")[0] == seen
    scene.inside("echo x > .env")
    assert stored.read_text() == "stored"


def test_the_snapshots_own_link_is_no_reason_for_a_copy(scene):
    scene.outside("truncate -s 2G huge")
    run = scene.start("read x")
    assert (scene.project / "huge").stat().st_nlink == 2
    assert scene.inside("test -w huge").stderr == ""
    run.communicate("\n")


def test_links_that_the_host_makes_during_a_run_are_named(scene):
    run = scene.start("touch a; ln a b; read x")
    link(scene, "node_modules/a")
    assert "hard links were made in node_modules during" in run.communicate("\n")[1]
