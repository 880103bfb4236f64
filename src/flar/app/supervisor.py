"""Takes one run through its lifecycle. The sandbox that it starts holds all of its children."""

from collections.abc import Callable
from functools import cache, partial

from flar.app.finishing import RunFinisher
from flar.domain.errors import describe
from flar.domain.lifecycle import Lifecycle
from flar.domain.plan import Plan
from flar.domain.ports import Record, Records, Sandboxes
from flar.domain.run import Finding, Run
from flar.domain.workspace import Workspace


class Supervisor:
    def __init__(self, records: Records, sandboxes: Sandboxes, finisher: RunFinisher) -> None:
        self._records, self._sandboxes, self._finisher = records, sandboxes, finisher

    def check(self, workspace: Workspace) -> None:
        """Raises if no sandbox could start, before anything has been prepared for one."""
        self._sandboxes.check(workspace)

    def run(self, run: Run, plan: Plan) -> int:
        """The command's exit status. Whatever fails, the run is finished or stays unfinished."""
        with self._records.create(run) as record:
            # Its library takes 4 ms to load, so it is first used when bubblewrap is at work.
            life = cache(partial(Lifecycle, run.state, record.save_state))
            try:
                return self._until_it_ends(plan, record, life)
            except BaseException as error:
                if isinstance(error, Exception):
                    # The caller prints the error. This is for `flar log`.
                    record.report(Finding(describe(error), is_printed=True))
                life().fail()
                raise
            finally:
                self._finisher.finish(record, life())

    def _until_it_ends(self, plan: Plan, record: Record, life: Callable[[], Lifecycle]) -> int:
        plan.apply_steps("mount")
        with self._sandboxes.start(plan, record) as sandbox:
            life().prepare()
            life().start()
            plan.apply_steps("start")
            self._finisher.load()
            sandbox.set_up(partial(self._finisher.take_over, record))
            life().release()
            status = sandbox.run()
        record.run = record.run._replace(status=status)
        life().end()
        return status
