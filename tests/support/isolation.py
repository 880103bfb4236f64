"""Moves the test process into a network namespace that has nothing but loopback.

Agents phone home, so no test runs on the machine's own network. More addresses on that
loopback, with names in a private /etc/hosts, stand in for other hosts.
"""

import ctypes
import fcntl
import os
import socket
import struct
import tempfile
import zlib
from pathlib import Path

HOST_A, HOST_B, HOST_6 = "10.213.0.2", "10.213.0.3", "fd00:213::2"
NAMESERVER = "127.0.0.54"
HOSTS = f"""\
127.0.0.1 localhost
::1 localhost
{HOST_A} a.test x.wild.test two.test
{HOST_B} b.test two.test
{HOST_6} six.test
127.0.0.1 rebind.test
"""
CLONE_NEWNS, CLONE_NEWUSER, CLONE_NEWNET = 0x20000, 0x10000000, 0x40000000
MS_BIND, MS_REC, MS_PRIVATE = 0x1000, 0x4000, 0x40000
SIOCSIFFLAGS, SIOCSIFADDR, SIOCSIFNETMASK, IFF_UP = 0x8914, 0x8916, 0x891C, 1
LIBC = ctypes.CDLL(None, use_errno=True)


def call(name, *arguments):
    if getattr(LIBC, name)(*arguments):
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")


def isolate():
    uid, gid = os.getuid(), os.getgid()
    call("unshare", CLONE_NEWNET | CLONE_NEWNS | (CLONE_NEWUSER if uid else 0))
    if uid:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
    call("mount", None, b"/", None, MS_REC | MS_PRIVATE, None)
    # A file that is deleted cannot be bound again, so the tests' own files have to stay.
    for name, text in (("hosts", HOSTS), ("resolv.conf", f"nameserver {NAMESERVER}\n")):
        path = Path(tempfile.gettempdir(), f"flar-test-{name}-{uid}-{zlib.crc32(text.encode())}")
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
        call("mount", bytes(path), f"/etc/{name}".encode(), None, MS_BIND, None)
    Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("53")
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        for alias, address in ((b"lo:a", HOST_A), (b"lo:b", HOST_B)):
            for request, value in ((SIOCSIFADDR, address), (SIOCSIFNETMASK, "255.255.255.255")):
                packed = struct.pack("16sH2x4s16x", alias, socket.AF_INET, socket.inet_aton(value))
                fcntl.ioctl(control, request, packed)
    with socket.socket(socket.AF_INET6) as control:
        packed = socket.inet_pton(socket.AF_INET6, HOST_6) + struct.pack("Ii", 128, 1)
        fcntl.ioctl(control, SIOCSIFADDR, packed)


def is_isolated():
    return [name for _, name in socket.if_nameindex()] == ["lo"] and "a.test" in Path(
        "/etc/hosts"
    ).read_text()
