"""Answers what the script inside asks: each request is checked against the run's grants."""

import json
import os
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING

from flar.adapters.grants import hints
from flar.adapters.grants.access import SIGNING_KEY, Access
from flar.adapters.grants.branches import OwnBranches
from flar.adapters.grants.callers import Caller
from flar.adapters.grants.fetching import fetch
from flar.adapters.grants.hostgit import host_git
from flar.adapters.grants.inside import DECLINED, KEY_PLACEHOLDER
from flar.adapters.grants.pipes import Pipes, ProtocolError
from flar.adapters.grants.programs import HostError
from flar.adapters.grants.pushing import Push
from flar.adapters.grants.settings import lfs_endpoint
from flar.adapters.grants.signing import sign
from flar.domain import grants, signing
from flar.domain.errors import FlarError, describe
from flar.domain.grants import Denial
from flar.domain.remotes import LFS_LOGINS, SERVICES, Direction, Remote, parse_ssh_call, parse_url

if TYPE_CHECKING:
    from flar.adapters.grants.lfs import LfsServer
    from flar.adapters.sandbox.loop import Loop

_MAX_LFS_CONNECTIONS = 256


class Requests:
    def __init__(self, access: Access, lfs_url: Callable[[], str]) -> None:
        self._access, self._lfs_url = access, lfs_url
        self._lfs_connections: set[object] = set()

    async def take(self, caller: Caller, words: list[str]) -> int:
        """Returns the caller's exit status."""
        try:
            match words:
                case ["ssh", *arguments]:
                    return await self._ssh(caller, arguments)
                case ["ssh-failed", *arguments]:
                    await caller.say(hints.after_ssh(self._access, arguments))
                case ["is-remote", url]:
                    found = self._access.candidates(parse_url(url))
                    return 0 if any(not each.is_from_sandbox for each in found) else DECLINED
                case ["connect", url, service]:
                    return await self._connect(caller, url, service)
                case ["needs-password", url]:
                    await caller.say(hints.for_a_password(self._access, url, caller))
                case ["sign", key, gitdir]:
                    return await self._sign(caller, key, gitdir)
                case ["sign-failed", program]:
                    await caller.say(hints.after_signing(self._access), past_git=program == "gpg")
        except (FlarError, OSError) as error:
            await caller.say(f"flar: {describe(error)}", past_git=words[0] == "sign")
            return 1
        return DECLINED

    def accept_lfs(self, loop: "Loop", fd: int) -> None:
        if len(self._lfs_connections) < _MAX_LFS_CONNECTIONS:
            loop.handle(self._lfs.serve, self._lfs_connections, fd)
        else:
            os.close(fd)

    @cached_property
    def _lfs(self) -> "LfsServer":
        from flar.adapters.grants.lfs import LfsServer

        return LfsServer(self._access, self._lfs_url)

    # Remotes

    async def _ssh(self, caller: Caller, arguments: list[str]) -> int:
        """What no grant covers is left to plain ssh, for which the user may have given a key."""
        call = parse_ssh_call(arguments)
        if not call or not grants.reaches_remotes(self._access.policy):
            return DECLINED
        address, program = call
        direction = (SERVICES | LFS_LOGINS).get(program)
        remote = self._access.choose(self._access.candidates(address), direction or "fetch")
        if isinstance(remote, Denial):
            return DECLINED
        if program in SERVICES:
            return await self._serve(caller, caller.pipes(), remote, SERVICES[program])
        if program in LFS_LOGINS:
            link = {"href": lfs_endpoint(self._lfs_url(), remote)}
            await caller.output().send_all(json.dumps(link).encode())
            return 0
        # git-lfs tries its own protocol first, and then asks for a link.
        return 1 if program.startswith("git-lfs-transfer") else DECLINED

    async def _connect(self, caller: Caller, url: str, service: str) -> int:
        address = parse_url(url)
        if service not in SERVICES:
            raise HostError("the grants cover fetch and push only. Run this on the host.")
        remote = self._access.choose(self._access.candidates(address), SERVICES[service])
        if isinstance(remote, Denial):
            destination = address.destination if address else ("localhost", 0)
            await caller.say(self._access.refuse(destination, remote))
            return 1
        client = caller.pipes()
        await client.send(b"\n")
        return await self._serve(caller, client, remote, SERVICES[service])

    async def _serve(
        self, caller: Caller, client: Pipes, remote: Remote, direction: Direction
    ) -> int:
        project, note = self._access.project, partial(self._access.note, remote)
        client.entry = note("allowed", f"{direction} (--grant {direction})")
        try:
            with host_git(project, remote) as git:
                if direction == "fetch":
                    await caller.say(await fetch(git, client, self._speaks_version_2(caller)))
                else:
                    await Push(
                        git, client, OwnBranches(project.branches, remote.address), note
                    ).run()
        except (HostError, OSError, ProtocolError) as error:
            note("failed", f"{direction}: {str(error).partition('. ')[0]}")
            raise
        return 0

    def _speaks_version_2(self, caller: Caller) -> bool:
        """git tells ssh so. It tells a remote helper nothing, and understands either answer."""
        return "remote" in next(caller.command_lines(), [])[:3] or any(
            each.startswith("GIT_PROTOCOL=") and "version=2" in each for each in caller.variables()
        )

    # Signing

    async def _sign(self, caller: Caller, key: str, gitdir: str) -> int:
        if "sign" not in self._access.policy.grants:
            return DECLINED
        project = self._access.project
        config = project.config_of(gitdir)
        if key not in (KEY_PLACEHOLDER, dict(config).get("user.signingkey")):
            return DECLINED
        client = caller.pipes()
        payload = await client.peek(signing.MAX_PAYLOAD + 1)
        if not (kind := signing.kind_of(payload)):
            await caller.say(self._access.refuse(SIGNING_KEY, grants.NOT_SIGNED), past_git=True)
            return 1
        try:
            signature = await sign(project, config, payload)
        except HostError as error:
            self._access.note_signing("failed", f"{kind}: {str(error).partition('. ')[0]}")
            raise
        self._access.note_signing("allowed", f"signed a {kind} (--grant sign)")
        await client.send(signature)
        await caller.say("[GNUPG:] BEGIN_SIGNING\n[GNUPG:] SIG_CREATED D")
        return 0
