"""The system call filter, as the classic BPF program that bubblewrap loads."""

import errno
import socket
import struct

from flar.domain.errors import SandboxError

# Machine: its AUDIT_ARCH value, and its column in the tables below.
_ARCHITECTURES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
_DENIED = {
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "syslog": (103, 116),
    "acct": (163, 89),
    "quotactl": (179, 60),
    "quotactl_fd": (443, 443),
    "bpf": (321, 280),
    "userfaultfd": (323, 282),
    "open_by_handle_at": (304, 265),
}
# ENOSYS makes libraries fall back to calls whose arguments a filter can read.
_ABSENT = {
    "io_uring_setup": (425, 425),
    "io_uring_enter": (426, 426),
    "io_uring_register": (427, 427),
    "clone3": (435, 435),
}
_NESTING = {
    "unshare": (272, 97),
    "setns": (308, 268),
    "mount": (165, 40),
    "umount2": (166, 39),
    "pivot_root": (155, 41),
    "chroot": (161, 51),
    "open_tree": (428, 428),
    "move_mount": (429, 429),
    "fsopen": (430, 430),
    "fsconfig": (431, 431),
    "fsmount": (432, 432),
    "fspick": (433, 433),
    "mount_setattr": (442, 442),
    "open_tree_attr": (467, 467),
}
_CLONE, _IOCTL, _SOCKET, _SOCKETPAIR = (56, 220), (16, 29), (41, 198), (53, 199)
CLONE_NEWUSER = 0x10000000
TIOCSTI, TIOCLINUX, TIOCSETD = 0x5412, 0x541C, 0x5423
X32_SYSCALL_BIT = 0x40000000
# AF_VSOCK, for one, ignores network namespaces.
_FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)

_LOAD, _JUMP_EQUAL, _JUMP_AT_LEAST, _JUMP_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _ERRNO = 0x7FFF0000, 0x00050000
# Offsets in `struct seccomp_data`. An argument's offset is that of its low 32 bits.
_NUMBER, _ARCH, _ARGUMENT_0, _ARGUMENT_1 = 0, 4, 16, 24

Instruction = tuple[int, int, int, int]


def program(machine: str, userns: bool) -> bytes:
    if machine not in _ARCHITECTURES:
        raise SandboxError(f"flar has no system call filter for {machine}. Use x86_64 or aarch64.")
    audit_arch, at = _ARCHITECTURES[machine]
    allow, deny, absent = _ALLOW, _ERRNO | errno.EPERM, _ERRNO | errno.ENOSYS

    # 32-bit and x32 calls have numbers of their own, so they are refused as a whole.
    code = [_load(_ARCH), (_JUMP_EQUAL, 1, 0, audit_arch), _return(absent), _load(_NUMBER)]
    code += _when(_JUMP_AT_LEAST, X32_SYSCALL_BIT, [_return(absent)])
    code += _by_argument(_IOCTL[at], _ARGUMENT_1, (TIOCSTI, TIOCLINUX, TIOCSETD), deny, allow)
    for call in (_SOCKET, _SOCKETPAIR):
        code += _by_argument(call[at], _ARGUMENT_0, _FAMILIES, allow, _ERRNO | errno.EAFNOSUPPORT)
    if not userns:
        check = [_load(_ARGUMENT_0), *_when(_JUMP_ANY_BIT, CLONE_NEWUSER, [_return(deny)])]
        code += _when(_JUMP_EQUAL, _CLONE[at], [*check, _return(allow)])
    for calls, verdict in ((_DENIED, deny), (_ABSENT, absent), ({} if userns else _NESTING, deny)):
        for numbers in calls.values():
            code += _when(_JUMP_EQUAL, numbers[at], [_return(verdict)])
    code.append(_return(allow))
    return b"".join(struct.pack("=HBBI", *instruction) for instruction in code)


def _load(offset: int) -> Instruction:
    return _LOAD, 0, 0, offset


def _return(verdict: int) -> Instruction:
    return _RETURN, 0, 0, verdict


def _when(test: int, value: int, then: list[Instruction]) -> list[Instruction]:
    return [(test, 0, len(then), value), *then]


def _by_argument(
    number: int, offset: int, values: tuple[int, ...], if_listed: int, otherwise: int
) -> list[Instruction]:
    body = [_load(offset)]
    for value in values:
        body += _when(_JUMP_EQUAL, value, [_return(if_listed)])
    return _when(_JUMP_EQUAL, number, [*body, _return(otherwise)])
