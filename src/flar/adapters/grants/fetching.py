"""The grant `fetch`: git inside talks to the remote's upload-pack, over the host's connection."""

import re
from contextlib import AbstractAsyncContextManager, suppress

import trio

from flar.adapters.grants.hostgit import HostGit, quoted
from flar.adapters.grants.pipes import DELIMITER, FLUSH, RESPONSE_END, Pipes, packet, text_of
from flar.adapters.grants.processes import Process
from flar.domain.pushing import RemoteRefs

_VERSION_2 = "version=2"


async def fetch(git: HostGit, client: Pipes, speaks_version_2: bool) -> str:
    """Returns what the host's programs said."""
    protocol = _VERSION_2 if speaks_version_2 else ""
    if git.remote.address.scheme == "ssh":
        async with _ssh(git, protocol) as ssh:
            return await _join(git, client, ssh)
    if speaks_version_2:
        async with _http(git) as helper:
            if await _connect(git, helper):
                return await _join_stateless(git, client, helper)
    # git's HTTP helper passes on only version 2. For an older server, flar serves a copy.
    git.borrow_objects()
    head = (await list_refs(git)).symbolic.get("HEAD")
    await git.run("fetch", "--quiet", "--no-tags", "--update-shallow", "origin", "+refs/*:refs/*")
    if head and head.startswith("refs/heads/"):
        await git.run("symbolic-ref", "HEAD", head)
    async with git.start("upload-pack", git.path, protocol=protocol) as server:
        return await _join(git, client, server)


async def list_refs(git: HostGit) -> RemoteRefs:
    return RemoteRefs.parse(await git.run("ls-remote", "--symref", "origin"))


async def unborn_head(git: HostGit) -> str:
    """The branch that HEAD names, if that is yet to be made. Empty if the server does not say."""
    is_ssh = git.remote.address.scheme == "ssh"
    async with _ssh(git, _VERSION_2) if is_ssh else _http(git) as server:
        if not is_ssh and not await _connect(git, server):
            return ""
        try:
            if not any(re.match("ls-refs=.*unborn", each) for each in await _lines(server.pipes)):
                return ""
            command = [packet("command=ls-refs"), packet(f"object-format={git.object_format}")]
            arguments = map(packet, ("symrefs", "unborn", "ref-prefix HEAD"))
            await server.pipes.send(b"".join([*command, DELIMITER, *arguments, FLUSH]))
            heads = await _lines(server.pipes)
        except (EOFError, trio.BrokenResourceError):
            raise git.failure(await server.finish()) from None
    return next((each.partition(" symref-target:")[2] for each in heads), "")


async def _lines(pipes: Pipes) -> list[str]:
    lines = []
    while (raw := await pipes.packet()) != FLUSH:
        lines.append(text_of(raw))
    return lines


def _ssh(git: HostGit, protocol: str) -> AbstractAsyncContextManager[Process]:
    _, user, host, port, path = git.remote.address
    named = "plink" if re.search(r"(?i)\A\S*plink", git.ssh_command) else "ssh"
    variant = git.config.get("ssh.variant", "auto").replace("auto", named)
    options = ["-o", "SendEnv=GIT_PROTOCOL"] if protocol and variant == "ssh" else []
    options += ["-p" if variant in ("ssh", "simple") else "-P", str(port)] if port else []
    program = git.config.get(f"remote.{git.remote.name}.uploadpack", "git-upload-pack")
    arguments = [*options, f"{user}@{host}" if user else host, f"{program} {quoted(path)}"]
    script = f'{git.ssh_command} "$@"'
    return git.start("-c", script, "ssh", *arguments, protocol=protocol, program="/bin/sh")


def _http(git: HostGit) -> AbstractAsyncContextManager[Process]:
    # It takes the URL from the config, which keeps a token in it off the command line.
    return git.start(f"remote-{git.remote.address.scheme}", "origin")


async def _connect(git: HostGit, helper: Process) -> bool:
    """If False, the helper still takes commands, so nothing of the sandbox's may reach it."""
    try:
        await helper.pipes.send(b"stateless-connect git-upload-pack\n")
        return await helper.pipes.line() == b""
    except (EOFError, trio.BrokenResourceError):
        raise git.failure(await helper.finish()) from None


async def _join(git: HostGit, client: Pipes, server: Process) -> str:
    async def upwards() -> None:
        with suppress(trio.BrokenResourceError):  # The server has ended, and its status says why.
            await client.copy_to(server.pipes)
        await server.pipes.send_eof()

    if not await server.pipes.peek(1):
        raise git.failure(await server.finish())
    async with trio.open_nursery() as tasks:
        tasks.start_soon(upwards)
        await server.pipes.copy_to(client)
        tasks.cancel_scope.cancel()
    return git.scrubbed((await server.finish()).errors)


async def _join_stateless(git: HostGit, client: Pipes, helper: Process) -> str:
    """Each request ends with a flush, and each response with a mark that only a helper sends."""
    end = FLUSH
    while True:
        try:
            while (raw := await helper.pipes.packet()) != RESPONSE_END:
                await client.send(raw)
                if raw == end:
                    break
        except EOFError:
            raise git.failure(await helper.finish()) from None
        if await client.peek(4) in (b"", FLUSH):
            return git.scrubbed((await helper.finish()).errors)
        while (raw := await client.packet()) != FLUSH:
            await helper.pipes.send(raw)
        await helper.pipes.send(FLUSH)
        end = RESPONSE_END
