"""Copies an image that the user pastes into the sandbox's memory, and pastes the copy's path."""

import os
import shlex
import subprocess
from itertools import count

from flar.adapters.host.programs import for_the_host, trusted_path
from flar.adapters.linux.safefs import ROOT, resolve_links
from flar.adapters.sandbox.live import LiveSandbox
from flar.adapters.state.writable import was_ever_writable
from flar.domain import images
from flar.domain.errors import FlarError, describe
from flar.domain.keys import PASTE_END, PASTE_START, Piece
from flar.domain.mounts import Layout
from flar.domain.paths import within
from flar.domain.plan import private_folder
from flar.domain.run import Finding
from flar.domain.workspace import Host

_CLIPBOARD_SECONDS = 3
# By the variable of a display: a program, its package, and how it lists types and reads one.
_READERS = {
    "WAYLAND_DISPLAY": ("wl-paste", "wl-clipboard", "--list-types", "--no-newline --type"),
    "DISPLAY": (
        "xclip",
        "xclip",
        "-selection clipboard -o -t TARGETS",
        "-selection clipboard -o -t",
    ),
}


class ImagePaster:
    def __init__(self, host: Host, sandbox: LiveSandbox) -> None:
        self._host, self._sandbox = host, sandbox
        self._numbers, self._said = count(1), set[str]()

    def replace(self, piece: Piece) -> bytes:
        """What brings no image in passes as it is."""
        try:
            if piece.kind == "paste":
                return self._for_paths(os.fsdecode(piece.data)) or piece.data
            if path := self._copy_in(self._clipboard()):
                return PASTE_START + os.fsencode(shlex.quote(path)) + PASTE_END
        except subprocess.TimeoutExpired:
            self._say("the clipboard did not answer. Copy the image again.")
        except (FlarError, OSError) as error:
            self._say(describe(error))
        return piece.data

    def _for_paths(self, text: str) -> bytes | None:
        for paths in images.readings(text, self._host.home):
            if all(map(os.path.isfile, paths)):
                copies = [self._copy_in(self._file(path)) or path for path in paths]
                # Terminals end a dropped path with a space, to set it apart from the next.
                joined = shlex.join(copies) + " " * text.endswith(" ")
                return None if copies == paths else os.fsencode(joined)
        return None

    def _file(self, path: str) -> bytes:
        """Empty for a file that the sandbox has already."""
        layout, (links, real) = Layout(self._sandbox.plan.mounts), resolve_links(path)
        if layout.shows(path) and layout.shows(real):
            return b""
        for link, _ in links:
            holder = layout.holding(link)
            if (
                (holder and holder.kind == "rw")
                or within(link, self._host.state_dir)
                or was_ever_writable(self._host, [link])
            ):
                raise FlarError(f"a sandbox could have made the link {link}. Paste the real path.")
        return ROOT.read(real, images.MAX_IMAGE)

    def _clipboard(self) -> bytes:
        """Empty unless it holds an image."""
        readers = [reader for name, reader in _READERS.items() if self._host.environ.get(name)]
        for name, _, listing, reading in readers:
            if program := for_the_host(name, self._host, self._sandbox.run.workspace):
                offered = self._output(program, listing).decode(errors="replace").split()
                types = (f"image/{each}" for each in images.FORMATS)
                wanted = next((each for each in types if each in offered), None)
                return self._output(program, f"{reading} {wanted}") if wanted else b""
        if readers:
            raise FlarError(f"flar cannot read the clipboard. Install {readers[0][1]}.")
        return b""

    def _output(self, program: str, arguments: str) -> bytes:
        """These programs fail, with no output, when the clipboard is empty."""
        path = trusted_path(self._host, self._sandbox.run.workspace)
        return subprocess.run(
            [program, *arguments.split()],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd="/",
            env={**self._host.environ, "PATH": path},
            timeout=_CLIPBOARD_SECONDS,
        ).stdout

    def _copy_in(self, content: bytes) -> str | None:
        if not (suffix := images.format_of(content)):
            return None
        if len(content) > images.MAX_IMAGE:
            raise FlarError(f"it has over {images.MAX_IMAGE >> 20} MiB. Make it smaller.")
        folder = private_folder(self._sandbox.plan.home)
        path = f"{folder}/pasted/image-{next(self._numbers)}.{suffix}"
        self._sandbox.root.write(path, content)
        return path

    def _say(self, reason: str) -> None:
        if reason not in self._said:
            self._said.add(reason)
            self._sandbox.report(Finding(f"no image was pasted: {reason}"))
