"""Finding, in a listing, the files that a program obeys unasked."""

import stat

import pytest

from flar.domain import review
from flar.domain.manifest import STAMP, Folder, Manifest

PATTERNS = {".claude/settings*.json": "settings", ".claude/skills": "instructions"}


def places(*paths):
    """Each path is a file, or `link>target` with an absolute target."""
    links = dict(path.split(">") for path in paths if ">" in path)
    modes = {}
    for path in (each.partition(">")[0] for each in paths):
        mode = stat.S_IFLNK if path in links else stat.S_IFREG
        while path:
            path, _, name = path.rpartition("/")
            modes.setdefault(path, {})[name], mode = mode, stat.S_IFDIR
    folders = {}
    for path, names in sorted(modes.items()):
        stamps = b"".join(STAMP.pack(names[name], 0, 0, 0, 0) for name in sorted(names))
        folders[path] = Folder("work", "/".join(sorted(names)), stamps)

    def resolve(path):
        target = links.get(path.removeprefix("/p/"))
        return ([(path, target)], target) if target else ([], path)

    found = review.Places("/p", Manifest(folders), resolve).matching(PATTERNS)
    return [place.involved for place in found]


@pytest.mark.parametrize(
    ("paths", "involved"),
    [
        ([".claude/other.json"], []),
        ([".claude/settings.local.json"], [(".claude/settings.local.json",)]),
        (["a/b/.claude/settings.json"], [("a/b/.claude/settings.json",)]),
        (["node_modules/a/.claude/settings.json"], []),
        ([".claude>/p/x", "x/settings.json"], [(".claude", "x/settings.json")]),
        ([".claude/settings.json>/etc/x"], [(".claude/settings.json",)]),
        ([".claude/skills/a/SKILL.md", ".claude/skills/a/run.log"], [(".claude/skills/a/SKILL.md",)]),
        ([".claude/skills/a/node_modules/b/c.md"], [(".claude/skills/a/node_modules",)]),
        ([".claude/skills/node_modules/SKILL.md"], [(".claude/skills/node_modules/SKILL.md",)]),
        ([".claude/skills/a>/p/node_modules/a", "node_modules/a/b"], [(".claude/skills/a",) * 2]),
        ([".claude/skills/loop>/p/.claude/skills"], []),
    ],
)  # fmt: skip
def test_what_a_pattern_involves(paths, involved):
    assert places(*paths) == involved
