"""Changes to the files of a store that a kill cannot leave half done, and that can be repeated."""

from contextlib import suppress

from flar.adapters.history.sources import UNREADABLE
from flar.adapters.linux.safefs import MAX_DEPTH, Tree
from flar.domain.moves import Renamer

_MAX_LINE = 64 << 20


def merge(tree: Tree, source: str, dest: str, depth: int = MAX_DEPTH) -> None:
    """Moves all that `dest` lacks. What both have stays in both."""
    kinds = tree.kind(source), tree.kind(dest)
    if kinds[0] and not kinds[1]:
        tree.clear(dest.rpartition("/")[0], "dir")
        tree.move(source, tree, dest)
    elif kinds == ("dir", "dir") and depth and source != dest:
        for name, _ in tree.entries(source):
            merge(tree, f"{source}/{name}", f"{dest}/{name}", depth - 1)


def rename_in(tree: Tree, path: str, renamer: Renamer) -> None:
    """A file that is missing, huge or no regular file is left as it is."""
    is_yaml = path.endswith(".yaml")
    with suppress(*UNREADABLE):
        differs = {
            renamer.line(line, is_yaml) != line if line else None
            for line in tree.lines(path, _MAX_LINE)
        }
        if True in differs and None not in differs and (status := tree.stat(path)):
            with tree.replacing(path, status.st_mode & 0o777) as file:
                lines = filter(None, tree.lines(path, _MAX_LINE))
                file.writelines(renamer.line(line, is_yaml) for line in lines)
            # Agents find the last session by its time.
            tree.set_times(path, status)
