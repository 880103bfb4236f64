"""Refreshes the host's login for a sandbox that holds only a placeholder."""
