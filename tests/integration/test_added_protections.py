"""What is hidden or read-only in a folder that `flar allow` added stays so."""

from support.scene import wait_for


def test_a_file_that_the_host_replaces_is_covered_again(scene):
    for name in ("secret", "fixed"):
        scene.write(scene.other / name, "old")
    run = scene.start("read x", "--hide", scene.other / "secret")
    scene.flar("allow", "--rw", scene.other, "--ro", scene.other / "fixed")
    scene.outside("for f in secret fixed; do echo new > draft; mv draft $f; done", cwd=scene.other)
    look = f"cd {scene.other}; touch open && cat secret fixed; test -w fixed || echo closed"
    wait_for(lambda: scene.flar("shell", "--", "sh", "-c", look).stdout == "new\nclosed\n")
    assert "secret was written anew" in run.communicate("\n")[1]
