"""Snapshots of the work tree, what a run changed in it, and taking that back."""
