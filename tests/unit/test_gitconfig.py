import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flar.domain.gitconfig import is_harmless, render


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
