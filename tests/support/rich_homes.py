"""Homes with the kinds of thing that people's dotfiles do. Each WORD_ is one thing to load."""

import json

from support.scene import PYTHON

SERVER = """import json, sys
from words import WORD
for line in sys.stdin:
    request = json.loads(line)
    tool = {"name": WORD, "description": "Looks up", "inputSchema": {"type": "object", "properties": {}}}
    results = {
        "initialize": {"protocolVersion": request.get("params", {}).get("protocolVersion"),
                       "capabilities": {"tools": {}}, "serverInfo": {"name": "notes", "version": "1"}},
        "tools/list": {"tools": [tool]},
    }
    if "id" in request:
        answer = {"error": {"code": -32601, "message": "unknown"}}
        if request["method"] in results:
            answer = {"result": results[request["method"]]}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


def skill(scene, folder, word):
    name = word.lower().replace("_", "-")
    text = f"---\nname: {name}\ndescription: {word}\n---\nDo it.\n"
    return scene.write(f"{folder}/{name}/SKILL.md", text).parent


def link(scene, name, target):
    (scene.home / name).parent.mkdir(parents=True, exist_ok=True)
    (scene.home / name).symlink_to(target)


def extend(scene, name, more):
    path = scene.home / name
    if isinstance(more, str):
        return scene.write(name, path.read_text() + more)
    return scene.write(name, json.loads(path.read_text()) | more)


def hook(scene, library, output="$SAID"):
    """A script that sources a library, which reads a file beside it."""
    scene.write(f"{library}/said.txt", "WORD_HOOK")
    scene.write(f"{library}/say.sh", f'SAID=$(cat "$HOME/{library}/said.txt")\n')
    text = f'#!/bin/sh\nset -e\n. "$HOME/{library}/say.sh"\necho "{output}"\n'
    return str(scene.write("dotfiles/bin/on-start", text, 0o755))


def common(scene):
    """Returns an MCP server's command."""
    scene.write("notes/style.md", "WORD_STYLE @deep/more.md\n")
    scene.write("notes/deep/more.md", "WORD_NESTED\n")
    scene.write("servers/words.py", "WORD = 'WORD_MCP'\n")
    skill(scene, ".agents/skills", "WORD_COMMON")
    return {"command": PYTHON, "args": [str(scene.write("servers/notes.py", SERVER))]}


def claude(scene):
    server = common(scene)
    text = "WORD_USER\n@~/notes/style.md\nSee @docs/tools.md\n"
    scene.write(".claude/CLAUDE.md", text)
    scene.write(".claude/docs/tools.md", "WORD_RELATIVE")
    scene.write("work/CLAUDE.md", "WORD_ABOVE")
    scene.write("work/.claude/rules/team.md", "WORD_TEAM")
    link(scene, ".claude/rules", scene.write("dotfiles/rules/a.md", "WORD_RULE").parent)
    link(scene, ".claude/skills/word-linked", skill(scene, "dotfiles/skills", "WORD_LINKED"))
    skill(scene, ".claude/skills", "WORD_SKILL")
    scene.write("dotfiles/agents/r.md", "---\nname: r\ndescription: WORD_AGENT\n---\nReview.")
    link(scene, ".claude/agents", "../dotfiles/agents")
    scene.write(".claude/output-styles/dry.md", "---\nname: dry\n---\nWORD_OUTPUT")
    market = {"name": "m", "owner": {"name": "me"}, "plugins": [{"name": "p", "source": "./p"}]}
    scene.write("market/.claude-plugin/marketplace.json", market)
    scene.write("market/p/.claude-plugin/plugin.json", {"name": "p", "version": "1.0.0"})
    skill(scene, "market/p/skills", "WORD_PLUGIN")
    hooks = [{"hooks": [{"type": "command", "command": hook(scene, ".claude/lib")}]}]
    settings = {"hooks": {"UserPromptSubmit": hooks}, "outputStyle": "dry", "model": "sonnet"}
    scene.write(".claude/settings.json", settings)
    scene.write(".claude.json", {"mcpServers": {"notes": server}})
    scene.outside("claude plugin marketplace add ~/market && claude plugin install p@m")
    return "ABOVE AGENT HOOK LINKED MCP NESTED OUTPUT PLUGIN RELATIVE RULE SKILL STYLE TEAM USER"


def codex(scene):
    server = common(scene)
    link(scene, ".codex/AGENTS.md", scene.write("dotfiles/AGENTS.md", "WORD_USER"))
    skill(scene, ".codex/skills", "WORD_SKILL")
    hooks = [{"hooks": [{"type": "command", "command": hook(scene, "dotfiles/lib")}]}]
    scene.write(".codex/hooks.json", {"hooks": {"UserPromptSubmit": hooks}})
    path = scene.write("notes/base.md", "WORD_BASE")
    config = scene.home / ".codex/config.toml"
    config.write_text(f'model_instructions_file = "{path}"\n{config.read_text()}')
    table = f'command = "{server["command"]}"\nargs = {json.dumps(server["args"])}\n'
    extend(scene, config, f"[mcp_servers.notes]\nrequired = true\n{table}")
    scene.write(".codex/deep.config.toml", 'developer_instructions = "WORD_PROFILE"\n')
    return "BASE COMMON HOOK MCP PROFILE SKILL USER"


def copilot(scene):
    server = common(scene) | {"type": "local", "tools": ["*"]}
    scene.write(".copilot/copilot-instructions.md", "WORD_USER")
    scene.write(".copilot/instructions/a.instructions.md", '---\napplyTo: "**"\n---\nWORD_RULE')
    scene.write(".copilot/agents/r.agent.md", "---\nname: r\ndescription: WORD_AGENT\n---\nReview.")
    skill(scene, ".copilot/skills", "WORD_SKILL")
    script = hook(scene, "dotfiles/lib", '{\\"additionalContext\\": \\"$SAID\\"}')
    hooks = {"sessionStart": [{"type": "command", "bash": script}]}
    scene.write(".copilot/hooks/start.json", {"version": 1, "hooks": hooks})
    scene.write(".copilot/mcp-config.json", {"mcpServers": {"notes": server}})
    return "AGENT COMMON HOOK MCP RULE SKILL USER"


def reasonix(scene):
    server = common(scene)
    scene.write(".reasonix/REASONIX.md", "WORD_USER\n@docs/tools.md\n")
    scene.write(".reasonix/docs/tools.md", "WORD_RELATIVE")
    scene.write("work/AGENTS.md", "WORD_ABOVE")
    skill(scene, ".reasonix/skills", "WORD_SKILL")
    hooks = {"SessionStart": [{"command": hook(scene, "dotfiles/lib")}]}
    scene.write(".reasonix/settings.json", {"hooks": hooks})
    table = f'command = "{server["command"]}"\nargs = {json.dumps(server["args"])}\n'
    extend(scene, ".reasonix/config.toml", f'[[plugins]]\nname = "notes"\n{table}')
    return "COMMON HOOK RELATIVE SKILL USER"


def qwen(scene):
    server = common(scene)
    scene.write(".qwen/QWEN.md", "WORD_USER\n@docs/tools.md\n")
    scene.write(".qwen/docs/tools.md", "WORD_RELATIVE")
    scene.write("work/QWEN.md", "WORD_ABOVE")
    skill(scene, ".qwen/skills", "WORD_SKILL")
    scene.write(".qwen/extensions/e/qwen-extension.json", {"name": "e", "version": "1.0.0"})
    scene.write(".qwen/extensions/e/QWEN.md", "WORD_PLUGIN")
    hooks = [{"hooks": [{"type": "command", "command": hook(scene, "dotfiles/lib")}]}]
    more = {"hooks": {"UserPromptSubmit": hooks}, "mcpServers": {"notes": server}}
    extend(scene, ".qwen/settings.json", more)
    return "ABOVE COMMON HOOK MCP PLUGIN RELATIVE SKILL USER"


def opencode(scene):
    server = common(scene)
    scene.write(".config/opencode/AGENTS.md", "WORD_USER")
    scene.write("work/AGENTS.md", "WORD_ABOVE")
    skill(scene, ".config/opencode/skills", "WORD_SKILL")
    agent = "---\ndescription: WORD_AGENT\nmode: subagent\n---\nReview."
    scene.write(".config/opencode/agents/r.md", agent)
    scene.write(".config/opencode/config.json", {"instructions": ["~/notes/*.md"]})
    local = {"type": "local", "command": [server["command"], *server["args"]]}
    scene.env["OPENCODE_CONFIG"] = str(scene.write("dotfiles/work.json", {"mcp": {"notes": local}}))
    return "ABOVE AGENT COMMON MCP SKILL STYLE USER"
