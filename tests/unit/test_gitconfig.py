import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flar.domain.gitconfig import is_harmless, parse_plain, render, scripts_named


@pytest.mark.parametrize(
    "entry",
    [
        "core.bare=false",
        "user.email=a@b",
        "remote.origin.url=git@example.org:a/b.git",
        "remote.origin.url=https://example.org/a::b",
        "branch.a.b.merge=refs/heads/a",
        "alias.lg=log --graph",
        "core.editor=code --wait",
        "core.fsmonitor=true",
        "mine.colour=blue",
        "http.postbuffer=500m",
        "gpg.format=ssh",
    ],
)
def test_harmless_entries(entry):
    assert is_harmless(*entry.split("=", 1))


@pytest.mark.parametrize(
    "entry",
    [
        "core.fsmonitor=./x",
        "core.somethingnew=x",
        "core.worktree=/home",
        "core.hookspath=1",
        "include.path=true",
        "http.sslverify=false",
        "alias.st=!x",
        "alias.st=log --output=x",
        "alias.st=rebase -x y",
        "core.pager=less; x",
        "alias.st=-c core.pager=x status",
        "remote.origin.url=ext::x",
        "remote.origin.url=helper://x",
        "remote.origin.url=ssh://-oProxyCommand=x",
        "remote.origin.uploadpack=x",
        "branch.main.remote=ext::x",
        "submodule.a.update=!x",
        "includeif.onbranch:main.path=x",
        "filter.a.clean=x",
        "future.a.command=x",
    ],
)
def test_risky_entries(entry):
    assert not is_harmless(*entry.split("=", 1))


TEXT = st.text(st.characters(exclude_characters="\0\r", exclude_categories=["Cs"]))


@settings(max_examples=60)
@given(TEXT.filter(lambda text: "\n" not in text), TEXT)
def test_git_reads_back_exactly_what_was_rendered(subsection, value):
    key = f"remote.{subsection}.url"
    done = subprocess.run(
        ["git", "config", "-f", "-", "-lz"],
        input=render([(key, value)]),
        capture_output=True,
        cwd="/",
    )
    assert done.stdout == os.fsencode(f"{key}\n{value}\0")


PIECES = [
    "[core]",
    '[Remote "a B.c"]',
    '[a ""]',
    "\n",
    "\n\tKey = ",
    "\n\tk-2 = ",
    "x",
    " ",
    '"',
    "#",
    "\\",
    "é",
    "=",
    "\t",
    "\n  key=",
    "\n; ",
    "\r",
]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(PIECES), max_size=8))
def test_what_is_parsed_without_git_is_what_git_reads(pieces):
    config = "".join(["[core]\n\tkey = ", *pieces]).encode()
    if (entries := parse_plain(config)) is not None:
        done = subprocess.run(
            ["git", "config", "-f", "-", "-lz"], input=config, capture_output=True, cwd="/"
        )
        assert done.stdout.decode() == "".join(f"{key}\n{value}\0" for key, value in entries)


def test_a_config_as_git_writes_it_needs_no_git():
    config = b'[core]\n\tbare = false\n[remote "o"]\n\turl = git@a.org:x y\n'
    assert parse_plain(config) == [("core.bare", "false"), ("remote.o.url", "git@a.org:x y")]


@pytest.mark.parametrize(
    ("key", "value", "sure", "possible"),
    [
        ("core.fsmonitor", "./watch", ["./watch"], []),
        ("core.fsmonitor", "true", [], []),
        ("pager.log", "tools/p --width=1.5 | less", ["tools/p"], []),
        ("filter.a.clean", "python3 -u tools/clean.py %f", ["tools/clean.py"], []),
        ("filter.a.clean", "sed -f rules.sed s/a/b/", [], ["rules.sed", "s/a/b/"]),
        ("hook.a.command", "cd . && sh check", [], [".", "check"]),
        ("credential.helper", '!"$PWD/my helper" get', ["./my helper"], []),
        ("core.editor", "./my editor", ["./my"], ["./my editor"]),
        ("user.name", "./x", [], []),
    ],
)
def test_the_scripts_that_a_setting_names(key, value, sure, possible):
    found = scripts_named(key, value)
    assert ([w for w, is_sure in found if is_sure], [w for w, is_sure in found if not is_sure]) == (
        sure,
        possible,
    )
