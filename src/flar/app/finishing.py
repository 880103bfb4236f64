"""Reviews and reports a run that has ended, also one that an earlier flar left unfinished."""

from collections.abc import Callable, Sequence

from flar.domain import lifecycle
from flar.domain import run as runs
from flar.domain.errors import describe
from flar.domain.lifecycle import Lifecycle
from flar.domain.ports import Finisher, Record, Records, Terminal
from flar.domain.workspace import Workspace


class RunFinisher:
    def __init__(
        self,
        records: Records,
        finishers: Callable[[], Sequence[Finisher]],
        upgrade: Callable[[Workspace], None],
        terminal: Terminal,
    ) -> None:
        """`upgrade` brings a project's store to today's format."""
        self._records, self._finishers = records, finishers
        self._upgrade, self._terminal = upgrade, terminal

    def load(self) -> None:
        """Ahead of the end, at a time when flar would otherwise wait."""
        self._finishers()

    def finish(self, record: Record, life: Lifecycle) -> None:
        """For the supervisor. A failure here does not cost the command's exit status."""
        try:
            record.refresh()
            self._report(record, life, self._review(record, life), is_own=True)
            self._records.prune(record.run.workspace)
        except OSError as error:
            self._terminal.say(_retry(record, describe(error)))

    def take_over(self, record: Record) -> None:
        """For the recovery process, when flar has died. The next command makes the report."""
        record.refresh()
        self._review(record, Lifecycle(record.run.state, record.save_state))

    def recover(self, workspace: Workspace) -> None:
        self._upgrade(workspace)
        for record in self._records.abandoned(workspace):
            life = Lifecycle(record.run.state, record.save_state)
            self._report(record, life, self._review(record, life), is_own=False)

    def recover_or_say(self, workspace: Workspace) -> None:
        """On a full or read-only disk, `ps`, `status` and `forget` are needed most."""
        try:
            self.recover(workspace)
        except OSError as error:
            self._terminal.say(f"cannot finish the earlier runs: {describe(error)}")

    def _review(self, record: Record, life: Lifecycle) -> list[str]:
        """What has failed. One finisher's failure does not keep the others from their work."""
        if not life.has_ended:
            record.report(lifecycle.interruption(record.run))
            life.recover()
        if life.state != "ended":
            return []
        failures = []
        for finisher in self._finishers():
            try:
                finisher.finish(record.run, record.report)
            except Exception as error:
                failures.append(describe(error))
        if not failures:
            life.review()
        return failures

    def _report(self, record: Record, life: Lifecycle, failures: list[str], is_own: bool) -> None:
        lines = runs.summary(record.run, record.unread(), is_own, self._terminal.is_watched())
        retries = [_retry(record, failure) for failure in failures]
        # If the terminal has been closed, the findings stay unread for the next command.
        if all(map(self._terminal.say, (*retries, *lines))):
            if life.state == "reviewed":
                life.report()
            elif life.state == "finished":
                record.save_state(life.state)  # A kill came between its last two writes.
            else:
                record.mark_read()


def _retry(record: Record, cause: str) -> str:
    return f"run {record.run.id} is not finished: {cause} The next flar command tries again."
