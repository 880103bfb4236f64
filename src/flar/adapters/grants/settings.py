"""The git settings with which a grant takes effect inside."""

import hashlib
import os
import re

from flar.adapters.grants.inside import KEY_PLACEHOLDER, Additions, folder_in
from flar.adapters.grants.project import Project
from flar.adapters.linux.safefs import ROOT, resolve_links
from flar.domain.gitconfig import Entry, render
from flar.domain.paths import from_home
from flar.domain.remotes import Remote

_MAX_SIGNERS = 16 << 20
_WHEN_TO_SIGN = ("commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated")


def for_signing(project: Project, home: str) -> Additions:
    config = dict(project.config_of(""))
    defaults = [("user.signingkey", KEY_PLACEHOLDER)]
    defaults += [(key, config[key]) for key in _WHEN_TO_SIGN if key in config]
    files = []
    signers = from_home(config.get("gpg.ssh.allowedsignersfile", ""), home)
    if signers.startswith("/") and not project.programs.is_writable(signers):
        if content := ROOT.read_or_none(resolve_links(signers)[1], _MAX_SIGNERS):
            files.append(("allowed_signers", content))
            signers = f"{folder_in(home)}/allowed_signers"
    overrides = [("gpg.ssh.allowedsignersfile", signers)] if signers else []
    # In this format git passes what is to be signed through a pipe. It takes back any signature.
    return Additions(defaults, [*overrides, ("gpg.format", "openpgp")], files)


def with_remotes(additions: Additions, project: Project, lfs_url: str) -> Additions:
    """ssh needs nothing here. For https, git has no such hook, so each remote gets a helper."""
    lfs_origin = lfs_url.rpartition("/")[0]
    overrides = [
        ("protocol.flar.allow", "always"),
        (f"lfs.{lfs_origin}.locksverify", "false"),
        # flar answers a request for objects only when it has them all.
        (f"lfs.{lfs_origin}.activitytimeout", "0"),
    ]
    files: dict[str, list[Entry]] = {}
    for remote in project.remotes:
        if entries := _settings_for(remote, project, lfs_endpoint(lfs_url, remote)):
            for pattern in _gitdir_patterns(remote):
                files.setdefault(pattern, []).extend(entries)
    rendered = []
    for number, (pattern, entries) in enumerate(files.items()):
        overrides.append((f"includeif.gitdir:{pattern}.path", f"remotes-{number}"))
        # Of two URLs for one setting, the first counts.
        rendered.append((f"remotes-{number}", render(dict(reversed(entries)).items())))
    return additions._replace(
        overrides=[*additions.overrides, *overrides], files=[*additions.files, *rendered]
    )


def lfs_endpoint(lfs_url: str, remote: Remote) -> str:
    return f"{lfs_url}/{lfs_name(remote)}"


def lfs_name(remote: Remote) -> str:
    return hashlib.sha256(os.fsencode(remote.address.identity())).hexdigest()[:16]


def _settings_for(remote: Remote, project: Project, endpoint: str) -> list[Entry]:
    if remote.is_from_sandbox:
        return []
    name = "origin" if remote.is_submodule else remote.name
    lfs_key = "url" if remote.direction == "fetch" else "pushurl"
    config = dict(project.config_of(remote.gitdir))
    entries = []
    is_http = any(each.scheme != "ssh" for each in remote.spellings)
    if is_http:
        entries.append((f"remote.{name}.vcs", "flar"))
    if is_http or {f"remote.{name}.lfsurl", f"remote.{name}.lfspushurl"} & config.keys():
        entries.append((f"remote.{name}.lfs{lfs_key}", endpoint))
    if {"lfs.url", f"lfs.{lfs_key}"} & config.keys() and not remote.is_submodule:
        entries.append((f"lfs.{lfs_key}", endpoint))
    return entries


def _gitdir_patterns(remote: Remote) -> list[str]:
    def literal(text: str) -> str:
        return re.sub(r"[*?\[\\]", r"\\\g<0>", text).replace("\n", "?")

    patterns = [literal(remote.gitdir), f"{literal(remote.gitdir)}/worktrees/*"]
    if remote.is_submodule:
        return [f"{each}/modules/{literal(remote.name)}" for each in patterns]
    return patterns
