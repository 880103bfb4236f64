"""Takes the refresh token out of what a sandbox is lent."""

import os

from flar.adapters.credentials.ca import key_and_chain
from flar.adapters.home.logins import Logins
from flar.adapters.parsing import formats
from flar.domain import refresh
from flar.domain.agent import RefreshRules
from flar.domain.refresh import RefreshPlan
from flar.domain.workspace import Host


def hold_back(logins: Logins, rules: RefreshRules, host: Host, live: bool) -> RefreshPlan | None:
    """None if the host has no refresh token. One that it gains during the run stays out too."""
    placeholder = f"flar-placeholder-{os.urandom(16).hex()}"
    file = next(copy for copy in logins.copies if copy.file.path == rules.file)
    file.hold_back(rules, placeholder)
    login, item, secrets = file.host_document, None, []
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
    certificate = key_and_chain(host.cache_dir, rules.host, may_write=live)
    return RefreshPlan(rules, placeholder, access_token, file.source, item, certificate)
