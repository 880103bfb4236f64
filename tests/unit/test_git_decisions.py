"""What crosses between a private git directory and the host's."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flar.domain import gitindex, gitrefs, gitsettings, gitstate
from flar.domain.gitindex import Entry
from flar.domain.gitlayout import Conditions, GitLayout, Repository
from flar.domain.gitsettings import HostConfig
from flar.domain.mounts import Layout, Mount, fresh, mounted_late, pin, same

A, B = "a" * 40, "b" * 40


@pytest.mark.parametrize(
    ("base", "host", "private", "direction"),
    [
        ("aa", "a", "a", "none"),
        ("ab", "a", "b", "none"),
        ("aa", "b", "a", "inward"),
        ("aa", "a", None, "outward"),
        ("aa", "b", "b", "agreed"),
        ("aa", "b", "c", "conflict"),
        ("aa", None, "c", "conflict"),
    ],
)
def test_which_side_has_changed(base, host, private, direction):
    assert gitrefs.direction(tuple(base), host, private) == direction


@pytest.mark.parametrize(
    ("ref", "value", "is_allowed"),
    [
        ("refs/heads/a/$(b)", A, True),
        ("refs/heads/a", None, True),
        ("refs/remotes/o/HEAD", "ref: refs/remotes/o/main", True),
        ("worktrees/w/HEAD", "ref: refs/heads/a", True),
        ("ORIG_HEAD", None, True),
        ("HEAD", None, False),
        ("HEAD", "ref: refs/tags/a", False),
        ("HEAD", "ref: refs/heads/../../config", False),
        ("refs/heads/a", "ref: refs/flar/rescued/x", False),
        ("refs/heads/a", "a", False),
        ("refs/heads/--upload-pack=x", A, False),
        ("refs/heads/a.lock/b", A, False),
        ("refs/heads/a\nb", A, False),
        (f"refs/replace/{B}", A, False),
        ("refs/flar/rescued/x", None, False),
    ],
)
def test_refs_that_go_out(ref, value, is_allowed):
    assert gitrefs.may_publish(ref, value) == is_allowed


@pytest.mark.parametrize(
    ("base", "host", "private", "merged"),
    [
        ("a", "a", "ab", "ab"),
        ("ab", "ab", "b", "b"),
        ("a", "ab", "ac", "abc"),
        ("ab", "abc", "a", "ac"),
        ("ab", "b", "b", "b"),
        ("a", "ab", "ab", "ab"),
        ("aa", "aa", "a", "a"),
    ],
)
def test_stashes_merge(base, host, private, merged):
    def log(ids):
        return [f"{'0' * 40} {id * 40} A <a> 1 +0000\tm\n".encode() for id in ids]

    lines = gitrefs.merge_stash(log(base), log(host), log(private))
    assert "".join(chr(line[41]) for line in lines) == merged
    assert "".join(chr(line[0]) for line in lines) == "0" + merged[:-1]


def test_only_well_formed_log_entries_count():
    good = f"{A} {B} A <a> 1 +0000\tm\r\n".encode()
    assert gitrefs.log_lines(b"touch x\n" + good + good[:-1]) == [good]


ORIGIN = {"remote.origin.url": ["https://a.org/x"], "remote.t.url": ["https://u:p@a.org/x"]}


@pytest.mark.parametrize(
    ("settings", "is_published"),
    [
        ("branch.a.b.remote=origin branch.a.b.merge=refs/heads/a", True),
        ("remote.new.url=git@a.org:x remote.new.fetch=+refs/heads/*:refs/remotes/new/* branch.a.remote=new", True),
        ("submodule.a.url=https://a.org/y submodule.a.active=true", True),
        ("core.sparsecheckout=true extensions.worktreeconfig=true", True),
        ("remote.origin.url", True),
        ("remote.gone.url=https://a.org/gone", True),
        ("remote.gone.url=https://b.org/x", False),
        ("remote.t.url", False),
        ("remote.origin.url=https://b.org/x", False),
        ("remote.origin.pushurl=https://b.org/x", False),
        ("remote.origin.fetch=+refs/heads/*:refs/heads/*", False),
        ("remote.origin.mirror=true", False),
        ("remote.new.url=./far remote.new.prune=true branch.a.remote=new", False),
        ("remote.new.url=ext::x", False),
        ("remote.new.url=ssh://-oProxyCommand=x", False),
        ("remote.new.url=file:///x", False),
        ("remote.https://a.org/x.url=https://b.org/x", False),
        ("branch.a.pushremote=far", False),
        ("branch.a.mergeoptions=-sx/y", False),
        ("submodule.a.update=!x", False),
        ("submodule.a.ignore=all", False),
        ("status.showuntrackedfiles=no", False),
        ("user.email=a@b", False),
        ("transfer.fsckobjects", False),
        ("extensions.worktreeconfig", False),
    ],
)  # fmt: skip
def test_settings_that_go_out(settings, is_published):
    pairs = (each.split("=", 1) for each in settings.split())
    wanted = {key: values for key, *values in pairs}
    host = HostConfig(ORIGIN, {**ORIGIN, "remote.gone.url": ["https://a.org/gone"]})
    assert gitsettings.publishable(wanted, host) == (wanted if is_published else {})


@pytest.mark.parametrize(
    ("key", "value", "inside"),
    [
        ("remote.o.url", "https://u:s@a.org/x", "https://a.org/x"),
        ("remote.o.url", "https://s@s@a.org/x?token=s", "https://a.org/x"),
        ("remote.o.url", "ssh://git@a.org/x", "ssh://git@a.org/x"),
        ("remote.o.url", "ssh://git:s@a.org/x", "ssh://git@a.org/x"),
        ("http.proxy", "u:s@proxy:80", "proxy:80"),
        ("http.https://a.org/.extraheader", "X-Key: s", None),
        ("url.https://s@a.org/.insteadof", "a:", None),
        ("github.oauth-token", "s", None),
        ("sendemail.smtppass", "s", None),
        ("branch.token.merge", "refs/heads/token", "refs/heads/token"),
        ("include.path", "/elsewhere", None),
    ],
)
def test_settings_that_go_in(key, value, inside):
    shown = gitsettings.for_the_sandbox([(key, value)], lambda _: False)
    assert shown == ([(key, inside)] if inside else [])


@pytest.mark.parametrize(
    ("name", "inside", "outside"),
    [
        ("rebase-merge/git-rebase-todo", "pick a\n x y\nexec z\n\rexec z\nexec mine\n", "pick a\nexec mine\n"),
        ("rebase-merge/git-rebase-todo", "update-ref refs/replace/a\n", ""),
        ("sequencer/opts", "[options]\n\tstrategy = x/y\n\tedit = true\n", "[options]\n\tedit = true\n"),
        ("rebase-merge/strategy", "ort\n", "ort\n"),
        ("rebase-merge/strategy", "x/y\n", None),
        ("rebase-merge/gpg_sign_opt", "-Sx\n", None),
        ("rebase-merge/head-name", "refs/replace/a\n", None),
        ("rebase-merge/author-script", "GIT_AUTHOR_NAME=$(x)\n", None),
        ("rebase-apply/apply-opt", " '--build-fake-ancestor=/x'\n", None),
        ("rebase-apply/0001", "any\0thing", "any\0thing"),
        ("BISECT_START", "--orphan=x\n", None),
        ("BISECT_NAMES", " '--output=/x'\n", None),
        ("MERGE_HEAD", f"{A}\n", f"{A}\n"),
    ],
)  # fmt: skip
def test_an_operation_goes_out_without_its_commands(name, inside, outside):
    allowed = gitstate.for_the_host({name: inside.encode()}, {"rebase-merge/done": b"exec mine\n"})
    assert allowed == ({} if outside is None else {name: outside.encode()})


@pytest.mark.parametrize(
    ("path", "is_plain"),
    [
        ("a/.gitignore", True),
        ("../a", False),
        ("a/.GIT/config", False),
        ("/a", False),
        ("a//b", False),
    ],
)
def test_index_paths(path, is_plain):
    assert gitindex.is_plain(path, (Entry("100644", A, "0"),)) == is_plain


@pytest.mark.parametrize(
    ("ref", "host", "private", "has_new_entries", "action"),
    [
        ("refs/heads/x", A, B, True, "offer"),
        ("refs/heads/x", None, B, False, "offer"),
        ("refs/heads/x", B, A, False, "take"),
        ("refs/heads/x", B, A, True, "offer the log"),
        ("refs/replace/x", A, B, False, "keep private"),
        ("refs/replace/x", None, B, False, "take"),
        ("HEAD", A, None, False, "take"),
    ],
)
def test_what_becomes_of_a_ref(ref, host, private, has_new_entries, action):
    assert gitrefs.action(ref, (A, A), host, private, has_new_entries) == action


def test_a_log_that_was_rewritten_inside_only_adds_what_the_host_lacks():
    one, two, three = (f"{A} {B} a <b> {n} +0000\n".encode() for n in range(3))
    mark = gitrefs.mark_of(one + two + three[:9])
    assert gitrefs.new_entries(one + two + three, b"", mark) == [three]
    assert gitrefs.new_entries(two + three, one + two, mark) == [three]


OLD, NEW = Entry("100644", A, "0"), Entry("100644", B, "0")
SKIPPED = OLD._replace(skip_worktree=True)


@pytest.mark.parametrize(
    ("path", "private", "host", "is_left_out", "is_masking", "result"),
    [
        ("f", NEW._replace(assume_unchanged=True), OLD, False, False, NEW),
        ("f", SKIPPED, OLD, False, False, OLD),
        ("f", SKIPPED, OLD, True, False, SKIPPED),
        ("f", OLD, SKIPPED, False, False, OLD),
        ("f", OLD, SKIPPED, False, True, SKIPPED),
        ("../f", NEW, OLD, False, False, OLD),
    ],
)
def test_index_entries_that_go_out(path, private, host, is_left_out, is_masking, result):
    assert gitindex.for_the_host(path, (private,), (host,), is_left_out, is_masking) == (result,)


def test_settings_merge_and_the_hosts_change_wins():
    base = {"both": ["0"], "gone": ["0"]}
    host, private = base | {"both": ["h"], "old": ["h"]}, {"both": ["p"], "new": ["p"]}
    merged = gitsettings.merge((base, base), host, private, {"old": ["p"], "kept": ["p"]})
    assert merged == ({"kept": ["p"], "gone": [], "new": ["p"]}, {"gone", "new"}, ["both"])


def test_a_new_submodule_starts_with_its_format_alone():
    settings = {"extensions.objectformat": "sha256", "core.fsmonitor": "x", "core.filemode": "x"}
    assert gitsettings.for_a_new_submodule(settings) == {
        "core.repositoryformatversion": "1",
        "core.bare": "false",
        "extensions.objectformat": "sha256",
    }


def test_long_input_is_checked_in_linear_time():
    """Otherwise these do not end."""
    assert gitstate.for_the_host({"MERGE_HEAD": b"a" * 10_000 + b"x"}, {}) == {}
    log = b"http://" * 500_000
    assert gitrefs.log_for_sandbox(log) == log


@given(st.dictionaries(st.integers(0, 1100), st.sampled_from([None, B]), max_size=4))
def test_the_changed_paths_of_two_long_listings(changes):
    def listing(ids):
        return b"".join(f"H 100644 {id} 0\tf{n}\0".encode() for n, id in sorted(ids.items()) if id)

    before = dict.fromkeys(range(1000), A)
    changed = {f"f{n}" for n, id in changes.items() if id != before.get(n)}
    after = listing(before | changes)
    assert gitindex.changed_paths(listing(before), after) == changed
    found = gitindex.entries_of(after, changed)
    assert {p: [e.id for e in found[p]] for p in changed} == {
        p: [B] if changes[int(p[1:])] else [] for p in changed
    }


def test_a_restriction_holds_if_any_run_has_it_and_a_permission_if_all_do():
    first = GitLayout(["/p"], protected=["/p", "/p/a"], lifted=["/p/x", "/p/y"], masks=["/p/m"])
    second = GitLayout(["/p", "/q"], protected=["/p"], lifted=["/p/x"])
    conditions = Conditions.of([first, second])
    assert (conditions.lifted, conditions.masks) == ({"/p/x"}, {"/p/m"})
    reachable = [each for each in ("/p", "/p/a", "/q/b", "/r") if conditions.is_reachable(each)]
    assert reachable == ["/p/a", "/q/b"]


@pytest.mark.parametrize(
    ("others", "name"),
    [
        ([], "/p/.git"),
        ([("", False)], "/p/.git"),
        ([("new", False)], "/p/.git"),
        ([("old", False)], "/p/.git/new"),
        ([("old", False), ("new", True)], "/p/.git/new"),
    ],
)
def test_two_repositories_with_one_path_never_share_a_private_directory(others, name):
    others = [Repository("/p/.git", identity=each, is_successor=flag) for each, flag in others]
    assert Repository("/p/.git", identity="new").beside(others).name == name


@pytest.mark.parametrize(
    ("old", "new", "place"),
    [
        ("/p/a/.git", "/p/b/c/.git", "/p/b/c/n"),
        ("/p/a/.git", "/q/a/.git", "/q/a/n"),
        ("/p/a/.git", "/q/p/a/.git", "/q/p/a/n"),
        ("/p/.git/modules/a", "/q/.git/modules/a", "/q/a/n"),
        ("/p/a/.git", "/p/a/.git.old", "/p/a/n"),
    ],
)
def test_where_a_folder_lies_after_its_repository_has_moved(old, new, place):
    assert Repository(old).after_move("/p/a/n", new) == place


def test_pins_are_only_where_the_sandbox_could_rename():
    layout = Layout(
        [same("rw", "/p", ""), same("ro", "/p/ro", ""), Mount("rw", "/p/.git", "/s", "")]
    )
    for path in ("/p/a/link", "/p/ro/a/b", "/p/.git/a", "/p/.git", "/elsewhere"):
        layout.restrict(pin(path))
    assert [m.dest for m in layout.ordered() if m.kind == "pin"] == ["/p/a", "/p/a/link"]


def test_many_mounts_come_late_but_never_over_the_starting_folder_or_a_tmpfs():
    early = [
        same("rw", "/p", ""),
        same("ro", "/p/a", ""),
        fresh("tmpfs", "/p/t", ""),
        same("ro", "/p/t/x", ""),
    ]
    many = [same("ro", f"/p/{n}", "") for n in range(20)]
    assert mounted_late([*early, *many], "/p/a/b") == many
    assert mounted_late([*early, *many[:3]], "/p/a/b") == []
