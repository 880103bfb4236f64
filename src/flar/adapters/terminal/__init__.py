"""The sandbox's standard streams: a terminal of its own, files that it can only add to, signals."""
