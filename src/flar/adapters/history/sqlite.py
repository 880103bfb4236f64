"""Forks rows of an agent's SQLite database into one that is built from empty.

Copying and deleting would leave other projects' words in free pages and full-text indexes.
"""

import errno
import os
import re
import sqlite3
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

from sqlalchemy import (
    ColumnClause,
    ColumnElement,
    Connection,
    NullPool,
    column,
    create_engine,
    func,
    insert,
    null,
    select,
    table,
    update,
)
from sqlalchemy.exc import DBAPIError

from flar.adapters.history.sources import open_source
from flar.adapters.linux.safefs import ROOT, TooLargeError, Tree
from flar.domain.agent import Database, Index, Table
from flar.domain.errors import UnusableError
from flar.domain.history import Source

_MAX_SECONDS = 120
_MAX_VALUE = 32 << 20
_SHADOW_SUFFIXES = ("data", "idx", "content", "docsize", "config")


def fork_rows(
    source: Source,
    name: str,
    dest: str,
    rules: Database,
    ids: Collection[str],
    folders: Collection[str],
) -> None:
    """Add the rows of the given sessions to `dest`, all or none. Nothing there is overwritten."""
    is_new = not os.path.exists(dest)
    try:
        with (
            open_source(source) as tree,
            _readable(tree, source, name, os.path.dirname(dest)) as uri,
            _connect(_uri(dest)) as db,
        ):
            db.exec_driver_sql("ATTACH ? AS source", (uri,))
            db.exec_driver_sql("PRAGMA main.synchronous = OFF")
            if is_new:
                for pragma in ("auto_vacuum", "user_version", "application_id"):
                    value = db.exec_driver_sql(f"PRAGMA source.{pragma}").scalar_one()
                    db.exec_driver_sql(f"PRAGMA main.{pragma} = {int(value)}")
            # One transaction, so that every table is read from the same state of a live log.
            db.exec_driver_sql("BEGIN")
            _transfer(db, rules, ids, folders, is_new)
            db.exec_driver_sql("COMMIT")
    except UnusableError:
        if is_new:
            ROOT.unlink(dest)
        raise


def snapshot(home: str, name: str, dest: str) -> None:
    """A copy of a database that a sandbox wrote, with its log folded in."""
    with ROOT.sub(home) as tree:
        _copy(tree, name, dest)
    with _connect(_uri(dest)) as db:
        db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")


def replace_values(path: str, whole: Mapping[str, str], parts: Mapping[str, str]) -> None:
    """In the text of all ordinary tables: values that are `whole`, and `parts` of others."""
    with _connect(_uri(path)) as db:
        rows = db.exec_driver_sql("SELECT name, sql FROM sqlite_master WHERE type = 'table'").all()
        virtual = tuple(row.name for row in rows if re.match(r"CREATE\s+VIRTUAL", row.sql, re.I))
        db.exec_driver_sql("BEGIN")
        for name in (row.name for row in rows if not row.name.startswith(("sqlite_", *virtual))):
            for title in _columns(db, "main", name):
                each: ColumnClause[str] = column(title)
                change = update(table(name, each)).prefix_with("OR IGNORE")
                change = change.where(func.typeof(each) == "text")
                for old, new in whole.items():
                    db.execute(change.where(each == old).values({each: new}))
                for old, new in parts.items():
                    found = change.where(func.instr(each, old) > 0)
                    db.execute(found.values({each: func.replace(each, old, new)}))
        db.exec_driver_sql("COMMIT")


def read_rows(tree: Tree, source: Source, index: Index) -> Iterator[tuple[Any, ...]]:
    def value(spelled: str) -> ColumnElement[Any]:
        name, _, path = spelled.partition(".")
        return (
            func.json_extract(column(name), f"$.{path}")
            if path
            else column(name)
            if name
            else null()
        )

    values = map(value, (index.id, index.folder, index.title, index.modified))
    rows = select(*values).select_from(table(index.table)).distinct()
    with _readable(tree, source, index.path, "/dev/shm") as uri, _connect(uri) as db:
        yield from map(tuple, db.execute(rows))


def _transfer(
    db: Connection, rules: Database, ids: Collection[str], folders: Collection[str], is_new: bool
) -> None:
    schema = db.exec_driver_sql(
        "SELECT type, name, sql FROM source.sqlite_master"
        " WHERE sql IS NOT NULL AND name NOT LIKE 'sqlite~_%' ESCAPE '~' ORDER BY rowid"
    ).all()
    virtual = [row.name for row in schema if re.match(r"CREATE\s+VIRTUAL", row.sql, re.I)]
    shadows = {f"{name}_{suffix}" for name in virtual for suffix in _SHADOW_SUFFIXES}
    tables = [row for row in schema if row.type == "table" and row.name not in shadows]
    names = {row.name for row in tables}
    if not names & rules.tables.keys():
        raise UnusableError("it has none of the known tables")
    for row in tables if is_new else ():
        db.exec_driver_sql(row.sql)
    for name, values in (("sessions", ids), ("folders", folders)):
        db.exec_driver_sql(f"CREATE TEMP TABLE flar_{name} (value TEXT PRIMARY KEY)")
        rows = [(value,) for value in values if not re.search("[\ud800-\udfff]", value)]
        db.exec_driver_sql(f"INSERT INTO temp.flar_{name} VALUES (?)", rows or [("",)])
    for name in names.intersection(rules.bookkeeping) if is_new else ():
        _insert(db, name, Table(tuple(_columns(db, "source", name))), is_new)
    for name, rule in rules.tables.items():
        if name in names:
            _insert(db, name, rule, is_new)
    # Triggers come last: they would rewrite the timestamps of the rows above.
    for row in schema if is_new else ():
        if row.type != "table":
            db.exec_driver_sql(row.sql)


def _insert(db: Connection, name: str, rule: Table, is_new: bool) -> None:
    """Only columns that the profile names are copied. Others get their defaults."""
    theirs, ours = _columns(db, "source", name), _columns(db, "main", name)
    if not theirs.keys() >= {*rule.session, *rule.fixed}:
        raise UnusableError(f"its table {name} does not say whose rows it holds")
    copied = [each for each in rule.columns if each in theirs and each in ours]
    if not copied:
        return
    if unknown := [each for each, required in ours.items() if required and each not in copied]:
        raise UnusableError(f"its table {name} requires the unknown column {unknown[0]}")
    old, new = (table(name, *map(column, theirs), schema=at) for at in ("source", "main"))
    sessions = select(table("flar_sessions", column("value"), schema="temp"))
    rows = select(*(old.c[each] for each in copied)).where(
        *(old.c[each].in_(sessions) for each in rule.session),
        *(old.c[each] == value for each, value in rule.fixed.items()),
    )
    if rule.folder in theirs:
        folders = select(table("flar_folders", column("value"), schema="temp"))
        rows = rows.where(old.c[rule.folder].in_(folders))
    if rule.session and not is_new:
        # Not every table has a key that would stop a repeated refresh from doubling its rows.
        key = rule.session[-1]
        present = new.alias("present")
        rows = rows.where(
            old.c[key].not_in(select(present.c[key]).where(present.c[key].is_not(None)))
        )
    db.execute(insert(new).prefix_with("OR IGNORE").from_select(copied, rows))


def _columns(db: Connection, schema: str, name: str) -> dict[str, bool]:
    """Each column, and whether a row must give it a value."""
    query = 'SELECT name, "notnull" AND dflt_value IS NULL FROM pragma_table_info(?, ?)'
    return {each: bool(required) for each, required in db.exec_driver_sql(query, (name, schema))}


@contextmanager
def _readable(tree: Tree, source: Source, name: str, scratch: str) -> Iterator[str]:
    """A URI from which the database and its log can be read without changing either."""
    if tree.kind(name) != "file":
        raise UnusableError("it is not a regular file")
    path = os.path.realpath(f"{source.path}/{name}")
    has_log, has_index = os.path.exists(f"{path}-wal"), os.path.exists(f"{path}-shm")
    if source.trusted and has_log and has_index:
        yield _uri(path) + "?mode=ro&readonly_shm=1"
    elif source.trusted and not has_log:
        # `mode=ro` would create the log and its index in the host's folder.
        before = os.stat(path).st_mtime_ns
        yield _uri(path) + "?immutable=1"
        if os.stat(path).st_mtime_ns != before:
            raise UnusableError("it was rewritten while it was read")
    else:
        with tempfile.TemporaryDirectory(prefix="flar-", dir=scratch) as folder:
            _copy(tree, name, f"{os.path.realpath(folder)}/copy")
            yield _uri(f"{folder}/copy")


def _copy(tree: Tree, name: str, dest: str) -> None:
    if tree.kind(name) != "file":
        raise UnusableError("it is not a regular file")
    try:
        for suffix in ("", "-wal"):
            if tree.kind(name + suffix) == "file":
                tree.copy(name + suffix, ROOT, dest + suffix)
    except (TooLargeError, PermissionError) as error:
        raise UnusableError(error.strerror) from None


def _uri(path: str) -> str:
    return f"file:{quote(os.fsencode(path))}"


@contextmanager
def _connect(uri: str) -> Iterator[Connection]:
    """A hostile schema can hold triggers that never end, so time and value size are bounded."""
    deadline = time.monotonic() + _MAX_SECONDS

    def create() -> sqlite3.Connection:
        connection = sqlite3.connect(uri, uri=True)
        connection.text_factory = lambda raw: raw.decode(errors="replace")
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MAX_VALUE)
        connection.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
        return connection

    engine = create_engine(
        "sqlite://", creator=create, poolclass=NullPool, isolation_level="AUTOCOMMIT"
    )
    try:
        with engine.connect() as db:
            yield db
    except DBAPIError as error:
        if getattr(error.orig, "sqlite_errorcode", 0) == sqlite3.SQLITE_FULL:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from None
        raise UnusableError(str(error.orig)) from None
