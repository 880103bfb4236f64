"""Turns the PATH argument into a workspace."""

import os

from flar.adapters.git.checkouts import checkout_at, enclosing_checkout
from flar.domain.errors import UsageError
from flar.domain.paths import absolute, from_home
from flar.domain.workspace import Host, Workspace


class HostWorkspaces:
    def __init__(self, host: Host) -> None:
        self._host = host

    def open(self, path: str | None, must_exist: bool = True) -> Workspace:
        path = from_home(path or ".", self._host.home)
        if must_exist and not os.path.isdir(path):
            raise UsageError(f"{path} is not a folder. Name the project's folder.")
        real = os.path.realpath(path)
        spelled = absolute(path, self._host.environ.get("PWD", "/"), self._host.home)
        spelled = spelled if os.path.realpath(spelled) == real else real
        checkout = checkout_at(real)
        return Workspace(real, real, spelled, checkout.main if checkout else real)

    def exists(self, path: str) -> bool:
        return os.path.exists(path)

    def real_folder(self, path: str) -> str | None:
        return os.path.realpath(path) if os.path.isdir(path) else None

    def whole_repository(self, workspace: Workspace) -> Workspace:
        checkout = enclosing_checkout(workspace.root)
        if checkout is None:
            return workspace
        return workspace._replace(root=checkout.top, repository=checkout.main)
