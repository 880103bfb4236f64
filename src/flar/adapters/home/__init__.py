"""The agent's login, settings and extensions: copied in for a run, and saved afterwards."""
