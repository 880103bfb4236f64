"""A real gnome-keyring on a bus of its own."""

import subprocess

import pytest

from support.scene import wait_for

AGY = "service gemini username antigravity"
OTHER = "service bank username me"


@pytest.fixture
def keyring(scene):
    """Returns a function that stores an item. The keyring starts with agy's and a bank's."""
    scene.env["XDG_RUNTIME_DIR"] = str(scene.base / "run")
    (scene.base / "run").mkdir(0o700)
    script = (
        "printf password | gnome-keyring-daemon --foreground --unlock --components=secrets >&2 & "
        "echo $DBUS_SESSION_BUS_ADDRESS; read x; kill $!"
    )
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        ["dbus-run-session", "sh", "-c", script], env=scene.env, text=True, **options
    ) as bus:
        scene.env["DBUS_SESSION_BUS_ADDRESS"] = bus.stdout.readline().strip()
        names = (
            "dbus-send --print-reply --dest=org.freedesktop.DBus / org.freedesktop.DBus.ListNames"
        )
        wait_for(lambda: "org.freedesktop.secrets" in scene.outside(names).stdout)

        def store(attributes, value):
            line = f"secret-tool store --label=test {attributes}"
            wait_for(lambda: scene.outside(line, input=value, status=None).returncode == 0)

        store(AGY, "token-of-agy")
        store(OTHER, "token-of-bank")
        yield store
