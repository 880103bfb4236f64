"""Tests the real sandbox against decoys."""
