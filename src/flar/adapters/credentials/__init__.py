"""Logins that stay on the host: token refresh, its CA certificate, and the keyring."""
