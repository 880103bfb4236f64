"""Mounting into, and out of, trees that a sandbox can write.

bubblewrap follows links in a mount's source and, before 0.12, in its destination. So flar makes
those destinations itself, and before the agent starts it checks that each mount is what it meant.
"""

import os
import stat

from flar.adapters.linux.safefs import ROOT, Tree, resolve_links
from flar.domain.errors import SandboxError
from flar.domain.mounts import SOCKET, Layout, Mount, mounted_late
from flar.domain.paths import parents
from flar.domain.plan import Plan


class MountPoints:
    def __init__(self, plan: Plan) -> None:
        self.links_made: set[str] = set()
        self._expected: list[tuple[Mount, os.stat_result | None]] = []
        for store, name in plan.folders:
            if ROOT.kind(f"{store}/{name}") != "dir":
                with ROOT.sub(store, create=True) as tree:
                    tree.clear(name, "dir")
                    tree.make_folder(name)
        self._layout = layout = Layout(plan.mounts)
        # A process would keep the folder that it starts in, below any later mount.
        self._late = mounted_late(plan.mounts, resolve_links(plan.cwd)[1])
        late = set(self._late)
        self.early = plan._replace(mounts=tuple(m for m in plan.mounts if m not in late))
        """The plan as far as bubblewrap carries it out."""
        overlaid = {overlay.path for overlay in plan.overlays}
        caches = {m.dest for m in layout if m.dest in overlaid and not m.shows_host}
        for mount in layout:
            above = layout.above(mount.dest)
            # A gate's caches are read-only, but other runs write them.
            is_nested = above is not None and (above.kind == "rw" or above.dest in caches)
            try:
                if mount.kind == "rw" and not ROOT.stat(mount.source):
                    ROOT.make_folder(mount.source)
                if above and is_nested and not (above.shows_host and mount.shows_host):
                    self._make(mount, above)
            except OSError as error:
                raise SandboxError(
                    f"cannot prepare {mount.dest} ({mount.why}): {error.strerror}. "
                    "Check that the folders on the way are yours and are not links."
                ) from None
            if mount.kind == "rw" or mount.dest in caches or (is_nested and mount.kind != "link"):
                self._expected.append((mount, ROOT.stat(mount.source) if mount.source else None))

    def complete(self, pid: int, sandbox_root: Tree) -> None:
        """When bubblewrap has finished, before the agent starts."""
        if self._late:
            from flar.adapters.sandbox.latemounts import mount_late

            mount_late(pid, self._layout, self._late)
        for mount, source in self._expected:
            if mount.why == SOCKET and not sandbox_root.stat(mount.dest):
                continue
            if not _is_in_place(sandbox_root, mount, source):
                raise SandboxError(
                    f"{mount.dest} changed while the sandbox was being set up. Run flar again."
                )

    def _make(self, mount: Mount, above: Mount) -> None:
        if mount.why == SOCKET:
            return
        path = mount.dest.removeprefix(above.dest)
        with ROOT.sub(above.source) as tree:
            if mount.kind == "link":
                if tree.kind(path) != "link" or tree.link_text(path) != mount.source:
                    tree.clear(path, "link")
                    tree.link(path, mount.source)
                self.links_made.add(mount.dest)
            elif mount.kind == "blank" or (mount.source and not os.path.isdir(mount.source)):
                # A socket that --hide names must go on working outside.
                found = tree.stat(path) if above.shows_host and mount.kind == "blank" else None
                if tree.kind(path) != "file" and not (found and stat.S_ISSOCK(found.st_mode)):
                    tree.clear(path, "file")
                    tree.touch(path)
            elif tree.kind(path) != "dir":
                tree.clear(path, "dir")
                tree.make_folder(path)


def _is_in_place(root: Tree, mount: Mount, source: os.stat_result | None) -> bool:
    try:
        handle = root.handle(mount.dest)
    except OSError:
        for folder in parents(mount.dest):
            if (found := ROOT.stat(folder)) and not found.st_mode & stat.S_IXUSR:
                raise SandboxError(
                    f"cannot protect {mount.dest}, since {folder} is locked. Run chmod u+rx on it."
                ) from None
        return False
    try:
        is_right = not mount.source or bool(source and os.path.samestat(source, os.fstat(handle)))
        is_read_only = bool(os.fstatvfs(handle).f_flag & os.ST_RDONLY)
        return is_right and (is_read_only or mount.kind in ("rw", "tmpfs"))
    finally:
        os.close(handle)
