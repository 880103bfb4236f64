"""What the host's config says about a project's remotes and signing key."""

import os
import subprocess
from collections.abc import Iterator, Sequence

from flar.adapters.grants.programs import HostError, HostPrograms
from flar.adapters.grants.provenance import marked_urls
from flar.adapters.linux.safefs import ROOT
from flar.domain.gitconfig import Entry, is_include
from flar.domain.paths import within
from flar.domain.remotes import Remote, remotes_of
from flar.domain.run import Run
from flar.domain.workspace import Host

_TIMEOUT_SECONDS = 20


class Project:
    def __init__(self, host: Host, run: Run, store: str, gitdirs: Sequence[str]) -> None:
        self.programs = HostPrograms(host, run, gitdirs)
        self.work = f"{run.folder}/grants"
        """For what lasts no longer than one request."""
        self.branches = f"{store}/pushed"
        self._configs = {gitdir: self._read(gitdir) for gitdir in gitdirs or [os.devnull]}
        # The marks are read after the configs, since they are written before them.
        marks = {gitdir: _marks(gitdir) for gitdir in gitdirs}
        self.remotes: list[Remote] = []
        for gitdir in gitdirs:
            # On the host, git clones a submodule from the URL in its parent's config.
            inherited = (each for parent, each in marks.items() if each and within(gitdir, parent))
            self.remotes += remotes_of(gitdir, self._configs[gitdir], set().union(*inherited))

    def config_of(self, gitdir: str) -> list[Entry]:
        """With the user's and the system's. For an unknown repository, the project's own."""
        return self._configs.get(gitdir, next(iter(self._configs.values())))

    def _read(self, gitdir: str) -> list[Entry]:
        command = [self.programs.find("git"), f"--git-dir={gitdir}", "config", "--show-origin"]
        try:
            listing = subprocess.run(
                [*command, "--list", "-z"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                cwd="/",
                env=self.programs.environ,
                timeout=_TIMEOUT_SECONDS,
                check=True,
            ).stdout
        except subprocess.SubprocessError:
            raise HostError(
                f"git cannot read the config of {gitdir}. Run `git config --list` there and fix it."
            ) from None
        return list(self._trusted(os.fsdecode(listing).split("\0")[:-1]))

    def _trusted(self, fields: list[str]) -> Iterator[Entry]:
        """Not from a file of the project, nor from one that such a file may have included."""
        verdicts: dict[str, bool] = {}
        is_misled = False
        for origin, text in zip(fields[::2], fields[1::2], strict=True):
            key, has_value, value = text.partition("\n")
            if origin not in verdicts:
                path = os.path.join("/", origin.removeprefix("file:"))
                verdicts[origin] = not is_misled and not self.programs.is_writable(path)
            if verdicts[origin]:
                yield key, value if has_value else "true"
            elif is_include(key):
                is_misled = True


def _marks(gitdir: str) -> set[str]:
    with ROOT.sub(gitdir) as tree:
        return marked_urls(tree)
