"""An agent is data. These records are the schema of a profile; docs/agents.md explains it.

A path is relative to the agent's home unless it starts with `~/`, `/` or `$XDG_DATA_HOME/`
and its like. A *setting* is written
`FILE:dotted.path` and names a value in one of the agent's files.
"""

import re
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from flar.domain.paths import absolute
from flar.domain.workspace import Host


class Bypass(NamedTuple):
    flags: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    """Subcommands that take the flags after their own name."""
    never: tuple[str, ...] = ()
    """Subcommands that do not take them at all."""
    conflicts: tuple[str, ...] = ()
    """Arguments by which the user has already chosen."""
    environment: dict[str, str] = {}
    settings: dict[str, str] = {}


class Listed(NamedTuple):
    """A table whose entries stay only if other settings name them."""

    table: str = ""
    """Its key; by default the whole file."""
    by: tuple[str, ...] = ()
    always: tuple[str, ...] = ()
    named: str = ""
    """Instead: how the names of the entries that stay start. `{dotted.path}` is filled in."""
    url: str = ""
    """For servers' logins: the entry's field that must equal the URL in that server's setting."""
    setting_urls: tuple[str, ...] = ("url",)
    """Where the setting has it."""


class HomeFile(NamedTuple):
    path: str
    format: Literal["raw", "json", "jsonc", "toml"] = "raw"
    keyed_by: str = ""
    """For a login file that is a JSON list: the field that names each entry. To all other keys
    here, the file is a table by those names."""
    is_in_own_folder: bool = False
    """For a login file that must not be a link: whether its whole folder can be in memory.

    Only the host's files count. The path can hold `*`, and `{folder_digest}`: 16 digits of the
    SHA-256 of the project's or the working folder."""
    moved: str = ""
    """Its path when the agent's home variable is set."""
    folder_variable: str = ""
    """A variable that names the folder where the host has it."""
    only: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    drop_text: str = ""
    """For a raw file, a pattern."""
    listed: Listed = Listed()
    by_project: tuple[str, ...] = ()
    """Tables keyed by project path (`.` is the file), and lists of paths or of tables with one."""
    answers: tuple[str, ...] = ()
    """What is kept when it was answered inside."""
    common_answers: tuple[str, ...] = ()
    """Answers that count for all projects once they are true."""
    lasts: tuple[str, ...] = ("*",)
    """What can be changed inside for this project. With `!` in front, what cannot."""
    guards: tuple[str, ...] = ()
    """Hooks and prohibitions, where a change inside can only add to the host's."""
    rules: tuple[str, ...] = ()
    """Where an entry is dropped, at any depth, if it names a path that is not there inside."""
    called: str = ""
    """Its name in this profile's settings, if that is not its path."""
    force: dict[str, Any] = {}
    is_for_servers: bool = False
    """For a login file: whether it holds only MCP servers' logins, and none of the agent's."""
    environment: str = ""
    """The table from which the agent sets variables; `*` for a raw file of `NAME=value` lines.
    Proxies and CA certificates there count as the host's own, and stay out of the copy.
    """

    @property
    def is_filtered(self) -> bool:
        rules = (self.only, self.drop, self.by_project, self.answers, self.listed.by)
        return any(rules) or bool(self.environment)


class KeyringRules(NamedTuple):
    items: tuple[dict[str, str], ...] = ()
    """Attributes of the item. `{SETTING}` and `{home_digest}` are filled in."""
    when: dict[str, tuple[str, ...]] = {}
    """Settings, and the values under which the agent uses the keyring."""
    beside: str = ""
    """A file without which there is no such login."""
    otherwise: dict[str, str] = {}
    """Settings to force when the host has no such item."""


class Lock(NamedTuple):
    path: str
    """`{folder}` is the login file's. `{name}` is that of a server's table or item, and `{key}` the
    same in letters and digits. `{sha1:TEXT}` and `{sha256:TEXT}` are digests.
    """
    kind: Literal["flock", "mkdir", "file"] = "flock"
    """`mkdir` and `file` are held by existing, until they are a minute old."""


class RefreshRules(NamedTuple):
    """An OAuth login whose refresh token is single-use."""

    tokens: dict[str, str]
    """For each token in the server's answer, its dotted path in the file."""
    file: str = ""
    """One of the login's files. A keyring item is taken to hold the same text."""
    host: str = ""
    path: str = ""
    port: int = 443
    encoding: Literal["json", "form"] = "json"
    field: str = "refresh_token"
    """The refresh token's name in the request and in the answer."""
    passes: tuple[str, ...] = ("client_id",)
    """The request's other fields. Any that is not named is dropped, and so is such a header."""
    headers: tuple[str, ...] = ("User-Agent",)
    lifetimes: dict[str, str] = {}
    """For a number of seconds in the answer, where the file has its end."""
    times: Literal["milliseconds", "seconds", "text"] = "milliseconds"
    """How the file has those: since the epoch, or as in RFC 3339."""
    stamp: str = ""
    """Where the file has the time of the last refresh."""
    scopes: str = ""
    also_held: tuple[str, ...] = ()
    """Further secrets in the file that are sent nowhere."""
    issuer: tuple[str, ...] = ()
    """In place of `host`: where the login names its authorisation server. The first set counts.
    If that is the `resource` in `sends`, the resource is asked for its server.
    """
    is_issuer_the_endpoint: bool = False
    """Whether `issuer` has the URL to post to. A client's secret then goes in the body."""
    auth_method: str = ""
    """With that: where the login may say `client_secret_basic` instead."""
    sends: dict[str, str] = {}
    """With `issuer`: the request's further fields, and where the login has each."""
    sends_otherwise: dict[str, str] = {}
    """For those that the login lacks, a setting. `{key}` is the name of its table."""
    locks: tuple[Lock, ...] = ()
    save_locks: tuple[Lock, ...] = ()
    asks_unlocked: bool = False
    """Whether the agent asks the server without holding `locks`."""


class CredentialRules(NamedTuple):
    """Where secrets are, and the requests on which their placeholders become real.

    A place is a variable, a setting, or with `each` a path below that table, such as `.url`.
    """

    each: tuple[str, ...] = ()
    """Settings that name tables, such as providers. The rule applies to each one."""
    when: tuple[str, ...] = ()
    """Places that must be set."""
    values: tuple[str, ...] = ()
    """Places that hold a secret."""
    variables: tuple[str, ...] = ()
    """Places that hold the name of a variable with one."""
    headers: tuple[str, ...] = ()
    """Places that hold a header's value, under its name."""
    header_variables: tuple[str, ...] = ()
    header_lines: tuple[str, ...] = ()
    """Places that hold lines of `Name: value`."""
    to: tuple[str, ...] = ()
    """URLs, with `{PLACE}` filled in. Of alternatives joined by `|`, the first that can be."""
    paths: tuple[str, ...] = ()
    """`[!][METHOD ]/pattern`, below the URL. By default any."""
    is_provider: bool = True
    """Whether those hosts are open when the network is restricted."""
    otherwise: bool = False
    """Whether it applies only to secrets that no earlier rule has found."""
    prefix: str = ""
    """A pattern for the start of the secret, which its placeholder repeats."""
    claims: tuple[str, ...] = ()
    """For a JWT, the claims that its placeholder repeats."""
    signs: str = ""
    """A pattern for secrets that sign, and so must go in as they are."""
    refresh: RefreshRules | None = None
    """With `each`: how flar renews the token by itself. Its paths are below the table."""


class ServerItems(NamedTuple):
    """Logins for remote servers: a keyring item in JSON for each, or else an entry in one file.

    Both are known by `NAME|DIGEST`. For `credentials`, such an item is the file `server item`.
    """

    urls: str = ""
    """A setting that ends in `NAME.field`."""
    digest: str = ""
    """The text whose SHA-256 starts with `DIGEST`. `{url}` is filled in, as JSON."""
    clients: str = ""
    """In place of `digest`: a setting with a server's URL, in files that have `*` in their name.
    What `*` stands for names the login. To `credentials`, that file is the login's `client`."""
    item: dict[str, str] = {}
    """Its attributes other than `username`."""
    file: str = ""
    """With `*` for a login's name, there is one for each, and it holds the same as an item."""
    store: str = ""
    """A setting that chooses `file`, `keyring` or `auto`."""
    fields: dict[str, str] = {}
    """What passes of an item, and where the file's entry has the same. A list becomes words."""
    fixed: dict[str, str] = {}
    """What else an item must have."""


class Login(NamedTuple):
    variables: tuple[str, ...] = ()
    files: tuple[HomeFile, ...] = ()
    settings: tuple[str, ...] = ()
    """Settings that hold a token."""
    pages: tuple[str, ...] = ()
    """Addresses that may open in the host's browser, each with the parameters that it must have."""
    keyring: KeyringRules = KeyringRules()
    servers: ServerItems = ServerItems()
    rotation: RefreshRules | None = None
    github_cli: str = ""
    """A variable that gets the token of the GitHub CLI's account."""
    github_host: tuple[str, ...] = ()
    """Variables that choose that account's host."""
    session_headers: tuple[str, ...] = ()
    """Headers, in lower case, with a token that the vendor gives out and that is no login."""


class Hint(NamedTuple):
    """One line at launch, when `when` (variables or settings) is on and `unless` was not passed."""

    when: tuple[str, ...]
    unless: tuple[str, ...]
    say: str
    equals: str = ""
    """The value that counts as on. By default any but 0 and false."""


class OwnSandbox(NamedTuple):
    """A sandbox of the agent's, which is turned off without --userns."""

    setting: str = ""
    project_files: tuple[str, ...] = ()
    """JSON files of the project that overrule that setting."""
    policy_file: str = ""
    """One that overrules those. flar makes it if the host has no such policy."""


class Finder(NamedTuple):
    """Where sessions are, and how each says which folder it belongs to."""

    glob: str
    format: Literal["jsonl", "yaml", "text"]
    folder: str
    """A dotted path or, for `text`, a pattern that captures a quoted path."""
    head: str = "{path}"
    id: str = ""
    """A dotted path. By default the id is the entry's name without its suffix."""
    parent: str = ""
    log: str = "{path}"
    """The file that grows with each turn."""
    visits: str = ""
    """A pattern in `log` that captures each folder from which the session was continued."""
    excursion: str = ""
    """Text that marks a line where a folder was entered by a command, not by resuming there."""
    title: str = ""
    title_file: str = "{path}"


class Index(NamedTuple):
    """A file that all projects share, with one entry per prompt or session."""

    path: str
    format: Literal["jsonl", "map", "sqlite"] = "jsonl"
    id: str = ""
    folder: str = ""
    title: str = ""
    modified: str = ""
    """In epoch milliseconds, for sessions that have no files."""
    table: str = ""
    """In a table, `column.dotted.path` names a value in a column of JSON."""
    attachment: str = ""
    """A dotted path to ids of further files, which lie at `attachment_path`."""
    attachment_path: str = ""


class Table(NamedTuple):
    columns: tuple[str, ...]
    session: tuple[str, ...] = ()
    """Columns that must each hold the id of one of this project's sessions."""
    folder: str = ""
    fixed: dict[str, str] = {}
    """For rows that a migration made: the values that identify them."""


class Database(NamedTuple):
    glob: str
    bookkeeping: tuple[str, ...] = ()
    tables: dict[str, Table] = {}


class SharingRules(NamedTuple):
    """A folder per project, named by a slug. `{slug}` is filled in."""

    folder: str = ""
    slug: Literal["alphanumeric", "uncut", "separators"] = "alphanumeric"
    memory: str = ""
    content: tuple[str, ...] = ()
    """Entries that sessions need but that cannot be attributed to one."""
    attachments: tuple[str, ...] = ()
    """The same, for folders of files named by their content. These go along with an export."""
    always_forked: bool = False
    """Forked once, and never shared. Otherwise what the host gains comes in at each launch."""


class HistoryRules(NamedTuple):
    finders: tuple[Finder, ...] = ()
    claims: tuple[Index, ...] = ()
    """Indexes that attribute sessions whose own files name no folder."""
    companions: tuple[str, ...] = ()
    """Further entries of a session. `{id}` and `{slug}` are filled in."""
    indexes: tuple[Index, ...] = ()
    databases: tuple[Database, ...] = ()
    sharing: SharingRules = SharingRules()
    home_variable: str = ""
    """A variable that moves the host's history out of the agent's home."""
    database_homes: tuple[str, ...] = ()
    """Settings (`FILE:KEY`) and variables (`$NAME`) that move its databases. The first set wins.
    All count as `other_homes`."""
    resume: tuple[str, ...] = ()
    """The agent's arguments that resume the session `{id}`."""
    go_store: str = ""
    """Where Go flar kept a project. `{state}` and `{slug}` are filled in."""


class Profile(NamedTuple):
    command: str
    home: str
    name: str = ""
    install: str = ""
    order: int = 100
    home_variable: str = ""
    other_homes: tuple[str, ...] = ()
    """More of the agent's state: never mounted, never a project. `$NAME` is a variable."""
    package_marker: str = ""
    """A file that marks the top of a native installation."""
    nests_sandbox: bool = False
    arguments: tuple[str, ...] = ()
    bypass: Bypass = Bypass()
    hosts: tuple[str, ...] = ()
    endpoints: tuple[str, ...] = ()
    """Variables and settings that hold a base URL."""
    variables: tuple[str, ...] = ()
    authority_variables: tuple[str, ...] = ()
    """Variables that name a file of further CA certificates for the agent to trust."""
    variable_settings: tuple[str, ...] = ()
    """Settings that name a variable to pass, unless that holds another agent's key."""
    chosen_variable: str = ""
    """The one among them that is in use, and is passed in any case. `{SETTING}` is filled in."""
    variable_reference: str = ""
    """A pattern that captures the name within such a setting, as in `{env:NAME}`."""
    file_reference: str = ""
    """A pattern that captures a path anywhere in a settings file, relative to that file."""
    path_settings: tuple[str, ...] = ()
    """Settings that name a file or folder to mount read-only."""
    command_settings: tuple[str, ...] = ()
    """Settings that hold a command, whose script is mounted read-only."""
    key_commands: tuple[str, ...] = ()
    """The same, for commands that print the agent's key. Their files may hold it."""
    command_files: tuple[str, ...] = ()
    """Extensions in JSON that hold commands."""
    server_variables: tuple[str, ...] = ()
    """Settings that name variables for a server. flar names those that stay out."""
    folder_settings: tuple[str, ...] = ()
    """Settings that name further folders to work in. flar names those that stay out."""
    folder_flags: tuple[str, ...] = ()
    """The same, among the agent's arguments."""
    withheld: tuple[str, ...] = ()
    """Paths and `$VARIABLES` that can hold a key. flar names those that the host has."""
    own_sandbox: OwnSandbox = OwnSandbox()
    server_settings: tuple[str, ...] = ()
    """Settings that hold an MCP server's `command` and `args`. Its program is mounted likewise."""
    environment: dict[str, str] = {}
    """`{private}` is the run's private folder."""
    login: Login = Login()
    fallback_login: Login = Login()
    credentials: tuple[CredentialRules, ...] = ()
    """Without any, the key or access token goes in as it is."""
    provider_urls: dict[str, str] = {}
    """For `{provider}` in a credential's URL: by the name of the table, or of one above it."""
    key_endings: str = ""
    """A setting with lists of the last 20 characters of keys."""
    settings: tuple[HomeFile, ...] = ()
    extensions: tuple[str, ...] = ()
    open_folders: tuple[str, ...] = ()
    """The extensions that take new entries inside, beside the host's."""
    script_folders: tuple[str, ...] = ()
    """The extensions in which scripts keep records of all projects."""
    instructions: tuple[str, ...] = ()
    """The extensions whose `@` imports are followed."""
    instructions_above: tuple[str, ...] = ()
    """What the agent reads in each folder above the project. Imports are followed too."""
    packages: tuple[str, ...] = ()
    """Like extensions, but large, and not searched for links."""
    startup_files: tuple[str, ...] = ()
    """Further entries of its home from which the agent takes commands. The host's stay out."""
    unpacks: str = ""
    """Where below `~/` the agent unpacks itself at its first start."""
    scratch: tuple[str, ...] = ()
    """Folders that collect secrets, and so last for the run only."""
    caches: tuple[str, ...] = ()
    """Its folders in `~/.cache`. The project's other agents get other ones."""
    hints: tuple[Hint, ...] = ()
    project_files: tuple[str, ...] = ()
    """What the agent, run without flar, obeys in a project. A folder stands for all in it.

    `.md` files and folders such as `skills` are instructions; the rest can hold commands."""
    history: HistoryRules = HistoryRules()

    def check(self) -> None:
        """Raises ValueError for what the types alone let through."""
        rotation, history, sharing = self.login.rotation, self.history, self.history.sharing
        if not all((self.command, self.home, *self.other_homes, *self.extensions, *self.packages)):
            raise ValueError("a command or path is empty")
        if rotation and rotation.file not in [
            f.path for f in self.login.files if f.format != "raw"
        ]:
            raise ValueError("login.rotation.file must be one of login.files, with a format")
        if rotation and not {"access_token", rotation.field} <= rotation.tokens.keys():
            raise ValueError("login.rotation.tokens needs the access and the refresh token")
        if rotation and not (rotation.host and rotation.path):
            raise ValueError("login.rotation needs a host and a path")
        if self.login.servers.urls and "." not in self.login.servers.urls.partition(":")[2]:
            raise ValueError("login.servers.urls is written FILE:table.*.field")
        if self.login.servers.clients and not re.fullmatch(
            r"[^*:]*\*[^*:]*:.+", self.login.servers.clients
        ):
            raise ValueError("login.servers.clients is written FILE:field, with one * in FILE")
        if any(file.keyed_by or file.is_in_own_folder for file in self.settings):
            raise ValueError("keyed_by and is_in_own_folder are only for login files")
        if any(file.keyed_by and file.format != "json" for file in self.login.files):
            raise ValueError("keyed_by needs the format json")
        for rules in self.credentials:
            own = rules.refresh
            if own and not (rules.each and own.issuer and "access_token" in own.tokens):
                raise ValueError("a credential's refresh needs each, issuer and the access token")
            if own and own.field not in own.tokens:
                raise ValueError("a credential's refresh needs the refresh token")
            for pattern in (rules.prefix, rules.signs):
                try:
                    re.compile(pattern)
                except re.error:
                    raise ValueError(f"{pattern!r} is not a pattern") from None
            if not all(re.fullmatch(r"!?([A-Z]+ )?[/*]\S*", path) for path in rules.paths):
                raise ValueError("a credential's paths are written [!][METHOD ]/pattern")
        files = (path for f in history.finders for path in (f.head, f.log, f.title_file))
        attached = (index.attachment_path for index in history.indexes)
        for names, templates in (
            ("path id slug", files),
            ("id slug", history.companions),
            ("id", (*attached, *history.resume)),
            ("slug", (sharing.folder, sharing.memory, *sharing.content, *sharing.attachments)),
            ("state slug", (history.go_store,)),
        ):
            for name in re.findall(r"\{(\w+)\}", " ".join(templates)):
                if name not in names.split():
                    raise ValueError(f"{{{name}}} is unknown there; the names are: {names}")
        patterns = [p for f in history.finders for p in (f.visits, f.title)]
        for pattern in filter(None, (self.variable_reference, self.file_reference, *patterns)):
            with suppress(re.error):
                if re.compile(pattern).groups == 1:
                    continue
            raise ValueError(f"{pattern!r} is not a pattern with one group")

    def with_variables(self, host: Host) -> "Profile":
        """With `$NAME` filled in where a path starts with it, and without it if that is unset."""

        def filled(path: str) -> str:
            name, slash, rest = path.partition("/")
            if not name.startswith("$"):
                return path
            value = host.environ.get(name[1:])
            return absolute(value, host.cwd, host.home) + slash + rest if value else ""

        files = (file._replace(path=filled(file.path)) for file in self.settings)
        return self._replace(
            settings=tuple(file for file in files if file.path),
            extensions=tuple(filter(None, map(filled, self.extensions))),
            packages=tuple(filter(None, map(filled, self.packages))),
        )

    def is_moved(self, host: Host) -> bool:
        return bool(host.environ.get(self.home_variable))

    def home_on(self, host: Host) -> str:
        """The agent's home as the agent spells it."""
        return absolute(host.environ.get(self.home_variable) or self.home, host.cwd, host.home)

    def history_on(self, host: Host) -> str:
        moved = host.environ.get(self.history.home_variable)
        return absolute(moved, host.cwd, host.home) if moved else self.home_on(host)

    def locate(self, file: HomeFile, host: Host, home: str) -> str:
        return absolute((self.is_moved(host) and file.moved) or file.path, home, host.home)


def added_folders(profile: Profile, arguments: tuple[str, ...]) -> list[str]:
    """The values of flags such as `--add-dir`. Some agents take several after one flag."""
    folders, is_value = [], False
    for word in arguments:
        flag, _, value = word.partition("=")
        if word.startswith("-"):
            is_value = word in profile.folder_flags
            folders += value.split(",") if flag in profile.folder_flags and value else []
        elif is_value:
            folders += word.split(",")
    return folders


def command_line(profile: Profile, arguments: tuple[str, ...], ask: bool) -> tuple[str, ...]:
    """The agent's arguments, with the bypass flags where its subcommand accepts them."""
    options = arguments[: arguments.index("--")] if "--" in arguments else arguments
    given = {option.partition("=")[0] for option in options}
    always = tuple(flag for flag in profile.arguments if flag not in given)
    bypass, first = profile.bypass, arguments[0] if arguments else ""
    if ask or first in bypass.never or given.intersection(bypass.conflicts):
        return (*always, *arguments)
    if first in bypass.after:
        return (*always, first, *bypass.flags, *arguments[1:])
    return (*always, *bypass.flags, *arguments)
