"""git, on the host and inside."""
