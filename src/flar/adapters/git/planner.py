"""Git's part of a plan: a private directory for each repository, and the protected scripts."""

from collections.abc import Callable, Iterable
from functools import partial

from flar.adapters.git.added import record
from flar.adapters.git.arrangement import Arrangement
from flar.adapters.git.checkouts import MAX_POINTER
from flar.adapters.git.client import Gits
from flar.adapters.git.locating import Locator, hold
from flar.adapters.git.mirror import PRIVATE, Mirror, mirrors_of
from flar.adapters.git.store import GitStore
from flar.adapters.git.survey import Survey
from flar.adapters.linux.safefs import ROOT, resolve_links
from flar.domain.errors import SandboxError
from flar.domain.gitlayout import Conditions, GitLayout
from flar.domain.manifest import FoundRepository
from flar.domain.paths import within, within_any
from flar.domain.plan import PlanFragment, Step
from flar.domain.ports import Profiles, Stores
from flar.domain.run import Run
from flar.domain.workspace import Host, check_writable


class GitPlanner:
    def __init__(
        self,
        host: Host,
        profiles: Profiles,
        stores: Stores,
        gits: Gits,
        find_repositories: Callable[[Run], Iterable[FoundRepository]],
        hidden: Callable[[Run], Iterable[str]],
    ) -> None:
        self._host, self._profiles, self._stores, self._gits = host, profiles, stores, gits
        self._find_repositories, self._hidden = find_repositories, hidden

    def plan(self, run: Run) -> PlanFragment:
        root, git = run.workspace.root, self._gits.of(run.workspace)
        outside, hidden = self._outside(run), set(self._hidden(run))
        asked = [resolve_links(path)[1] for path in run.policy.rw]
        added = (path for path in asked if not within_any(path, (root, outside or root)))
        writable = [root, *dict.fromkeys(path for path in added if ROOT.kind(path) == "dir")]
        store, survey = GitStore(self._stores, run.workspace), Survey(git, writable, hidden)
        try:
            survey.run(self._find_repositories(run), outside)
            arranged = Arrangement(run, store, survey, writable, hidden, self._is_secret)
            layout = arranged.make()
        except OSError as error:
            raise _failure("look at", error) from None
        prepare = partial(self._prepare, run, store, layout, arranged)
        return PlanFragment(
            mounts=tuple(arranged.mounts),
            restrictions=tuple(arranged.restrictions),
            notices=tuple(arranged.notices),
            steps=(Step("bring the private git directories up to date", prepare),),
        )

    def _is_secret(self, path: str) -> bool:
        return any(within(path, each) or within(each, path) for each in self._profiles.private)

    def _outside(self, run: Run) -> str | None:
        """For a linked worktree or a submodule, the git directory that lies outside the project."""
        root, checkout = run.workspace.root, self._gits.of(run.workspace).checkout
        if not checkout or checkout.top != root or within(checkout.common, root):
            return None
        remedy = "Move the repository elsewhere."
        check_writable(checkout.common, self._host.home, self._profiles.private, remedy)
        return checkout.common

    def _prepare(self, run: Run, store: GitStore, layout: GitLayout, arranged: Arrangement) -> None:
        gate = run if run.kind == "gate" else None
        try:
            record(run, layout.writable[1:])
            hold(self._gits.of(run.workspace), () if gate else layout.repositories)
            for path, copy in arranged.gitfiles.items():
                ROOT.write(copy, ROOT.peek(path, MAX_POINTER), 0o644)
            with store.locked():
                live, ended = store.live(), store.ended()
                store.enrol(run, layout.for_a_gate() if gate else layout)
                for path, is_file in sorted(arranged.missing.items()):
                    (ROOT.touch if is_file else ROOT.make_folder)(path)
                if not gate:
                    is_idle = not any(each.repositories or each.hook_folders for each in live)
                    conditions = Conditions.of([layout, *live], ended)._replace(is_idle=is_idle)
                    self._bring_up_to_date(run, store, layout, conditions)
            if gate:
                conditions = Conditions.of([layout])._replace(publishes=False, is_idle=True)
                self._bring_up_to_date(run, store, layout, conditions)
        except OSError as error:
            raise _failure("prepare", error) from None

    def _bring_up_to_date(
        self, run: Run, store: GitStore, layout: GitLayout, conditions: Conditions
    ) -> None:
        gate, git = None if conditions.publishes else run, self._gits.of(run.workspace)
        for folder in layout.empty_submodules:
            ROOT.make_folder(f"{store.folder_for(folder, gate)}/{PRIVATE}")
        locator = Locator(git, ())
        for name, repository in mirrors_of([layout]).items():
            if not (host := locator.open(name, repository)):
                raise SandboxError(f"{name} has just been moved or deleted. Run flar again.")
            with Mirror(name, host, store.folder_for(name, gate), git, repository) as mirror:
                mirror.is_lasting = not gate
                if mirror.sync(conditions) and conditions.is_idle and not gate:
                    mirror.settle()


def _failure(verb: str, error: OSError) -> SandboxError:
    where = f" ({error.filename})" if error.filename else ""
    return SandboxError(
        f"cannot {verb} the project's git directory{where}: {error.strerror}. "
        "Check its permissions and the free space, then try again."
    )
