"""The files of an unfinished merge, rebase, cherry-pick or bisection, without their commands.

Files that belong together form a group, which crosses as a whole.
"""

import re
from collections.abc import Mapping

from flar.domain.gitrefs import OBJECT_ID

FOLDERS = ("rebase-merge", "rebase-apply", "sequencer")
SPARSE = "info/sparse-checkout"
_LOOSE = {
    "merge": ("MERGE_MSG", "MERGE_MODE", "SQUASH_MSG", "MERGE_HEAD"),
    "bisection": (
        *("BISECT_LOG", "BISECT_NAMES", "BISECT_TERMS", "BISECT_ANCESTORS_OK"),
        *("BISECT_FIRST_PARENT", "BISECT_START"),
    ),
    "FETCH_HEAD": ("FETCH_HEAD",),
    SPARSE: (SPARSE,),
}
_GROUP_OF = {name: group for group, names in _LOOSE.items() for name in names}

_ANY, _WORD = r"(?s).*", r"[\w=.-]*\n?"
_IDS = rf"({OBJECT_ID}([ \n]|\Z))*"
_NAME = r"(?!-)[^\0- ~^:?*\[\\]+"
_STRATEGY = "(ort|recursive|resolve|octopus|ours|subtree)"
_QUOTED = r"'[^'\n]*'(\\['!]'[^'\n]*')*"
_CONTENTS = {
    "MERGE_MSG|SQUASH_MSG|info/sparse-checkout": _ANY,
    "MERGE_HEAD": _IDS,
    "MERGE_MODE|BISECT_(ANCESTORS_OK|FIRST_PARENT)": _WORD,
    "FETCH_HEAD": rf"({OBJECT_ID}\t.*\n)*",
    "BISECT_START": rf"{_NAME}\n",
    "BISECT_TERMS": r"(\w[\w-]*\n){2}",
    "BISECT_NAMES": r"( ?'--'| ?'[\w./][\w./-]*')*\n?",
    "BISECT_LOG": r"((#.*|git bisect (?!run)[\w '=./^~@{}-]*)\n)*",
    r".*/(message(-squash|-fixup)?|current-fixups|patch|msg|final-commit|info|\d{4,})": _ANY,
    r".*/(onto|orig-head|stopped-sha|amend|autostash|squash-onto|rewritten(-list|-pending)?"
    r"|original-commit|abort-safety|head)": _IDS,
    r".*/head-name": rf"(refs/heads/{_NAME}|detached HEAD)\n?",
    r".*/author-script": rf"(GIT_AUTHOR_(NAME|EMAIL|DATE)={_QUOTED}\n){{3}}",
    r".*/strategy": rf"{_STRATEGY}\n?",
    r".*/strategy_opts": r"""[\w =%"'-]*\n?""",
    r".*/update-refs": rf"(refs/heads/{_NAME}\n{OBJECT_ID}\n{OBJECT_ID}\n)*",
    r".*/refs-to-delete": rf"(refs/rewritten/{_NAME}\n)*",
    r".*/apply-opt": r"( ?'(-[Cpq]\d*|--whitespace=[\w-]+|--ignore-[\w-]+|--reject)')*\s*",
    r".*/(interactive|msgnum|end|next|last|quiet|verbose|signoff|sign|utf8|keep|messageid|scissors"
    r"|threeway|quoted-cr|rebasing|applying|dirtyindex|dropped|allow_rerere_autoupdate"
    r"|rerere-autoupdate|(drop|keep)_redundant_commits|cdate_is_adate|ignore_date"
    r"|(no-)?reschedule-failed-exec)": _WORD,
}
# In these, the other lines are left out.
_LINES = {
    r".*/(git-rebase-todo(\.backup)?|done|todo)": (
        r"[ \t]*(#.*|(p|pick|r|reword|e|edit|s|squash|f|fixup|d|drop|b|break|l|label|t|reset|m"
        r"|merge|revert|noop)([ \t].*)?|(u|update-ref) refs/heads/\S+\s*|)"
    ),
    r".*/opts": (
        r"\[options\]|\t(no-commit|edit|allow-empty(-message)?|(keep|drop)-redundant-commits"
        r"|signoff|record-origin|allow-ff|mainline|strategy-option|allow-rerere-auto"
        rf"|default-msg-cleanup) = [\w=%-]+|\tstrategy = {_STRATEGY}"
    ),
}
_COMMITS = r"MERGE_HEAD|.*/(onto|orig-head|autostash|head)"
_TODO_ID = rf"(?m)^[ \t]*(?!#)\w+ (?:-[cC] )?({OBJECT_ID})\b"


def group_of(name: str) -> str | None:
    folder = name.partition("/")[0]
    return folder if folder in FOLDERS else _GROUP_OF.get(name)


def loose_files(group: str) -> tuple[str, ...]:
    return _LOOSE.get(group, ())


def for_the_host(files: Mapping[str, bytes], on_host: Mapping[str, bytes]) -> dict[str, bytes]:
    """What may go out of a group. A file or line that the host already has is the user's own."""
    allowed = {}
    for name, raw in files.items():
        kept = raw if on_host.get(name) == raw else _checked(name, raw, on_host)
        if kept is not None:
            allowed[name] = kept
    return allowed


def _checked(name: str, raw: bytes, on_host: Mapping[str, bytes]) -> bytes | None:
    for names, pattern in _LINES.items():
        if re.fullmatch(names, name) and name.count("/") == 1:
            lists = (content for each, content in on_host.items() if re.fullmatch(names, each))
            own = {line for content in lists for line in content.split(b"\n")}
            lines = raw.removesuffix(b"\n").split(b"\n") if raw else []
            kept = (line for line in lines if line in own or re.fullmatch(pattern.encode(), line))
            return b"".join(line + b"\n" for line in kept)
    for names, pattern in _CONTENTS.items():
        if re.fullmatch(names, name) and name.count("/") <= 1:
            return raw if re.fullmatch(pattern.encode(), raw) else None
    return None


def commits_in(files: Mapping[str, bytes]) -> set[str]:
    """What the host's git would check out or merge on going on, or on giving up."""
    found: set[bytes] = set()
    for name, raw in files.items():
        if re.fullmatch(_COMMITS, name):
            found.update(re.findall(OBJECT_ID.encode(), raw))
        elif name.endswith("todo"):
            found.update(re.findall(_TODO_ID.encode(), raw))
    return {each.decode() for each in found if each.strip(b"0")}
