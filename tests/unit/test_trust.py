import pytest

from flar.domain import trust
from flar.domain.errors import UsageError
from flar.domain.policy import Settings as S
from flar.domain.trust import Agents, ProjectState

NOTHING = S()
ENV = ("/p/.env",)


def resolve(project, user=NOTHING, flags=NOTHING, state=None, detected="claude", is_gate=False):
    agents = Agents(["codex"], lambda: detected)
    diff = trust.compare("/p", user, project, state or ProjectState(), flags.agent, agents)
    return diff, trust.layer(diff, flags, is_gate, agents)


@pytest.mark.parametrize(
    "project",
    [
        S(network="host"),
        S(allow_ports=(22,)),
        S(allow_hosts=("a.test",)),
        S(rw=("/p/.git/hooks",)),
        S(ro=("/home/me/.ssh",)),
        S(hide=("/usr/bin",)),
        S(env=("TOKEN",)),
        S(userns=True),
        S(repo=True),
        S(login="copy"),
        S(agent="codex"),
    ],
    ids=lambda project: next(iter(project.explicit)),
)
def test_what_widens_applies_only_with_an_approval_of_that_content(project):
    ((key, value),) = project.explicit.items()
    for approval in (None, S(env=("OTHER",)).canonical()):
        diff, layered = resolve(project, state=ProjectState(approval))
        assert (diff.is_approved, diff.keys) == (False, [key])
        assert getattr(layered.policy, key) != value
    diff, layered = resolve(project, state=ProjectState(project.canonical()))
    assert (diff.is_approved, getattr(layered.policy, key)) == (True, value)


@pytest.mark.parametrize("project", [S(network="none"), S(hide=ENV), S(ro=ENV), S(ask=True)])
def test_what_tightens_needs_none(project):
    diff, layered = resolve(project)
    assert (diff.is_approved, layered.restrictions) == (True, project)
    assert project.explicit.items() <= layered.policy.explicit.items()


@pytest.mark.parametrize(
    ("state", "is_approved", "described"),
    [
        (ProjectState(held=S(hide=ENV, network="none")), False, 2),
        (ProjectState(in_use=S(hide=ENV, network="none")), True, 0),
        (ProjectState(held=S(hide=ENV), in_use=S(hide=ENV, network="none")), True, 0),
    ],
)
def test_a_restriction_that_left_the_file_still_applies(state, is_approved, described):
    diff, layered = resolve(S(network="restricted"), state=state)
    assert (layered.policy.hide, layered.policy.network) == (ENV, "none")
    assert (diff.is_approved, len(diff.describe())) == (is_approved, described)


def test_an_approval_does_not_lift_what_a_live_run_has_but_a_flag_does():
    wide = S(network="host")
    state = ProjectState(wide.canonical(), in_use=S(network="none"))
    assert resolve(wide, state=state)[1].policy.network == "none"
    diff, layered = resolve(wide, state=state, flags=S(network="isolated"))
    assert (layered.policy.network, diff.beside(S(network="isolated")).in_use) == ("isolated", S())


@pytest.mark.parametrize(
    ("held", "had", "now", "expected"),
    [
        (S(), S(hide=ENV), S(hide=ENV), S()),
        (S(), S(hide=ENV), S(), S(hide=ENV)),
        (S(hide=ENV), S(), S(), S(hide=ENV)),
        (S(hide=ENV), S(ask=True), S(hide=ENV), S(ask=True)),
        (S(network="none"), S(network="restricted"), S(network="restricted"), S(network="none")),
    ],
)
def test_one_runs_end_never_drops_what_another_left(held, had, now, expected):
    assert trust.still_held(held, had, now) == expected


@pytest.mark.parametrize(
    ("options", "userns"),
    [
        ({"project": S(), "flags": S(ask=True)}, True),
        ({"project": S(), "user": S(ask=True)}, True),
        ({"project": S(), "flags": S(ask=True, agent="claude")}, False),
        ({"project": S(), "flags": S(ask=True, userns=False)}, False),
        ({"project": S(), "user": S(ask=True), "is_gate": True}, False),
        ({"project": S(ask=True)}, False),
        ({"project": S(ask=True), "state": ProjectState(S(userns=True).canonical())}, True),
    ],
)
def test_ask_brings_nested_namespaces_only_from_the_user(options, userns):
    assert resolve(detected="codex", **options)[1].policy.userns is userns


def test_a_gate_takes_nothing_wide_from_a_config_file():
    user = S(network="host", allow_ports=(1,), rw=("/a",), env=("KEY", "PLAIN"), ro=("/b",))
    flags = S(rw=("/c",), env=("OTHER_KEY",))
    policy = resolve(S(), user, flags, is_gate=True)[1].policy
    assert (policy.network, policy.allow_ports, policy.rw, policy.ro) == (
        "none",
        (),
        ("/c",),
        ("/b",),
    )
    assert trust.for_a_gate(policy, flags, {"KEY", "OTHER_KEY"}).env == ("PLAIN", "OTHER_KEY")


def test_a_subfolders_file_tightens_the_repositorys_policy():
    subfolder, top = resolve(S(network="none", hide=ENV))[1], resolve(S(ask=True))[1]
    policy = trust.within_repository(subfolder, top, S(), "/p")
    assert (policy.network, policy.hide, policy.ask) == ("none", ENV, True)


@pytest.mark.parametrize(
    "settings",
    [
        S(network=""),
        S(login="x"),
        S(allow_ports=(0,)),
        S(env=("1A",)),
        S(ro=("",)),
        S(allow_hosts=("a b",)),
    ],
)
def test_a_bad_value_is_named_with_its_origin(settings):
    with pytest.raises(UsageError, match=r"^the file: .*\. (Use|Name)"):
        settings.checked("the file", "/p", "/home/me")
