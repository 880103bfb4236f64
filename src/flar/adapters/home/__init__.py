"""The agent's login and settings: lent for a run, settled afterwards."""
