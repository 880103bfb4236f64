"""The parts that finish a run."""

from collections.abc import Sequence

from flar.adapters.git.finisher import GitFinisher
from flar.adapters.review.review import Reviewer
from flar.adapters.snapshots.finisher import SnapshotFinisher
from flar.app.container import Container
from flar.app.container.planning import Planning
from flar.app.history import HistoryFinisher
from flar.domain.agent_ports import LastSession
from flar.domain.ports import Finisher


def finishers(core: Container, planning: Planning) -> Sequence[Finisher]:
    """In the order in which they are called."""
    stores = core.stores()

    def last_session() -> LastSession:
        from flar.adapters.history.last_session import NewestSession

        return NewestSession(stores)

    git = GitFinisher(stores, planning.gits())
    reviewer = Reviewer(
        planning.places(), planning.visibility(), git.make_private, planning.others_files().note
    )
    return (
        core.approvals(),
        git,
        planning.caches(),
        SnapshotFinisher(
            stores, core.runs(), planning.plain_gits(), reviewer, planning.project_folders()
        ),
        HistoryFinisher(
            *(core.host(), core.profiles(), stores),
            *(planning.shared_sessions, last_session, planning.streams().last_output),
            core.terminal(),
        ),
    )
