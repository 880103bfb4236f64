"""Real package managers and clients, through the proxy, against mirrors on a test host."""

import hashlib
import importlib.metadata
import json
import shutil
import subprocess
import sys
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support.isolation import HOST_A
from support.scene import PYTHON

ALLOW = ("--allow-host", "a.test")


class Files(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        self.server.asked.append(self.path)


@pytest.fixture
def mirror(scene):
    """Serves `~/mirror`, which the sandbox cannot see."""
    with ThreadingHTTPServer(
        (HOST_A, 0), partial(Files, directory=scene.folder("mirror"))
    ) as server:
        server.url, server.asked = f"http://a.test:{server.server_address[1]}", []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def wheel_again(name, folder):
    """An installed distribution as a wheel."""
    installed = importlib.metadata.distribution(name)
    path = folder / name / f"{name}-{installed.version}-py3-none-any.whl"
    path.parent.mkdir(parents=True)
    with zipfile.ZipFile(path, "w") as wheel:
        for file in installed.files:
            if ".." not in file.parts and file.suffix != ".pyc":
                wheel.write(file.locate(), file.as_posix())


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_python_packages_install_and_pytest_runs(scene, mirror, installer):
    for name in ("pytest", "pluggy", "iniconfig", "packaging", "pygments"):
        wheel_again(name, scene.home / "mirror")
    shutil.copy(Path(sys.executable).with_name("uv"), scene.folder(".local/bin"))
    scene.env["PATH"] += f":{scene.home}/.local/bin"
    scene.write(scene.project / "test_it.py", "def test_it(): assert 6 * 7 == 42")
    install = {
        "pip": f"{PYTHON} -m venv .venv && .venv/bin/pip install -q --trusted-host a.test",
        "uv": f"uv venv -q -p {PYTHON} && uv pip install -q",
    }[installer]
    done = scene.inside(f"{install} -i {mirror.url} pytest && .venv/bin/pytest -q", *ALLOW)
    assert "1 passed" in done.stdout
    assert "1 passed" in scene.flar("gate", "--", ".venv/bin/pytest", "-q").stdout


def test_npm_installs_from_its_cache_the_second_time(scene, mirror):
    node = Path(shutil.which("node")).resolve().parents[1]
    scene.env["PATH"] += f":{node}/bin"
    scene.write("lib/package.json", {"name": "lib", "version": "1.0.0"})
    scene.write("lib/index.js", "module.exports = 42")
    scene.outside("tar czf ../mirror/lib.tgz --transform 's,^,package/,' *", cwd=scene.home / "lib")
    digest = hashlib.sha1((scene.home / "mirror/lib.tgz").read_bytes()).hexdigest()
    release = {
        "name": "lib",
        "version": "1.0.0",
        "dist": {"tarball": f"{mirror.url}/lib.tgz", "shasum": digest},
    }
    scene.write(
        "mirror/lib",
        {"name": "lib", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": release}},
    )
    scene.write(
        scene.project / "package.json",
        {"dependencies": {"lib": "1"}, "scripts": {"test": "node -p 'require(`lib`)'"}},
    )
    script = (
        f"rm -rf node_modules; npm install -s --no-audit --registry {mirror.url} && npm -s test"
    )
    for _ in range(2):
        assert scene.inside(script, *ALLOW, "--ro", node).stdout == "42\n"
    assert mirror.asked.count("/lib.tgz") == 1


def test_cargo_builds_and_then_builds_in_a_gate(scene, mirror):
    found = subprocess.run(
        ["rustc", "--print", "sysroot"], capture_output=True, text=True, check=True
    )
    sysroot = found.stdout.strip()
    if sysroot != "/usr":
        (scene.folder(".rustup/toolchains") / "mine").symlink_to(sysroot)
        scene.env["PATH"] += f":{scene.home}/.rustup/toolchains/mine/bin"
    flags = ("--ro", sysroot)
    scene.write("lib-1.0.0/Cargo.toml", '[package]\nname = "lib"\nversion = "1.0.0"\n')
    scene.write("lib-1.0.0/src/lib.rs", "pub const ANSWER: u8 = 42;")
    scene.outside("tar czf mirror/lib.crate lib-1.0.0", cwd=scene.home)
    digest = hashlib.sha256((scene.home / "mirror/lib.crate").read_bytes()).hexdigest()
    scene.write("mirror/config.json", {"dl": f"{mirror.url}/{{crate}}.crate"})
    scene.write(
        "mirror/3/l/lib",
        json.dumps({"name": "lib", "vers": "1.0.0", "deps": [], "cksum": digest, "features": {}})
        + "\n",
    )
    scene.outside(
        "git init -qb master && git add . && git commit -qm index", cwd=scene.home / "mirror"
    )
    scene.write(
        scene.project / ".cargo/config.toml",
        f'[registries.m]\nindex = "{mirror.url}/.git"\n[net]\ngit-fetch-with-cli = true',
    )
    scene.git("update-server-info", cwd=scene.home / "mirror")
    scene.write(
        scene.project / "Cargo.toml",
        '[package]\nname = "app"\nversion = "1.0.0"\n[dependencies]\nlib = { version = "1", registry = "m" }',
    )
    scene.write(
        scene.project / "src/main.rs", 'extern crate lib; fn main() { println!("{}", lib::ANSWER) }'
    )
    assert scene.inside("cargo run -q", *ALLOW, *flags).stdout == "42\n"
    assert (
        scene.inside("rm -r target; cargo run -q --offline", *flags, command="gate").stdout
        == "42\n"
    )


def test_git_clones_over_http(scene, mirror):
    scene.git("update-server-info", cwd=scene.repository(scene.home / "mirror/lib"))
    done = scene.inside(f"git clone -q {mirror.url}/lib/.git lib && cat lib/file", *ALLOW)
    assert (done.stdout, done.stderr) == ("one\n", "")
