"""Which git settings are harmless, whoever wrote them."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby

Entry = tuple[str, str]

# Sections in which git, or a common add-on, finds something to run, to load or to overwrite.
_SENSITIVE_SECTIONS = frozenset(
    """alias attr blame branch browser bundle commit core credential delta diff difftool fetch
    filter format fsck fsmonitor gc gpg gui guitool help hook hooks http imap include includeif
    init instaweb interactive lfs mailmap maintenance man merge mergetool pager promisor protocol
    pull push rebase receive remote safe sendemail sequence ssh submodule svn-remote tar trace2
    trailer transfer uploadpack url web""".split()  # noqa: SIM905
)
_SENSITIVE_NAME = r"cmd|command|program|helper|path|editor|pager|driver|hook|exec|script|tool|bin"
# A number is also a file name, and some switches turn a protection off.
_SENSITIVE_SWITCH = rf"{_SENSITIVE_NAME}|dir|file|tree|pack$|vcs|proxy|template|ssl|protect|fsck"
_HARMLESS = r"""(?x)
    core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks|autocrlf|eol
        |precomposeunicode|safecrlf|quotepath|abbrev|sparsecheckout|sparsecheckoutcone
        |untrackedcache|splitindex|longpaths|whitespace|commentchar|compression)
    |branch\..+\.(merge|rebase|description|vscode-merge-base|gh-merge-base|github-pr-.+)
    |branch\.(autosetupmerge|autosetuprebase|sort)
    |remote\..+\.(fetch|push|mirror|tagopt|prune|promisor|partialclonefilter|gh-resolved)
    |submodule\.(.+\.)?(active|branch|ignore|recurse)
    |(commit|push)\.gpgsign|commit\.verbose|pull\.(rebase|ff)|fetch\.(prune|prunetags)
    |push\.(default|autosetupremote|followtags)|rebase\.(autostash|autosquash|updaterefs)
    |merge\.(ff|conflictstyle)|diff\.(algorithm|renames|colormoved)|init\.defaultbranch
    |gpg\.format|credential\.(.+\.)?username|maintenance\.strategy
    |gc\.auto|maintenance\.auto|receive\.denynonfastforwards|lfs\.repositoryformatversion
    |lfs\..+\.(access|locksverify)
"""
# Settings that name a program, with the everyday values that run nothing of the project's.
_HARMLESS_VALUES = {
    r"core\.fsmonitor": "true|false",
    r"core\.pager|pager\..+": "true|false|cat|more|delta|bat|diff-so-fancy|less( -[FRSXi]+)*",
    r"(core|sequence)\.editor": "true|vi|vim|nvim|nano|emacs|hx|micro|(code|subl|zed) (-w|--wait)",
    r"alias\..+": (
        r"(?s)(?!.*--(ou|ex))(status|log|diff|show|branch|checkout|switch|commit|add|reset|restore"
        r"|stash|tag|blame|shortlog)( [^'\"\\]*)?|fetch|pull|push|merge|rebase|cherry-pick|remote"
    ),
    r"credential\.helper": "|cache|store|libsecret|manager",
    r"submodule\..+\.update": "checkout|rebase|merge|none",
    r"filter\.lfs\..+": "true|git-lfs (filter-process|clean -- %f|smudge -- %f)",
}
_URL_KEY = r"(remote|submodule)\..+\.(url|pushurl)|branch\..+\.(remote|pushremote)"
# `helper::address` and unknown schemes name a program; a leading dash is an option.
_PLAIN_URL = r"(?s)((https?|ssh|git|file)://(?!-).*|(?!-|.*://|[^/]*::).*)"
# Each launch looks keys up in the next two tables. As patterns, they would cost it milliseconds.
# `*` stands for a subsection, and a section alone for all of its keys.
_RUNS_A_PROGRAM = frozenset(
    """core.fsmonitor core.sshcommand core.pager core.editor core.askpass core.gitproxy
    core.alternaterefscommand sequence.editor diff.external diff.*.command diff.*.textconv
    filter.*.clean filter.*.smudge filter.*.process merge.*.driver hook.*.command pager
    credential.helper credential.*.helper gpg.program gpg.*.program gpg.defaultkeycommand
    gpg.*.defaultkeycommand interactive.difffilter trailer.*.cmd trailer.*.command
    gc.recentobjectshook difftool.*.cmd difftool.*.path mergetool.*.cmd mergetool.*.path
    submodule.*.update remote.*.uploadpack remote.*.receivepack uploadpack.packobjectshook
    tar.*.command sendemail.smtpserver sendemail.*.smtpserver""".split()  # noqa: SIM905
)
# What a sandbox gets of the user's own git config: identity and habits, never credentials.
_PERSONAL = frozenset(
    """user.name user.email author.name author.email committer.name committer.email
    init.defaultbranch pull.rebase pull.ff pull.twohead push.default push.recursesubmodules
    branch.sort branch.autosetuprebase tag.sort core.autocrlf core.safecrlf core.eol
    core.whitespace core.commentchar core.abbrev core.checkstat merge.ff merge.conflictstyle
    commit.cleanup checkout.defaultremote protocol.version diff.algorithm diff.renames
    diff.colormoved diff.colormovedws diff.submodule diff.wserrorhighlight diff.*.xfuncname
    color column status log pretty grep i18n apply am stash rebase help versionsort
    format.pretty blame.date blame.coloring filter.lfs.clean filter.lfs.smudge filter.lfs.process
    filter.lfs.required""".split()  # noqa: SIM905
)
_HOOK_SETTINGS = frozenset(f"hook.*.{name}" for name in ("command", "event", "enabled", "parallel"))
_INTERPRETER = r"(.*/)?((ba|da|z|k)?sh|python[\d.]*|node|perl|ruby|env|exec|source|\.)"
# These would reach for a daemon or a key and find none, or change the repository's format.
_NEEDS_THE_HOST = r"core\.fsmonitor|maintenance\..*|safe\..*|worktree\.userelativepaths"
_NEEDS_THE_HOST += r"|.*(gpg|force|show)sign.*|.*hook.*"
# A longer number could be a PIN or an account.
_SHORT_SWITCH = r"(?i)true|false|yes|no|on|off|[0-9]{1,5}[kmg]?"
_BARE_URL = r"(https?://[\w.:-]+/?|[\w-]+:|(ssh://)?git@[\w.-]+[:/])"


def is_harmless(key: str, value: str) -> bool:
    """`key` is as git prints it: section and name in lower case."""
    section, name = key.partition(".")[0], key.rpartition(".")[2]
    if re.fullmatch(_URL_KEY, key):
        return bool(re.fullmatch(_PLAIN_URL, value))
    for keys, values in _HARMLESS_VALUES.items():
        if re.fullmatch(keys, key):
            return bool(re.fullmatch(values, value))
    is_switch = re.fullmatch(r"(?i)true|false|yes|no|on|off|[0-9]+[kmg]?", value)
    if is_switch and not re.search(_SENSITIVE_SWITCH, name) and not runs_a_program(key):
        return True
    if section in _SENSITIVE_SECTIONS:
        return bool(re.fullmatch(_HARMLESS, key))
    return not re.search(_SENSITIVE_NAME, name)


def is_personal(key: str, value: str) -> bool:
    """Whether a setting of the user's can hold no secret and name no other project."""
    section, _, rest = key.partition(".")
    if section == "alias":
        return not re.search(r"^!|-c \S+=|\w@[\w.-]+[:/]|://|(^|[\s='\"])[~/]", value)
    if section == "url" and re.fullmatch(r"url\.https?://[\w.:-]+/?\.(push)?insteadof", key):
        return bool(re.fullmatch(_BARE_URL, value))
    if "." not in rest and value.isalnum() and re.fullmatch(_SHORT_SWITCH, value):
        return not re.fullmatch(_NEEDS_THE_HOST, key) and not re.search("pass|token|key", rest)
    return _is_listed(key, _PERSONAL) and not (section in _PERSONAL and "/" in rest)


def _is_listed(key: str, table: frozenset[str]) -> bool:
    section, _, rest = key.partition(".")
    subsection, _, name = rest.rpartition(".")
    return key in table or section in table or bool(subsection and f"{section}.*.{name}" in table)


def is_include(key: str) -> bool:
    return key == "include.path" or (key.startswith("includeif.") and key.endswith(".path"))


def is_hook_setting(key: str) -> bool:
    return _is_listed(key, _HOOK_SETTINGS)


def runs_a_program(key: str) -> bool:
    return (
        _is_listed(key, _RUNS_A_PROGRAM)
        or (key.startswith("sendemail.") and key.endswith("cmd"))
        or (key.startswith("lfs.customtransfer.") and key.endswith(".path"))
        or key.startswith("lfs.extension.")
    )


@lru_cache(256)
def scripts_named(key: str, value: str) -> list[tuple[str, bool]]:
    """The words of a command that git runs by itself which may name a script.

    With each comes whether it surely does. If so, it matters even where the file is missing.
    """
    # One word is a program on PATH, or a switch.
    if not runs_a_program(key) or value.replace("-", "").isalnum():
        return []
    found = []
    for command in re.split(r"[;|&\n]+", path_in(value)):
        previous = ""
        for quoted in re.findall(r"""(?:"[^"]*"|'[^']*'|\\.|[^\s"'])+""", command.lstrip("! ")):
            word = re.sub(r"""["']|\\(.)""", r"\1", quoted)
            word = re.sub(r"\A\$\{?HOME\}?/", "~/", re.sub(r"\A\$\{?PWD\}?/", "./", word))
            if not word or re.match(r"-|\w+=", word) or re.search(r"[$%<>`*]", word):
                continue
            is_run = "/" in word if not previous else bool(re.fullmatch(_INTERPRETER, previous))
            is_path = bool(re.search(r"[./]", word))
            if is_run or (is_path and previous):
                found.append((word, (is_run and is_path) or word.startswith("./")))
            previous = word
    # Some settings hold one path, which may have spaces in it.
    is_one_path = " " in value and value.startswith(("./", "/", "~/"))
    return [*found, (value, False)] if is_one_path else found


def path_in(value: str) -> str:
    return value.removeprefix(":(optional)")


def is_true(value: str | None) -> bool:
    return (value or "").lower() in ("true", "yes", "on", "1")


def without_tokens(text: str) -> str:
    """Takes the user, password and query out of each URL. An SSH user is no secret."""
    text = re.sub(r"(?i)\b((?:https?|ftps?|socks\w*)://)[^/\s]*@", r"\1", text)
    text = re.sub(r"(://[^/\s:@]*):[^/\s]*@", r"\1@", text)
    return re.sub(r"(?i)\b(https?://[^\s?]*)(\?\S*)?", r"\1", text)


def parse_plain(config: bytes) -> list[Entry] | None:
    """The entries of a config with one plain item to a line. None for all else, left to git."""
    entries, section = [], ""
    for line in config.decode(errors="surrogateescape").split("\n"):
        line = line.strip(" \t")
        if line.startswith("[") and line.endswith("]"):
            name, has_subsection, quoted = line[1:-1].partition(" ")
            if not _is_name(name) or (has_subsection and not _is_quoted(quoted)):
                return None
            section = name.lower() + (f".{quoted[1:-1]}" if has_subsection else "")
        elif line and not line.startswith(("#", ";")):
            name, has_value, value = (part.strip(" \t") for part in line.partition("="))
            if not (section and has_value and _is_name(name) and name[0].isalpha()):
                return None
            if _is_quoted(value):
                value = value[1:-1]
            elif not value.isprintable() or not set(value).isdisjoint('"#;\\'):
                return None
            entries.append((f"{section}.{name.lower()}", value))
    return entries


def _is_name(text: str) -> bool:
    return text.isascii() and text.replace("-", "").isalnum()


def _is_quoted(text: str) -> bool:
    is_enclosed = len(text) > 1 and text[0] == text[-1] == '"'
    return is_enclosed and set(text[1:-1]).isdisjoint('\0\r"\\')


def render(entries: Iterable[Entry]) -> bytes:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    lines = []
    for group, members in groupby(entries, key=lambda entry: entry[0].rpartition(".")[0]):
        section, has_subsection, subsection = group.partition(".")
        lines.append(f"[{section} {quoted(subsection)}]" if has_subsection else f"[{section}]")
        lines += [f"\t{key.rpartition('.')[2]} = {quoted(value)}" for key, value in members]
    return "".join(line + "\n" for line in lines).encode(errors="surrogateescape")
