"""A git server of the tests' own: a real sshd, and `git http-backend` with an LFS store over TLS."""

import base64
import gzip
import json
import os
import shutil
import subprocess
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler

from support.company import private_authority
from support.isolation import HOST_A
from support.servers import Server

PASSWORD, LFS_TOKEN = "canary-password", "canary-lfs-token"
_LOGIN = "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()
_SSHD = """\
HostKey {0}/host_key
AuthorizedKeysFile {0}/authorized_keys
StrictModes no
PasswordAuthentication no
KbdInteractiveAuthentication no
KexAlgorithms curve25519-sha256
SetEnv PATH={0}/bin:/usr/bin:/bin
"""
_SSH_CONFIG = """\
Host work
    HostName a.test
    Port {port}
    User git
Host *
    IdentityFile {home}/.ssh/id
    IdentitiesOnly yes
    UserKnownHostsFile {home}/.ssh/known_hosts
"""


def new_key(path):
    path.parent.mkdir(exist_ok=True)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path.with_suffix(".pub").read_text()


class Forge(ExitStack):
    """Serves the bare repositories in `root`. The scene's user has a key and a password for it."""

    def __init__(self, scene):
        super().__init__()
        self.scene, self.root = scene, scene.base / "forge"
        self.lfs, self.requests = {}, []
        self.speaks_version_2 = True
        self._tls = private_authority(scene, "a.test")
        self.https_port = self.enter_context(Server(self._https, HOST_A)).port
        self.sshd = self.enter_context(Server(self._ssh, HOST_A))
        host_key = new_key(self.root / "host_key")
        scene.write(self.root / "authorized_keys", new_key(scene.home / ".ssh/id"))
        scene.write(self.root / "sshd_config", _SSHD.format(self.root))
        scene.write(self.root / "passwd", f"git:x:1000:1000::{self.root}:/bin/sh\n")
        link = {
            "href": f"{self.url('https', 'any')}/info/lfs",
            "header": {"Authorization": LFS_TOKEN},
        }
        scene.write(
            self.root / "bin/git-lfs-authenticate", f"#!/bin/sh\necho '{json.dumps(link)}'", 0o755
        )
        scene.write(".ssh/known_hosts", f"[a.test]:{self.sshd.port} {host_key}")
        scene.write(".ssh/config", _SSH_CONFIG.format(home=scene.home, port=self.sshd.port), 0o600)
        scene.write(".git-credentials", f"https://me:{PASSWORD}@a.test:{self.https_port}\n")
        with open(scene.home / ".gitconfig", "a") as config:
            # ssh looks for its files in the account's home, whatever $HOME is.
            config.write(f"[core]\nsshCommand = ssh -F {scene.home}/.ssh/config\n")
            config.write(
                f"[credential]\nhelper = store\n[http]\nsslCAInfo = {scene.home}/company/ca.pem\n"
            )

    def url(self, scheme, name="alpha"):
        if scheme == "ssh":
            return f"ssh://git@a.test:{self.sshd.port}{self.root}/{name}.git"
        return f"https://a.test:{self.https_port}/{name}.git"

    def publish(self, folder, scheme, name="alpha"):
        """Gives the repository in `folder` an origin that holds a copy of it."""
        self.scene.outside(
            f"""set -e; git clone -q --bare . {self.root}/{name}.git
            git remote add origin {self.root}/{name}.git; git fetch -q; git branch -qu origin/main
            git remote set-url origin {self.url(scheme, name)}""",
            cwd=folder,
        )

    def git(self, *arguments, name="alpha"):
        return self.scene.git(*arguments, cwd=self.root / f"{name}.git")

    def refs(self, name="alpha"):
        listing = self.git("for-each-ref", "--format=%(refname:short) %(subject)", name=name)
        return dict(line.split(" ", 1) for line in listing.splitlines())

    def commit(self, branch, subject, parent=None):
        """Someone else's push."""
        made = self.git("commit-tree", "-m", subject, "-p", parent or branch, "main^{tree}")
        self.git("update-ref", f"refs/heads/{branch}", made)

    def _ssh(self, connection):
        # As an account of its own, so that it is the same for root and for any other user.
        line = [
            shutil.which("bwrap", path=self.scene.env["PATH"]),
            "--unshare-user",
            "--uid",
            "1000",
            "--gid",
            "1000",
        ]
        line += ["--dev-bind", "/", "/", "--ro-bind", self.root / "passwd", "/etc/passwd"]
        line += ["/usr/sbin/sshd", "-i", "-f", self.root / "sshd_config", "-E", self.root / "log"]
        line += ["-o", "AcceptEnv=GIT_PROTOCOL"] if self.speaks_version_2 else []
        subprocess.run(line, stdin=connection, stdout=connection, env={}, check=False)

    def _https(self, connection):
        with self._tls.wrap_socket(connection, server_side=True) as secured:
            _Handler(secured, ("", 0), self)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def _answer(self):
        forge, body = self.server, self._body()
        login = self.headers["Authorization"]
        is_public = self.path.startswith("/public.git/") and "receive-pack" not in self.path
        forge.requests.append((self.path, login in (_LOGIN, LFS_TOKEN)))
        if login not in (_LOGIN, LFS_TOKEN) and not is_public:
            self._send(401, b"", {"WWW-Authenticate": 'Basic realm="forge"'})
        elif "/info/lfs/" in self.path:
            self._lfs(self.path.partition("/info/lfs/")[2], body)
        else:
            self._git(body)

    do_GET = do_POST = do_PUT = _answer

    def _body(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        while self.headers["Transfer-Encoding"]:
            size = int(self.rfile.readline(), 16)
            body += self.rfile.read(size + 2)[:-2]
            if not size:
                break
        return gzip.decompress(body) if self.headers["Content-Encoding"] else body

    def _send(self, status, body, headers=()):
        self.send_response(status)
        for name, value in {**dict(headers), "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def _git(self, body):
        forge, (path, _, query) = self.server, self.path.partition("?")
        env = {
            "PATH": os.defpath,
            "GIT_PROJECT_ROOT": forge.root,
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": (forge.speaks_version_2 and self.headers["Git-Protocol"]) or "",
            "REMOTE_USER": "me",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
        }
        done = subprocess.run(
            ["git", "http-backend"], input=body, env=env, capture_output=True, check=False
        )
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self._send(int(headers.pop("Status", "200")[:3]), content, headers)

    def _lfs(self, path, body):
        forge = self.server
        if path == "objects/batch":
            batch = json.loads(body)
            for each in batch["objects"]:
                link = f"{forge.url('https', 'any')}/info/lfs/store/{each['oid']}"
                if (each["oid"] in forge.lfs) == (batch["operation"] == "download"):
                    action = {"href": link, "header": {"Authorization": LFS_TOKEN}}
                    each["actions"] = {batch["operation"]: action}
                elif batch["operation"] == "download":
                    each["error"] = {"code": 404, "message": "no such object"}
            answer = json.dumps({"objects": batch["objects"]}).encode()
            self._send(200, answer, {"Content-Type": "application/vnd.git-lfs+json"})
        elif not path.startswith("store/"):
            self._send(404, b"")
        elif self.command == "PUT":
            forge.lfs[path[6:]] = body
            self._send(200, b"")
        else:
            self._send(200, forge.lfs[path[6:]])
