"""The ports, implemented on Linux."""
