"""Facts about this machine and its user."""
