"""Keeping what the sandbox wrote from running on the host."""
