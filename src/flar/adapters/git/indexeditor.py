"""Has git list and edit a copy of an index."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import BinaryIO

from flar.adapters.git.indexfile import IndexFile
from flar.adapters.git.scratch import RejectedError, Scratch, lines
from flar.adapters.linux import libc
from flar.adapters.linux.safefs import ROOT
from flar.domain.gitindex import Entries, has_gitlink, index_info

_MAX_NAMED = 200
# Only a FIFO in the place of a .gitattributes makes a refresh take this long.
_REFRESH_SECONDS = 20


class IndexEditor:
    def __init__(self, scratch: Scratch, index: IndexFile) -> None:
        self._scratch, self._index = scratch, index
        self._gitdir = scratch.gitdir
        self._folder = scratch.folder()
        index.save(self._folder)
        # git looks for these in the git directory.
        for name, content in index.shared.items():
            ROOT.write(f"{self._gitdir}/{name}", content)

    def entries(self) -> bytes:
        # A pipe would wake flar for every few kilobytes.
        with open(libc.memfd(b""), "r+b") as output:
            self._git("ls-files", "-z", "-v", "--stage", stdout=output)
            output.seek(0)
            return output.read()

    def listing(self) -> bytes:
        """In the form that `gitindex.parse` reads."""
        if self._index.content is None:
            return b""
        listing = self.entries()
        digest = hashlib.sha256 if self._scratch.id_length == 64 else hashlib.sha1
        empty_blob, empty_tree = (digest(b"%s 0\0" % k).hexdigest() for k in (b"blob", b"tree"))
        if not self._index.has_flags or empty_blob.encode() not in listing:
            return listing
        options = ("--cached", "--name-only", "-z", "--ita-invisible-in-index")
        added = set(self._git("diff-index", *options, empty_tree).split(b"\0"))
        empty = rb"(?<![^\0])[Hh]( \d+ %s 0\t([^\0]*))" % empty_blob.encode()
        return re.sub(empty, lambda m: m[0] if m[2] in added else b"N" + m[1], listing)

    def apply(self, changes: Mapping[str, Entries]) -> None:
        info = index_info(changes, self._scratch.id_length)
        self._git("update-index", "--no-split-index", "-z", "--index-info", stdin=info)
        merged = {path: each[0] for path, each in changes.items() if each and each[0].stage == "0"}
        if intended := [path for path, entry in merged.items() if entry.intent_to_add]:
            stand_ins = self._scratch.folder()
            for path in intended:
                mode = 0o700 if merged[path].mode == "100755" else 0o600
                ROOT.write(f"{stand_ins}/{path}", b"", mode)
            self._git("add", "-Nf", *_FROM_STDIN, stdin=lines(intended, "\0"), top=stand_ins)
        self.flag("--skip-worktree", (p for p, entry in merged.items() if entry.skip_worktree))
        self.flag("--assume-unchanged", (p for p, e in merged.items() if e.assume_unchanged))

    def flag(self, option: str, paths: Iterable[str]) -> None:
        if names := list(paths):
            self._git("update-index", option, "-z", "--stdin", stdin=lines(names, "\0"))

    def refresh(
        self, top: str, changes: Mapping[str, Entries], settings: Mapping[str, str]
    ) -> None:
        """Notes which files match their entries, without which `git merge --abort` refuses."""
        files = [
            path
            for path, entries in changes.items()
            if len(entries) == 1 and not has_gitlink(entries) and not entries[0].skip_worktree
        ]
        if not files or not top or ROOT.kind(top) != "dir":
            return
        keys = ("core.autocrlf", "core.eol", "core.filemode", "core.symlinks")
        config = [word for k in keys if k in settings for word in ("-c", f"{k}={settings[k]}")]
        if len(files) <= _MAX_NAMED:
            command, names = ["add", "--refresh", *_FROM_STDIN], lines(files, "\0")
        else:
            command, names = ["update-index", "-q", "--unmerged", "--ignore-submodules"], b""
            command.append("--refresh")
        # The next `git status` makes up for it.
        with suppress(RejectedError, TimeoutError):
            self._git(*config, *command, stdin=names, top=top, timeout=_REFRESH_SECONDS)
        ROOT.unlink(f"{self._folder}/index.lock")

    def commit(self, message: str) -> str:
        tree = self._git("write-tree").decode().strip()
        return self._git("commit-tree", "-m", message, tree).decode().strip()

    def result(self) -> IndexFile:
        return IndexFile.read(ROOT, self._folder)

    def _git(
        self,
        *arguments: str,
        stdin: bytes = b"",
        stdout: BinaryIO | None = None,
        top: str = "",
        timeout: float = 600,
    ) -> bytes:
        env = {"GIT_INDEX_FILE": f"{self._folder}/index", "GIT_WORK_TREE": top or self._folder}
        cwd = env["GIT_WORK_TREE"]
        return self._scratch.git(
            *arguments, stdin=stdin, stdout=stdout, env=env, cwd=cwd, timeout=timeout
        )


_FROM_STDIN = ("--pathspec-from-file=-", "--pathspec-file-nul")
