"""Starts flar itself, for the self-test."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from flar.adapters.linux.safefs import ROOT
from flar.domain.errors import SandboxError

_TIMEOUT_SECONDS = 60
_FLAR = ("-E", "-P", "-c", "from flar.app.main import main; main()")


def run_flar(
    project: Path,
    env: Mapping[str, str],
    line: Sequence[str],
    stdin: str = "",
    fds: Sequence[int] = (),
    must_succeed: bool = True,
) -> str:
    """Its output."""
    try:
        done = subprocess.run(
            [sys.executable, *_FLAR, *line],
            cwd=project,
            env=env,
            input=stdin,
            capture_output=True,
            text=True,
            errors="replace",
            start_new_session=True,
            pass_fds=fds,
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise SandboxError(f"the sandbox did not end within {_TIMEOUT_SECONDS} seconds.") from None
    if done.returncode and must_succeed:
        said = done.stderr.strip().removeprefix("flar: ")
        raise SandboxError(said or f"a run ended with status {done.returncode}.")
    return done.stdout


@contextmanager
def scratch_folder() -> Iterator[Path]:
    folder = os.path.realpath(tempfile.mkdtemp(prefix="flar-doctor-", dir="/tmp"))
    try:
        yield Path(folder)
    finally:
        ROOT.remove(folder)
