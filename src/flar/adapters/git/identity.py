"""git inside the sandbox: the user's name and ignores, and none of their credentials."""

import os
from collections.abc import Sequence

from flar.adapters.git.client import Git
from flar.adapters.grants.inside import defaults_in, overrides_in
from flar.adapters.host.view import View
from flar.domain import gitconfig
from flar.domain.environment import given
from flar.domain.paths import absolute, from_home, within
from flar.domain.plan import PlanFragment, PrivateFile
from flar.domain.workspace import Host, Workspace

_FILES = {
    "core.excludesfile": "ignore",
    "core.attributesfile": "attributes",
    "commit.template": "template",
}


def git_identity(
    git: Git, view: View, host: Host, workspace: Workspace, ignores: Sequence[str] = ()
) -> PlanFragment:
    config = dict(git.user_config.entries)
    personal = [entry for entry in git.user_config.entries if gitconfig.is_personal(*entry)]
    files = []
    for key, name in _FILES.items():
        default = "" if name == "template" else f"{host.base_folder('XDG_CONFIG_HOME')}/git/{name}"
        content = view.read(
            absolute(gitconfig.path_in(config.get(key, "")) or default, "/", host.home), 1 << 20
        )
        if name == "ignore" and ignores:
            content = b"\n".join((content or b"", *map(os.fsencode, ignores), b""))
        if content:
            files.append(PrivateFile(f"{host.home}/.config/git/{name}", content, f"git {name}"))
            personal.append((key, files[-1].path))
    hooks = from_home(gitconfig.path_in(config.get("core.hookspath", "")), host.home)
    if hooks and (not hooks.startswith("/") or view.show(hooks, "your git hooks")):
        personal.append(("core.hookspath", hooks))
    personal += _hooks_in_config(git, view, host, workspace)
    personal.append(("include.path", defaults_in(host.home)))
    files.append(PrivateFile(f"{host.home}/.gitconfig", gitconfig.render(personal), "git identity"))
    # A file, since a grant can change these settings while the run lasts.
    variables = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "include.path"}
    variables["GIT_CONFIG_VALUE_0"] = overrides_in(host.home)
    notices = []
    # A repository in home, as for dotfiles, is one that --repo could not open.
    top = git.checkout.top if git.checkout else workspace.root
    if top != workspace.root and not within(host.home, top):
        notices.append("only this subfolder is open, without git. --repo opens the repository.")
    return PlanFragment(
        variables=tuple(given(variables, "git")), files=tuple(files), notices=tuple(notices)
    )


def _hooks_in_config(
    git: Git, view: View, host: Host, workspace: Workspace
) -> list[gitconfig.Entry]:
    """`hook.NAME.*`, with the scripts that they run. A check that is missing would let all pass."""
    hooks = [entry for entry in git.user_config.entries if gitconfig.is_hook_setting(entry[0])]
    if not hooks:
        return []
    from flar.adapters.home.references import References

    sourced = References(view, host, workspace, {}, tuple(view.private), ())
    for word, _ in (each for entry in hooks for each in gitconfig.scripts_named(*entry)):
        path = from_home(word, host.home)
        if path.startswith("/") and os.path.isfile(path):
            view.show(path, "your git hooks")
            sourced.add(path, "code")
    sourced.follow()
    return [(key, gitconfig.without_tokens(value)) for key, value in hooks]
