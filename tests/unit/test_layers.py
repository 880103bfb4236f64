"""A change made inside, over the host's later settings."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flar.domain import layers
from flar.domain.agent import HomeFile, Profile, added_folders

A, B = {"command": "a"}, {"url": "b"}
OLD, NEW = {"name": "p", "url": "old"}, {"name": "p", "url": "new"}
KEYS = st.sampled_from(["a", "b", "name", "command"])
VALUES = st.recursive(
    st.sampled_from([None, 2, "x", "y"]),
    lambda below: st.lists(below, max_size=3) | st.dictionaries(KEYS, below, max_size=3),
    max_leaves=8,
)
DOCUMENTS = st.dictionaries(KEYS, VALUES, max_size=3)


@pytest.mark.parametrize(
    ("before", "inside", "host", "expected"),
    [
        ({"m": 1}, {"m": 2}, {"m": 1, "n": 1}, {"m": 2, "n": 1}),
        ({"m": 1}, {"m": 2}, {"m": 3}, {"m": 3}),
        ({"m": 1}, {}, {"m": 1}, {}),
        ({}, {"s": {"a": A}}, {"s": {"b": B}}, {"s": {"a": A, "b": B}}),
        ({}, {"s": {"a": A}}, {"s": {"a": B}}, {"s": {"a": B}}),
        ({"s": A}, {"s": A | {"enabled": False}}, {}, {}),
        ({"l": [1, 2]}, {"l": [2, 3]}, {"l": [1, 2, 4]}, {"l": [2, 4, 3]}),
        ({"l": ["a", "b"]}, {"l": ["c", "b"]}, {"l": ["a", "b"]}, {"l": ["c", "b"]}),
        ({"l": [OLD]}, {"l": [OLD | {"n": 1}]}, {"l": [NEW]}, {"l": [NEW | {"n": 1}]}),
        ({"t": {}}, {"t": {"a": 1}}, {"t": "text"}, {"t": "text"}),
    ],
)
def test_the_hosts_later_changes_arrive(before, inside, host, expected):
    assert layers.applied(host, layers.between(before, inside)) == expected


@given(DOCUMENTS, DOCUMENTS, DOCUMENTS)
def test_a_stored_layer_gives_back_the_change_and_fits_any_host(before, after, other):
    layer = json.loads(json.dumps(layers.between(before, after)))
    assert layers.applied(before, layer) == after
    assert isinstance(layers.applied(other, layer), dict)


def test_an_agents_empty_defaults_are_no_change():
    assert layers.updated({}, {}, {}, {"projects": {"p": {"tools": [], "servers": {}}}}) == {}


def test_a_layer_cannot_take_a_guard_away():
    host = {"hooks": {"pre": [A]}, "permissions": {"deny": ["x"], "allow": ["y"]}}
    layer = layers.between(host, {"hooks": {"pre": [B]}, "permissions": "none"})
    merged = layers.over(host, layer, HomeFile("f", guards=("hooks", "permissions.deny")))
    assert merged == {"hooks": {"pre": [A, B]}, "permissions": {"deny": ["x"]}}


def test_folders_among_the_arguments():
    profile = Profile("a", "~/.a", folder_flags=("--add-dir",))
    arguments = ("x", "--add-dir", "a", "b", "-p", "y", "--add-dir=c", "z")
    assert added_folders(profile, arguments) == ["a", "b", "c"]
