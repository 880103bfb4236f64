"""Makes picture.svg from real runs, with the real Codex and a mock model. Needs scripts/setup --dev."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.text import Text

TOP = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(TOP / "tests"))

from support import isolation  # noqa: E402
from support.agents import TURNS, Agents  # noqa: E402
from support.model import Model  # noqa: E402
from support.scene import FLAR, Scene  # noqa: E402

PROMPTS = {
    "work/alpha": ("Add retries to the upload client", "Why does the cache test fail on CI?"),
    "work/beta": ("Draft the salary review", "Rotate the billing keys", "Fix the invoice totals"),
}

isolation.isolate()
scene = Scene(Path(tempfile.mkdtemp(dir="/var/tmp")))
prefix = os.environ.get("FLAR_TEST_AGENTS", TOP / ".agents-under-test")
subprocess.run(["cp", "-al", prefix, scene.home / ".npm-global"], check=True)
(scene.bin / "node").symlink_to(shutil.which("node"))
scene.env |= {"PATH": f"{scene.home}/.npm-global/bin:{scene.bin}:/usr/bin:/bin", "COLUMNS": "100"}
Agents(scene, Model())
for folder, prompts in PROMPTS.items():
    for prompt in prompts:
        scene.run(*scene.at_fixed_home(folder), "codex", *TURNS["codex"][0], prompt)
for name in ("ANTHROPIC_BASE_URL", "COPILOT_PROVIDER_BASE_URL"):
    scene.env[name] = "https://models.example.org"
scene.write(".config/flar/config.json", {"agent": "codex"})
for name in (
    ".codex/config.toml",
    ".reasonix/config.toml",
    ".qwen/settings.json",
    ".config/opencode/opencode.json",
):
    path = scene.home / name
    path.write_text(path.read_text().replace("http://127.0.0.1", "https://models.example.org"))

console = Console(record=True, width=100, highlight=False)
for line in ("seed --dry-run", "doctor"):
    on_a_terminal = ("script", "-qec", f"{FLAR} {line}", "/dev/null")
    output = scene.run(*scene.at_fixed_home("work/alpha"), *on_a_terminal).stdout
    console.print(Text.assemble(("~/work/alpha $ ", "blue"), (f"flar {line}", "bold")))
    console.print(Text.from_ansi(output.rstrip() + "\n"))
picture = console.export_svg(title="flar").replace("Fira Code, ", "")
# Without the web fonts, which would be fetched from a third party.
start, end = picture.index("@font-face"), picture.index(".terminal-", picture.index("@font-face"))
Path(__file__).with_name("picture.svg").write_text(picture[:start] + picture[end:])
scene.close()
