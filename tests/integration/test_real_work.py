"""Real package managers and clients, through the proxy, against mirrors on a test host."""

import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import mirrors
from support.mirrors import ALLOW
from support.scene import PYTHON, snapshot

TOOL = {"cli.js": "#!/usr/bin/env node\nconsole.log(42)"}


@pytest.fixture
def mirror(scene):
    """Serves `~/mirror`, which the sandbox cannot see."""
    with mirrors.serving(scene.folder("mirror")) as server:
        yield server


@pytest.fixture
def node(scene):
    """Node is on PATH, and visible wherever it is installed."""
    prefix = Path(shutil.which("node")).resolve().parents[1]
    scene.env["PATH"] += f":{prefix}/bin"
    scene.write(".config/flar/config.json", {"ro": [str(prefix)]})
    return prefix


@pytest.fixture
def uv(scene):
    shutil.copy(Path(sys.executable).with_name("uv"), scene.folder(".local/bin"))
    scene.env["PATH"] += f":{scene.home}/.local/bin"


def quietly(scene, script, *flags, **options):
    """What a script prints, which must end well and with no word from flar or warning."""
    done = scene.inside(f"set -e; {script}", *flags, **options)
    assert "flar:" not in done.stderr.replace("flar: the host has python", "")
    assert "warn" not in (done.stdout + done.stderr).lower(), done
    return done.stdout


def assert_installs(scene, script, *flags, command="answer", prints="42\n"):
    """The tool works at once, in a later run and in a gate, and is nowhere else."""
    before = [snapshot(scene.project), snapshot(scene.home / ".local/bin")]
    assert quietly(scene, f"{{ {script}; }} >&2; {command}", *ALLOW, *flags) == prints
    for kind in ("exec", "gate"):
        assert quietly(scene, command, *flags, command=kind) == prints
    assert scene.inside(command, *flags, cwd=scene.other, status=None).returncode
    assert scene.outside(command, status=None).returncode
    assert [snapshot(scene.project), snapshot(scene.home / ".local/bin")] == before


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_python_packages_install_and_pytest_runs(scene, mirror, uv, installer):
    for name in ("pytest", "pluggy", "iniconfig", "packaging", "pygments"):
        mirrors.wheel_again(mirror, name)
    scene.write(scene.project / "test_it.py", "def test_it(): assert 6 * 7 == 42")
    install = {
        "pip": f"{PYTHON} -m venv .venv && .venv/bin/pip install -q --trusted-host a.test",
        "uv": f"uv venv -q -p {PYTHON} && uv pip install -q",
    }[installer]
    done = scene.inside(f"{install} -i {mirror.url} pytest && .venv/bin/pytest -q", *ALLOW)
    assert "1 passed" in done.stdout
    assert "1 passed" in scene.flar("gate", "--", ".venv/bin/pytest", "-q").stdout


def test_a_uv_project(scene, mirror, uv):
    for name in ("pytest", "pluggy", "iniconfig", "packaging", "pygments"):
        mirrors.wheel_again(mirror, name)
    mirrors.python_tool(mirror, "colorama")
    scene.write(scene.project / "test_it.py", "def test_it(): assert 6 * 7 == 42")
    script = (
        f"uv init --bare -p {PYTHON}; uv add --default-index {mirror.url} pytest; uv run pytest"
    )
    assert "1 passed" in quietly(scene, script, *ALLOW)
    assert "1 passed" in quietly(scene, "uv run pytest", command="gate")


@pytest.mark.parametrize("installer", ["uv tool", "pipx"])
def test_a_python_tool_installs_beside_the_hosts(scene, mirror, uv, installer):
    mirrors.wheel_again(mirror, "pip")
    if installer == "pipx":
        for name in ("setuptools", "wheel"):
            mirrors.python_tool(mirror, name)
    variables = {"PIP_INDEX_URL": mirror.url, "PIP_TRUSTED_HOST": "a.test"}
    scene.outside(f"{installer} install {mirrors.python_tool(mirror, 'hosts')}", env=variables)
    mirrors.python_tool(mirror, "answer")
    export = (
        f"export UV_DEFAULT_INDEX={mirror.url} PIP_INDEX_URL={mirror.url} PIP_TRUSTED_HOST=a.test"
    )
    assert_installs(scene, f"{export}; hosts; {installer} install answer")


@pytest.mark.parametrize("host_has_one", [False, True])
def test_uv_installs_a_python(scene, mirror, uv, host_has_one):
    """The system's Python, packed as uv's own builds are."""
    version = scene.run(PYTHON, "-V").stdout.split()[1]
    minor = version.rpartition(".")[0]
    (data,) = Path(f"/usr/lib/python{minor}").glob("_sysconfigdata__[!l]*.py")
    files = {
        f"python/bin/python{minor}": Path(PYTHON).read_bytes(),
        f"python/lib/python{minor}/{data.name}": "# system configuration generated and used by the sysconfig module\nbuild_time_vars = {}\n",
    }
    mirrors.add(mirror, "python.tar.gz", mirrors.tarball(files))
    download = dict(zip(("major", "minor", "patch"), map(int, version.split(".")), strict=True))
    download |= {
        "name": "cpython",
        "os": "linux",
        "libc": "gnu",
        "url": f"{mirror.url}/python.tar.gz",
    }
    download |= {"arch": {"family": scene.run("uname", "-m").stdout.strip(), "variant": None}}
    scene.write(scene.project / "pythons.json", {"python": download})
    hosts = scene.home / ".local/share/uv/python/cpython-3.9.1-linux-x86_64-gnu"
    script = f"uv python install --python-downloads-json-url pythons.json {version}"
    if host_has_one:
        scene.write(hosts / "BUILD", "")
        script += f"; test -e {hosts}/BUILD; test ! -w {hosts}/BUILD"
    command = f"$(uv python find --managed-python {version}) -c 'print(42)'"
    assert_installs(scene, script, command=command)
    if host_has_one:
        shutil.rmtree(hosts)
        scene.inside(f"set -e; test ! -e {hosts}; {command}")


def test_the_hosts_pip_user_tools_work_and_name_no_other_project(scene, mirror):
    scene.env["PATH"] += f":{scene.home}/.local/bin"
    pip = f"{PYTHON} -m pip install -q --user --break-system-packages --no-index"
    shutil.copy(mirrors.python_tool(mirror, "answer"), scene.other)
    shutil.copy(mirrors.python_tool(mirror, "more"), scene.project)
    scene.outside(f"{pip} {scene.other}/*.whl")
    (site,) = scene.home.glob(".local/lib/*/site-packages")
    for name in ("__editable__.b.pth", "b.egg-link", "__editable___b_finder.py"):
        scene.write(site / name, f"{scene.other}/src\n")
    scene.write(site / "own.pth", f"{scene.project}\n")
    scene.write(scene.project / "own.py", "")
    scene.write(".local/bin/mine", f"#!{PYTHON}\nkey = 'canary'", 0o755)
    before = snapshot(site)
    assert quietly(scene, f"answer; (cd /; {PYTHON} -c 'import own')", command="gate") == "42\n"
    assert scene.inside(f"{pip} *.whl && ~/.local/bin/more").stdout == "42\n"
    assert snapshot(site) == before
    visible = scene.everything_visible()
    assert "work/beta" not in visible
    assert "canary" not in visible


def test_npm_installs_a_tool(scene, mirror, node):
    mirrors.npm_package(mirror, "answer", TOOL, bin="cli.js")
    assert_installs(scene, f"npm i -g --no-audit --registry {mirror.url} answer")


@pytest.mark.parametrize("package", ["pnpm", "pnpm10"])
def test_a_pnpm_project_and_tool(scene, mirror, node, installed, package):
    modules = installed / "managers/node_modules"
    program = {"pnpm": "pnpm/pnpm", "pnpm10": "pnpm10/bin/pnpm.cjs"}[package]
    (scene.folder(".local/bin") / "pnpm").symlink_to(modules / program)
    scene.env["PATH"] += f":{scene.home}/.local/bin"
    flags = ("--ro", modules)
    mirrors.npm_package(mirror, "lib", {"index.js": "module.exports = 42"})
    mirrors.npm_package(mirror, "answer", TOOL, bin="cli.js")
    assert_installs(scene, f"pnpm add -g --registry {mirror.url} answer", *flags)
    scene.write(scene.project / "package.json", {"scripts": {"test": "node -p 'require(`lib`)'"}})
    scene.repository()
    scene.outside("git add . && git commit -qm manifest")
    script = f"pnpm add --registry {mirror.url} lib; pnpm test"
    assert quietly(scene, script, *ALLOW, *flags).endswith("42\n")
    assert quietly(scene, "pnpm test", *flags, command="gate").endswith("42\n")
    names = {path.name for path in scene.project.iterdir()}
    assert names == {".git", "file", "package.json", "pnpm-lock.yaml", "node_modules"}
    assert quietly(scene, "pnpm store path", *flags) == scene.outside("pnpm store path").stdout


def test_corepack_enables_a_package_manager(scene, mirror, node):
    assert (node / "bin/corepack").exists()
    package = mirrors.npm_package(mirror, "pnpm", TOOL, bin={"pnpm": "cli.js"})
    scene.write(
        scene.project / "package.json",
        {"packageManager": f"pnpm@{mirror.url}/files/{package.name}"},
    )
    flags = ("--env", "COREPACK_ENABLE_UNSAFE_CUSTOM_URLS=1")
    scene.inside("corepack enable && pnpm", *ALLOW, *flags)
    assert quietly(scene, "pnpm", *flags, command="gate") == "42\n"
    scene.inside("corepack disable && ! command -v pnpm")


def test_a_playwright_project_with_browsers_from_a_download_and_from_the_host(
    scene, mirror, node, installed
):
    """What Playwright downloads as its browser is a script that starts Debian's Chromium."""
    for name in ("@playwright/test", "playwright", "playwright-core"):
        mirrors.npm_package_again(mirror, installed / "managers/node_modules" / name)
    cli = f"{installed}/managers/node_modules/.bin/playwright install --only-shell chromium"
    scene.env["PLAYWRIGHT_DOWNLOAD_HOST"] = mirror.url
    browser = '#!/bin/sh\nexec chromium --headless --disable-gpu "$@"'
    folders = ("linux64", "linux-arm64")
    files = {f"chrome-headless-shell-{each}/chrome-headless-shell": browser for each in folders}
    for word in scene.outside(f"{cli} --dry-run").stdout.split():
        if word.startswith(mirror.url):
            mirrors.add(
                mirror, word[len(mirror.url) + 1 :], mirrors.zipped(files | {"ffmpeg-linux": ""})
            )
    test = """require('@playwright/test').test('click', async ({page}) => {
        await page.setContent('<button onclick="this.innerText = 6 * 7">ask</button>')
        await page.click('button')
        await page.getByText('42').screenshot()
    })"""
    scene.write(scene.project / "a.spec.js", test)
    script = (
        f"npm init -y; npm i -D --no-audit --registry {mirror.url} @playwright/test; "
        "npx playwright install --only-shell chromium"
    )
    quietly(scene, script, *ALLOW, "--env", "PLAYWRIGHT_DOWNLOAD_HOST")
    assert "1 passed" in quietly(scene, "npx playwright test", command="gate")

    scene.flar("forget", "--yes")
    scene.outside(cli, cwd=scene.other)
    scene.write(".cache/ms-playwright/mcp-chrome-1/Cookies", "canary")
    assert "1 passed" in quietly(scene, "npx playwright test")
    assert scene.inside("ls -A ~/.cache/ms-playwright | cut -d- -f1").stdout.split() == [
        "chromium_headless_shell",
        "ffmpeg",
    ]


def test_a_go_project_and_tool(scene, mirror):
    main = 'package main\nimport "fmt"\nfunc main() { fmt.Println(42) }'
    mirrors.go_module(mirror, "a.test/answer", {"main.go": main})
    mirrors.go_module(mirror, "a.test/lib", {"lib.go": "package lib\nconst Answer = 42"})
    scene.folder("go/bin")
    export = f"export GOPROXY={mirror.url} GOSUMDB=off"
    script = f"{export}; go install a.test/answer@latest; $(go env GOPATH)/bin/answer"
    assert_installs(scene, script)
    test = "func TestIt(t *testing.T) { if lib.Answer != 42 { t.Fail() } }"
    scene.write(scene.project / "a_test.go", f'package a\nimport ("testing"; "a.test/lib")\n{test}')
    quietly(scene, f"{export}; go mod init a; go mod tidy", *ALLOW)
    assert quietly(scene, "go test -vet=off ./...", command="gate").startswith("ok")
    scene.flar("forget", "--yes")
    assert not list(scene.state.glob("projects/alpha-*"))


def test_npm_installs_from_its_cache_the_second_time(scene, mirror, node):
    mirrors.npm_package(mirror, "lib", {"index.js": "module.exports = 42"})
    scene.write(
        scene.project / "package.json",
        {"dependencies": {"lib": "1"}, "scripts": {"test": "node -p 'require(`lib`)'"}},
    )
    script = (
        f"rm -rf node_modules; npm install -s --no-audit --registry {mirror.url} && npm -s test"
    )
    for _ in range(2):
        assert scene.inside(script, *ALLOW).stdout == "42\n"
    assert mirror.asked.count("/files/lib.tgz") == 1


def test_a_cargo_project_and_tool(scene, mirror):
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
        '[package]\nname = "answer"\nversion = "1.0.0"\n[dependencies]\nlib = { version = "1", registry = "m" }',
    )
    scene.write(
        scene.project / "src/main.rs", 'extern crate lib; fn main() { println!("{}", lib::ANSWER) }'
    )
    assert scene.inside("cargo run -q", *ALLOW, *flags).stdout == "42\n"
    assert (
        scene.inside("rm -r target; cargo run -q --offline", *flags, command="gate").stdout
        == "42\n"
    )
    assert "test result: ok" in scene.inside("cargo test -q", *flags, command="gate").stdout
    script = "CARGO_TARGET_DIR=/tmp/target cargo install -q --offline --path ."
    assert_installs(scene, script, *flags)


def test_git_clones_over_http(scene, mirror):
    scene.git("update-server-info", cwd=scene.repository(scene.home / "mirror/lib"))
    done = scene.inside(f"git clone -q {mirror.url}/lib/.git lib && cat lib/file", *ALLOW)
    assert (done.stdout, done.stderr) == ("one\n", "")
