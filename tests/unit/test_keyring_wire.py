"""Whatever a client sends, the private bus answers or hangs up. It never crashes or loops."""

import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jeepney import DBusAddress, MessageType, Parser, new_method_call

from flar.adapters.credentials.keyring.service import COLLECTION, SERVICE, Vault
from flar.adapters.credentials.keyring.sessions import DH
from flar.adapters.credentials.keyring.wire import MAX_MESSAGE, Connection, ProtocolError
from flar.domain.plan import Secret

pytestmark = pytest.mark.timeout(60)
ITEM, SESSION = f"{COLLECTION}/1", f"{SERVICE}/session/s1"
ATTRIBUTES = {"service": "s", "username": "u"}


def connection(is_open=True):
    made = Connection(Vault([Secret(ATTRIBUTES, b"token", "label")]), 1)
    if is_open:
        assert next(iter(list(made.receive(b"\0AUTH EXTERNAL 30\r\nBEGIN\r\n")))).startswith(b"OK ")
    return made


def message(path, member, signature=None, *body):
    return new_method_call(DBusAddress(path, "a.b", "a.b"), member, signature, body).serialise(1)


def feed(made, data, step=None):
    """The replies, or None if the bus hung up."""
    step = step or len(data) or 1
    try:
        return [
            reply
            for at in range(0, len(data), step)
            for reply in made.receive(data[at : at + step])
        ]
    except ProtocolError:
        return None


def create(attributes, parameters=b""):
    properties = {"org.freedesktop.Secret.Item.Attributes": attributes}
    return message(
        COLLECTION,
        "CreateItem",
        "a{sv}(oayays)b",
        properties,
        (SESSION, parameters, b"new", ""),
        True,
    )


CALLS = [
    message("/", "Hello"),
    message(SERVICE, "OpenSession", "sv", "plain", ("s", "")),
    message(SERVICE, "OpenSession", "sv", DH, ("ay", b"\2")),
    message(SERVICE, "SearchItems", "a{ss}", ATTRIBUTES),
    message(ITEM, "GetSecret", "o", SESSION),
    message(SERVICE, "GetSecrets", "aoo", [ITEM, "/x"], SESSION),
    message(ITEM, "GetAll", "s", "x"),
    message(ITEM, "Delete"),
    create(("a{ss}", ATTRIBUTES)),
    create(("a{ss}", ATTRIBUTES), bytes(16)),
    create(("u", 1)),
]
SASL = st.sampled_from(
    [
        b"\0",
        b"AUTH",
        b" EXTERNAL",
        b" 30",
        b"DATA",
        b"BEGIN",
        b"CANCEL",
        b"NEGOTIATE_UNIX_FD",
        b"\r\n",
    ]
)


@settings(max_examples=400)
@given(st.lists(SASL | st.binary(max_size=8), max_size=30).map(b"".join), st.integers(1, 9))
def test_any_handshake_gives_the_same_answers_however_it_is_cut(data, step):
    replies = feed(connection(is_open=False), data)
    assert replies == feed(connection(is_open=False), data, step)
    words = {reply.split()[0] for reply in replies or ()}
    assert words <= {b"OK", b"DATA", b"REJECTED", b"ERROR", b"AGREE_UNIX_FD"}


@settings(max_examples=200)
@given(st.lists(st.sampled_from(CALLS), max_size=8), st.integers(1, 200))
def test_each_valid_call_gets_one_reply(calls, step):
    replies = Parser().feed(b"".join(feed(connection(), b"".join(calls), step)))
    assert len(replies) == len(calls)
    assert {reply.header.message_type for reply in replies} <= {
        MessageType.method_return,
        MessageType.error,
    }


@settings(max_examples=1500)
@given(
    st.sampled_from(CALLS),
    st.lists(
        st.tuples(st.integers(0, 400), st.integers(0, 255) | st.sampled_from(b"a(){}vhys")),
        max_size=5,
    ),
)
def test_a_damaged_call_gets_a_valid_reply_or_a_hang_up(call, changes):
    damaged = bytearray(call)
    for at, value in changes:
        damaged[at % len(damaged)] = value
    replies = feed(connection(), CALLS[1] + bytes(damaged))
    assert replies is None or len(Parser().feed(b"".join(replies))) == len(replies)


def test_an_array_of_empty_structs_is_refused():
    call = message(SERVICE, "OpenSession", "sv", "plain", ("aay", [b"12345678"]))
    assert feed(connection(), call.replace(b"aay\0", b"a()\0")) is None


def test_limits():
    assert feed(connection(), b"l\1\0\1" + struct.pack("<III", MAX_MESSAGE, 1, 0)) is None
    assert (
        len(feed(connection(), message("/", "AddMatch", "s", "x" * (MAX_MESSAGE - 200)), 65536))
        == 1
    )
    assert feed(connection(is_open=False), b"A" * 2000) is None
    assert feed(connection(is_open=False), b"AUTH\r\n" * 40) is None
    assert feed(connection(is_open=False), b"\0BEGIN\r\n" + CALLS[0]) is None
