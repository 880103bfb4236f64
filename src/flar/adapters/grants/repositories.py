"""Which of the host's repositories have a say in what a grant reaches."""

from collections.abc import Callable, Iterable

from flar.adapters.git.checkouts import checkout_at
from flar.adapters.git.store import layout_of
from flar.adapters.linux.birth import identity_of
from flar.domain.paths import within, within_any
from flar.domain.ports import Runs
from flar.domain.run import Run
from flar.domain.workspace import Workspace


def trusted_gitdirs(run: Run, runs: Runs, projects: Callable[[], Iterable[Workspace]]) -> list[str]:
    """Of the project's checkouts at launch and their submodules, the project's own first.

    A repository that appeared during a run which is not finished does not count: it has not been
    checked, so all of its config may be that sandbox's.
    """
    root, layout = run.workspace.root, layout_of(run)
    repositories = layout.repositories if layout else ()
    checkout = checkout_at(root)
    owners = [checkout.common] if checkout else []
    owners += [each.gitdir for each in repositories if each.top and within(each.top, root)]
    gitdirs = [each.gitdir for each in repositories if within_any(each.gitdir, owners)]
    for other in (each for workspace in projects() for each in runs.unfinished(workspace)):
        if theirs := layout_of(other):
            known = set(theirs.known)
            gitdirs = [
                gitdir
                for gitdir in gitdirs
                if not within_any(gitdir, theirs.writable) or identity_of(gitdir) in known
            ]
    return sorted(gitdirs, key=lambda gitdir: gitdir not in owners[:1])
