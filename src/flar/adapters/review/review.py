"""The review at exit: new repositories, and changed files that the host would obey."""

from collections import defaultdict
from collections.abc import Callable, Collection
from functools import cache

from flar.adapters.linux.safefs import ROOT
from flar.adapters.review.places import AnswerCache, PlaceFinder, read_file
from flar.adapters.review.private import PrivateFiles
from flar.adapters.review.protection import identity_if_alone, opened
from flar.adapters.review.visibility import GitVisibility
from flar.adapters.snapshots.capture import DISK_FULL
from flar.adapters.snapshots.restoring import RestorableTree
from flar.adapters.snapshots.store import Launch, SnapshotStore
from flar.adapters.snapshots.walk import Walked, walk
from flar.domain import private_files, review, summaries
from flar.domain.changes import is_same
from flar.domain.errors import FlarError
from flar.domain.manifest import Manifest, join
from flar.domain.paths import within_any
from flar.domain.review import Action
from flar.domain.run import Finding, Report, Run

MakePrivate = Callable[[Run, str, bool, Report], None]
"""Takes the hooks and program settings out of the repository at a path, which may be bare."""

_MAX_ROUNDS = 50


class Reviewer:
    def __init__(
        self,
        finder: PlaceFinder,
        visibility: GitVisibility,
        make_private: MakePrivate,
        note_author: Callable[[Run, SnapshotStore, Manifest, Collection[str]], None],
    ) -> None:
        """`note_author` is told of the changed files that stay in the project."""
        self._note_author = note_author
        self._finder, self._visibility, self._make_private = finder, visibility, make_private

    def review(
        self, run: Run, store: SnapshotStore, launch: Launch, before: Manifest, report: Report
    ) -> Walked:
        """Within the store's lock, and repeatable. Returns the listing of what it leaves."""
        root, host_git = run.workspace.root, set(launch.git_directories.values())
        files = _Files(run, store, launch, before)
        walked = walk(root, before, host_git)
        failure: Exception | None = None
        if repositories := _new_repositories(launch, before, walked):
            for path, bare in repositories:
                try:
                    self._make_private(run, join(root, path).rstrip("/"), bare, report)
                except (FlarError, OSError) as error:
                    # Raised below. One repository must not keep the rest from being reviewed.
                    failure = failure or error
            walked = walk(root, before, host_git)
        try:
            # The user's version of a settings file may name a script that the run's did not.
            for _ in range(_MAX_ROUNDS):
                actions = self._judge(run, store, launch, before, walked, files)
                if not files.apply(actions, walked.manifest):
                    self._note_author(run, store, walked.manifest, actions)
                    if failure:
                        raise failure
                    return walked
                walked = walk(root, before, host_git)
            raise FlarError(f"settings files keep appearing in {root}. End the other runs there.")
        finally:
            files.report(report)

    def _judge(
        self,
        run: Run,
        store: SnapshotStore,
        launch: Launch,
        before: Manifest,
        walked: Walked,
        files: "_Files",
    ) -> dict[str, Action]:
        root, listing, exempt = run.workspace.root, walked.manifest, opened(run)
        answers = AnswerCache(f"{store.folder}/answers")
        has_changed = cache(lambda path: files.has_changed(path, listing))
        found = list(self._finder.find(root, listing, answers, with_mentions=True))
        bases = {
            path: place.base
            for place in found
            for path in place.involved
            if has_changed(path) and not within_any(f"{root}/{path}", exempt)
        }
        new = set(walked.repositories) - set(launch.repositories)
        visibility = self._visibility.of(
            run.workspace, bases, launch.repositories, new, before.folders
        )
        return review.strongest(review.judge(place, bases, visibility) for place in found)


def save_copies(run: Run, store: SnapshotStore, launch: Launch, report: Report) -> None:
    """Keeps what the run wrote into the copies that were mounted for it."""
    private, kept = PrivateFiles(store, run, launch.privileges), []
    for path, mounted in launch.mounted.items():
        content, found = read_file(mounted.source), ROOT.stat(mounted.source)
        if found and content is None:
            ROOT.move(mounted.source, ROOT, f"{private.aside}/{path}")
            report(Finding(summaries.set_aside([path], private.aside, run.workspace.root)))
        elif found and content is not None and content != mounted.given and run.kind != "gate":
            # Another run may have saved its own version meanwhile.
            other = read_file(f"{private.files}/{path}") or mounted.given
            if store.overlapping(run.id):
                content = private_files.combine(other, mounted.given, content) or content
            private.keep(path, content, found.st_mode, mounted.users)
            kept.append(path)
        ROOT.unlink(mounted.source)
    if kept:
        report(Finding(summaries.made_private(kept, private.files, run.workspace.root)))


def _new_repositories(launch: Launch, before: Manifest, walked: Walked) -> list[tuple[str, bool]]:
    def is_old(path: str, bare: bool) -> bool:
        own = path if bare else join(path, ".git")
        if own in walked.git_directories:
            return True
        was, now = before.entry(own), walked.manifest.entry(own)
        return bool(was and now and not now.is_folder and was.stamp == now.stamp)

    return [each for each in walked.repositories if not is_old(*each)]


class _Files:
    """Takes the run's versions out of the project, and remembers what to say."""

    def __init__(self, run: Run, store: SnapshotStore, launch: Launch, before: Manifest) -> None:
        self._root, self._launch, self._before = run.workspace.root, launch, before
        self._contents, self._private = store.contents, PrivateFiles(store, run, launch.privileges)
        self._tree = RestorableTree(self._root, store.contents)
        self._placeholders = set(self._private.placeholders())
        # With another agent live, either could have written a file.
        writers = {launch.writer, *store.overlapping(run.id).values()}
        self._is_author = len(writers) == 1 and run.kind != "gate"
        self._done: dict[str, list[str]] = defaultdict(list)

    def has_changed(self, path: str, listing: Manifest) -> bool:
        was, now = self._before.entry(path), listing.entry(path)
        if now is None or now.is_folder or path in self._placeholders:
            return False
        mounted = self._launch.mounted.get(path)
        if mounted and mounted.identity == (identity_if_alone(f"{self._root}/{path}") or False):
            # The mount kept the sandbox from this file, so any change is the user's.
            return False
        if was and was.is_copied and was[:2] == now[:2]:
            now = self._tree.look(path, with_digest=True)
        users = self._launch.inherited.get(path, was)
        if users and now and users.is_copied and users[:2] == now[:2]:
            now = self._tree.look(path, with_digest=True)
        return not (is_same(was, now) or is_same(users, now))

    def apply(self, actions: dict[str, Action], listing: Manifest) -> bool:
        """Whether the project has changed."""
        named = [path for path, action in actions.items() if action == "name"]
        # A mounted file goes with a folder that is moved, and its deny rules with it.
        mounted = (path for path, each in self._launch.mounted.items() if each.users is not None)
        self._done["name"] = named + [path for path in mounted if not listing.entry(path)]
        taken = [(path, action) for path, action in actions.items() if action != "name"]
        for path, action in taken:
            self._take_out(path, action, listing)
        return bool(taken)

    def _take_out(self, path: str, action: Action, listing: Manifest) -> None:
        place, entry = f"{self._root}/{path}", listing.entry(path)
        users = self._launch.inherited.get(path, self._before.entry(path))
        if not (users and users.is_copied and self._contents.has(users.digest)):
            users = None
        content = read_file(place)
        try:
            if entry and entry.kind == "link":
                self._done["link"].append(f"{path} -> {ROOT.link_text(place)}")
            elif entry is None or content is None:
                self._done["renamed"].append(ROOT.set_aside(place)[len(self._root) + 1 :])
            elif self._is_author and path not in self._launch.mounted:
                base = self._contents.read(users.digest) if users and users.kind == "file" else None
                self._private.keep(path, content, entry.mode, base)
                self._done[action].append(path)
            else:
                ROOT.write(f"{self._private.aside}/{path}", content, entry.mode & 0o755 | 0o600)
                self._done["set aside"].append(path)
            if users:
                self._tree.put(path, users, self._tree.look(path, with_digest=False))
            else:
                self._tree.remove(path)
        except OSError as error:
            if error.errno not in DISK_FULL:
                raise
            # Renaming needs no room. `flar undo` brings the user's version back.
            self._done["renamed"].append(ROOT.set_aside(place)[len(self._root) + 1 :])

    def report(self, report: Report) -> None:
        done, private, root = self._done, self._private, self._root
        if paths := done["make private"]:
            report(Finding(summaries.made_private(paths, private.files, root)))
        if paths := done["set aside"]:
            report(Finding(summaries.set_aside(paths, private.aside, root)))
        for text in summaries.reviewed(done["link"], done["renamed"], done["name"]):
            report(Finding(text))
