"""`--device`, with stand-in nodes, and what a sandbox can take of the machine's memory."""

import os
import shutil
from pathlib import Path

import pytest
from support.scene import FLAR

GPUS = {
    "NVIDIA": ["nvidia0", "nvidiactl", "nvidia-uvm", "nvidia-caps/nvidia-cap1"],
    "AMD": ["kfd", "dri/renderD128"],
    "Intel": ["dri/renderD129"],
}
OTHERS = ["dri/card0", "ttyUSB0", "snd/timer"]
HALF_OF_RAM = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2


def with_nodes(names):
    """The start of a command line on a machine with these devices. Each is /dev/zero."""
    line = [shutil.which("bwrap"), "--unshare-user", "--bind", "/", "/", "--dev", "/dev"]
    for name in names:
        line += ["--dev-bind", "/dev/zero", f"/dev/{name}"]
    line += ["--symlink", "../ttyUSB0", "/dev/serial/board"]
    return [*line, *(["--cap-add", "ALL"] if os.getuid() == 0 else [])]


def usable(scene, names, *flags, command="exec"):
    script = "for n; do head -c1 /dev/$n >/dev/null && test -c /dev/$n && echo $n; done; true"
    line = [*with_nodes(n for n in names if n != "serial/board"), FLAR, command, *flags]
    return scene.run(*line, "--", "sh", "-c", script, "sh", *names).stdout.split()


@pytest.mark.parametrize("maker", GPUS)
def test_gpu_passes_what_computes_and_not_the_display(scene, maker):
    assert usable(scene, GPUS[maker] + OTHERS) == []
    assert usable(scene, GPUS[maker] + OTHERS, "--device", "gpu") == GPUS[maker]


def test_a_gpu_comes_with_its_variables_and_sysfs_and_its_node_cannot_be_changed(scene):
    script = "echo $CUDA_VISIBLE_DEVICES; ls -d /sys/dev/char; touch /dev/kfd; echo > /dev/kfd"
    line = [*with_nodes(["kfd"]), FLAR, "exec", "--device", "GPU", "sh", "-c", script]
    done = scene.run(*line, env={"CUDA_VISIBLE_DEVICES": "1"})
    assert done.stdout == "1\n/sys/dev/char\n"
    assert "Read-only" in done.stderr


def test_a_node_a_link_to_one_and_a_folder_of_them(scene):
    names = [*OTHERS, "serial/board"]
    assert usable(scene, names, "--device", "/dev/serial/board") == ["ttyUSB0", "serial/board"]
    assert usable(scene, names, "--device=/dev/snd", command="gate") == ["snd/timer"]


def test_a_projects_devices_need_trust_and_a_gate_does_not_get_them(scene):
    scene.write(scene.project / ".flar.json", {"devices": ["gpu", "/dev/unplugged"]})
    assert usable(scene, ["kfd"]) == []
    scene.flar("trust", "--yes")
    assert usable(scene, ["kfd"]) == ["kfd"]
    assert usable(scene, ["kfd"], command="gate") == []


@pytest.mark.parametrize(
    ("device", "said"),
    [
        ("/dev/missing", "does not exist"),
        ("/etc/passwd", "below /dev"),
        ("/dev", "below /dev"),
        ("/dev/pts", "its own terminals"),
        ("/dev/serial", "no device node"),
    ],
)
def test_what_is_no_device_is_refused(scene, device, said):
    done = scene.run(*with_nodes([]), FLAR, "exec", "--device", device, "true", status=2)
    assert said in done.stderr


def test_a_machine_without_a_gpu_says_so(scene):
    assert "no GPU" in scene.run(*with_nodes([]), FLAR, "exec", "--device", "gpu", "true").stderr


def test_the_kernel_picks_the_sandbox_first_and_not_flar(scene):
    own = Path("/proc/self/oom_score_adj").read_text()
    run = scene.start("cat /proc/self/oom_score_adj; read _")
    assert run.stdout.readline() == "1000\n" != own
    assert scene.flar("shell", "--", "cat", "/proc/self/oom_score_adj").stdout == "1000\n"
    assert Path(f"/proc/{run.pid}/oom_score_adj").read_text() == own


@pytest.mark.parametrize(
    "line", [("exec",), ("exec", "-m", "claude"), ("exec", "-m", "codex", "--userns"), ("gate",)]
)
def test_all_writable_memory_together_is_half_of_ram(scene, line):
    scene.folder("work/alpha/node_modules/.cache")
    scene.inside("true")
    script = """
        awk '{print $5}' /proc/self/mountinfo | while read -r place; do
            test -d "$place" && test -w "$place" && stat -f -c "%T %i %b %S %c $place" "$place"
        done; true"""
    rows = [
        row.split() for row in scene.inside(script, *line[1:], command=line[0]).stdout.splitlines()
    ]
    sizes = {row[5]: int(row[2]) * int(row[3]) + int(row[4]) * 1024 for row in rows}
    by_file_system = {row[1]: sizes[row[5]] for row in rows if row[0] == "tmpfs"}
    assert 0.99 < sum(by_file_system.values()) / HALF_OF_RAM < 1.0001
    assert sizes["/tmp"] == sizes["/dev/shm"] > HALF_OF_RAM / 2
    assert {sizes[row[5]] for row in rows if row[0] == "overlayfs"} == (
        {sizes["/tmp"]} if line == ("gate",) else set()
    )


def test_folders_that_share_their_memory_stay_apart(scene):
    free = "stat -f -c %f /dev/shm"
    script = f"{free}; head -c 1000000 /dev/zero > /tmp/x; {free}; ls -A /dev/shm"
    before, after = map(int, scene.inside(script).stdout.split())
    assert before > after
