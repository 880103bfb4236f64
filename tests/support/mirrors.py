"""A file server on a test host, and packages for it to serve."""

import hashlib
import importlib.metadata
import io
import json
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from support.isolation import HOST_A

ALLOW = ("--allow-host", "a.test")


class _Files(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        self.server.asked.append(self.path)


@contextmanager
def serving(folder):
    with ThreadingHTTPServer((HOST_A, 0), partial(_Files, directory=folder)) as server:
        server.url, server.asked = f"http://a.test:{server.server_address[1]}", []
        server.folder = folder
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def add(mirror, path, content):
    (mirror.folder / path).parent.mkdir(parents=True, exist_ok=True)
    (mirror.folder / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return mirror.folder / path


def tarball(files):
    with tarfile.open(fileobj=(raw := io.BytesIO()), mode="w:gz", compresslevel=1) as archive:
        for name, content in files.items():
            data = content if isinstance(content, bytes) else content.encode()
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(data), 0o755
            archive.addfile(entry, io.BytesIO(data))
    return raw.getvalue()


def zipped(files):
    with zipfile.ZipFile(raw := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return raw.getvalue()


def npm_package(mirror, name, files, version="1.0.0", **fields):
    manifest = {"name": name, "version": version, **fields}
    files = {"package.json": json.dumps(manifest), **files}
    raw = tarball({f"package/{path}": content for path, content in files.items()})
    path = add(mirror, f"files/{name.replace('/', '-')}.tgz", raw)
    dist = {"tarball": f"{mirror.url}/files/{path.name}", "shasum": hashlib.sha1(raw).hexdigest()}
    versions = {version: {**manifest, "dist": dist}}
    listing = {"name": name, "dist-tags": {"latest": version}, "versions": versions}
    add(mirror, name, json.dumps(listing | {"time": {version: "2020-01-01T00:00:00.000Z"}}))
    return path


def npm_package_again(mirror, folder):
    """An installed package, served as it was published."""
    manifest = json.loads((folder / "package.json").read_text())
    files = {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
    manifest.pop("optionalDependencies", None)
    return npm_package(mirror, files=files, **{k: v for k, v in manifest.items() if k != "files"})


def python_tool(mirror, name):
    """A wheel whose command prints 42."""
    info = f"{name}-1.0.dist-info"
    files = {
        f"{name}.py": "def main(): print(42)",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*files, f"{info}/RECORD"))
    return add(mirror, f"{name}/{name}-1.0-py3-none-any.whl", zipped(files))


def wheel_again(mirror, name):
    """An installed distribution as a wheel."""
    installed = importlib.metadata.distribution(name)
    own = (file for file in installed.files if ".." not in file.parts and file.suffix != ".pyc")
    raw = zipped({file.as_posix(): file.locate().read_bytes() for file in own})
    add(mirror, f"{name}/{name}-{installed.version}-py3-none-any.whl", raw)


def go_module(mirror, name, files):
    files = {"go.mod": f"module {name}\ngo 1.19\n", **files}
    versions = f"{name}/@v"
    add(mirror, f"{versions}/list", "v1.0.0\n")
    add(mirror, f"{versions}/v1.0.0.info", '{"Version": "v1.0.0"}')
    add(mirror, f"{versions}/v1.0.0.mod", files["go.mod"])
    add(
        mirror,
        f"{versions}/v1.0.0.zip",
        zipped({f"{name}@v1.0.0/{p}": c for p, c in files.items()}),
    )
