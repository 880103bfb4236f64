"""Gives the user back the rights to a folder of a store, which a sandbox can take away."""

import os

from flar.adapters.linux.safefs import Tree, by_descriptor


def unlock(tree: Tree, path: str, create: bool = False) -> None:
    with tree.sub(path, create=create) as folder:
        os.chmod(by_descriptor(folder.fd), 0o700)
