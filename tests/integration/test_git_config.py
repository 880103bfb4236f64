"""The user's effective git config, without its secrets."""

import pytest


@pytest.mark.parametrize("where", ["xdg", "include", "conditional include"])
def test_commits_carry_the_right_author_and_are_not_signed(scene, where):
    scene.repository()
    identity = "[user]\nname = Zoë Right\nemail = right@example.org\n[commit]\ngpgsign = true\n"
    scene.write(".config/git/config" if where == "xdg" else "dotfiles/git", identity)
    section = "include" if where == "include" else 'includeIf "gitdir:~/work/"'
    scene.write(".gitconfig", f"[{section}]\npath = ~/dotfiles/git\n")
    scene.inside("git commit -q --allow-empty -m x && git tag -a -m x v1")
    assert scene.git("log", "-1", "--format=%an %ae %G?") == "Zoë Right right@example.org N"


def test_ignores_aliases_hooks_and_habits_hold(scene):
    scene.repository()
    scene.write("dotfiles/ignore", "*.swp\n")
    scene.write("dotfiles/hooks/commit-msg", '#!/bin/sh\necho hooked >> "$1"', 0o755)
    settings = {
        "core.excludesFile": "~/dotfiles/ignore",
        "core.hooksPath": "~/dotfiles/hooks",
        "alias.st": "status --short",
        "status.branch": "true",
        "diff.noprefix": "true",
    }
    for key, value in settings.items():
        scene.git("config", "--global", key, value)
    script = "touch a.swp; echo two > file; git st; git diff | grep +++; git commit -qam x; git log -1 --format=%B"
    assert scene.inside(script).stdout.split("\n")[:5] == [
        "## main",
        " M file",
        "+++ file",
        "x",
        "hooked",
    ]
    scene.assert_denied("touch ~/dotfiles/hooks/new")


@pytest.mark.parametrize(("default", "target"), [("simple", "mine"), ("upstream", "trunk")])
def test_a_push_goes_where_it_does_on_the_host(scene, default, target):
    scene.repository()
    scene.outside("git init -q --bare far && git remote add origin far && git switch -qc mine")
    for key, value in {
        "push.default": default,
        "push.autoSetupRemote": "true",
        "alias.n": "switch -c",
    }.items():
        scene.git("config", "--global", key, value)
    if default == "upstream":
        scene.git("push", "-u", "origin", "mine:trunk")
    done = scene.inside("git commit -q --allow-empty -m x && git push -q && git n next 2>&1")
    assert (scene.git("-C", "far", "branch", "--format=%(refname:short)"), done.stderr) == (
        target,
        "",
    )


def test_credentials_and_other_projects_stay_out(scene):
    scene.repository()
    scene.write(".git-credentials", "https://me:canary@example.org")
    for key, value in {
        "credential.helper": "!echo password=canary",
        "http.extraHeader": "Authorization: canary",
        "http.https://canary.example.org.sslVerify": "false",
        "url.https://canary@example.org/.insteadOf": "https://example.org/",
        "github.token": "canary",
        "alias.up": "!curl -u canary",
        "alias.get": "clone https://canary@example.org/x",
        "sendemail.smtpPass": "12345",
        "safe.directory": "/canary",
        "maintenance.repo": "/canary",
        "includeIf.gitdir:/canary/.path": "/canary",
    }.items():
        scene.git("config", "--global", key, value)
    visible = scene.everything_visible() + scene.inside("git config --list").stdout
    assert ("canary" in visible, "smtppass" in visible, "Test User" in visible) == (
        False,
        False,
        True,
    )
