"""Asks git whether it would show the user a change to a file."""

import os
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from functools import partial

from flar.adapters.git.checkouts import Checkout, checkout_at, enclosing_checkout
from flar.adapters.linux.safefs import ROOT
from flar.adapters.review.places import AnswerCache
from flar.adapters.snapshots.plain_git import GitFailedError, PlainGits
from flar.domain import review
from flar.domain.paths import parents, within
from flar.domain.review import Origin, Visibility
from flar.domain.workspace import Host, Workspace

_BATCH = 200
_TIMEOUT_SECONDS = 20


class GitVisibility:
    def __init__(self, host: Host, gits: PlainGits) -> None:
        self._host, self._gits = host, gits

    def of(
        self,
        workspace: Workspace,
        bases: Mapping[str, str],
        old: Iterable[tuple[str, bool]],
        new: Iterable[tuple[str, bool]] = (),
        was_folder: Container[str] = (),
        answers: AnswerCache | None = None,
    ) -> dict[str, Visibility]:
        """`bases` has each path with its `Place.base`. If git fails, a file is `ignored`."""
        root = workspace.root
        if not bases:
            return {}
        origins = _origins(root, old)
        origins.update((top, "new") for top, bare in new if not bare)
        groups: dict[str | None, list[str]] = defaultdict(list)
        for path, base in sorted(bases.items()):
            groups[review.repository_for(path, base, origins, was_folder)].append(path)
        visibility: dict[str, Visibility] = {}
        for top, paths in groups.items():
            if top is None:
                checkout = enclosing_checkout(os.path.dirname(root))
            else:
                checkout = checkout_at(f"{root}/{top}".rstrip("/"))
            if checkout is None:
                visibility |= dict.fromkeys(paths, "no repository" if top is None else "ignored")
                continue
            names = tuple(f"{root}/{path}"[len(checkout.top.rstrip("/")) + 1 :] for path in paths)
            ask = partial(self._shown, workspace, checkout, names)
            try:
                shown = (
                    answers.get((names, self._stamps(checkout, names)), ask) if answers else ask()
                )
            except (GitFailedError, OSError):
                # A run can bring that about, with a locked folder or a very long path.
                shown = set()
            for path, name in zip(paths, names, strict=True):
                visibility[path] = "shown" if name in shown else "ignored"
        return visibility

    def _shown(self, workspace: Workspace, checkout: Checkout, names: tuple[str, ...]) -> set[str]:
        top, shown = checkout.top, set[str]()
        # git would wait for ever on a FIFO.
        if any(ROOT.kind(path) == "other" for path in _rule_files(checkout, names)):
            return shown
        with self._gits.open(workspace, checkout) as git:
            ask = partial(git, work_tree=top, timeout=_TIMEOUT_SECONDS)
            listing = ("--literal-pathspecs", "ls-files", "-zvco", "--exclude-standard", "--")
            for start in range(0, len(names), _BATCH):
                lines = ask(*listing, *names[start : start + _BATCH]).split("\0")[:-1]
                shown.update(line[2:] for line in lines if line[0] in "H?M")
            if absent := [name for name in names if not ROOT.kind(f"{top}/{name}")]:
                query = "".join(f"./{name}\0" for name in absent)
                ignored = set(
                    ask("check-ignore", "-z", "--stdin", stdin=query, allow=1).split("\0")
                )
                shown.update(name for name in absent if f"./{name}" not in ignored)
        return shown

    def _stamps(self, checkout: Checkout, names: tuple[str, ...]) -> tuple[object, ...]:
        config = f"{self._host.base_folder('XDG_CONFIG_HOME')}/git"
        users = (f"{self._host.home}/.gitconfig", f"{config}/config", f"{config}/ignore")
        own = (f"{checkout.common}/config", *_rule_files(checkout, names))
        found = (ROOT.stat(path) for path in (*map(os.path.realpath, users), *own))
        return tuple(each and (each.st_ino, each.st_ctime_ns) for each in found)


def _origins(root: str, repositories: Iterable[tuple[str, bool]]) -> dict[str, Origin]:
    """No run can make a git directory within the project's own, so that marks a submodule."""
    origins: dict[str, Origin] = {top: "old" for top, bare in repositories if not bare}
    own = enclosing_checkout(root) if origins.keys() - {""} else None
    for top in origins if own else ():
        if top and ROOT.kind(f"{root}/{top}/.git") == "file":
            checkout = checkout_at(f"{root}/{top}")
            if own and checkout and within(checkout.gitdir, f"{own.gitdir}/modules"):
                origins[top] = "submodule"
    return origins


def _rule_files(checkout: Checkout, names: tuple[str, ...]) -> list[str]:
    folders = {folder for name in names for folder in parents(f"{checkout.top}/{name}")}
    ignores = sorted(f"{folder}/.gitignore" for folder in folders if within(folder, checkout.top))
    return [f"{checkout.gitdir}/index", f"{checkout.common}/info/exclude", *ignores]
