"""Both ends of the Secret Service."""
