"""From start to exit."""

import json
import time

from bench import BARE, timed
from support.company import private_authority
from support.isolation import HOST_A
from support.vendor import FIRST, Vendor

import flar


def log_in(scene):
    tokens = {"accessToken": "made-up", "refreshToken": "made-up", "expiresAt": 2**42}
    scene.write(".claude/.credentials.json", {"claudeAiOauth": tokens})


def rivals(bench, scene):
    lines = {
        "sandbox-runtime": [bench.runtime],
        "codex sandbox": [bench.codex, "sandbox", "--"],
        "bare bwrap": BARE.split(),
        **bench.peer_lines(),
    }
    return {name: timed(scene, *line, "true") for name, line in lines.items()}


def launch(bench):
    with bench.scene() as scene:
        log_in(scene)
        takers = {"flar": timed(scene, bench.flar), **rivals(bench, scene)}
        bench.compare("Launch of a no-op agent in a git repository", "ms", takers)
        lines = ("-m claude", "--login copy", "-m codex", "exec true", "gate true", "-network host")
        lines += ("-m claude -- --version", "--help", "status", "log", "ps", "diff", "doctor")
        scene.write(".codex/config.toml", 'model = "m"\n')
        takers = {f"flar {line}": timed(scene, bench.flar, *line.split()) for line in lines}
        bench.compare("Other commands", "ms", takers)


def heavy(bench):
    with bench.scene() as scene:
        log_in(scene)
        scene.write(".config/flar/config.json", {"allow_ports": [5432]})
        scene.write(scene.project / ".flar.json", {"hide": ["file"]})
        plugins = {}
        for number in range(1000):
            folder = scene.home / f".claude/plugins/cache/market/p{number % 10}/1.0"
            scene.write(folder / f"skills/s{number}/SKILL.md", "words\n" * 100)
            plugins[f"p{number % 10}@market"] = [{"scope": "user", "installPath": str(folder)}]
        scene.write(".claude/plugins/installed_plugins.json", {"version": 2, "plugins": plugins})
        prompts = [{"display": "words " * 30, "pastedContents": {}}] * 20
        entry = {"allowedTools": [], "history": prompts, "hasTrustDialogAccepted": True}

        def rewrite():
            """Claude rewrites it in every run, so no cache of it would help."""
            projects = {f"/work/p{number}": entry for number in range(950)}
            scene.write(
                ".claude.json",
                json.dumps({"numStartups": time.time(), "projects": projects}, indent=2),
            )

        takers = {"flar": timed(scene, bench.flar, before=rewrite), **rivals(bench, scene)}
        bench.compare(
            "Launch with both config files, 1,000 plugin files, a 5 MB .claude.json", "ms", takers
        )


def large(bench):
    with bench.scene() as scene:
        for number in range(100_000):
            scene.write(scene.other / f"d{number % 300}/f{number}", "")
        scene.repository(scene.other)
        scene.outside("git add . && git commit -qm all", cwd=scene.other)
        takers = {
            "flar": timed(scene, bench.flar, cwd=scene.other),
            "flar, one file": timed(scene, bench.flar),
            "git status": timed(scene, "git", "status", cwd=scene.other),
        }
        bench.compare("Launch in a repository of 100,000 files", "ms", takers, 0.5)


def refresh(bench):
    with bench.scene() as scene, Vendor(private_authority(scene, "a.test"), HOST_A) as vendor:
        profile = (scene.home / flar.__path__[0] / "adapters/agents/codex.toml").read_text()
        moved = profile.replace(
            'host = "auth.openai.com"', f'host = "a.test"\nport = {vendor.port}'
        )
        scene.write(".config/flar/agents/codex.toml", moved)
        scene.write(".codex/auth.json", {"tokens": {"access_token": "old", "refresh_token": FIRST}})
        scene.env["SSL_CERT_FILE"] = str(scene.home / "company/ca.pem")
        script = (
            "p=$(grep -o 'flar-placeholder-[0-9a-f]*' ~/.codex/auth.json | tail -1); sleep 0.3; "
            """curl -fso /dev/null -w '%{time_total}' -d '{"grant_type": "refresh_token", """
            f""""refresh_token": "'$p'"}}' https://a.test:{vendor.port}/oauth/token"""
        )
        line = (bench.flar, "exec", "-m", "codex", "--allow-host", "a.test", "sh", "-c", script)
        bench.compare(
            "A login refresh", "ms", {"flar": lambda: float(scene.run(*line).stdout) * 1000}, 0.3
        )
