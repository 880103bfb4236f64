"""Entering and widening a live run, from another flar on the host."""
