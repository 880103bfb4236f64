"""The entry point: from arguments to an exit status."""

import errno
import gc
import os
import sys
from contextlib import suppress
from typing import NoReturn

from flar.app import cli
from flar.app.flags import help_text
from flar.app.terminal import StandardTerminal
from flar.domain.errors import FlarError, SandboxError

_STATE_REMEDY = " Make room, or set XDG_STATE_HOME to a folder that you can write."


def main() -> NoReturn:
    # A closed standard descriptor would be reused for one of flar's own, and so reach the sandbox.
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)
    with suppress(OSError), open("/proc/self/comm", "w") as name:
        name.write("flar")
    status = _run(sys.argv[1:])
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, AttributeError):
            stream.flush()
    # All is saved by now, and tearing the interpreter down would take a tenth of a launch.
    os._exit(status)


def _run(arguments: list[str]) -> int:
    try:
        request = cli.parse(arguments)
        if request.command in ("help", "version"):
            print(help_text() if request.command == "help" else cli.VERSION)
            return 0
        gc.disable()
        from flar.app.imports import lean

        with lean():
            from flar.app.container import use_case

        command = use_case(request)
        # pydantic would otherwise search every installed package for plugins.
        os.environ["PYDANTIC_DISABLE_PLUGINS"] = "1"
        gc.freeze()
        gc.set_threshold(50_000)
        gc.enable()
        return command(request)
    except FlarError as error:
        StandardTerminal().say(str(error))
        return error.status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 141
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        remedy = _STATE_REMEDY if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS) else ""
        StandardTerminal().say(f"{place}{error.strerror}.{remedy}")
        return SandboxError.status
