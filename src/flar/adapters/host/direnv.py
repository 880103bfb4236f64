"""Says once which of the variables that direnv has set for a project stay out."""

import json
import os
from collections.abc import Iterable
from functools import partial

from flar.adapters.linux.safefs import ROOT
from flar.domain.environment import TERMINAL_AND_LOCALE
from flar.domain.paths import within
from flar.domain.plan import PlanFragment, Step
from flar.domain.run import Run
from flar.domain.summaries import names
from flar.domain.workspace import Host


def direnv_notice(host: Host, run: Run, fragments: Iterable[PlanFragment]) -> PlanFragment:
    folder = host.environ.get("DIRENV_DIR", "").removeprefix("-")
    if not folder or not within(run.workspace.start, os.path.realpath(folder)):
        return PlanFragment()
    import hashlib

    inside = {variable.name for fragment in fragments for variable in fragment.variables}
    inside.update(entry.partition("=")[0] for entry in run.policy.env)
    inside.update(TERMINAL_AND_LOCALE)
    missing = sorted(_set_by_direnv(host.environ.get("DIRENV_DIFF", "")) - inside)
    digest = hashlib.sha256(repr((run.workspace.root, missing)).encode()).hexdigest()
    marker = f"{host.cache_dir}/direnv/{digest[:32]}"
    if not missing or ROOT.kind(marker):
        return PlanFragment()
    return PlanFragment(
        notices=(
            f"direnv has set {names(missing)}, which the sandbox does not get. Pass those that "
            'hold no secret with --env, or list them under "env" in .flar.json.',
        ),
        steps=(Step("note that direnv's variables were named", partial(ROOT.touch, marker)),),
    )


def _set_by_direnv(diff: str) -> set[str]:
    """`diff` is compressed JSON, with the new values under `n`."""
    import base64
    import zlib

    try:
        new = json.loads(zlib.decompress(base64.urlsafe_b64decode(diff)))["n"]
        return {name for name in new if not name.startswith("DIRENV_")}
    except (ValueError, zlib.error, KeyError, TypeError):
        return {"some variables"}
