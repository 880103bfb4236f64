"""The manual's examples run, and its links lead somewhere."""

import json
import re
from pathlib import Path

import pytest
from support.scene import FLAR

from flar.app.flags import FLAGS, help_text
from flar.domain.policy import Settings

TOP = Path(__file__).parents[2]
PAGES = {path: path.read_text() for path in (*TOP.glob("*.md"), *TOP.glob("docs/**/*.md"))}


def blocks(language):
    return [
        block
        for text in PAGES.values()
        for block in re.findall(rf"(?s)```{language}\n(.*?)```", text)
    ]


LINES = {
    line
    for block in blocks("sh")
    for line in block.splitlines()
    if re.match(r"(\w+=\S+ )*flar\b", line)
}
# test_completion.py runs these, each in its own shell.
LINES = {line for line in LINES if "--completion" not in line}
LINES |= {
    line.strip().partition("  ")[0]
    for line in help_text().partition("Examples:")[2].splitlines()
    if line.startswith("  ")
}

# The examples and the synopsis of 0.1.0's manual, which have to keep working.
LINES |= {
    "flar --env PIP_INDEX_URL=https://pypi.corp.example/simple --allow-host pypi.corp.example",
    "flar -network restricted --allow-host pypi.org",
    "flar -allow-port 5432 --publish 5173",
    "flar --ro ~/notes --hide .env",
    "flar run -ask -m codex . resume",
    "flar exec -m claude . -- npm install",
    "flar gate . -- npm test",
    "flar seed -m codex --dry-run --json .",
    "flar seed -m codex --refresh",
    "flar status -m codex --all --json .",
    "flar forget -m codex --yes .",
    "flar trust --yes .",
    "flar trust --revoke .",
    "flar log --blocked --json .",
    "flar doctor --json",
}


@pytest.mark.parametrize("line", sorted(LINES))
def test_a_command(scene, line):
    scene.repository()
    scene.write(scene.project / ".env", "")
    scene.folder("notes")
    (scene.bin / "flar").symlink_to(FLAR)
    for name in ("claude", "codex", "opencode", "npm", "npx"):
        scene.stand_in(name)
        scene.write(f".bun/bin/{name}", "#!/bin/sh", 0o755)
    scene.env["PATH"] = f"{scene.home}/.bun/bin:{scene.env['PATH']}"
    scene.env["SENTRY_AUTH_TOKEN"] = "made-up-token"
    scene.write(".config/gh/hosts.yml", "github.com:\n  user: me\n  oauth_token: made-up-token\n")
    scene.write(".npmrc", "registry=https://mirror.example.com/npm/\n")
    if re.match(r"flar (diff|undo)", line):
        scene.inside("echo two >> file")
        line = line.replace("flar undo", "flar undo --yes")
    # Examples may publish the same port, so each has a network of its own.
    said = scene.run("unshare", "-Urn", "sh", "-c", f"ip link set lo up; {line}").stderr
    # These say what they have done. Any other line of flar's would be a complaint.
    assert re.match(r"flar (allow|undo|forget|trust)", line) or "flar: " not in said


@pytest.mark.parametrize("block", blocks("json"))
def test_a_config(scene, block):
    scene.write(".config/flar/config.json", block)
    assert "Network" in scene.flar("exec", "--dry-run", "true").stdout


@pytest.mark.parametrize("block", blocks("toml"))
def test_a_profile(scene, block):
    scene.write(".config/flar/agents/mine.toml", block)
    scene.write(".mine/auth.json", {"key": "made-up-key-0123456789", "user": "me"})
    scene.write(".mine/chats/1.jsonl", {"cwd": str(scene.project)})
    scene.write(".mine/chats/2.jsonl", {"cwd": str(scene.other)})
    scene.stand_in("mine", 'echo "$@"; ls ~/.mine/chats; cat ~/.mine/auth.json')
    flag, chats, login = scene.flar("-m", "mine").stdout.split("\n", 2)
    assert (flag, chats, json.loads(login)["user"]) == ("--yes", "1.jsonl", "me")
    assert json.loads(login)["key"] != "made-up-key-0123456789"


def test_every_flag_and_key_is_in_the_manual():
    text = PAGES[TOP / "docs/usage.md"]
    assert [flag for flag in FLAGS.values() if flag.spellings[0] not in text] == []
    assert [key for key in Settings._fields if f"`{key}`" not in text] == []


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_links(page):
    links = re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", PAGES[page])
    for path, anchor in links:
        target = (page.parent / path).resolve() if path else page
        assert target.exists(), path
        headings = re.findall(r"(?m)^#+ (.*)", PAGES.get(target, ""))
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
        ]
