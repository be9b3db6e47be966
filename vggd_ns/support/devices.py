"""The one place that chooses a device. A GPU that cannot be used is an error, never a reason to use the CPU."""

import re
import warnings
from pathlib import Path

import torch

from vggd_ns.support.errors import VggdError

Capability = tuple[int, int]
"""A GPU's architecture: (9, 0) is an H100's."""

_USE_CPU = "To work on the CPU on purpose, hide the GPU with CUDA_VISIBLE_DEVICES=''."
_LEAST_DRIVER = {"11": 450, "12": 525, "13": 580}
"""For each major version of CUDA."""
_LEAST_CAPABILITY = (7, 0)
"""gsplat's backward kernels group threads by label, which earlier GPUs cannot."""
_DEVICE_FILES = Path("/dev")


def default_device_type() -> str:
    """`cuda` if a GPU is present, usable or not. This asks the driver's library, and does not start CUDA."""
    return "cuda" if torch.cuda.device_count() or _gpus_that_torch_cannot_see() else "cpu"


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or by default a GPU if there is one."""
    try:
        device = torch.device(name or default_device_type())
    except RuntimeError:
        raise VggdError(f"There is no device {str(name)!r}. Use cpu or cuda:N.") from None
    if device.type == "cuda":
        _check_gpu(device.index)
    elif device.type != "cpu":
        raise VggdError(f"There is no renderer for the device {str(name)!r}. Use cpu or cuda:N.")
    return device


def is_fast_at_bfloat16(device: torch.device) -> bool:
    """Without instructions for it, it is emulated, and slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    # Older releases of torch cannot tell, and lack most CPU kernels for it.
    return device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()


def load_cuda_linalg(device: torch.device) -> None:
    """torch loads it at the first call, and fails ("lazy wrapper") if two threads make that call at once."""
    torch.linalg.inv_ex(torch.ones(1, 1, device=device))


def usable_capabilities() -> list[Capability]:
    """Those of this machine's GPUs that torch and gsplat have kernels for."""
    found = {torch.cuda.get_device_capability(index) for index in range(torch.cuda.device_count())}
    return sorted(gpu for gpu in found if gpu >= _LEAST_CAPABILITY and _torch_runs_on(gpu))


def parse_capability(text: str) -> Capability:
    """From 9.0, 90 or sm_90."""
    match = re.fullmatch(r"(?:sm_?)?(\d{1,2})\.?(\d)", text.strip().lower())
    if match is None:
        raise VggdError(
            f"{text!r} is not an architecture. Give one like 8.0 (A100) or 9.0 (H100), with spaces between several. "
            "`nvidia-smi --query-gpu=compute_cap --format=csv` prints a GPU's."
        )
    return int(match[1]), int(match[2])


def _gpus_that_torch_cannot_see() -> bool:
    """torch counts none if it was built without CUDA, or if the driver is broken, as after an update."""
    if torch.cuda._parse_visible_devices() == []:
        return False
    count = _count_by_driver()
    return count > 0 or (count < 0 and any(_DEVICE_FILES.glob("nvidia[0-9]*")))


def _count_by_driver() -> int:
    """Negative if the driver's library is there and does not start."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return torch.cuda._raw_device_count_nvml()
    except OSError:
        return 0


def _check_gpu(index: int | None) -> None:
    if not torch.backends.cuda.is_built():
        raise VggdError(f"torch {torch.__version__} was built without CUDA. Install a CUDA build of it. {_USE_CPU}")
    if default_device_type() == "cpu":
        raise VggdError(f"There is no device 'cuda:{index or 0}' here (0 CUDA GPUs). Use cpu.")
    try:
        torch.cuda.init()
    except RuntimeError as error:
        cause = str(error).split(". ")[0]
        driver = _LEAST_DRIVER.get(str(torch.version.cuda).split(".")[0])
        needed = f"an NVIDIA driver of {driver} or later" if driver else "a later NVIDIA driver"
        raise VggdError(
            f"There is a GPU, but CUDA does not start: {cause}. torch {torch.__version__} needs {needed}. See whether "
            f"`nvidia-smi` works, and update the driver or install a torch built for an older CUDA. {_USE_CPU}"
        ) from None
    index = torch.cuda.current_device() if index is None else index
    count = torch.cuda.device_count()
    if index >= count:
        raise VggdError(f"There is no device 'cuda:{index}' here ({count} CUDA GPUs). Use cpu or cuda:N.")
    capability = torch.cuda.get_device_capability(index)
    if not _torch_runs_on(capability):
        raise VggdError(
            f"torch {torch.__version__} has no kernels for {torch.cuda.get_device_name(index)} "
            f"(sm_{capability[0]}{capability[1]}), only for {', '.join(torch.cuda.get_arch_list())}. "
            f"Install a build that has: https://pytorch.org/get-started/locally. {_USE_CPU}"
        )
    if capability < _LEAST_CAPABILITY:
        raise VggdError(
            f"gsplat has no kernels for {torch.cuda.get_device_name(index)}. It needs a V100 or later. {_USE_CPU}"
        )


def _torch_runs_on(capability: Capability) -> bool:
    return any(_runs_on(architecture, capability) for architecture in torch.cuda.get_arch_list())


def _runs_on(architecture: str, capability: Capability) -> bool:
    """Machine code (sm_80) runs within its major version. PTX (compute_80) runs on any later GPU."""
    match = re.match(r"(sm|compute)_(\d+)", architecture)
    if match is None:
        return True  # ROCm names its GPUs otherwise.
    major, minor = divmod(int(match[2]), 10)
    return (major, minor) <= capability and (match[1] == "compute" or major == capability[0])
