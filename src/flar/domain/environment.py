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
AUTHORITY_FILES = (
    *("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT"),
    *("GIT_SSL_CAINFO", "NIX_SSL_CERT_FILE", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "DENO_CERT"),
    *("npm_config_cafile", "NPM_CONFIG_CAFILE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"),
)
PROXY = "the proxy"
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


def proxy_variables(port: int, user: str = "", is_only_way: bool = False) -> list[Variable]:
    """`user` holds the password, on the host's network. There Java needs no proxy.

    Node and Java print a line about their own variables. So those are set only if a connection
    that passes the proxy by does not come to flar.
    """
    url = f"http://{user and f'{user}@'}127.0.0.1:{port}"
    values = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": _LOCALHOST}
    values |= {name.lower(): value for name, value in values.items()}
    if user or is_only_way:
        values["NODE_USE_ENV_PROXY"] = "1"
    if is_only_way:
        java = (f"-D{p}.proxyHost=127.0.0.1 -D{p}.proxyPort={port}" for p in ("http", "https"))
        values["JAVA_TOOL_OPTIONS"] = " ".join(java)
        values["MAVEN_OPTS"] = "-Daether.connector.http.useSystemProperties=true"
        values |= {"YARN_HTTP_PROXY": url, "YARN_HTTPS_PROXY": url}
    return given(values, PROXY)
