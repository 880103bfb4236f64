"""The entry point: from arguments to an exit status."""

import gc
import os
import sys
from contextlib import suppress
from typing import NoReturn

from flar.app import cli
from flar.app.flags import help_text
from flar.app.terminal import StandardTerminal
from flar.domain.errors import FlarError, SandboxError, describe

_ONLY_LOOK = ("status", "doctor", "log", "ps", "diff", "completion")


def main() -> NoReturn:
    # A closed standard descriptor would be reused for one of flar's own, and so reach the sandbox.
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)
    # Only the name in `ps` depends on this.
    with suppress(OSError), open("/proc/self/comm", "w") as name:
        name.write("flar")
    status = _run(sys.argv[1:])
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, AttributeError):  # It was closed, or its reader has left.
            stream.flush()
    # All is saved by now, and tearing the interpreter down would take a tenth of a launch.
    os._exit(status)


def _run(arguments: list[str]) -> int:
    try:
        request = cli.parse(arguments)
        if request.command in ("help", "version"):
            print(help_text() if request.command == "help" else cli.VERSION)
            return 0
        if "verbose" in request.switches:
            _log_to_stderr()
        gc.disable()
        from flar.app.imports import without_unused_extras

        with without_unused_extras():
            from flar.app.container import Container

        only_looks = "dry_run" in request.switches or request.command in _ONLY_LOOK
        command = Container(may_cache=not only_looks).command(request.command)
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
        StandardTerminal().say(describe(error))
        return SandboxError.status


def _log_to_stderr() -> None:
    import logging

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            StandardTerminal().say(record.getMessage())

    logging.getLogger("flar").addHandler(Handler())
    logging.getLogger("flar").setLevel(logging.INFO)
