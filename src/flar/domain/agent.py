"""An agent is data. These records are the schema of a profile; docs/profiles.md explains it.

A path is relative to the agent's home unless it starts with `~/` or `/`. A *setting* is written
`FILE:dotted.path` and names a value in one of the agent's files.
"""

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


class HomeFile(NamedTuple):
    path: str
    format: Literal["raw", "json", "jsonc", "toml"] = "raw"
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
    """Tables keyed by project path, and lists of paths or of tables that name one."""
    answers: tuple[str, ...] = ()
    """What is kept when it was answered inside."""
    force: dict[str, Any] = {}
    rotates: tuple[str, ...] = ()
    """Token fields that go back to the host after a refresh."""
    account: tuple[str, ...] = ()
    """Fields that a refresh never changes."""
    expires: str = ""
    """The field that holds the token's expiry, in milliseconds since the epoch."""

    @property
    def is_filtered(self) -> bool:
        return bool(self.only or self.drop or self.by_project or self.answers or self.listed.by)


class Keyring(NamedTuple):
    items: tuple[dict[str, str], ...] = ()
    """Attributes of the item. `{SETTING}` and `{home_digest}` are filled in."""
    when: dict[str, tuple[str, ...]] = {}
    """Settings, and the values under which the agent uses the keyring."""
    beside: str = ""
    """A file without which there is no such login."""
    otherwise: dict[str, str] = {}
    """Settings to force when the host has no such item."""


class Login(NamedTuple):
    variables: tuple[str, ...] = ()
    files: tuple[HomeFile, ...] = ()
    settings: tuple[str, ...] = ()
    """Settings that hold a token."""
    keyring: Keyring = Keyring()


class Hint(NamedTuple):
    """One line at launch, when `when` (variables or settings) is on and `unless` was not passed."""

    when: tuple[str, ...]
    unless: tuple[str, ...]
    say: str
    equals: str = ""
    """The value that counts as on. By default any but 0 and false."""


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
    table: str = ""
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


class Sharing(NamedTuple):
    """A folder per project, named by a slug. `{slug}` is filled in."""

    folder: str = ""
    slug: Literal["alphanumeric", "separators"] = "alphanumeric"
    memory: str = ""
    content: tuple[str, ...] = ()
    """Entries that sessions need but that cannot be attributed to one."""


class History(NamedTuple):
    finders: tuple[Finder, ...] = ()
    claims: tuple[Index, ...] = ()
    """Indexes that attribute sessions which cannot speak for themselves."""
    companions: tuple[str, ...] = ()
    """Further entries of a session. `{id}` and `{slug}` are filled in."""
    indexes: tuple[Index, ...] = ()
    databases: tuple[Database, ...] = ()
    sharing: Sharing = Sharing()
    home_variable: str = ""
    """A variable that moves the host's history out of the agent's home."""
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
    variable_settings: tuple[str, ...] = ()
    """Settings that name a variable to pass, unless that holds another agent's key."""
    chosen_variable: str = ""
    """The one among them that is in use, and is passed in any case. `{SETTING}` is filled in."""
    path_settings: tuple[str, ...] = ()
    """Settings that name a file or folder to mount read-only."""
    command_settings: tuple[str, ...] = ()
    """Settings that hold a command, whose script is mounted read-only."""
    environment: dict[str, str] = {}
    """`{private}` is the run's private folder."""
    login: Login = Login()
    fallback_login: Login = Login()
    settings: tuple[HomeFile, ...] = ()
    extensions: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    """Like extensions, but large, and not searched for links."""
    scratch: tuple[str, ...] = ()
    """Folders that collect secrets, and so last for the run only."""
    hints: tuple[Hint, ...] = ()
    project_files: tuple[str, ...] = ()
    """Files in a project from which the agent, run without flar, takes commands."""
    history: History = History()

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
