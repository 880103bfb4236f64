"""The last check of a run that a release which shared `.git` with the sandbox left unfinished."""

import json

from flar.adapters.git.aside import Aside
from flar.adapters.git.cleaning import Cleaner
from flar.adapters.git.client import Git
from flar.adapters.git.disarming import Disarming
from flar.adapters.git.store import GitStore
from flar.adapters.git.survey import modules_of
from flar.adapters.git.tracked import tracked
from flar.adapters.linux.safefs import ROOT
from flar.domain.run import Report, Run


def check(run: Run, store: GitStore, git: Git, report: Report) -> None:
    root, checkout = run.workspace.root, git.checkout
    if not checkout or checkout.top != root:
        return
    journal = ROOT.read_or_none(f"{run.folder}/journal.json", 1 << 28)
    nested = (f"{top}/.git" for top in tracked(git, checkout).gitlinks)
    gitdirs = [checkout.common, *modules_of(checkout.common), *nested]
    with store.locked():
        for gitdir in (each for each in gitdirs if ROOT.kind(each) == "dir"):
            # The journal names those that were there at launch. Their config and hooks were safe.
            if journal and json.dumps(f"{gitdir}/config").encode() not in journal:
                Disarming(store, git, [root], (), report).bare(gitdir)
                continue
            aside = Aside(store.path)
            if ROOT.kind(f"{gitdir}/commondir"):
                aside.take(f"{gitdir}/commondir", "commondir")
            Cleaner(store, git, [root], aside).remove_links(gitdir, ("refs", "logs"))
            aside.report(gitdir, report)
