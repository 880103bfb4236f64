"""The few things that pass between a sandbox and the desktop, each at the user's own key."""
