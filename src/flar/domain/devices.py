"""What `--device` can pass, and what `gpu` stands for."""

from flar.domain.paths import within, within_any

GPU = "gpu"
# Not `/dev/dri/card*`, which drives the display and can read the screen.
GPU_NODES = ("/dev/nvidia*", "/dev/dri/renderD*", "/dev/kfd", "/dev/dxg")
SYSTEM_FILES = ("/sys/bus", "/sys/class", "/sys/dev", "/sys/devices")
"""Libraries find a device, and its make, through these."""
GPU_FILES = (
    *("/sys/module/nvidia*", "/sys/module/amdgpu", "/sys/module/i915", "/sys/module/xe"),
    *("/etc/vulkan", "/etc/glvnd", "/etc/egl", "/etc/drirc", "/run/opengl-driver"),
)
GPU_VARIABLES = (
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"),
    *("HSA_OVERRIDE_GFX_VERSION", "ROCM_PATH", "ONEAPI_DEVICE_SELECTOR", "ZE_AFFINITY_MASK"),
)
_OWN = ("/dev/pts", "/dev/ptmx", "/dev/tty", "/dev/console", "/dev/shm", "/dev/mqueue")


def refusal(real: str) -> str | None:
    """Why a real path cannot be passed."""
    if real == "/dev" or not within(real, "/dev"):
        return "name a node or folder below /dev, or gpu."
    if within_any(real, _OWN):
        return "the sandbox has its own terminals and shared memory. Drop it."
    return None
