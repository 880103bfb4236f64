"""Which of an address's names a connection is for."""

import pytest
import trio
from trio.testing import MockClock

from flar.adapters.network.greeting import chosen_by


class SlowClient:
    async def recv(self, size, flags):
        await trio.sleep(2)
        return b"GET / HTTP/1.1\r\nHost: meant.test\r\n\r\n"


@pytest.mark.parametrize(("port", "name"), [(80, "meant"), (443, "meant"), (22, "latest")])
def test_a_slow_client_is_waited_for_where_it_must_speak_first(port, name):
    names, clock = ("latest.test", "meant.test"), MockClock(autojump_threshold=0)
    assert trio.run(chosen_by, SlowClient(), names, port, clock=clock) == f"{name}.test"
