"""git inside the sandbox: the user's name and ignores, and none of their credentials."""

from flar.adapters.git.client import Git
from flar.adapters.host.view import View
from flar.domain import gitconfig
from flar.domain.environment import given
from flar.domain.paths import absolute, from_home, within
from flar.domain.plan import PlanFragment, PrivateFile
from flar.domain.workspace import Host, Workspace

# Signing keys stay outside. Tracking a branch, or switching a submodule, would write to a config.
_FORCED = {"commit.gpgsign": "false", "tag.gpgsign": "false", "branch.autosetupmerge": "false"}
_FORCED |= {"submodule.recurse": "false"}


_FILES = {
    "core.excludesfile": "ignore",
    "core.attributesfile": "attributes",
    "commit.template": "template",
}


def git_identity(git: Git, view: View, host: Host, workspace: Workspace) -> PlanFragment:
    config = dict(git.user_config.entries)
    personal = [entry for entry in git.user_config.entries if gitconfig.is_personal(*entry)]
    # That would write the config. This pushes a new branch all the same, without tracking it.
    is_automatic = config.get("push.autosetupremote", "").lower() in ("true", "yes", "on", "1")
    if is_automatic and config.get("push.default", "simple") == "simple":
        personal.append(("push.default", "current"))
    files = []
    for key, name in _FILES.items():
        default = "" if name == "template" else f"{host.base_folder('XDG_CONFIG_HOME')}/git/{name}"
        if content := view.read(absolute(config.get(key) or default, "/", host.home), 1 << 20):
            files.append(PrivateFile(f"{host.home}/.config/git/{name}", content, f"git {name}"))
            personal.append((key, files[-1].path))
    hooks = from_home(config.get("core.hookspath", ""), host.home)
    if hooks and (not hooks.startswith("/") or view.show(hooks, "your git hooks")):
        personal.append(("core.hookspath", hooks))
    files.append(PrivateFile(f"{host.home}/.gitconfig", gitconfig.render(personal), "git identity"))
    variables = {"GIT_CONFIG_COUNT": str(len(_FORCED))}
    for number, (key, value) in enumerate(_FORCED.items()):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    notices = []
    # A repository in home, as for dotfiles, is one that --repo could not open.
    top = git.checkout.top if git.checkout else workspace.root
    if top != workspace.root and not within(host.home, top):
        notices.append("only this subfolder is open, without git. --repo opens the repository.")
    return PlanFragment(
        variables=tuple(given(variables, "git")), files=tuple(files), notices=tuple(notices)
    )
