"""What `flar allow` may add to a live run."""

import pytest

from flar.domain import widening
from flar.domain.errors import FlarError
from flar.domain.mounts import fresh, same
from flar.domain.plan import make_plan
from flar.domain.policy import DEFAULTS, Settings
from flar.domain.run import Run
from flar.domain.workspace import Host, Workspace

PROJECT = Workspace.at("/h/p")
LIVE = (fresh("tmpfs", "/h", "home"), same("rw", "/h/p", "project"), same("ro", "/h/r/a", "--ro"))


def trees(path, *planned):
    return widening.added_trees([path], (*LIVE, *planned), LIVE, PROJECT.root)


@pytest.mark.parametrize(
    ("path", "planned", "cause"),
    [
        ("/h/p/a", same("ro", "/h/p/a", "--ro"), "is in the project"),
        ("/h/s", fresh("empty", "/h/s", "flar's state"), r"stays hidden inside \(flar's state\)"),
        ("/x", same("ro", "/y", "--ro"), "stays hidden inside"),
        ("/h", same("ro", "/h", "--ro"), "would cover /h"),
    ],
)
def test_a_path_that_needs_a_new_run(path, planned, cause):
    with pytest.raises(FlarError, match=cause):
        trees(path, planned)


def test_a_path_that_the_run_has_is_not_added_again():
    assert trees("/h/r/a/b") == []


@pytest.mark.parametrize(
    ("planned", "kind"),
    [
        (fresh("empty", "/h/w/x", ""), "empty"),
        (fresh("tmpfs", "/h/w/x", ""), "empty"),
        (same("ro", "/h/w/x", ""), "ro"),
        (same("rw", "/h/w/x", "")._replace(source="/state/private"), "ro"),
    ],
)
def test_what_a_launch_would_protect_in_a_path_is_covered(planned, kind):
    (tree,) = trees("/h/w", same("rw", "/h/w", "--rw"), planned)
    assert (tree.top.kind, [each.kind for each in tree.below]) == ("rw", [kind])


@pytest.mark.parametrize(
    ("kind", "network", "settings", "cause"),
    [
        ("gate", "none", Settings(allow_ports=(1,)), "is a gate"),
        ("exec", "none", Settings(allow_hosts=("a.test",)), "has -network none"),
        ("exec", "isolated", Settings(userns=True), "userns cannot change"),
    ],
)
def test_a_setting_that_cannot_apply(kind, network, settings, cause):
    run = Run("1", "/state/1", PROJECT, kind, "", DEFAULTS._replace(network=network), {}, ())
    with pytest.raises(FlarError, match=cause):
        widening.check_applies(run, widening.checked(settings, "/h/p", "/h"))


@pytest.mark.parametrize(("network", "has_ports"), [("isolated", True), ("host", False)])
def test_ports_mean_nothing_on_the_hosts_network(network, has_ports):
    policy, host = DEFAULTS._replace(network=network), Host("/h", "/h/c", "/h/s", "/", 1000, {})
    plan = make_plan(host, PROJECT, policy, ("sh",), [], {})
    policy = policy._replace(allow_ports=(5432,), publish=("auto",), allow_hosts=("a.test",))
    plan = widening.widened(plan, policy, [added := same("ro", "/h/n", "--ro")])
    assert (5432 in plan.routes.egress.ports, plan.publishes_all) == (has_ports, has_ports)
    assert (len(plan.routes.egress.rules), added in plan.mounts) == (1, True)
