"""The grants `fetch`, `push` and `sign`: git inside asks, and the host's own programs act."""
