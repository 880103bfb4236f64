"""The command line, the use cases and the container that wires them."""
