"""Finds out, for `doctor`, whether this kernel can redirect a sandbox's connections."""

import json
import os
import socket
import subprocess

from flar.adapters.network.redirect import redirect, what_is_missing
from flar.adapters.sandbox.namespaces import Namespace

_UNKNOWN = "could not test whether programs that use no proxy have a network. A run says if not."


def kernel_lacks(bwrap: str) -> str:
    """A sentence with cause and remedy. Empty if nothing is missing."""
    reader, writer = os.pipe()
    line = [bwrap, "--unshare-user", "--unshare-net", "--die-with-parent", "--ro-bind", "/", "/"]
    line += ["--info-fd", str(writer), "/bin/sh", "-c", "echo; read -r line"]
    pipe, null = subprocess.PIPE, subprocess.DEVNULL
    with (
        open(reader, "rb") as info,
        open(writer, "wb") as theirs,
        subprocess.Popen(line, 0, None, pipe, pipe, null, env={}, pass_fds=[writer]) as process,
    ):
        theirs.close()
        if not (process.stdout and process.stdout.readline()):
            return _UNKNOWN
        answer = Namespace(json.load(info)["child-pid"], "net").output(_attempt)
        return _UNKNOWN if answer is None else answer.decode()


def _attempt() -> bytes:
    try:
        redirect(socket.socket)
    except OSError as error:
        return what_is_missing(error).encode()
    return b""
