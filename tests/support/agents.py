"""How to set up and drive the agents that npm has."""

import shlex

from support.scene import FLAR
from support.terminal import Terminal

NAMES = ("claude", "codex", "copilot", "reasonix", "qwen", "opencode")
# Arguments for a new turn, and for a turn that continues the last session.
TURNS = {
    "claude": (["-p"], ["--continue", "-p"]),
    "codex": (
        ["exec", "--skip-git-repo-check"],
        ["exec", "--skip-git-repo-check", "resume", "--last"],
    ),
    "copilot": (["-s", "-p"], ["--continue", "-s", "-p"]),
    "reasonix": (["run", "-p"], ["run", "-p", "-c"]),
    "qwen": (["-p"], ["--continue", "-p"]),
    "opencode": (["run"], ["run", "-c"]),
}
# The same, for the session with a given id.
RESUMES = {
    "claude": "--resume {} -p",
    "codex": "exec --skip-git-repo-check resume {}",
    "copilot": "--resume={} -s -p",
    "reasonix": "run -p --resume {}",
    "qwen": "--resume {} -p",
}
HOMES = {name: f".{name}" for name in NAMES} | {"opencode": ".local/share/opencode"}
# What each UI shows when it is ready, and its first-run questions with the keys that say yes.
READY = {
    "claude": "← for agents",
    "codex": "test-model default",
    "copilot": "? help",
    "reasonix": "Shift+Tab",
    "qwen": "Type your message",
    "opencode": "ctrl+p commands",
}
DOWN = "\x1b[B"
QUESTIONS = {
    "Choose the text style": ["\r"],
    "Press Enter to continue": ["\r"],
    "Yes, I trust this folder": [DOWN, "\r"],
    "Yes, I accept": [DOWN, "\r"],
    "Trust and continue": ["\r"],
    "remember this folder": [DOWN, "\r"],
    "usage statistics?": ["n\r"],
}
QUIT = {"codex": "/quit", "reasonix": "exit"}


def get_ready(terminal, name):
    """Answers the first-run questions, and returns those that were asked."""
    asked = []
    while True:
        terminal.expect(*(QUESTIONS.keys() - asked), READY[name])
        # A question can come up over a UI that already looks ready.
        terminal.settle(1)
        question = terminal.expect(*(QUESTIONS.keys() - asked), READY[name])
        if question == READY[name]:
            return asked
        asked.append(question)
        for key in QUESTIONS[question]:
            terminal.press(key)
            terminal.settle(0.3)


def leave(terminal, name):
    terminal.submit(QUIT.get(name, "/exit"))
    return terminal.wait()


def converse(agents, name, prompt, until=" END", **options):
    """One interactive turn. Returns the first-run questions that were asked, and the screen."""
    with agents.terminal(name, **options) as terminal:
        asked = get_ready(terminal, name)
        terminal.submit(prompt)
        terminal.expect(until)
        # OpenCode shows the title that it asked for before the answer.
        terminal.settle(2 if name == "opencode" else 0)
        assert leave(terminal, name) == 0
        return asked, terminal.text


def resume_command(screen):
    """The command in flar's last line."""
    line = screen.splitlines()[-1].partition("to resume this session in the sandbox: flar ")[2]
    assert line, screen
    return [FLAR, *shlex.split(line)]


class Agents:
    def __init__(self, scene, model):
        self.scene, self.model = scene, model
        self.flags = ["-allow-port", str(model.port)]
        scene.env |= {
            "ANTHROPIC_BASE_URL": model.url,
            "ANTHROPIC_AUTH_TOKEN": "key-of-claude",
            "COPILOT_OFFLINE": "true",
            "COPILOT_PROVIDER_BASE_URL": f"{model.url}/v1",
            "COPILOT_PROVIDER_API_KEY": "key-of-copilot",
            "COPILOT_MODEL": "test-model",
            "TEST_PROVIDER_KEY": "key-of-codex",
            "KEY_FOR_QWEN": "key-of-qwen",
            "KEY_FOR_OPENCODE": "key-of-opencode",
        }
        scene.write(
            ".codex/config.toml",
            f"""model = "test-model"
model_provider = "test"
[model_providers.test]
name = "test"
base_url = "{model.url}/v1"
env_key = "TEST_PROVIDER_KEY"
wire_api = "responses"
[analytics]
enabled = false
[features]
plugins = false
""",
        )
        scene.write(
            ".reasonix/config.toml",
            f"""default_model = "test"
[[providers]]
name = "test"
kind = "openai"
base_url = "{model.url}/v1"
model = "test-model"
api_key_env = "TEST_KEY"
""",
        )
        scene.write(".reasonix/.env", "TEST_KEY=key-of-reasonix\n")
        provider = {"id": "test-model", "baseUrl": f"{model.url}/v1", "envKey": "KEY_FOR_QWEN"}
        scene.write(
            ".qwen/settings.json",
            {
                "modelProviders": {"openai": [provider]},
                "security": {"auth": {"selectedType": "openai"}},
                "model": {"name": "test-model"},
                "general": {"enableAutoUpdate": False},
            },
        )
        options = {"baseURL": f"{model.url}/v1", "apiKey": "{env:KEY_FOR_OPENCODE}"}
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": options,
            "models": {"test-model": {}},
        }
        scene.write(
            ".config/opencode/opencode.json",
            {"model": "test/test-model", "provider": {"test": provider}},
        )

    def outside(self, name, prompt, resume=False, **options):
        return self.scene.run(name, *TURNS[name][resume], prompt, **options).stdout

    def inside(self, name, prompt, *flags, resume=False, **options):
        line = ["-m", name, *self.flags, *flags, "--", *TURNS[name][resume], prompt]
        return self.scene.flar(*line, **options)

    def resume(self, name, id, prompt, *flags, flar=True):
        start = [FLAR, "-m", name, *self.flags, *flags, "--"] if flar else [name]
        return self.scene.run(*start, *RESUMES[name].format(id).split(), prompt)

    def terminal(self, name, *arguments, flar=True, cwd=None):
        line = [FLAR, "-m", name, *self.flags] if flar else ["/usr/bin/env", name]
        line += ["--no-daemon"] if name == "codex" and not flar else []
        return Terminal(self.scene, *line, *arguments, cwd=cwd)
