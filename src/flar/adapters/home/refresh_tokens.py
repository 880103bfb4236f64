"""Puts a placeholder in place of the refresh token in a run's login."""

import os

from flar.adapters.home.logins import Logins
from flar.adapters.parsing import formats
from flar.domain import refresh
from flar.domain.agent import RefreshRules
from flar.domain.refresh import RefreshPlan


def mask_refresh_token(logins: Logins, rules: RefreshRules) -> RefreshPlan | None:
    """The plan, as yet with no certificate. None if the host has no refresh token; one that it
    gains during the run stays out too.
    """
    placeholder = f"flar-placeholder-{os.urandom(16).hex()}"
    file = next(each for each in logins.files if each.rules.path == rules.file)
    file.mask_refresh_token(rules, placeholder)
    login, item, secrets = file.on_host.document, None, []
    for secret in logins.secrets:
        stored = formats.parse_untrusted(secret.value, "json") or {}
        if refresh.token(stored, rules, rules.field):
            login, item = stored, secret.attributes
            value = formats.dump(refresh.masked(stored, rules, placeholder), "json")
            secret = secret._replace(value=value)
        secrets.append(secret)
    logins.secrets = tuple(secrets)
    if not refresh.token(login, rules, rules.field):
        return None
    access_token = refresh.token(login, rules, "access_token")
    return RefreshPlan(rules, placeholder, access_token, file.on_host.path, item, b"")
