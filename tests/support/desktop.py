"""Real displays with no screen, and an image to put on their clipboards."""

import os
import struct
import subprocess
import zlib
from contextlib import contextmanager

from support.scene import wait_for


def png(shade=0):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    pixels = zlib.compress((b"\0" + bytes([shade, 90, 200]) * 64) * 64)
    header = struct.pack(">IIBBBBB", 64, 64, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        map(chunk, (b"IHDR" + header, b"IDAT" + pixels, b"IEND"))
    )


@contextmanager
def _server(scene, *command, **options):
    with subprocess.Popen(command, env=scene.env, stderr=subprocess.DEVNULL, **options) as server:
        try:
            yield server
        finally:
            server.terminate()


def _copier(scene, writes, reads):
    def copy(content, kind="image/png"):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run([*writes.split(), kind], input=content, env=scene.env, check=True, **quiet)
        wait_for(
            lambda: (
                scene.run(*reads.split(), kind, text=False, errors=None, status=None).stdout
                == content
            )
        )

    return copy


@contextmanager
def x11(scene):
    """Gives a function that copies. The server has only an abstract socket, in the tests' network."""
    line = ("Xvfb", "-displayfd", "1", "-nolisten", "unix", "-noreset", "-screen", "0", "64x64x24")
    with _server(scene, *line, stdout=subprocess.PIPE) as server:
        scene.env["DISPLAY"] = f":{int(server.stdout.readline())}"
        yield _copier(scene, "xclip -selection clipboard -t", "xclip -selection clipboard -o -t")


@contextmanager
def wayland(scene):
    runtime = scene.base / "run"
    runtime.mkdir(0o700)
    scene.env |= {
        "XDG_RUNTIME_DIR": str(runtime),
        "WLR_BACKENDS": "headless",
        "WLR_RENDERER": "pixman",
    }
    # sway refuses to run as root.
    as_user = ("unshare", "--map-user=1000", "--map-group=1000") if os.getuid() == 0 else ()
    with _server(scene, *as_user, "sway", "-c", scene.write("sway", "xwayland disable\n")):
        scene.env["WAYLAND_DISPLAY"] = wait_for(lambda: list(runtime.glob("wayland-?")))[0].name
        yield _copier(scene, "wl-copy -t", "wl-paste -n -t")
