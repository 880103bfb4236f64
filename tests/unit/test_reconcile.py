import pytest

from flar.domain import reconcile
from flar.domain.access import access_of, conflicting_mode, folder_name, of_writers, presence
from flar.domain.agent import HomeFile, RefreshRules
from flar.domain.policy import DEFAULTS
from flar.domain.reconcile import LoginState

FILE = HomeFile("a", "json", by_project=("projects",), answers=("projects.*.trusted", "token"))
RULES = RefreshRules({"access_token": "oauth.access", "refresh_token": "oauth.refresh"}, stamp="at")


@pytest.mark.parametrize(
    ("facts", "action"),
    [
        ("", "nothing"),
        ("on_host came_from_host exists_inside", "nothing"),
        ("on_host came_from_host exists_inside changed_on_host", "copy_in"),
        ("on_host came_from_host exists_inside changed_on_host changed_inside", "copy_in"),
        ("came_from_host exists_inside changed_on_host changed_inside", "nothing"),
        ("came_from_host exists_inside changed_inside", "nothing"),
        ("on_host came_from_host exists_inside changed_inside", "keep_answers"),
        ("on_host came_from_host changed_inside", "keep_answers"),
        ("on_host came_from_host exists_inside changed_in_store", "nothing"),
        ("exists_inside changed_inside", "keep_whole"),
        ("exists_inside changed_inside changed_in_store", "keep_whole"),
        ("changed_inside", "keep_whole"),
        ("changed_in_store", "copy_in"),
    ],
)
def test_a_login(facts, action):
    state = LoginState(*(name in facts.split() for name in LoginState._fields))
    assert reconcile.for_login(state) == action


@pytest.mark.parametrize(
    ("on_host", "exists_inside", "changed_inside", "action"),
    [
        (True, True, True, "keep_answers"),
        (False, True, True, "keep_whole"),
        (False, True, False, "nothing"),
        (False, False, True, "nothing"),
    ],
)
def test_a_settings_file(on_host, exists_inside, changed_inside, action):
    assert reconcile.for_settings(on_host, exists_inside, changed_inside) == action


@pytest.mark.parametrize(
    ("on_host", "came_from_host", "action"),
    [
        (True, True, "keep_project_answers"),
        (True, False, "keep_project_answers"),
        (False, True, "nothing"),
        (False, False, "keep_whole"),
    ],
)
def test_a_file_that_another_run_left(on_host, came_from_host, action):
    assert reconcile.for_leftover(on_host, came_from_host) == action


@pytest.mark.parametrize(
    ("kept", "before", "inside", "saved"),
    [
        ({"a": 1, "b": 1}, {"a": 1}, {}, {"b": 1}),
        ({"a": {"url": 1, "token": 1}}, {"a": {"url": 1, "token": 1}}, {"a": {"url": 1}}, {"a": {"url": 1}}),
        ({}, {"a": 1}, {"a": 1, "b": 1}, {"b": 1}),
        ({"a": 1}, {"a": 1, "hosts": 1}, {"a": 1}, None),
    ],
)  # fmt: skip
def test_only_the_logins_that_a_run_changed_are_saved(kept, before, inside, saved):
    file = HomeFile("a", "json", answers=("*",))
    assert reconcile.with_changed_logins(kept, before, inside, {"hosts": 1}, file) == saved


def test_servers_logins_that_were_made_inside_stay_when_the_host_gets_such_a_file():
    actions = [reconcile.for_leftover(True, each, is_for_servers=True) for each in (False, True)]
    assert actions == ["keep_answers", "keep_project_answers"]


TRUST = {"projects": {"/p": {"trusted": True}}}


@pytest.mark.parametrize(
    ("kept", "inside", "host", "action", "answers"),
    [
        ({}, {"token": "t", "hooks": 1}, {}, "keep_answers", {"token": "t"}),
        ({}, {"token": "t"}, {"token": "host"}, "keep_answers", None),
        ({}, {"token": "t", **TRUST}, {}, "keep_project_answers", TRUST),
        ({"token": "old", "hooks": 1}, TRUST, {}, "keep_answers", {"token": "old", **TRUST}),
        ({"token": "old"}, {"token": "new"}, {}, "keep_answers", {"token": "new"}),
        ({}, {"token": [1, 2], **TRUST}, {"token": [1], **TRUST}, "keep_answers", {"token": [2]}),
    ],
)
def test_answers(kept, inside, host, action, answers):
    assert reconcile.with_new_answers(kept, inside, host, FILE, action) == answers


def test_forcing_leaves_the_original_alone():
    document = {"a": {"b": 1}, "c": 1}
    forced = reconcile.with_forced(document, {"a.b": 2, "c.d": 3})
    assert (forced, document) == ({"a": {"b": 2}, "c": {"d": 3}}, {"a": {"b": 1}, "c": 1})
    assert reconcile.with_forced(document, {}) == document


@pytest.mark.parametrize(
    ("now", "differs"),
    [
        ({"oauth": {"access": "new", "refresh": "flar-placeholder-1"}, "at": 2}, False),
        ({"oauth": {"access": "new", "refresh": "flar-placeholder-1"}, "key": 1}, True),
        ({"oauth": {"access": "new", "refresh": "own"}}, True),
    ],
)
def test_a_refresh_is_no_unsaved_change(now, differs):
    before = {"oauth": {"access": "old", "refresh": "flar-placeholder-1"}}
    assert reconcile.differs_beyond_refresh(before, now, RULES) == differs


@pytest.mark.parametrize(
    ("change", "is_default"),
    [
        ({"ask": True}, False),
        ({"devices": ("gpu",)}, False),
        ({"publish": (80,), "history": "shared"}, True),
        ({"network": "none"}, False),
        ({"network": "restricted"}, False),
        ({"ro": ("/p/docs",)}, False),
        ({"hide": ("/p/.env",)}, False),
        ({"env": ("A",)}, False),
        ({"ro": ("/notes",)}, False),
        ({"rw": ("/p/.git/hooks",)}, False),
        ({"allow_ports": (5432,)}, False),
        ({"allow_hosts": ("db.internal",)}, False),
        ({"grants": ("push",)}, False),
        ({"network": "host"}, False),
        ({"login": "copy"}, False),
    ],
)
def test_what_counts_as_access(change, is_default):
    assert (folder_name(access_of(DEFAULTS._replace(**change), "/p")) == "default") == is_default


def test_overlapping_runs_count_as_having_all_their_limits_wherever_the_project_is():
    one, other = DEFAULTS._replace(hide=("/p/.env",)), DEFAULTS._replace(network="restricted")
    both = access_of(other._replace(hide=("/moved/.env",)), "/moved")
    assert of_writers(access_of(one, "/p"), access_of(other, "/p"), False) == both


def test_access_holds_no_value_and_no_order():
    one, other = (DEFAULTS._replace(env=env) for env in (("A=secret", "B"), ("B=x", "A")))
    assert access_of(one, "/p") == access_of(other, "/p") == {"env A", "env B"}


@pytest.mark.parametrize(
    ("recorded", "is_alone", "writers"),
    [(None, False, "ab"), ("bc", True, "ab"), ("bc", False, "b"), ("", False, "")],
)
def test_overlapping_runs_count_as_the_least(recorded, is_alone, writers):
    recorded = None if recorded is None else frozenset(recorded)
    assert of_writers(recorded, frozenset("ab"), is_alone) == set(writers)


@pytest.mark.parametrize(
    ("live", "own", "conflict"),
    [
        ([], ("token", True), None),
        ([("guarded", False)], ("token", False), None),
        ([("guarded", False)], ("token", True), "guarded"),
        ([("token", False), ("token", True)], ("token", True), None),
        ([("token", True)], ("guarded", False), "token"),
        ([("copy", True)], ("token", True), "copy"),
    ],
)
def test_a_home_with_a_real_login_is_shared_in_one_mode(live, own, conflict):
    assert conflicting_mode([presence(*each) for each in live], presence(*own)) == conflict
