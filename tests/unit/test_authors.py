import pytest

from flar.domain import authors, review
from flar.domain.authors import ADOPTED, key_of

MINE = b"mine"


def history(*changes, known=None):
    """Each change is an author, the content before and after, and the runs that overlapped."""
    known = known or {}
    for number, (author, was, now, *overlapping) in enumerate(changes):
        known = authors.after_change(known, was, now, author, str(number), overlapping)
    version = known.get(key_of(changes[-1][2]), ADOPTED)
    return " ".join(sorted(version.authors)), version.users


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ([("a", None, b"1")], ("a", None)),
        ([("a", MINE, b"1")], ("a", MINE)),
        ([("a", None, None)], ("a", None)),
        ([("a", MINE, MINE)], ("", None)),
        ([("a", MINE, b"1"), ("b", b"1", b"2")], ("a b", MINE)),
        ([("a", MINE, b"1"), ("b", b"1", MINE)], ("", None)),
        ([("a", MINE, b"1"), ("b", b"edited", b"2")], ("b", b"edited")),
        ([("a", MINE, b"1"), ("b", MINE, b"1")], ("a b", MINE)),
        ([("a", MINE, b"1"), ("b", MINE, b"2")], ("b", MINE)),
        ([("a", MINE, b"1"), ("b", MINE, b"2", "0")], ("a b", MINE)),
    ],
)
def test_who_wrote_a_version_and_which_was_the_users(changes, expected):
    assert history(*changes) == expected


def test_an_adopted_version_stays_the_users():
    known = {key_of(b"1"): ADOPTED}
    assert history(("a", MINE, b"1"), known=known) == ("", None)
    assert history(("a", b"1", b"2"), known=known) == ("a", b"1")


@pytest.mark.parametrize(
    ("written_by", "expected"), [("", False), ("a", False), ("b", True), ("ab", True)]
)
def test_a_version_applies_only_to_its_one_author(written_by, expected):
    assert authors.is_withheld(authors.Version(frozenset(written_by)), ["a"]) is expected


@pytest.mark.parametrize(
    ("name", "base", "expected"),
    [
        (".a/settings.local.json", "", True),
        ("src/.a/hooks/deep/run", "src", True),
        (".a/other.json", "", False),
        (".b/.a/hooks/run", "", False),
    ],
)
def test_which_places_an_agent_obeys(name, base, expected):
    place = review.Place(name, base, "settings", (), name)
    assert review.fits(place, [".a/settings*.json", ".a/hooks"]) is expected


@pytest.mark.parametrize(
    ("path", "expected"),
    [(".mcp.json", "/.mcp.json"), ("lib/a [b]/x", r"/a\ \[b]/x"), ("libs/x\n", "/libs/x?")],
)
def test_an_ignore_pattern_names_one_file(path, expected):
    assert authors.ignore_pattern(path, {"", "lib"}) == expected
