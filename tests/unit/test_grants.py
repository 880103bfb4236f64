"""The decisions behind the grants fetch, push and sign."""

import pytest

from flar.adapters.grants.provenance import mark_urls, marked_urls
from flar.adapters.linux.safefs import Tree
from flar.domain import grants, pushing, signing
from flar.domain.errors import UsageError
from flar.domain.policy import DEFAULTS, Settings
from flar.domain.pushing import RemoteRefs, Update
from flar.domain.remotes import Address, marks_for, matching, parse_ssh_call, parse_url, remotes_of

A, B, C, ZERO = "a" * 40, "b" * 40, "c" * 40, "0" * 40
URL, OTHER = "git@h.test:o/r.git", "https://h.test/o/other"
ORIGIN = ("remote.origin.url", URL)


def test_the_values_of_the_flag():
    given = Settings(grants=("Push, sign", "push", "GH"))
    assert given.checked("", "/", "/").grants == ("push", "sign", "gh")
    with pytest.raises(UsageError, match="'pull' is not a grant"):
        Settings(grants=("push,pull",)).checked("", "/", "/")


@pytest.mark.parametrize(
    ("url", "address"),
    [
        (URL, ("ssh", "git", "h.test", None, "o/r.git")),
        ("work:/srv/r", ("ssh", "", "work", None, "/srv/r")),
        ("ssh://me@h.test:2222/a%20b", ("ssh", "me", "h.test", 2222, "/a b")),
        ("git+ssh://[::1]/~me/r", ("ssh", "", "::1", None, "~me/r")),
        ("https://me:p@ss@h.test:8443/r?token=1", ("https", "", "h.test", 8443, "/r")),
        ("http://h.test/r", ("http", "", "h.test", None, "/r")),
        *((each, None) for each in ("../r", "/srv/a:b", "file:///r", "git://h.test/r", "DISABLED")),
        *((each, None) for each in ("ext::sh -c x", "-oProxyCommand=x:r", "-x@h:r", "h:-r")),
        ("ssh://%2Dx@h/r", None),
    ],
)
def test_urls(url, address):
    assert parse_url(url) == address


@pytest.mark.parametrize(
    ("arguments", "port", "path", "program"),
    [
        (["git@h", "git-upload-pack 'o/r'"], None, "o/r", "git-upload-pack"),
        (
            ["-o", "X=1", "-p", "2", "git@h", r"git-receive-pack '/it'\''s'"],
            2,
            "/it's",
            "git-receive-pack",
        ),
        (
            ["--", "git@h", "git-lfs-authenticate o/a b upload"],
            None,
            "o/a b",
            "git-lfs-authenticate upload",
        ),
    ],
)
def test_ssh_calls(arguments, port, path, program):
    assert parse_ssh_call(arguments) == (Address("ssh", "git", "h", port, path), program)


@pytest.mark.parametrize("arguments", [[], ["h"], ["h", "ls /"]])
def test_other_ssh_calls(arguments):
    assert parse_ssh_call(arguments) is None


@pytest.mark.parametrize(
    ("config", "fetches", "pushes"),
    [
        ([ORIGIN], [URL], [URL]),
        ([ORIGIN, ("remote.origin.url", OTHER)], [URL], [URL, OTHER]),
        ([ORIGIN, ("remote.origin.url", ""), ("remote.origin.url", OTHER)], [OTHER], [OTHER]),
        ([ORIGIN, ("remote.origin.pushurl", OTHER)], [URL], [OTHER]),
        ([ORIGIN, ("remote.origin.pushurl", "DISABLED")], [URL], []),
        ([ORIGIN, ("remote.origin.vcs", "hg")], [], []),
        ([("remote.origin.url", "../r")], [], []),
        ([("submodule.a.b.url", URL)], [URL], []),
        (
            [ORIGIN, ("url.x:.insteadof", "git@"), ("url.y:.insteadof", "git@h.test:")],
            ["y:o/r.git"],
            ["y:o/r.git"],
        ),
        ([ORIGIN, ("url.y:.pushinsteadof", "git@h.test:")], [URL], ["y:o/r.git"]),
        ([ORIGIN, ("url./srv/.insteadof", "git@h.test:")], [], []),
    ],
)
def test_the_urls_of_a_remote(config, fetches, pushes):
    found = remotes_of("/g", config, ())
    assert [each.url for each in found if each.direction == "fetch"] == fetches
    assert [each.url for each in found if each.direction == "push"] == pushes


def decide(config, url, direction, granted, marks=(), network="isolated"):
    policy = DEFAULTS._replace(grants=tuple(granted.split()), network=network)
    candidates = matching(remotes_of("/g", config, marks), parse_url(url))
    return grants.choose(policy, candidates, direction)


@pytest.mark.parametrize(
    ("granted", "direction", "flag"),
    [
        ("", "fetch", "--grant fetch"),
        ("", "push", "--grant push"),
        ("sign gh registries", "fetch", "--grant fetch"),
        ("fetch", "fetch", None),
        ("fetch", "push", "--grant push"),
        ("push", "fetch", None),
        ("push", "push", None),
    ],
)
def test_what_a_grant_implies(granted, direction, flag):
    assert getattr(decide([ORIGIN], URL, direction, granted), "flag", None) == flag


def test_the_network_modes():
    assert "-network none" in decide([ORIGIN], URL, "fetch", "push", network="none").reason
    assert decide([ORIGIN], URL, "fetch", "push", network="restricted").url == URL


@pytest.mark.parametrize(
    "url",
    [
        "git@h.test:o/r2.git",
        "me@h.test:o/r.git",
        "git@h.test:o/r.git/../x",
        "ssh://git@h.test:2/o/r.git",
    ],
)
def test_a_near_miss_is_no_remote(url):
    assert "not a remote" in decide([ORIGIN], url, "fetch", "push").reason


def test_a_sandbox_s_remote_stays_out_under_any_name():
    marks = marks_for([("remote.new.url", OTHER), ("user.name", "x")], [ORIGIN])
    for name in ("new", "renamed"):
        config = [ORIGIN, (f"remote.{name}.url", OTHER)]
        assert "a sandbox added" in decide(config, OTHER, "fetch", "push", marks).reason
        assert decide(config, URL, "push", "push", marks).name == "origin"


def test_a_second_name_neither_takes_a_grant_nor_gets_around_a_pushurl():
    present, added = [ORIGIN, ("remote.origin.pushurl", "DISABLED")], [("remote.x.url", URL)]
    marks = marks_for(added, present)
    assert decide(present + added, URL, "fetch", "push", marks).name == "origin"
    assert "does not push" in decide(present + added, URL, "push", "push", marks).reason


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_marks_as_an_editor_saves_them(tmp_path, encoding):
    added = [("remote.a.url", URL), ("remote.b.url", "h:caf\xe9\x85\udcff ")]
    with Tree.at(str(tmp_path)) as gitdir:
        mark_urls(gitdir, added)
        mark_urls(gitdir, added)
        file = tmp_path / grants.SANDBOX_URLS
        lines = file.read_text().splitlines()
        assert len(lines) == 3
        file.write_bytes(" \r\n".join(lines[1:]).encode(encoding))
        mark_urls(gitdir, later := [("remote.c.url", OTHER)])
        found = remotes_of("/g", added + later, marked_urls(gitdir))
    assert [each.is_from_sandbox for each in found] == [True] * 6


def heads(**ids):
    return {f"refs/heads/{name}": id for name, id in ids.items()}


REMOTE = RemoteRefs(
    {"HEAD": A, **heads(trunk=A, old=A, main=B, topic=B, alias=B)},
    {
        "HEAD": "refs/heads/trunk",
        "refs/heads/old": "refs/heads/trunk",
        "refs/heads/alias": "refs/heads/topic",
    },
)


@pytest.mark.parametrize(
    ("ref", "old", "new", "refusal"),
    [
        ("heads/new", "", C, ""),
        ("heads/topic", B, C, ""),
        ("heads/main", B, C, ""),
        ("heads/trunk", A, C, "default branch"),
        ("heads/trunk", A, "", "default branch"),
        ("heads/TRUNK", "", C, "default branch"),
        ("heads/old", A, C, "default branch"),
        ("heads/alias", B, C, "another name for"),
        ("heads/topic", A, C, "fetch first"),
        ("heads/topic", "", C, "fetch first"),
        ("heads/new", "", "", "no such branch"),
        *(
            (f"heads/{name}", "", C, "another ref")
            for name in ("Topic", "HEAD", "refs/heads/trunk", "tags/v1", A, "-f")
        ),
        *(
            (ref, "", C, "only branches")
            for ref in ("tags/v1", "for/trunk", "notes/commits", f"replace/{A}")
        ),
    ],
)
def test_which_refs_can_be_pushed(ref, old, new, refusal):
    found = pushing.ref_refusals([Update(f"refs/{ref}", old, new)], REMOTE).get(f"refs/{ref}", "")
    assert refusal in found if refusal else not found


def test_a_branch_that_is_named_twice():
    updates = [Update("refs/heads/new", "", id) for id in (B, C)]
    assert "twice" in pushing.ref_refusals(updates, REMOTE)["refs/heads/new"]


@pytest.mark.parametrize(
    ("listing", "defaults"),
    [
        (f"ref: refs/heads/x\tHEAD\n{A}\tHEAD\n{A}\trefs/heads/x\n{A}\trefs/heads/y\n", "x"),
        (
            f"{A}\tHEAD\n{A}\trefs/heads/x\n{A}\trefs/heads/y\n{B}\trefs/heads/z\n",
            "main master x y",
        ),
        ("ref: refs/heads/x\tHEAD\n", "main master x"),
        ("", "main master"),
    ],
)
def test_the_default_branch(listing, defaults):
    found = RemoteRefs.parse(listing).default_branches() - {"HEAD"}
    assert found == {f"refs/heads/{name}" for name in defaults.split()}


@pytest.mark.parametrize(
    ("old", "new", "is_descendant", "tips", "change", "refusal"),
    [
        ("", B, False, [], "create", ""),
        (A, B, True, [], "fast-forward", ""),
        (A, B, True, [C], "fast-forward", ""),
        (A, B, False, [A], "force", ""),
        (A, "", False, [A], "delete", ""),
        (A, B, False, [], "force", "no run created"),
        (A, "", False, [], "delete", "no run created"),
        (A, B, False, [C], "force", "someone else"),
        (A, "", False, [C], "delete", "someone else"),
    ],
)
def test_which_changes_can_be_pushed(old, new, is_descendant, tips, change, refusal):
    update = Update("refs/heads/x", old, new)
    assert pushing.change_of(update, is_descendant) == change
    found = pushing.change_refusal(update, change, tips)
    assert refusal in found if refusal else not found


@pytest.mark.parametrize(
    "ref",
    [
        "HEAD",
        "refs/heads/a:b",
        "refs/heads/*",
        "refs/heads/a b",
        "refs/heads/../x",
        "refs/heads/x.lock",
        "refs/heads/",
        "refs/heads/a\nb",
    ],
)
def test_a_malformed_update(ref):
    assert pushing.parse_update(f"{ZERO} {A} refs/heads/\xe9") == ("refs/heads/\xe9", "", A)
    with pytest.raises(ValueError, match="not an update"):
        pushing.parse_update(f"{ZERO} {A} {ref}")


ME = "Me <me@example.org> 1700000000 +0100"
COMMIT = f"tree {A}\nparent {B}\nauthor {ME}\ncommitter {ME}\n"


@pytest.mark.parametrize(
    ("payload", "kind"),
    [
        (f"{COMMIT}\nmessage\n", "commit"),
        (f"{COMMIT}\n", "commit"),
        (f"tree {'a' * 64}\nauthor {ME}\ncommitter {ME}\n\nfirst", "commit"),
        (
            f"{COMMIT}encoding latin1\nmergetag object {A}\n type commit\n \n text\n\nmerge\n",
            "commit",
        ),
        (f"object {A}\ntype commit\ntag v1\ntagger {ME}\n\nrelease\n", "tag"),
        ("", None),
        ("I owe you 100\n", None),
        (f"I owe you 100\n{COMMIT}\n", None),
        (f"{COMMIT}\nPK\x05\x06\0\0", None),
        (f"tree {A}\n\ntext\n", None),
        (f"certificate version 0.1\npusher {ME}\n\n{ZERO} {A} refs/heads/main\n", None),
        pytest.param(f"{COMMIT}\n{'x' * signing.MAX_PAYLOAD}", None, id="too large"),
    ],
)
def test_what_is_signed(payload, kind):
    assert signing.kind_of(payload.encode()) == kind


def test_a_record_that_cannot_be_read_marks_every_url(tmp_path):
    (tmp_path / grants.SANDBOX_URLS).symlink_to("elsewhere")
    with Tree.at(str(tmp_path)) as gitdir:
        for _ in range(2):
            assert remotes_of("/g", [ORIGIN], marked_urls(gitdir))[0].is_from_sandbox
            mark_urls(gitdir, [("remote.new.url", OTHER)])
    assert [path.name for path in tmp_path.iterdir()] == [grants.SANDBOX_URLS]
