"""Which of the host's paths a sandbox may be shown."""

import pytest

from flar.domain.errors import UsageError
from flar.domain.workspace import Host, check_readable, may_show

HOST = Host("/opt/u", "/opt/u/.config/flar", "/opt/u/state", "/", 1000, {})


@pytest.mark.parametrize(
    ("real", "by_link", "is_shown"),
    [
        ("/usr", True, True),
        ("/opt/u/.nvm", True, True),
        ("/opt", False, True),
        ("/opt", True, False),
        ("/opt/u", False, False),
        ("/", False, False),
        ("/opt/u/state/projects", False, False),
    ],
)
def test_what_flar_finds_by_itself(real, by_link, is_shown):
    assert may_show(real, by_link, HOST) is is_shown


@pytest.mark.parametrize("real", ["/", "/opt", "/opt/u", "/opt/u/state", "/opt/u/state/claude"])
def test_ro_takes_neither_home_nor_the_state(real):
    check_readable("x", "/opt/u/notes", HOST)
    with pytest.raises(UsageError, match="other projects' history"):
        check_readable("x", real, HOST)
