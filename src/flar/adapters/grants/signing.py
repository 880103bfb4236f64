"""The grant `sign`: runs the user's gpg, gpgsm or ssh-keygen as the host's git would."""

import os
from collections.abc import Mapping, Sequence

from flar.adapters.grants import processes
from flar.adapters.grants.programs import HostError, HostPrograms
from flar.adapters.grants.project import Project
from flar.adapters.linux.safefs import ROOT
from flar.domain.gitconfig import Entry
from flar.domain.paths import from_home

_PROGRAMS = {"openpgp": "gpg", "x509": "gpgsm", "ssh": "ssh-keygen"}
_MAX_SIGNATURE = 1 << 20


async def sign(project: Project, entries: Sequence[Entry], payload: bytes) -> bytes:
    config, programs = dict(entries), project.programs
    form = config.get("gpg.format", "openpgp")
    if form not in _PROGRAMS:
        raise HostError(f"on the host, gpg.format is {form}. Set it to openpgp, x509 or ssh.")
    keys = [f"gpg.{form}.program", *(["gpg.program"] if form == "openpgp" else [])]
    named = [value for key, value in entries if key in keys]
    program = programs.find(named[-1] if named else _PROGRAMS[form])
    with processes.work_folder(project.work) as folder:
        if form == "ssh":
            key = await _ssh_key(programs, config, folder)
            ROOT.write(path := f"{folder}/payload", payload)
            # The namespace keeps a signature from counting as a login, or for a file.
            command = [program, "-Y", "sign", "-n", "git", "-f", key, path]
            result = await processes.run(command, folder, programs.environ, b"")
            signature = ROOT.read_or_none(f"{path}.sig", _MAX_SIGNATURE)
        else:
            programs.check_gnupg()
            command = [program, "--status-fd=2", "-bsau", _gpg_key(config)]
            result = await processes.run(command, folder, programs.environ, payload)
            signature = result.output if "[GNUPG:] SIG_CREATED " in result.errors else None
    if result.status or not signature:
        said = [line for line in result.errors.splitlines() if not line.startswith("[GNUPG:]")]
        advice = "Check that `git commit -S` works there without a prompt on the terminal."
        name = os.path.basename(program)
        raise HostError("\n".join([f"on the host, {name} did not sign. {advice}", *said]))
    return signature


def _gpg_key(config: Mapping[str, str]) -> str:
    name, email = (
        config.get(f"committer.{f}") or config.get(f"user.{f}") for f in ("name", "email")
    )
    if key := config.get("user.signingkey") or (name and email and f"{name} <{email}>"):
        return key
    raise _no_key()


async def _ssh_key(programs: HostPrograms, config: Mapping[str, str], folder: str) -> str:
    """The path of a private key, or of the public half of one that an agent holds."""
    key = config.get("user.signingkey", "")
    if not key and (command := config.get("gpg.ssh.defaultkeycommand")):
        programs.check("the setting gpg.ssh.defaultKeyCommand", command)
        listing = await processes.run(["/bin/sh", "-c", command], folder, programs.environ, b"")
        key = "" if listing.status else os.fsdecode(listing.output).partition("\n")[0]
    elif key and not key.startswith(("key::", "ssh-")):
        programs.check("the setting user.signingKey", key)
        return from_home(key, programs.environ.get("HOME", ""))
    if not key:
        raise _no_key()
    ROOT.write(f"{folder}/key.pub", os.fsencode(key.removeprefix("key::")))
    return f"{folder}/key.pub"


def _no_key() -> HostError:
    return HostError("git on the host has no signing key. Set user.signingKey there.")
