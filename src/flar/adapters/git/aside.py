"""What flar has taken out of a new repository, with a script that puts it all back."""

import os
import shlex
from itertools import count

from flar.adapters.git.moving import copy_tree
from flar.adapters.linux.safefs import ROOT
from flar.domain.gitlayout import named
from flar.domain.run import Finding, Report


class Aside:
    def __init__(self, store: str, renamed: tuple[str, str] | None = None) -> None:
        """`renamed` is a folder that is about to get another name, and that name."""
        self.folder = f"{store}/aside/{os.urandom(4).hex()}"
        self._names: list[str] = []
        self._renamed, self._numbers = renamed, count()
        self._script = (
            "# Puts back what flar took out of a repository that was made during a run.\n"
        )

    def report(self, path: str, report: Report) -> None:
        if self._names:
            names, script = named(list(dict.fromkeys(self._names))), f"{self.folder}/restore"
            report(
                Finding(
                    f"in {path}, these appeared during the run, and your git no longer has them: "
                    f"{names}. If they are yours, run: sh {shlex.quote(script)}"
                )
            )

    def final(self, path: str) -> str:
        old, new = self._renamed or (path, path)
        return new + path[len(old) :] if f"{path}/".startswith(f"{old}/") else path

    def keep(self, path: str, name: str) -> None:
        """Before it is changed or removed."""
        copy, dest = f"{self.folder}/{next(self._numbers)}", shlex.quote(self.final(path))
        copy_tree(path, copy)
        restores = (
            f"cp -aT --remove-destination {shlex.quote(copy)} {dest}" if ROOT.kind(copy) else ":"
        )
        self._add(restores, name)

    def take(self, path: str, name: str) -> None:
        self.keep(path, name)
        ROOT.remove(path)

    def keep_settings(self, config: str, text: bytes, keys: list[str]) -> None:
        """They are appended again, so that what the user sets meanwhile stays too."""
        copy = f"{self.folder}/{next(self._numbers)}"
        ROOT.write(copy, text)
        self._add(f"cat {shlex.quote(copy)} >> {shlex.quote(self.final(config))}", *keys)

    def _add(self, command: str, *names: str) -> None:
        self._script += f"{command}\n"
        self._names += names
        ROOT.write(f"{self.folder}/restore", os.fsencode(self._script))
