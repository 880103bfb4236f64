import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from support import isolation
from support.agents import NAMES, Agents
from support.model import Model
from support.scene import Scene

pytest_plugins = ["support.network", "support.keyring"]
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        isolation.isolate()
    assert isolation.is_isolated()


def scratch():
    # Codex behaves differently when its home is under /tmp.
    return Path(tempfile.mkdtemp(prefix="flar-test-", dir="/var/tmp"))


@pytest.fixture
def scene():
    made = Scene(scratch())
    yield made
    made.close()


@pytest.fixture
def model():
    with Model() as server:
        yield server


@pytest.fixture(scope="session")
def npm_prefix():
    """A copy of the npm-installed agents that this user owns, and so can hard-link."""
    source = Path(
        os.environ.get("FLAR_TEST_AGENTS", Path(__file__).parents[1] / ".agents-under-test")
    )
    missing = [name for name in NAMES if not (source / "bin" / name).exists()]
    assert not missing, f"{missing} are not in {source}; run scripts/test"
    folder = scratch()
    if subprocess.run(["cp", "-al", source, folder / "npm"], capture_output=True).returncode:
        shutil.rmtree(folder / "npm", ignore_errors=True)
        subprocess.run(["cp", "-a", source, folder / "npm"], check=True)
    yield folder / "npm"
    shutil.rmtree(folder)


@pytest.fixture
def agents(scene, model, npm_prefix):
    """The real agents, installed by npm under the scene's home and pointed at the model."""
    subprocess.run(["cp", "-al", npm_prefix, scene.home / ".npm-global"], check=True)
    (scene.bin / "node").symlink_to(shutil.which("node"))
    scene.env["PATH"] = f"{scene.home}/.npm-global/bin:{scene.env['PATH']}"
    return Agents(scene, model)
