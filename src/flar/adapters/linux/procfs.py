"""What the kernel says of a process."""


def state_and_parent(pid: int) -> tuple[bytes, int]:
    # The name comes first, in brackets, and may itself hold brackets and spaces.
    with open(f"/proc/{pid}/stat", "rb") as status:
        state, parent = status.read().rpartition(b")")[2].split()[:2]
    return state, int(parent)
