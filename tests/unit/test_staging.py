from flar.adapters.history.staging import Staging
from flar.domain.agent import Profile
from flar.domain.history import SeedPlan, Session, Source
from flar.domain.workspace import Workspace


def test_a_session_that_loses_an_entry_after_planning_is_left_out_whole(tmp_path):
    source = Source(str(tmp_path), trusted=True)
    for name in ("a.db", "b.db"):
        (tmp_path / name).write_text("words")
    sessions = (
        Session("a", source, ("a.db", "a.db-wal"), 5, 0),
        Session("b", source, ("b.db",), 5, 0),
    )
    plan = SeedPlan((source,), sessions, {}, (), None)
    with Staging(f"{tmp_path}/staging", None, print) as staging:
        notes = staging.build(Profile("x", "~/.x"), Workspace.at("/p"), plan, lambda _: None)
        staging.publish(f"{tmp_path}/fork")
    assert notes == ["session a could not be read and was left out."]
    assert [path.name for path in (tmp_path / "fork/home").iterdir()] == ["b.db"]
