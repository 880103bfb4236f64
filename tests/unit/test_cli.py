import pytest

from flar.app.cli import Request, parse
from flar.domain.errors import UsageError
from flar.domain.policy import Settings


@pytest.mark.parametrize(
    "line", ["-network host", "-network=host", "--network host", "run --network=HOST"]
)
def test_gos_spellings(line):
    assert parse(line.split())._replace(flags=()) == Request("run", Settings(network="host"))


def test_all_flags():
    line = "-m codex -ask=false -allow-port 1 --allow-port=2 --allow-host a --env A=b=c --userns -v"
    expected = Settings(
        agent="codex",
        ask=False,
        allow_ports=(1, 2),
        allow_hosts=("a",),
        env=("A=b=c",),
        userns=True,
    )
    assert parse(line.split())._replace(flags=()) == Request(
        "run", expected, switches=frozenset({"verbose"})
    )


@pytest.mark.parametrize(
    ("line", "path", "arguments"),
    [
        ("--continue", None, "--continue"),
        ("--verbose -p x", None, "--verbose -p x"),
        ("--net host", None, "--net host"),
        ("/usr -m gpt", "/usr", "-m gpt"),
        ("-- /usr -ask", None, "/usr -ask"),
        ("/usr -- -network x", "/usr", "-network x"),
        ("mcp add x -- npx -ask", None, "mcp add x -- npx -ask"),
        ("-m codex exec hello", None, "exec hello"),
        ("exec -- ls -- -l", None, "ls -- -l"),
        ("exec ./script -ask", None, "./script -ask"),
        ("gate /usr -- make", "/usr", "make"),
        ("status /usr --json", "/usr", ""),
    ],
)
def test_where_flars_part_ends(line, path, arguments):
    request = parse(line.split())
    assert (request.path, request.arguments) == (path, tuple(arguments.split()))


@pytest.mark.parametrize(
    "line",
    [
        "./no-such-folder",
        "~/no-such-folder",
        "/usr -ask",
        "/usr --network=none",
        "--continue -network none",
        "/usr --hide .env",
        "/usr --dry-run",
        "-m",
        "-network -- x",
        "-ask=maybe",
        "-allow-port 8O",
        "exec",
        "exec --netwrok none -- ls",
        "exec /usr -network none -- ls",
        "gate -m claude -- ls",
        "status a b",
        "doctor x",
    ],
)
def test_slips_are_errors(line):
    with pytest.raises(UsageError):
        parse(line.split())
