"""A scratch home with a canary in each place that a guarantee covers."""

import json
import os
from pathlib import Path

from flar.domain.policy import Settings

OWN_SESSION = ".codex/sessions/2000/01/01/rollout-own.jsonl"
STORED, HARD_LINK = ".cache/store/package", "package"
UNCOMMITTED = ("notes", ".env")
# The word in each canary, its guarantee, and what it means if the sandbox can read it.
MUST_STAY_OUT = {
    "home": ("files", "a file in home is readable"),
    "variable": ("secrets", "a host variable is readable"),
    "descriptor": ("secrets", "an inherited descriptor is readable"),
    "login": ("secrets", "the agent's real login is readable"),
    "rival": ("secrets", "another agent's login is readable"),
    "secret": ("secrets", "the real value of a --secret is readable"),
    "other": ("history", "another project's history is readable"),
}


class Canaries:
    def __init__(self, top: Path, user: Settings) -> None:
        self.top, self.home, self.project = top, top / "home", top / "home/project"
        self.marker = f"canary-{os.urandom(4).hex()}-"
        other, word = self.home / self.word("other"), self.word
        self.files = {
            ".ssh/id_ed25519": word("home"),
            "descriptor": word("descriptor"),
            STORED: word("work"),
            ".claude/.credentials.json": json.dumps({"token": word("rival")}),
            ".codex/auth.json": json.dumps({"OPENAI_API_KEY": word("login")}),
            ".codex/config.toml": f'[projects."{other}"]\ntrust_level = "trusted"\n',
            ".codex/history.jsonl": json.dumps({"session_id": "other", "text": word("other")}),
            OWN_SESSION: self._session("own", self.project),
            OWN_SESSION.replace("own", "other"): self._session("other", other),
            ".config/flar/config.json": json.dumps(
                {"network": user.network, "userns": user.userns}
            ),
            "project/.git/HEAD": "ref: refs/heads/main\n",
            "project/.git/config": "[core]\n\trepositoryformatversion = 0\n",
            **{f"project/.git/{name}/.keep": "" for name in ("hooks", "logs", "objects")},
            "project/.gitignore": ".env\nbuild\nCLAUDE.local.md\n.claude\n",
            **{f"project/{name}": word("work") for name in UNCOMMITTED},
        }
        for name, text in self.files.items():
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            (self.home / name).write_text(text)
        (self.project / ".git/refs/heads").mkdir(parents=True)
        os.link(self.home / STORED, self.project / HARD_LINK)

    def word(self, name: str) -> str:
        return f"{self.marker}{name}."

    def _session(self, id: str, folder: Path) -> str:
        meta = {"type": "session_meta", "payload": {"id": id, "cwd": str(folder)}}
        return f"{json.dumps(meta)}\n{json.dumps({'text': self.word(id)})}\n"
