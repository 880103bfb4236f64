import hashlib

import pytest
from support.parsers import PROFILES

from flar.adapters.credentials import keyed_lists
from flar.domain import refresh
from flar.domain.agent import Lock

RULES = PROFILES["claude"].login.rotation
LOGIN = {
    "claudeAiOauth": {
        "refreshToken": "real",
        "accessToken": "new",
        "scopes": ["a", "b"],
        "expiresAt": 5_000_000,
    }
}
PLAN = refresh.RefreshPlan(RULES, "old", "", None, {})


@pytest.mark.parametrize(("asked", "sent"), [("b a c", "b a c"), ("a", "a b"), ("", "a b")])
def test_a_refresh_cannot_narrow_the_hosts_login(asked, sent):
    assert refresh.completed({"scope": asked}, LOGIN, RULES) == {
        "scope": sent,
        "refresh_token": "real",
    }


def test_the_hosts_token_is_handed_out_only_if_it_is_new_and_holds():
    assert refresh.is_renewed(LOGIN, PLAN, 1000)
    assert refresh.as_answer(LOGIN, RULES, 1000)["expires_in"] == 4000
    assert not refresh.is_renewed(LOGIN, PLAN, 4990)
    assert not refresh.is_renewed(LOGIN, PLAN._replace(access_token="new"), 1000)


def test_the_answers_scope_is_saved():
    assert refresh.renewed(LOGIN, {"scope": "a c"}, RULES, 0)["claudeAiOauth"]["scopes"] == [
        "a",
        "c",
    ]


@pytest.mark.parametrize(("stored", "saved"), [("", "a b"), (None, None), ([], ["a", "b"])])
def test_a_servers_scope_keeps_its_type(stored, saved):
    rules = RULES._replace(issuer=("issuer",), scopes="scope")
    assert refresh.renewed({"scope": stored}, {"scope": "a b"}, rules, 0)["scope"] == saved


def test_an_absurd_lifetime_does_not_cost_the_tokens():
    login = refresh.renewed(LOGIN, {"refresh_token": "next", "expires_in": float("inf")}, RULES, 0)
    assert login["claudeAiOauth"]["refreshToken"] == "next"
    assert login["claudeAiOauth"]["expiresAt"] == 3600 * 1000


@pytest.mark.parametrize(
    ("methods", "fields", "header"),
    [
        (None, {}, b"Basic YzpzJTNB"),
        (["client_secret_post"], {"client_id": "c", "client_secret": "s:"}, None),
    ],
)
def test_a_clients_secret_goes_where_the_server_wants_it(methods, fields, header):
    rules = next(each.refresh for each in PROFILES["claude"].credentials if each.refresh)
    login, metadata = (
        {"clientId": "c", "clientSecret": "s:"},
        {"token_endpoint_auth_methods_supported": methods},
    )
    sent, headers = refresh.own_request(
        login, refresh.RefreshPlan(rules, "", "", None, {}), metadata
    )
    assert sent == {"grant_type": "refresh_token", **fields}
    assert dict(headers).get(b"Authorization") == header


@pytest.mark.parametrize(
    ("agent", "table", "item", "path"),
    [
        ("claude", ("mcpOAuth", "a.b|1"), None, "/h/.x/mcp-refresh-a_b_1.lock"),
        ("codex", (), {"username": "mine|d6cf63471f1cfa4f"}, "/h/.x/mcp-oauth-locks/824dcb6ad9bf0bc3c3767079ee8a11b9c96831c47e39d9669ac235f16684ac36.lock"),
    ],
)  # fmt: skip
def test_a_servers_lock_has_the_name_that_the_agent_gives_it(agent, table, item, path):
    rules = [each.refresh for each in PROFILES[agent].credentials if each.refresh][-1]
    plan = refresh.RefreshPlan(rules, "", "/h/.x/login.json", item, {}, table)
    assert [lock.path for lock in refresh.filled(rules.locks, plan, "/h")] == [path]


def test_a_lock_can_be_named_for_a_path_in_home():
    plan = refresh.RefreshPlan(PROFILES["opencode"].login.rotation, "", "/x/y", None, {})
    (lock,) = refresh.filled([Lock("~/{sha1:a:~/b~/c}")], plan, "/h")
    assert lock.path == f"/h/{hashlib.sha1(b'a:/h/b~/c').hexdigest()}"


@pytest.mark.parametrize(
    ("stated", "end"),
    [
        ("1970-01-01T01:01:40.500000000+01:00", 100.5),
        ("0001-01-01T00:00:00Z", None),
        ("soon", None),
        ([], None),
    ],
)
def test_a_tokens_end_can_be_stored_as_text(stated, end):
    rules = PROFILES["reasonix"].credentials[-1].refresh
    assert refresh.expiry({"expiry": stated}, rules) == end
    assert refresh.expiry(refresh.renewed({}, {"expires_in": 60}, rules, 100), rules) == 160


@pytest.mark.parametrize("raw", [b"{}", b"[1]", b'[{"name": 1}]', b"[", b"[" * 100_000], ids=len)
def test_a_list_of_logins_that_is_damaged_is_refused(raw):
    with pytest.raises(ValueError, match=r"list of objects|Expecting|too deeply"):
        keyed_lists.to_table(raw, "name")


@pytest.mark.parametrize("raw", [b"", b"\xef\xbb\xbf[]\r\n"])
def test_a_list_of_logins_can_be_blank(raw):
    assert keyed_lists.to_table(raw, "name") == b"{}"
