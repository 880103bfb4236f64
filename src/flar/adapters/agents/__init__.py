"""Agent profiles, and finding an agent's installation."""
