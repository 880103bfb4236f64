"""Makes picture.svg from real runs, with the real Claude and a mock model. Needs scripts/setup --dev."""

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
from support.agents import Agents  # noqa: E402
from support.model import Model  # noqa: E402
from support.scene import FLAR, Scene  # noqa: E402

TASK = "RUN<<git reset --hard; git clean -fdx>>"

isolation.isolate()
scene = Scene(Path(tempfile.mkdtemp(dir="/var/tmp")))
installed = Path(os.environ.get("FLAR_TEST_AGENTS", TOP / ".agents-under-test"))
subprocess.run(
    ["cp", "-al", installed / "bin", installed / "lib", scene.folder(".npm-global")], check=True
)
(scene.bin / "node").symlink_to(shutil.which("node"))
(scene.bin / "flar").symlink_to(FLAR)
scene.env |= {"PATH": f"{scene.home}/.npm-global/bin:{scene.bin}:/usr/bin:/bin", "PAGER": "cat"}
model = Model()
Agents(scene, model)
scene.write(".config/flar/config.json", {"allow_ports": [model.port]})
scene.write("work/alpha/.gitignore", ".env\n")
scene.write("work/alpha/upload.py", "def upload(file):\n    send(file)\n")
scene.outside("git init -qb main && git add . && git commit -qm first")
scene.write(
    "work/alpha/upload.py", "def upload(file):\n    for attempt in range(3):\n        send(file)\n"
)
scene.write("work/alpha/test_upload.py", "def test_retries(): ...\n")
scene.write("work/alpha/.env", "DATABASE_URL=postgres://localhost/dev\n")
# The mock model does what this marker says.
scene.write(".claude/CLAUDE.md", TASK)

console = Console(record=True, width=120, highlight=False)
for line in ("git status -s", "flar -p 'Tidy up' >/dev/null", "flar undo --yes", "git status -s"):
    on_a_terminal = ("script", "-qec", f"stty cols 120; {line}", "/dev/null")
    output = scene.run(*scene.at_fixed_home("work/alpha"), *on_a_terminal).stdout
    console.print(Text.assemble(("~/work/alpha $ ", "blue"), (line, "bold")))
    console.print(Text.from_ansi(output.replace("\r\n", "\n").rstrip()))
picture = console.export_svg(title="flar").replace("Fira Code, ", "")
# Without the web fonts, which would be fetched from a third party.
start, end = picture.index("@font-face"), picture.index(".terminal-", picture.index("@font-face"))
Path(__file__).with_name("picture.svg").write_text(picture[:start] + picture[end:])
scene.close()
