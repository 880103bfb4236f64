"""Run coding agents in a bubblewrap sandbox that sees one project."""

__version__ = "0.2.0"
