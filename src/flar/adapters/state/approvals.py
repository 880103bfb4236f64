"""What flar remembers of a project's `.flar.json`: the approval, and the restrictions that hold."""

import json
from functools import reduce

from flar.adapters.linux.safefs import ROOT
from flar.adapters.parsing.validation import build
from flar.adapters.state.runs import UNFINISHED, RunRecords
from flar.adapters.state.store import FolderStore, FolderStores
from flar.domain import policy, trust
from flar.domain.errors import FlarError, UsageError
from flar.domain.paths import parents
from flar.domain.policy import Settings
from flar.domain.ports import Configs
from flar.domain.run import Report, Run
from flar.domain.trust import ProjectState
from flar.domain.workspace import Workspace

TRUST, HELD = "trust.json", "held.json"


class StoredApprovals:
    def __init__(self, stores: FolderStores, runs: RunRecords, configs: Configs) -> None:
        self._stores, self._runs, self._configs = stores, runs, configs
        self._seen: dict[str, Settings] = {}
        """By folder, what was held when `state` was last asked."""

    def state(self, workspace: Workspace) -> ProjectState:
        # The runs come first: one that finishes meanwhile has written `held` before it goes.
        in_use = Settings()
        # With --repo, a run's record is in the store of a folder further up.
        for folder in map(Workspace.at, (workspace.root, *parents(workspace.root))):
            if ROOT.entries(f"{self._stores.path_of(folder)}/{UNFINISHED}"):
                had = (r.restrictions.get(workspace.root) for r in self._runs.unfinished(folder))
                in_use = reduce(policy.tightest, filter(None, had), in_use)
        store = self._stores.of(None, workspace)
        self._seen[workspace.root] = held = held_in(store)
        return ProjectState(store.read(TRUST), held, in_use)

    def approve(self, workspace: Workspace, widening: Settings) -> None:
        """Lifts only what the user was shown: a run may have ended while the question was open."""
        store = self._stores.of(None, workspace)
        with store.in_use(), store.changing():
            store.write(TRUST, widening.canonical())
            seen = self._seen.get(workspace.root, Settings())
            held = policy.removed_restrictions(held_in(store), seen)
            store.write(HELD, held.canonical() if held.explicit else None)

    def revoke(self, workspace: Workspace) -> None:
        self._stores.of(None, workspace).write(TRUST, None)

    def finish(self, run: Run, report: Report) -> None:
        """Restrictions that left a `.flar.json` during the run hold until `flar trust`."""
        for root, had in run.restrictions.items():
            if not had.explicit:
                continue
            try:
                now = self._configs.project(Workspace.at(root))
            except UsageError:
                now = Settings()  # A broken file restricts nothing, so all of `had` is held.
            store = self._stores.of(None, Workspace.at(root))
            if trust.still_held(held := held_in(store), had, now) == held:
                continue
            with store.in_use(), store.changing():
                held = trust.still_held(held_in(store), had, now)
                store.write(HELD, held.canonical() if held.explicit else None)


def held_in(store: FolderStore) -> Settings:
    raw = store.read(HELD)
    try:
        return Settings() if raw is None else Settings(*build(Settings, json.loads(raw)))
    except (ValueError, TypeError, KeyError):
        raise FlarError(
            f"{store.path}/{HELD} is damaged. Check that {store.project}/.flar.json has all the "
            "restrictions that you want, then delete the damaged file."
        ) from None
