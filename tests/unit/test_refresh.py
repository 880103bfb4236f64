import pytest
from support.parsers import PROFILES

from flar.domain import refresh

RULES = PROFILES["claude"].login.rotation
LOGIN = {
    "claudeAiOauth": {
        "refreshToken": "real",
        "accessToken": "new",
        "scopes": ["a", "b"],
        "expiresAt": 5_000_000,
    }
}
RENEWAL = refresh.RefreshPlan(RULES, "held", "old", "", None, b"")


@pytest.mark.parametrize(("asked", "sent"), [("b a c", "b a c"), ("a", "a b"), ("", "a b")])
def test_a_refresh_cannot_narrow_the_hosts_login(asked, sent):
    assert refresh.completed({"scope": asked}, LOGIN, RULES) == {
        "scope": sent,
        "refresh_token": "real",
    }


def test_the_hosts_token_is_handed_out_only_if_it_is_new_and_holds():
    assert refresh.standing_answer(LOGIN, RENEWAL, 1000)["expires_in"] == 4000
    assert refresh.standing_answer(LOGIN, RENEWAL, 4990) is None
    assert refresh.standing_answer(LOGIN, RENEWAL._replace(access_token="new"), 1000) is None


def test_an_absurd_lifetime_does_not_cost_the_tokens():
    login = refresh.renewed(LOGIN, {"refresh_token": "next", "expires_in": float("inf")}, RULES, 0)
    assert login["claudeAiOauth"] == {**LOGIN["claudeAiOauth"], "refreshToken": "next"}
