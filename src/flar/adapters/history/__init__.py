"""Per-project stores, and forking history into them."""
