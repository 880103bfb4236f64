"""The connection log's sums, limits and last line."""

import pytest

from flar.domain.connections import MAX_CONNECTIONS, MAX_HOSTS, OTHER_HOSTS, ConnectionLog
from flar.domain.policy import Settings


def test_a_flood_is_bounded_and_pushes_no_other_verdict_out():
    log = ConnectionLog(float)
    for _ in range(2):
        log.note("a.test", 443, "allowed", "").add(1, 10)
    for number in range(MAX_HOSTS + 5):
        log.note(f"h{number}.test", 80, "blocked", "")
    hosts, connections = log.snapshot()
    sums = {each.host: (each.connections, each.sent, each.received) for each in hosts}
    assert (sums["a.test"], sums[OTHER_HOSTS]) == ((2, 2, 20), (5, 0, 0))
    assert (len(hosts), len(connections)) == (MAX_HOSTS + 2, MAX_CONNECTIONS + 2)


@pytest.mark.parametrize(
    ("allowed", "line"),
    [
        ((), "blocked [::1]:5432. To allow: flar allow --save -allow-port 5432"),
        ((5432,), ""),
    ],
)
def test_the_last_line_names_what_a_flag_would_still_allow(allowed, line):
    log = ConnectionLog(float)
    log.note("::1", 5432, "blocked", "", "-allow-port 5432")
    log.note("never.test", 80, "blocked", "")
    assert log.snapshot().blocked_summary(Settings(allow_ports=allowed)) == line
