"""The commands other than a launch. Each imports only its own parts."""

from functools import partial
from typing import TYPE_CHECKING

from flar.adapters.linux.safefs import resolve_links
from flar.app.cli import Command
from flar.app.container import Container
from flar.app.recovering import Recovering

if TYPE_CHECKING:
    from flar.adapters.snapshots.changelog import StoredChangeLog


class Commands:
    def __init__(self, core: Container) -> None:
        self._core = core

    def named(self, name: str) -> Command:
        plain = {
            "gate": self._gate,
            "ps": self._ps,
            "doctor": self._doctor,
            "completion": self._completion,
        }
        after_recovery = {
            "seed": self._seed,
            "export": self._export,
            "status": self._status,
            "forget": self._forget,
            "trust": self._trust,
            "log": self._log,
            "diff": self._diff,
            "undo": self._undo,
            "shell": self._shell,
            "allow": self._allow,
        }
        if name in plain:
            return plain[name]()
        core = self._core
        return Recovering(after_recovery[name](), core.resolver(), core.finisher().recover_or_say)

    def _gate(self) -> Command:
        from flar.adapters.sandbox.bubblewrap import run_unsandboxed
        from flar.app.commands.gate import Gate

        core = self._core
        return Gate(
            core.host(),
            core.resolver(),
            core.profiles(),
            core.planning.launcher(),
            run_unsandboxed,
            core.terminal(),
        )

    def _seed(self) -> Command:
        from flar.app.commands.seed import Seed

        core = self._core
        return Seed(
            core.resolver(),
            core.stores(),
            core.planning.history(),
            core.planning.seeder(),
            self._move,
        )

    def _move(self) -> Command:
        from flar.adapters.moves.stores import StoreMover
        from flar.app.commands.move import TakeStoresAlong

        core = self._core
        mover = StoreMover(
            core.host(), core.profiles(), core.stores(), core.runs(), core.configs(), core.upgrade
        )
        return TakeStoresAlong(core.resolver(), core.workspaces(), mover, core.terminal())

    def _export(self) -> Command:
        from flar.adapters.history.exports import SessionExports
        from flar.app.commands.export import Export

        core = self._core
        return Export(core.resolver(), SessionExports(core.host(), core.stores()), core.terminal())

    def _status(self) -> Command:
        from flar.adapters.home.kept import StoredLayers
        from flar.app.commands.status import Status

        core = self._core
        return Status(
            core.resolver(),
            core.workspaces(),
            core.configs(),
            core.profiles(),
            core.stores(),
            core.planning.history(),
            self._change_log(),
            StoredLayers(core.host(), core.stores()),
            core.planning.move_hints().hints,
            core.terminal(),
        )

    def _forget(self) -> Command:
        from flar.adapters.home.kept import StoredLayers
        from flar.adapters.state import writable
        from flar.app.commands.forget import Forget

        core = self._core
        return Forget(
            core.resolver(),
            core.profiles(),
            core.stores(),
            core.runs(),
            core.finisher().recover,
            partial(writable.remember, core.host()),
            core.planning.others_files().unadopted,
            StoredLayers(core.host(), core.stores()),
            core.terminal(),
        )

    def _trust(self) -> Command:
        from flar.app.commands.trust import Trust

        core = self._core
        adopt = core.planning.others_files().adopt
        return Trust(core.workspaces(), core.resolver(), core.approvals(), adopt, core.terminal())

    def _log(self) -> Command:
        from flar.adapters.state.logs import StoredLogs
        from flar.app.commands.log import Log

        core = self._core
        return Log(core.resolver(), core.runs(), StoredLogs())

    def _diff(self) -> Command:
        from flar.adapters.host.pager import HostPager
        from flar.app.commands.diff import Diff

        core = self._core
        pager = HostPager(core.host())
        return Diff(core.resolver(), core.runs(), self._change_log(), pager, core.terminal())

    def _undo(self) -> Command:
        from flar.adapters.snapshots.undoing import SnapshotUndoer
        from flar.app.commands.undo import Undo

        core = self._core
        return Undo(
            core.host(),
            core.resolver(),
            core.stores(),
            core.runs(),
            self._change_log(),
            SnapshotUndoer(core.stores(), core.planning.plain_gits()),
            core.terminal(),
        )

    def _ps(self) -> Command:
        from flar.adapters.network.servers import live_ports
        from flar.adapters.state.logs import StoredLogs
        from flar.app.commands.ps import Ps

        core = self._core
        projects = partial(core.stores().projects, core.terminal().say)
        return Ps(
            core.resolver(),
            projects,
            core.runs(),
            core.finisher().recover_or_say,
            StoredLogs(),
            live_ports,
        )

    def _shell(self) -> Command:
        from flar.adapters.live.shell import LiveShell
        from flar.adapters.terminal.streams import StandardStreams
        from flar.app.commands.shell import Shell

        core = self._core
        shell = LiveShell(core.host(), StandardStreams())
        return Shell(core.resolver(), core.runs(), shell.run, core.terminal())

    def _allow(self) -> Command:
        from flar.adapters.live.client import LiveRunClient
        from flar.app.commands.allow import Allow

        core = self._core
        return Allow(
            core.host(),
            core.resolver(),
            core.runs(),
            core.planning.planner(),
            LiveRunClient(core.host()),
            core.configs(),
            lambda path: resolve_links(path)[1],
            core.terminal(),
        )

    def _doctor(self) -> Command:
        from flar.adapters.doctor.selftest import CanaryTest
        from flar.adapters.network.probe import kernel_lacks
        from flar.app.checks import Checks
        from flar.app.commands.doctor import Doctor

        core = self._core
        self_test = CanaryTest(core.host())
        checks = Checks(
            core.resolver(),
            core.profiles(),
            core.installs(),
            core.planning.homes(),
            core.planning.planner,
            self_test,
        )
        return Doctor(
            core.host(),
            core.workspaces(),
            core.configs(),
            core.profiles(),
            core.planning.sandboxes,
            self_test,
            kernel_lacks,
            checks,
        )

    def _completion(self) -> Command:
        from flar.app.commands.completion import Completion

        return Completion(self._core.profiles())

    def _change_log(self) -> "StoredChangeLog":
        from flar.adapters.snapshots.changelog import StoredChangeLog

        core = self._core
        return StoredChangeLog(core.stores(), core.planning.plain_gits(), core.terminal())
