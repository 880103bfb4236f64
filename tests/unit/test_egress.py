"""The address policy. No socket is opened here."""

from ipaddress import IPv6Address, ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flar.domain.egress import Egress, is_global, normal_name, parse_rule

ISOLATED = Egress(public=True)
PUBLIC = "93.184.215.14"


def allows(egress, address, name="host.example", port=443, own=False):
    refusal = egress.name_refusal(name, port)
    return not (refusal or egress.address_refusal(name, ip_address(address), port, own))


def rules(*texts):
    return tuple(map(parse_rule, texts))


@pytest.mark.parametrize(
    "address", [PUBLIC, "172.32.0.1", "100.128.0.1", "2606:4700::1", f"64:ff9b::{PUBLIC}"]
)
def test_public_addresses_are_allowed_unless_they_are_our_own(address):
    assert allows(ISOLATED, address)
    assert not allows(ISOLATED, address, own=True)


@pytest.mark.parametrize(
    "address",
    """0.0.0.0 0.1.2.3 10.0.0.1 100.100.100.200 127.0.0.2 169.254.169.254 168.63.129.16 172.31.255.255
    192.0.0.192 192.168.1.1 198.18.0.1 224.0.0.1 255.255.255.255 :: ::1 fe80::1 fec0::1 fd00:ec2::254
    ff02::1 2001:db8::1 2001::1 64:ff9b:1::1 ::10.0.0.1 ::ffff:0:10.0.0.1 2002:a9fe:a9fe::1""".split(),  # noqa: SIM905
)
def test_other_addresses_are_refused_with_the_flag_that_would_allow_them(address):
    refusal = ISOLATED.address_refusal("host.example", ip_address(address), 80, own=False).flag
    assert "--allow-host host.example" in refusal or "-allow-port 80" in refusal


@given(
    st.ip_addresses(v=4)
    | st.ip_addresses(network="10.0.0.0/8")
    | st.ip_addresses(network="169.254.0.0/16")
)
def test_no_embedding_makes_an_address_public(address):
    number = int(address)
    for embedded in (
        0xFFFF << 32 | number,
        number,
        0x64FF9B << 96 | number,
        0x2002 << 112 | number << 80,
    ):
        assert is_global(address) or not allows(ISOLATED, IPv6Address(embedded))
    assert address.is_global or not is_global(address)


@pytest.mark.parametrize(
    ("rule", "address", "expected"),
    [
        ("host.example", "10.0.0.1", True),
        ("host.example:443", "10.0.0.1", True),
        ("host.example:80", "10.0.0.1", False),
        ("*.example", "10.0.0.1", False),
        ("10.0.0.0/8", "10.0.0.1", True),
        ("10.0.0.0/8", "::ffff:10.0.0.1", True),
        ("[fd00::/8]:443", "fd00::1", True),
        ("fd00::1", "fd00::1", True),
        ("host.example", "127.0.0.1", False),
        ("0.0.0.0/0", "127.0.0.1", False),
        ("0.0.0.0/0", "0.0.0.0", False),
    ],
)
def test_rules_open_private_addresses_but_never_loopback(rule, address, expected):
    assert allows(Egress(True, rules(rule)), address) == expected


def test_restricted_allows_only_what_is_named():
    egress = Egress(
        False, rules("*.example.org", "Bücher.example"), agent_hosts=rules("api.example")
    )
    for name in ("a.b.example.org", "api.example", "xn--bcher-kva.example"):
        assert allows(egress, PUBLIC, name)
    for name in ("example.org", "badexample.org", "api.example.evil", PUBLIC):
        assert f"--allow-host {name}" == egress.name_refusal(name, 443).flag
    assert not allows(egress, "10.0.0.1", "api.example")


@pytest.mark.parametrize(
    "text",
    ["", "*", "a b", "http://a", "a:0", "a:70000", "10.0.0.0/33", "a.*.b", "127.0.0.1", "::1"],
)
def test_bad_rules_are_rejected(text):
    with pytest.raises(ValueError, match="Use"):
        parse_rule(text)


@given(st.text())
def test_a_name_that_passes_is_safe_in_a_status_line(text):
    try:
        name = normal_name(text)
    except ValueError:
        return
    assert name.isascii()
    assert name.isprintable()
    assert " " not in name
