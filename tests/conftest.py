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
def installed():
    """What scripts/setup has installed for the tests."""
    return Path(
        os.environ.get("FLAR_TEST_AGENTS", Path(__file__).parents[1] / ".agents-under-test")
    )


@pytest.fixture(scope="session")
def npm_prefix(installed):
    """A copy of the npm-installed agents that this user owns, and so can hard-link."""
    missing = [name for name in NAMES if not (installed / "bin" / name).exists()]
    assert not missing, f"{missing} are not in {installed}; run scripts/test"
    (prefix := scratch() / "npm").mkdir()
    parts = [installed / "bin", installed / "lib"]
    if subprocess.run(["cp", "-al", *parts, prefix], capture_output=True).returncode:
        subprocess.run(["cp", "-a", "--remove-destination", *parts, prefix], check=True)
    yield prefix
    shutil.rmtree(prefix.parent)


@pytest.fixture
def agents(scene, model, npm_prefix):
    """The real agents, installed by npm under the scene's home and pointed at the model."""
    subprocess.run(["cp", "-al", npm_prefix, scene.home / ".npm-global"], check=True)
    (scene.bin / "node").symlink_to(shutil.which("node"))
    scene.env["PATH"] = f"{scene.home}/.npm-global/bin:{scene.env['PATH']}"
    return Agents(scene, model)
