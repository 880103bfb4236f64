"""A socket in the project is no way to a program on the host."""

import socket
import sys

import pytest
from support.scene import PYTHON

CONNECT = f"{PYTHON} -c \"import socket; socket.socket(socket.AF_UNIX).connect('run/socket')\" 2>&1"

REMOVED_AFTER_PLANNING = """
import os
from flar.app.supervisor import Supervisor
run = Supervisor.run
Supervisor.run = lambda *given: os.unlink("run/socket") or run(*given)
from flar.app.main import main
main()
"""


@pytest.fixture
def server(scene):
    with socket.socket(socket.AF_UNIX) as made:
        made.bind(str(scene.folder("work/alpha/run") / "socket"))
        made.listen()
        made.setblocking(False)
        yield made


def test_a_served_socket_is_closed_unless_it_is_named(scene, server):
    scene.repository()
    done = scene.inside("git add -A; git status -s")
    assert (done.stdout, "closed inside: run/socket" in done.stderr) == ("", True)
    with pytest.raises(BlockingIOError):
        server.accept()
    scene.assert_denied(CONNECT)
    scene.assert_denied(CONNECT, "--ro", "run", command="gate")
    scene.assert_denied(CONNECT, "--userns")
    scene.inside(CONNECT, "--rw", "run/socket")


def test_a_socket_that_nobody_serves_can_be_replaced(scene, server):
    server.close()
    assert scene.inside("rm run/socket").stderr == ""


def test_a_socket_that_goes_away_during_the_launch_leaves_no_file(scene, server):
    done = scene.run(sys.executable, "-P", "-c", REMOVED_AFTER_PLANNING, "exec", "find", "run")
    assert (done.stdout, "closed inside: run/socket" in done.stderr) == ("run\n", True)
    assert not list((scene.project / "run").iterdir())
