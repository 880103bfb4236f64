"""`flar allow`: widens a live run and, with `--save`, this project's later ones."""

import json
from collections.abc import Callable

from flar.app.cli import Request
from flar.app.planning import RunPlanner
from flar.app.resolver import PolicyResolver
from flar.domain import run as runs
from flar.domain import widening
from flar.domain.errors import UsageError
from flar.domain.policy import Settings
from flar.domain.ports import LiveRuns, Runs, SavedSettings, Terminal
from flar.domain.run import Run
from flar.domain.widening import Widening
from flar.domain.workspace import Host, Workspace


class Allow:
    def __init__(
        self,
        host: Host,
        resolver: PolicyResolver,
        runs: Runs,
        planner: RunPlanner,
        live: LiveRuns,
        saved: SavedSettings,
        real_path: Callable[[str], str],
        terminal: Terminal,
    ) -> None:
        self._host, self._resolver, self._runs, self._planner = host, resolver, runs, planner
        self._live, self._saved, self._real_path, self._terminal = live, saved, real_path, terminal

    def __call__(self, request: Request) -> int:
        workspace, saves = self._resolver.workspace(request), "save" in request.switches
        flags = request.settings._replace(repo=None)
        settings = widening.checked(flags, self._host.cwd, self._host.home)
        if not settings.explicit:
            if not saves:
                raise UsageError("flar allow needs a flag, as in: flar allow -allow-port 5432")
            self._terminal.say(f"to remove an entry, edit or delete {self._saved.path(workspace)}")
            print(json.dumps(self._saved.saved(workspace).explicit, indent=2))
            return 0
        self._resolver.check_paths_exist(request, workspace)
        live = list(filter(self._runs.is_live, self._runs.unfinished(workspace)))
        if not request.run:
            live = [run for run in live if run.kind != "gate"]
        if saves:
            self._check_as_a_launch(request, workspace)
        if live or request.run or not saves:
            self._widen(runs.choose_live(live, request.run, workspace), settings)
        if saves:
            self._saved.save(workspace, self._saved.saved(workspace).overridden_by(settings))
            self._terminal.say(f"saved for this project, in {self._saved.path(workspace)}")
        return 0

    def _check_as_a_launch(self, request: Request, workspace: Workspace) -> None:
        policy = self._resolver.resolve(request).policy
        self._planner.plan(Run("", "/nonexistent", workspace, "exec", "", policy), ())

    def _widen(self, run: Run, settings: Settings) -> None:
        widening.check_applies(run, settings)
        policy = run.policy.overridden_by(settings)
        # The plan of a launch with these flags. Making it checks them, and changes nothing.
        plan = self._planner.plan(run._replace(policy=policy, agent=""), ())
        trees = []
        if paths := [self._real_path(path) for path in (*settings.ro, *settings.rw)]:
            mounts = self._live.mounts(run)
            trees = widening.added_trees(paths, plan.mounts, mounts, run.workspace.root)
        new = tuple(mount for tree in trees for mount in (tree.top, *tree.below, *tree.links))
        lines = self._live.send(run, Widening(settings, new))
        if trees:
            self._live.add_paths(run, settings, trees)
        for line in lines or ():
            self._terminal.say(line)
        for mount in new:
            if mount.kind == "ro" and mount.dest.endswith("/.git"):
                self._terminal.say(f"{mount.dest} is read-only in this run.")
        if lines is None and settings.explicit.keys() - {"ro", "rw"}:
            self._terminal.say(f"run {run.id} is suspended. This applies when it resumes.")
        else:
            self._terminal.say(f"allowed in run {run.id}.")
