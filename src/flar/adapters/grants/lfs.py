"""An LFS server for git-lfs inside. The real server's links carry tokens, so they stay outside."""

import hashlib
import json
import os
import re
from collections.abc import Callable
from contextlib import ExitStack
from hmac import compare_digest

import h11
from trio.socket import SocketType

from flar.adapters.grants.access import Access
from flar.adapters.grants.hostgit import host_git
from flar.adapters.grants.lfs_objects import LfsObjects
from flar.adapters.grants.programs import HostError
from flar.adapters.grants.project import Project
from flar.adapters.grants.settings import lfs_endpoint, lfs_name
from flar.adapters.linux.safefs import ROOT
from flar.adapters.network.peer import Peer
from flar.domain.grants import Denial
from flar.domain.remotes import Direction, Remote

MAX_BATCH = 1000
_MAX_REQUEST = 1 << 20
_PIECE = 1 << 20
_OID = "[0-9a-f]{64}"
_DIRECTIONS: dict[str, Direction] = {"download": "fetch", "upload": "push"}


class RefusedError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class LfsServer:
    def __init__(self, access: Access, url: Callable[[], str]) -> None:
        self._access, self._url = access, url
        self._objects: dict[tuple[Project, Remote], LfsObjects] = {}
        self._folders = ExitStack()
        """They go with the run's other work folders."""

    async def serve(self, connection: SocketType) -> None:
        client = Peer(connection, h11.SERVER)
        while isinstance(request := await client.next(), h11.Request):
            try:
                await self._answer(client, request)
            except (RefusedError, HostError) as error:
                # git-lfs shows the message only if it could send all of its request.
                while client.http.their_state is h11.SEND_BODY:
                    await client.next()
                if isinstance(error, RefusedError):
                    await _send_json(client, error.status, {"message": str(error)})
                else:
                    await _send_json(client, 400, {"message": f"flar: {error}"})
            if not client.is_reusable:
                return
            client.http.start_next_cycle()

    async def _answer(self, client: Peer, request: h11.Request) -> None:
        _, secret, name, path = [*request.target.decode("latin-1").split("/", 3), "", "", ""][:4]
        if not compare_digest(secret.encode(), self._url().rpartition("/")[2].encode()):
            raise RefusedError(404, "flar: there is nothing here.")
        transfer = re.fullmatch(f"objects/({_OID})", path)
        if (request.method, path) == (b"POST", "objects/batch"):
            await self._batch(client, name, await client.read_body(_MAX_REQUEST))
        elif transfer and request.method == b"GET":
            await client.read_body(0)
            await self._download(client, self._remote(name, "fetch"), transfer[1])
        elif transfer and request.method == b"PUT":
            await self._upload(client, self._remote(name, "push"), transfer[1])
        else:
            raise RefusedError(
                501, "flar: a grant covers LFS objects only. Lock files on the host."
            )

    def _remote(self, name: str, direction: Direction) -> Remote:
        named = next((r for r in self._access.project.remotes if lfs_name(r) == name), None)
        if not named:
            raise RefusedError(404, "flar: the host no longer has this remote.")
        chosen = self._access.choose(self._access.candidates(named.address), direction)
        if isinstance(chosen, Denial):
            # After a 401 or a 403, git-lfs would ask for a password.
            raise RefusedError(400, self._access.refuse(named.address.destination, chosen))
        return chosen

    def _objects_of(self, remote: Remote) -> LfsObjects:
        # `flar allow` replaces the project, and with it what the host's programs may use.
        if (key := (self._access.project, remote)) not in self._objects:
            self._objects[key] = LfsObjects(self._folders.enter_context(host_git(*key)))
        return self._objects[key]

    async def _batch(self, client: Peer, name: str, body: bytes) -> None:
        operation, sizes = _parse_batch(body)
        remote = self._remote(name, _DIRECTIONS[operation])
        objects, problem = self._objects_of(remote), ""
        if operation == "download" and sizes:
            problem = await objects.download(sizes)
            if problem:
                self._access.note(remote, "failed", "LFS download")
        answers = []
        for oid, size in sizes.items():
            answer: dict[str, object] = {"oid": oid, "size": size, "authenticated": True}
            if operation == "upload" or ROOT.kind(objects.path_of(oid)):
                link = f"{lfs_endpoint(self._url(), remote)}/objects/{oid}"
                answer["actions"] = {operation: {"href": link}}
            else:
                objects.release(oid)
                answer["error"] = {"code": 404, "message": f"flar: {problem}"}
            answers.append(answer)
        await _send_json(client, 200, {"transfer": "basic", "objects": answers})

    async def _download(self, client: Peer, remote: Remote, oid: str) -> None:
        objects = self._objects_of(remote)
        if not ROOT.kind(path := objects.path_of(oid)):
            raise RefusedError(404, "flar: that object was not asked for.")
        entry = self._access.note(remote, "allowed", f"LFS download {oid[:12]}")
        with ROOT.open(path) as file:
            size = os.fstat(file.fileno()).st_size
            await client.send(
                h11.Response(status_code=200, headers=[("Content-Length", str(size))])
            )
            while piece := file.read(_PIECE):
                await client.send(h11.Data(piece))
                entry.add(0, len(piece))
        objects.release(oid)
        await client.send(h11.EndOfMessage())

    async def _upload(self, client: Peer, remote: Remote, oid: str) -> None:
        objects, digest, size = self._objects_of(remote), hashlib.sha256(), 0
        with ROOT.replacing(objects.path_of(oid)) as file:
            while isinstance(event := await client.next(), h11.Data):
                digest.update(event.data)
                size += file.write(event.data)
            if digest.hexdigest() != oid:
                raise RefusedError(422, "flar: that object does not match its id.")
        objects.hold(oid)
        try:
            await objects.upload(oid)
        except HostError:
            self._access.note(remote, "failed", f"LFS upload {oid[:12]}")
            raise
        finally:
            objects.release(oid)
        self._access.note(remote, "allowed", f"LFS upload {oid[:12]}").add(size, 0)
        await _send_json(client, 200, {})


def _parse_batch(body: bytes) -> tuple[str, dict[str, int]]:
    try:
        batch = json.loads(body)
        sizes = {each["oid"]: each["size"] for each in batch["objects"]}
        are_valid = all(
            re.fullmatch(_OID, oid) and type(size) is int and 0 <= size < 1 << 63
            for oid, size in sizes.items()
        )
        if batch["operation"] in _DIRECTIONS and are_valid and len(sizes) <= MAX_BATCH:
            return batch["operation"], sizes
    except (ValueError, TypeError, KeyError, RecursionError):
        pass  # Refused below.
    raise RefusedError(422, f"flar: that is not a batch of up to {MAX_BATCH} LFS objects.")


async def _send_json(client: Peer, status: int, document: object) -> None:
    body = json.dumps(document).encode()
    headers = [("Content-Type", "application/vnd.git-lfs+json"), ("Content-Length", str(len(body)))]
    await client.send(
        h11.Response(status_code=status, headers=headers), h11.Data(body), h11.EndOfMessage()
    )
