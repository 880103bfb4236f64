"""Tests the real sandbox against canaries."""
