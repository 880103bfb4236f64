import struct

import pytest

from flar.adapters.sandbox import arguments, seccomp
from flar.domain.errors import SandboxError
from flar.domain.mounts import fresh, same
from flar.domain.plan import PlanFragment, make_plan
from flar.domain.policy import DEFAULTS
from flar.domain.workspace import Host, Workspace

HOST = Host("/opt/u", "/opt/u/.config/flar", "/opt/state", "/", 1000, {"TERM": "x", "KEY": "y"})
# `bwrap --help` of 0.6.1, less what flar has no use for.
IN_0_6_1 = """--unshare-user --unshare-pid --unshare-ipc --unshare-uts --unshare-net --unshare-cgroup-try
    --uid --gid --cap-drop --die-with-parent --new-session --bind --ro-bind --ro-bind-data --symlink
    --tmpfs --proc --dev --remount-ro --setenv --chdir --perms --file"""


def plan(*parts, host=HOST, **policy):
    workspace = Workspace.at("/opt/u/p")
    return make_plan(
        host, workspace, DEFAULTS._replace(**policy), ("sh",), list(parts), {"/opt/state": "flar"}
    )


def test_mounts_come_parents_first_and_cover_what_a_system_folder_would_reveal():
    system = PlanFragment(mounts=(same("ro", "/opt/tool", ""), same("ro", "/opt", "")))
    guard = PlanFragment(
        restrictions=(same("ro", "/opt/u/p/a/b/config", ""), same("ro", "/elsewhere", ""))
    )
    assert [
        (m.kind, m.dest) for m in plan(system, guard).mounts if m.dest.startswith(("/opt", "/e"))
    ] == [
        ("ro", "/opt"),
        ("empty", "/opt/state"),
        ("tmpfs", "/opt/u"),
        ("rw", "/opt/u/p"),
        ("ro", "/opt/u/p/a/b/config"),
        ("pin", "/opt/u/p/a"),
        ("pin", "/opt/u/p/a/b"),
    ]


def test_a_restriction_never_opens_what_is_hidden_or_read_only():
    restrictions = (
        fresh("empty", "/opt/u/p/hidden", ""),
        same("ro", "/opt/u/p/hidden/x", ""),
        same("ro", "/opt/u/p/fixed", ""),
        same("rw", "/opt/u/p/fixed/x", ""),
    )
    assert not [
        m for m in plan(PlanFragment(restrictions=restrictions)).mounts if m.dest.endswith("/x")
    ]


def test_the_same_facts_give_the_same_plan():
    assert plan(network="none") == plan(network="none") != plan()
    assert [variable.name for variable in plan(network="none").variables] == ["HOME", "TERM"]


def test_only_options_of_the_oldest_supported_bubblewrap_are_used():
    hidden = PlanFragment(
        restrictions=(fresh("blank", "/opt/u/p/x", ""),),
        mounts=(same("ro", "/opt", ""), same("ro", "/etc/hosts", "")),
    )
    words = arguments.options(
        plan(hidden, host=HOST._replace(uid=0), userns=True), set(), lambda _: 7
    )
    assert {word for word in words if word.startswith("--")} <= set(IN_0_6_1.split())


def verdict(machine, arch, number, *given, userns=False):
    """Runs the filter as the kernel would."""
    data = struct.pack("<iI8x6Q", number, arch, *given, *[0] * (6 - len(given)))
    code, at, value = list(struct.iter_unpack("=HBBI", seccomp.program(machine, userns))), 0, 0
    while (instruction := code[at])[0] != 0x06:
        operation, if_true, if_false, operand = instruction
        at += 1
        if operation == 0x20:
            (value,) = struct.unpack_from("<I", data, operand)
        else:
            is_true = {0x15: value == operand, 0x35: value >= operand, 0x45: value & operand}[
                operation
            ]
            at += if_true if is_true else if_false
    return "allow" if instruction[3] == 0x7FFF0000 else instruction[3] & 0xFFFF


@pytest.mark.parametrize(
    ("machine", "arch", "clone", "ptrace", "bpf"),
    [("x86_64", 0xC000003E, 56, 101, 321), ("aarch64", 0xC00000B7, 220, 117, 280)],
)
def test_the_filter(machine, arch, clone, ptrace, bpf):
    assert verdict(machine, arch, ptrace) == verdict(machine, arch, clone, 17) == "allow"
    assert verdict(machine, arch, bpf) == verdict(machine, arch, clone, 0x10000000) == 1
    assert verdict(machine, arch, clone, 0x10000000, userns=True) == "allow"
    assert verdict(machine, arch, 435) == verdict(machine, arch, 425) == 38
    assert verdict(machine, 0x40000003, 1) == verdict(machine, arch, 0x40000001) == 38


def test_an_unknown_machine_fails_closed():
    with pytest.raises(SandboxError, match="riscv64"):
        seccomp.program("riscv64", False)
