"""Keeps a private git directory and the host's in step, one part of it per module."""
