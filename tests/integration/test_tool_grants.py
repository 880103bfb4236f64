"""The grants `gh` and `registries`, with the real gh, npm, pip and uv against mocks."""

import base64
import hashlib
import io
import json
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from support.model import Handler, Model
from support.repositories import INSTALLED
from support.vendor import REAL, behind_a_proxy

TOKEN, PASSWORD = f"gho_{REAL}-0123456789", f"{REAL}:p@ss"
HOSTS = ("api.github.com", "git.example.com", "mirror.example.com")
MIRROR = "https://mirror.example.com"
BASIC = base64.b64encode(f"me:{PASSWORD}".encode()).decode()
IN_A_URL = f"https://me:{REAL}%3Ap%40ss@mirror.example.com/pypi/simple"
PIP = "/usr/bin/python3 -m venv v && v/bin/pip install -q --retries 0 --disable-pip-version-check hello && v/bin/python -c 'import hello'"


def package(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def wheel():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("hello.py", "print('installed')")
        archive.writestr(
            "hello-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: hello\nVersion: 1\n"
        )
        archive.writestr(
            "hello-1.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        )
        archive.writestr("hello-1.dist-info/RECORD", "")
    return buffer.getvalue()


VERSION = {"name": "@me/hello", "version": "1.0.0", "dist": {"tarball": f"{MIRROR}/npm/@me/hello/-/hello-1.0.0.tgz"}}  # fmt: skip
REPOSITORY = {"id": "1", "name": "r", "owner": {"login": "me"}, "defaultBranchRef": {"name": "main"}, "viewerPermission": "WRITE"}  # fmt: skip
CRATE = package({"hello-1.0.0/Cargo.toml": b'[package]\nname = "hello"\nversion = "1.0.0"', "hello-1.0.0/src/lib.rs": b""})  # fmt: skip
ANSWERS = {
    "/user": {"login": "me"},
    "/npm/@me%2fhello": {"name": "@me/hello", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": VERSION}},
    ".tgz": package({"package/package.json": b'{"name": "@me/hello", "version": "1.0.0"}'}),
    "/index/config.json": {"dl": f"{MIRROR}/api/v1/crates", "api": MIRROR, "auth-required": True},
    "/index/he/ll/hello": {"name": "hello", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(CRATE).hexdigest()},
    "/crates/hello/1.0.0/download": CRATE,
    "/simple/hello/": b'<a href="/files/hello-1-py3-none-any.whl">hello-1-py3-none-any.whl</a>',
    ".whl": wheel(),
}  # fmt: skip
QUERIES = {
    "createPullRequest": {"createPullRequest": {"pullRequest": {"id": "2", "url": "https://github.com/me/r/pull/2"}}},
    "pullRequests": {"repository": {"pullRequests": {"nodes": []}}},
    "": {"repository": REPOSITORY},
}  # fmt: skip


class PrivateHandler(Handler):
    def any_request(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode("latin-1")
        answer = next((v for end, v in ANSWERS.items() if self.path.lower().endswith(end)), None)
        if self.path.endswith("/graphql"):
            answer = {"data": next(v for word, v in QUERIES.items() if word in body)}
        if (self.headers["Authorization"] or "").split(" ")[-1] not in (TOKEN, BASIC):
            return self.send(401)
        self.server.accepted.append(f"{self.command} {self.path}")
        raw = answer if isinstance(answer, bytes) else json.dumps(answer or {}).encode()
        self.send_response(200 if answer or self.command == "PUT" else 404)
        self.send_header("Content-Type", "text/html" if raw[:1] == b"<" else "application/json")
        self.send_header("Content-Length", len(raw))
        self.end_headers()
        return self.wfile.write(b"" if self.command == "HEAD" else raw)

    do_GET = do_HEAD = do_POST = do_PUT = any_request


@pytest.fixture
def server(scene, stack):
    made = behind_a_proxy(scene, stack, lambda tls: Model(tls=tls, handler=PrivateHandler), HOSTS)
    made.accepted = []
    for name in ("node", "npm"):
        (scene.bin / name).symlink_to(Path(shutil.which(name)).resolve())
    return made


def log_in(scene, host="github.com"):
    other = f"other.example.com:\n  oauth_token: {REAL}\n" if host == "github.com" else ""
    scene.write(".config/gh/hosts.yml", f"{host}:\n  user: me\n  oauth_token: {TOKEN}\n{other}")


def uses(scene, flag):
    return [c["reason"] for c in scene.report("log")["connections"] if c["reason"].startswith(flag)]


@pytest.mark.parametrize("mode", ["isolated", "restricted"])
def test_gh_opens_a_pull_request_with_no_token_inside(scene, server, mode):
    log_in(scene)
    scene.repository()
    scene.git("remote", "add", "origin", "https://github.com/me/r")
    flags = ("--grant", "gh", "-network", mode)
    done = scene.inside("gh pr create --head work --base main --title t --body b", *flags)
    assert done.stdout == "https://github.com/me/r/pull/2\n"
    assert uses(scene, "--grant gh") == [
        "--grant gh: POST with all the rights of me on github.com"
    ] * len(server.accepted)
    assert (
        REAL not in scene.everything_visible(*flags) + scene.inside("gh auth token", *flags).stdout
    )


@pytest.mark.parametrize("source", ["enterprise", "variable", "keyring"])
def test_gh_has_the_account_that_it_has_on_the_host(scene, server, request, source):
    if source == "enterprise":
        log_in(scene, "git.example.com")
    elif source == "variable":
        scene.env["GH_TOKEN"] = TOKEN
    else:
        scene.write(".config/gh/hosts.yml", "github.com:\n  user: me\n")
        request.getfixturevalue("keyring")("service gh:github.com username ''", TOKEN)
    assert scene.inside("gh api user --jq .login", "--grant", "gh").stdout == "me\n"


def test_without_the_grant_gh_names_it_and_a_live_run_can_gain_it(scene, server):
    log_in(scene)
    script = "gh api user 2>&1; curl -sv https://api.github.com 2>&1 | grep -c 'issuer.*trustme'; read x; gh api user --jq .login"
    run = scene.start(script)
    assert any("flar allow --grant gh" in line for line in iter(run.stdout.readline, "1\n"))
    assert "all the rights of me" in scene.flar("allow", "--grant", "gh").stderr
    assert run.communicate("\n")[0].endswith("me\n")
    assert scene.inside("gh api user", command="gate", status=4).stdout == ""


@pytest.mark.parametrize(
    "login",
    ["_authToken=${NPM_TOKEN}", f"_auth={BASIC}", f"username=me\n//mirror.example.com/npm/:_password={base64.b64encode(PASSWORD.encode()).decode()}"],
    ids=["token", "auth", "password"],
)  # fmt: skip
def test_npm_downloads_but_cannot_publish(scene, server, login):
    scene.env["NPM_TOKEN"] = TOKEN
    scene.write(
        ".npmrc",
        f"\ufeff@me:registry = {MIRROR}/npm/\r\n//mirror.example.com/npm/:{login}\nother={REAL}\n",
    )
    scene.write(scene.project / "package.json", {"name": "@me/own", "version": "1.0.0"})
    flags = ("--grant", "registries", "-network", "restricted")
    done = scene.inside("npm install --no-audit @me/hello && ! npm publish", *flags)
    assert (scene.project / "node_modules/@me/hello/package.json").exists()
    assert "--grant registries does not cover" in done.stderr
    assert {each.split()[0] for each in server.accepted} == {"GET"}
    assert len(uses(scene, "--grant registries:")) == len(server.accepted)
    visible = scene.everything_visible(*flags)
    assert not any(
        word in visible for word in (REAL, BASIC, base64.b64encode(PASSWORD.encode()).decode())
    )


@pytest.mark.parametrize("source", ["pip.conf", ".netrc"])
def test_pip_installs_from_the_users_mirror(scene, server, source):
    if source == "pip.conf":
        scene.write(".config/pip/pip.conf", f"[global]\nindex-url = {IN_A_URL}\n")
    else:
        scene.env["PIP_INDEX_URL"] = f"{MIRROR}/pypi/simple"
        scene.write(".netrc", f"machine mirror.example.com login me password {PASSWORD}\nmachine bank.example.com login me password {REAL}\n")  # fmt: skip
    script = f"{PIP}; cat ~/.pip/pip.conf ~/.netrc 2>&1; rm -r v"
    output = scene.inside(script, "--grant", "registries").stdout
    assert (output.startswith("installed\n"), REAL in output, "bank" in output) == (
        True,
        False,
        False,
    )


def test_uv_installs_from_the_users_mirror(scene, server):
    shutil.copy(Path(sys.executable).with_name("uv"), scene.project)
    scene.write(
        ".config/uv/uv.toml",
        f'[[index]]\nname = "my-own"\nurl = "{MIRROR}/pypi/simple"\ndefault = true\n',
    )
    scene.env |= {"UV_INDEX_MY_OWN_USERNAME": "me", "UV_INDEX_MY_OWN_PASSWORD": PASSWORD}
    script = "./uv pip install -q -p /usr/bin/python3 --target t hello && cat t/hello.py ~/.config/uv/uv.toml; rm uv"
    output = scene.inside(script, "--grant", "registries").stdout
    assert ("installed" in output, REAL in output) == (True, False)


@pytest.mark.slow
def test_cargo_downloads_but_cannot_publish(scene, server):
    """Needs Cargo 1.74 or newer. If the one on PATH is older, scripts/setup installs one."""
    rustc = shutil.which("rustc", path=INSTALLED / "rust/bin") or "rustc"
    sysroot = subprocess.check_output([rustc, "--print", "sysroot"], text=True).strip()
    scene.write(
        ".cargo/config.toml", f'[registries.my-own]\nindex = "sparse+{MIRROR}/cargo/index/"'
    )
    tokens = f'[registry]\ntoken = "{REAL}-for-crates.io"\n[registries.my-own]\ntoken = "{TOKEN}"'
    scene.write(".cargo/credentials.toml", tokens)
    scene.write(scene.project / "src/lib.rs", "")
    manifest = '[package]\nname = "own"\nversion = "1.0.0"\n[dependencies]\nhello = { version = "1", registry = "my-own" }'
    scene.write(scene.project / "Cargo.toml", manifest)
    flags = ("--grant", "registries", "-network", "restricted", "--ro", sysroot)
    script = (
        f"PATH={sysroot}/bin:$PATH; cargo fetch && ! cargo publish --no-verify --registry my-own"
    )
    done = scene.inside(script, *flags)
    assert "Downloaded hello v1.0.0" in done.stderr
    assert "--grant registries does not cover" in done.stderr
    assert {each.split()[0] for each in server.accepted} == {"GET"}
    assert REAL not in scene.everything_visible(*flags)


def test_without_the_grant_npm_names_it_and_a_live_run_can_gain_it(scene, server):
    scene.write(".npmrc", f"registry={MIRROR}/npm/\n//mirror.example.com/npm/:_authToken={TOKEN}\n")
    view = "npm view @me/hello version --fetch-retries 0"
    run = scene.start(f"npm run none 2>&1 | grep -c flar:; {view} 2>&1 | tail -1; read x; {view}", "-network", "restricted")  # fmt: skip
    assert run.stdout.readline() == "0\n"
    assert "flar allow --grant registries" in run.stdout.readline()
    scene.flar("allow", "--grant", "registries")
    scene.flar("allow", "--allow-host", "example.org")
    assert run.communicate("\n")[0] == "1.0.0\n"


def test_a_file_that_a_sandbox_could_write_does_not_choose_where_a_token_goes(scene):
    planted = scene.write(scene.project / "npmrc", "//mirror.example.com/:_authToken=${GH_TOKEN}")
    (scene.home / ".npmrc").symlink_to(planted)
    scene.env["GH_TOKEN"] = TOKEN
    scene.inside("test -e ~/.npmrc", "--grant", "registries", cwd=scene.other)
    for folder in (scene.project, scene.other):
        done = scene.inside("test ! -e ~/.npmrc", "--grant", "registries", cwd=folder)
        assert ".npmrc is not used" in done.stderr


def test_a_damaged_file_is_named_and_not_quoted(scene):
    scene.write(".config/pip/pip.conf", f"index-url = {IN_A_URL}")
    done = scene.flar("exec", "--grant", "registries", "true", status=2)
    assert ("pip.conf" in done.stderr, REAL in done.stderr) == (True, False)
    scene.inside("true")
