"""flar's commands and flags, once, for the parser, the help and the shells' completion."""

from typing import NamedTuple


class Flag(NamedTuple):
    spellings: tuple[str, ...]
    help: str
    value: str = ""
    """What it takes; empty for a switch."""
    is_list: bool = False


FLAGS = {
    "agent": Flag(("-m", "--agent"), "the agent to run", "AGENT"),
    "ask": Flag(("-ask", "--ask"), "keep the agent's approval prompts"),
    "network": Flag(
        ("-network", "--network"), "isolated (default), restricted, none or host", "MODE"
    ),
    "allow_ports": Flag(
        ("-allow-port", "--allow-port"), "reach a port on the host's loopback", "PORT", True
    ),
    "allow_hosts": Flag(
        ("--allow-host",), "name, *.name, address or CIDR; optional :PORT", "HOST", True
    ),
    "publish": Flag(
        ("--publish",), "let the host reach a port inside; a range, HOST:INNER, auto", "PORT", True
    ),
    "ro": Flag(("--ro",), "add a path, read-only", "PATH", True),
    "rw": Flag(("--rw",), "add a writable path, or lift a protection", "PATH", True),
    "hide": Flag(("--hide",), "hide a path, or what a gitignore pattern matches", "PATH", True),
    "env": Flag(("--env",), "pass a variable", "NAME[=VALUE]", True),
    "secrets": Flag(
        ("--secret",), "a variable that is real only on requests to HOST", "NAME@HOST", True
    ),
    "grants": Flag(
        ("--grant",), "use a credential: fetch, push, sign, gh, registries", "GRANT", True
    ),
    "devices": Flag(("--device",), "pass a device node, or gpu", "PATH", True),
    "history": Flag(("--history",), "fork (default) or shared, for Claude and Reasonix", "MODE"),
    "login": Flag(("--login",), "guarded (default: placeholders), token or copy", "MODE"),
    "userns": Flag(("--userns",), "allow nested user namespaces"),
    "repo": Flag(("--repo",), "from a subfolder, open the whole git repository"),
    "dry_run": Flag(("--dry-run",), "print the plan and change nothing"),
    "verbose": Flag(("-v",), "log to stderr"),
    "completion": Flag(("--completion",), "print the completion for bash, zsh or fish", "SHELL"),
    "version": Flag(("--version",), "print the version"),
    "help": Flag(("-h", "--help"), "print the help"),
    "refresh": Flag(("--refresh",), "add the host's newer sessions"),
    "moved_from": Flag(("--moved-from",), "take the stores of the old path along", "PATH"),
    "json": Flag(("--json",), "print JSON"),
    "all": Flag(("--all",), "every project, or for ps the recent runs too"),
    "run": Flag(("--run",), "a run's id, as flar ps lists it", "ID"),
    "save": Flag(("--save",), "keep it for this project"),
    "stat": Flag(("--stat",), "names and sizes, without the patch"),
    "yes": Flag(("--yes",), "do not ask"),
    "layer": Flag(("--layer",), "only the settings and extensions changed inside"),
    "revoke": Flag(("--revoke",), "take the approval back"),
    "blocked": Flag(("--blocked",), "only what was blocked"),
}
EVERYWHERE = ("verbose", "help", "version")
_LAUNCHING = tuple(FLAGS)[: tuple(FLAGS).index("verbose")]


class CommandSpec(NamedTuple):
    help: str
    flags: tuple[str, ...]
    usage: str


COMMANDS = {
    "run": CommandSpec(
        "run the agent; `run` is optional",
        (*_LAUNCHING, "completion"),
        "[FLAGS] [PATH] [AGENT ARGS...]",
    ),
    "exec": CommandSpec(
        "any command; with -m, what that agent sees", _LAUNCHING, "[FLAGS] [PATH] -- CMD..."
    ),
    "gate": CommandSpec(
        "tests and builds, with no network",
        ("ro", "rw", "hide", "env", "devices", "userns", "repo", "dry_run"),
        "[FLAGS] [PATH] -- CMD...",
    ),
    "seed": CommandSpec(
        "fork history; --moved-from OLD after a move",
        ("agent", "history", "repo", "dry_run", "refresh", "moved_from", "json"),
        "[--dry-run] [--refresh] [PATH]",
    ),
    "status": CommandSpec(
        "histories and caches", ("agent", "repo", "all", "json"), "[--all] [--json] [PATH]"
    ),
    "forget": CommandSpec(
        "delete flar's stores for a project",
        ("agent", "repo", "yes", "layer"),
        "[-m AGENT] [--layer] [PATH]",
    ),
    "trust": CommandSpec(
        "approve .flar.json, and settings that runs wrote",
        ("agent", "repo", "yes", "revoke"),
        "[--yes] [--revoke] [PATH]",
    ),
    "log": CommandSpec(
        "where a run connected", ("repo", "run", "blocked", "json"), "[--run ID] [--blocked] [PATH]"
    ),
    "ps": CommandSpec("live runs", ("repo", "all", "json"), "[--all] [--json] [PATH]"),
    "diff": CommandSpec(
        "what a run changed", ("repo", "run", "stat", "json"), "[--stat] [--run ID] [PATH]"
    ),
    "undo": CommandSpec(
        "take a run's changes back",
        ("repo", "run", "yes", "dry_run"),
        "[--run ID] [PATH] [-- FILE...]",
    ),
    "shell": CommandSpec("enter a live run", ("repo", "run"), "[--run ID] [PATH] [-- CMD...]"),
    "allow": CommandSpec(
        "give a live run a port, host, grant or path",
        ("allow_ports", "allow_hosts", "publish", "grants", "ro", "rw", "repo", "run", "save"),
        "[--run ID] [--save] FLAGS...",
    ),
    "export": CommandSpec(
        "copy a session made inside to the host",
        ("agent", "repo", "yes"),
        "[-m AGENT] [PATH] [-- SESSION]",
    ),
    "doctor": CommandSpec("check this machine and the six guarantees", ("json",), "[--json]"),
}
_EXAMPLES = """\
Examples:
  flar                                  your agent, in this folder
  flar -m codex resume                  a chosen agent, with its own arguments
  flar -allow-port 5432 --publish 5173  your database in, its dev server out
  flar -network restricted --allow-host pypi.org
  flar --ro ~/notes --hide .env
  flar exec -- npm install              any command, in the same sandbox
  flar gate -- npm test                 test the agent's work
  flar diff --stat                      what the last run changed

The agents are claude, codex, agy, copilot, reasonix, qwen, opencode and your own profiles.
`--` ends flar's part of the line."""


def help_text() -> str:
    lines = ["Run a coding agent in a sandbox that sees one project.", ""]
    lines += [f"  flar {f'{name} {each.usage}':36} {each.help}" for name, each in COMMANDS.items()]
    lines += ["", "Flags:"]
    for key in (*COMMANDS["run"].flags, *EVERYWHERE):
        spellings, text, value, _ = FLAGS[key]
        distinct = {spelling.lstrip("-"): spelling for spelling in reversed(spellings)}
        lines.append(f"  {', '.join(sorted(distinct.values(), key=len)) + ' ' + value:22} {text}")
    return "\n".join([*lines, "", _EXAMPLES])
