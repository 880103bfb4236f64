"""The variables that a sandbox gets. What is not named here, or by the agent, stays out."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from flar.domain.documents import matches

TERMINAL_AND_LOCALE = (
    *("TERM", "COLORTERM", "COLORFGBG", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "VTE_VERSION"),
    *("NO_COLOR", "FORCE_COLOR", "CLICOLOR", "CLICOLOR_FORCE", "COLUMNS", "LINES"),
    *("LANG", "LANGUAGE", "LC_ALL", "LC_ADDRESS", "LC_COLLATE", "LC_CTYPE", "LC_IDENTIFICATION"),
    *("LC_MEASUREMENT", "LC_MESSAGES", "LC_MONETARY", "LC_NAME", "LC_NUMERIC", "LC_PAPER"),
    *("LC_TELEPHONE", "LC_TERMINAL", "LC_TIME", "TZ"),
    *("USER", "LOGNAME", "EDITOR", "VISUAL", "PAGER", "CI", "DO_NOT_TRACK"),
    *("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"),
)
_LOCALHOST = "localhost,127.0.0.1,::1,0.0.0.0,.localhost"


class Variable(NamedTuple):
    name: str
    value: str
    why: str


def passed(environ: Mapping[str, str], patterns: Iterable[str], why: str) -> list[Variable]:
    variables = []
    for pattern in patterns:
        names = [n for n in environ if matches(n, pattern)] if "*" in pattern else [pattern]
        variables += [Variable(name, environ[name], why) for name in names if name in environ]
    return variables


def given(values: Mapping[str, str], why: str) -> list[Variable]:
    return [Variable(name, value, why) for name, value in values.items()]


def requested(environ: Mapping[str, str], entries: Iterable[str]) -> list[Variable]:
    """The user's `--env NAME` and `--env NAME=VALUE`."""
    variables = []
    for entry in entries:
        name, is_set, value = entry.partition("=")
        if is_set or name in environ:
            variables.append(Variable(name, value if is_set else environ[name], "--env"))
    return variables


def proxy_variables(port: int) -> list[Variable]:
    url = f"http://127.0.0.1:{port}"
    values = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": _LOCALHOST}
    values |= {name.lower(): value for name, value in values.items()}
    # JAVA_TOOL_OPTIONS would reach every JVM, but makes each print a line.
    java = [f"-D{p}.proxyHost=127.0.0.1 -D{p}.proxyPort={port}" for p in ("http", "https")]
    values["GRADLE_OPTS"] = " ".join(java)
    values["MAVEN_OPTS"] = " ".join([*java, "-Daether.connector.http.useSystemProperties=true"])
    return given({**values, "NODE_USE_ENV_PROXY": "1"}, "the proxy")
