import pytest

from flar.app.cli import parse
from flar.domain import publishing
from flar.domain.errors import UsageError
from flar.domain.policy import Settings


def given(*values):
    line = ["exec", *(f"--publish={value}" for value in values), "true"]
    return parse(line).settings.checked("flags", "/", "/")


@pytest.mark.parametrize(
    ("values", "pairs"),
    [
        (["80", "80:80"], [(80, 80)]),
        (["65534-65535", "AUTO"], [(65534, 65534), (65535, 65535)]),
        (["8080:80", "8081:80"], [(8080, 80), (8081, 80)]),
        (["1-2:7-8"], [(1, 7), (2, 8)]),
    ],
)
def test_forms(values, pairs):
    assert list(publishing.expand(given(*values).publish)) == pairs


@pytest.mark.parametrize(
    ("values", "message"),
    [
        *(([bad], "not a port") for bad in ("0", "65536", "-1", "2-1", "1:", "1:0", "1-", "x", "٣", "0.0.0.0:80:80", "80/udp")),
        (["1-3:7"], "differ in size"),
        (["1:2", "1:3"], "both 2 and 3"),
        (["1-600", "1001-1401"], "more than 1000"),
    ],
)  # fmt: skip
def test_what_is_refused(values, message):
    with pytest.raises(UsageError, match=message):
        given(*values)


@pytest.mark.parametrize("value", ["5432", "5430-5440", "5432:80", "80:5432"])
def test_no_port_leads_both_ways(value):
    with pytest.raises(UsageError, match="5432 cannot be both"):
        publishing.checked([value], [5432])


def test_a_single_port_is_still_the_number_that_approvals_hold():
    assert given("80").canonical() == Settings(publish=(80,)).canonical() == b'{"publish": [80]}'


def test_many_servers_are_counted():
    assert (
        "4 ports. To publish: flar allow --save --publish auto"
        in publishing.unpublished_summary(range(4))
    )
