"""The policy for lookups and for redirected connections. No socket is involved."""

from ipaddress import ip_address

import pytest

from flar.domain import names
from flar.domain.egress import Egress, Refusal, parse_rule
from flar.domain.names import AddressBook, meant

PUBLIC, OTHER, PRIVATE, METADATA = "93.184.216.34", "93.184.216.35", "10.0.0.5", "169.254.169.254"


def egress(public, *rules, **more):
    return Egress(public, tuple(map(parse_rule, rules)), **more)


@pytest.mark.parametrize(
    ("policy", "name", "addresses", "records"),
    [
        (egress(True), "example.org", True, True),
        (egress(True), "db", True, False),
        (egress(True), "metadata.google.internal", True, False),
        (egress(True, "*.corp.internal"), "_ldap._tcp.corp.internal", True, True),
        (egress(False), "example.org", False, False),
        (egress(False), "app.localhost", True, True),
        (egress(False, "example.org:22"), "example.org", True, True),
        (egress(False, "example.org"), "_data._tcp.example.org", False, False),
        (egress(False, "*.example.org"), "example.org", False, False),
        (egress(False, "*.example.org"), "evilexample.org", False, False),
        (egress(False, "0.0.0.0/0"), "example.org", False, False),
        (
            egress(False, agent_hosts=(parse_rule("api.example.org"),)),
            "api.example.org",
            True,
            True,
        ),
    ],
)
def test_what_may_be_looked_up(policy, name, addresses, records):
    assert (not policy.lookup_refusal(name), not policy.record_refusal(name)) == (
        addresses,
        records,
    )


@pytest.mark.parametrize(
    ("policy", "allowed"),
    [(egress(True), [PUBLIC]), (egress(False), []), (egress(False, "10.0.0.0/8:1"), [PRIVATE])],
)
def test_reverse_lookups(policy, allowed):
    assert [a for a in (PUBLIC, PRIVATE, METADATA) if policy.may_reverse(ip_address(a))] == allowed


@pytest.mark.parametrize(
    ("policy", "answers", "asked", "dialled"),
    [
        (egress(True), [PUBLIC, OTHER], OTHER, [OTHER, PUBLIC]),
        (egress(True), [PRIVATE, PUBLIC], PRIVATE, [PUBLIC]),
        # The answer has changed since the program was given `asked`.
        (egress(True), [OTHER], PUBLIC, [PUBLIC, OTHER]),
        (egress(True), [METADATA], PUBLIC, [PUBLIC]),
        (egress(True), [PUBLIC], METADATA, [PUBLIC]),
        (egress(True), [PRIVATE], METADATA, None),
        (egress(False, "*.example.org"), [OTHER], PUBLIC, [OTHER]),
        (egress(False, "*.example.org"), [METADATA, "::ffff:10.0.0.5", "::1"], PUBLIC, None),
        (egress(False, "x.example.org"), [PUBLIC], PRIVATE, [PUBLIC]),
        (egress(False, "x.example.org"), ["127.0.0.1", "0.0.0.0"], PUBLIC, None),
    ],
)
def test_which_addresses_are_dialled(policy, answers, asked, dialled):
    found = policy.dialable(
        "x.example.org", 443, [*map(ip_address, answers)], ip_address(asked), lambda _: False
    )
    assert (None if isinstance(found, Refusal) else [*map(str, found)]) == dialled


def test_an_address_that_has_become_this_machines_is_not_dialled():
    found = egress(True).dialable(
        "example.org", 443, [ip_address(OTHER)], ip_address(PUBLIC), lambda _: True
    )
    assert "this machine's own" in found.reason


@pytest.mark.parametrize(
    ("policy", "host", "expected"),
    [
        (egress(True), PUBLIC, ["b.org", "a.org"]),
        (egress(True, "a.org"), PRIVATE, ["a.org"]),
        (egress(False, "a.org", "b.org:1"), PUBLIC, ["a.org"]),
        (egress(False, "a.org:1", PUBLIC), PUBLIC, [PUBLIC]),
        (egress(False, "a.org:1"), PUBLIC, ["b.org", "a.org"]),
    ],
)
def test_which_name_is_meant(policy, host, expected):
    book = AddressBook()
    assert meant(book.names(host), host, 443, policy) == [host]
    for name in ("b.org", "a.org", "b.org"):
        book.record(name, [ip_address(host)])
    assert meant(book.names(host), host, 443, policy) == expected


def test_the_address_book_is_bounded():
    book, shared = AddressBook(), ip_address(PUBLIC)
    first = book.made_up("0.org")
    for number in range(names.MAX_ADDRESSES + 1):
        book.record(name := f"{number}.org", [book.made_up(name), shared, ip_address("::1")])
    assert (book.names(str(first)), book.names("::1")) == ((), ())
    assert book.made_up("0.org") != first
    assert book.names(str(book.made_up(name))) == (name,)
    assert len(book.names(PUBLIC)) == names.MAX_NAMES_PER_ADDRESS
