"""What the user's files refer to, and which paths in a rule are another project's."""

import pytest

from flar.domain import references
from flar.domain.rules import Visibility

FOLDERS = {"~": "/h", "HOME": "/h", "AGENT": "/h/.a"}


@pytest.mark.parametrize(
    ("rule", "is_foreign"),
    [
        ("Read(//h/my work/a/key)", False),
        ("Read(~/my work/a/**)", False),
        ("Read(~/my*/**)", False),
        ("Read(~/**/.env)", False),
        ("Read(//**/.env)", False),
        ("Read(~/.ssh/**)", False),
        ("Read(~/notes/private.md)", False),
        ("Read(~/link/key)", False),
        ("Edit(/src/**)", False),
        ("Edit(src/b)", False),
        ("Bash(rm -rf /)", False),
        ("Bash(rm -rf ~/)", False),
        ("Bash(/usr/bin/curl https://example.org/h/b)", False),
        ("Read(~/b/**)", True),
        ("Read(~/note)", True),
        ("Read(//h/b)", True),
        ('Bash(cd "$HOME/b" && make)', True),
        ("Bash(git -C /srv/b status)", True),
        ("--root=file:///h/b", True),
    ],
)
def test_a_rule_goes_only_if_its_path_is_not_there(rule, is_foreign):
    def real(path):
        return path.replace("/h/link", "/h/notes")

    visibility = Visibility("/h", ("/h/my work/a", "/h/notes"), real, "/srv/b".__eq__)
    assert bool(visibility.foreign_in(rule)) == is_foreign


@pytest.mark.parametrize(
    ("line", "path", "is_run"),
    [
        ("source ~/lib/a", "/h/lib/a", True),
        ('. "${HOME}/lib/a"', "/h/lib/a", True),
        ('. "${AGENT:-$HOME/.a}/lib/a"', "/h/.a/lib/a", True),
        ('source "$(dirname "${BASH_SOURCE[0]}")/a"', "/h/s/a", True),
        ('. "${0%/*}/a"', "/h/s/a", True),
        ('exec "$HOME"/bin/a', "/h/bin/a", False),
        ("const a = require('../a')", "/h/s/../a.js", False),
        ("from utils.a import b", "/h/s/utils/a.py", False),
    ],
)
def test_what_a_script_refers_to(line, path, is_run):
    found = references.in_script(f"\ufeff#!/bin/sh\r\n{line}\r\n", "/h/s", FOLDERS)
    assert is_run in [each.is_run for each in found if path in each.candidates]


def test_imports_are_not_in_code_or_addresses():
    text = "@a.md me@b.md `@c.md`\r\n```\n@d.md\n```\nsee @~/my\\ e.md\r\n"
    assert list(references.imports(text, "/f", "/h")) == ["/f/a.md", "/h/my e.md"]


@pytest.mark.parametrize(
    ("text", "is_secret"),
    [
        ("export API_KEY=0123456789abcdef01", True),
        ("curl -H 'Authorization: Bearer a1b2c3d4e5f6a7b8c9'", True),
        ("psql postgres://me:hunter2hunter2@db", True),
        ("X=sk-ant-api03-abcdefghijklmnop", True),
        ('API_KEY="$(pass show key)"', False),
        ("grep -E 'sk-[a-z0-9]{20}|AKIA[0-9A-Z]{16}|BEGIN PRIVATE KEY-----'", False),
        ("key = hashlib.sha256(text).hexdigest()", False),
        ("Never commit AKIAIOSFODNN7EXAMPLE or postgres://user:password@db", False),
    ],
)
def test_a_hook_that_looks_for_secrets_holds_none(text, is_secret):
    assert references.holds_secret(text) == is_secret
