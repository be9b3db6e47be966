"""The one place that chooses a device. A card that cannot be used is an error, never a reason to use the CPU."""

import re
import warnings

import torch

from vggd_ns.support.errors import VggdError

_USE_CPU = "To work on the CPU on purpose, hide the card with CUDA_VISIBLE_DEVICES=''."
_LEAST_DRIVER = {"11": 450, "12": 525, "13": 580}
"""For each major version of CUDA."""


def default_device_type() -> str:
    """`cuda` if a card is present, usable or not. This asks the driver's library, and does not start CUDA."""
    return "cuda" if torch.cuda.device_count() or _cards_that_torch_cannot_see() else "cpu"


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or by default a GPU if there is one."""
    try:
        device = torch.device(name or default_device_type())
    except RuntimeError:
        raise VggdError(f"There is no device {str(name)!r}. Use cpu or cuda:N.") from None
    if device.type == "cuda":
        _check_card(device.index or 0)
    elif device.type != "cpu":
        raise VggdError(f"There is no renderer for the device {str(name)!r}. Use cpu or cuda:N.")
    return device


def _cards_that_torch_cannot_see() -> bool:
    """A build of torch without CUDA counts no card, whatever the machine holds."""
    if torch.version.cuda is not None or torch.cuda._parse_visible_devices() == []:
        return False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return torch.cuda._raw_device_count_nvml() > 0
    except OSError:  # There is no NVIDIA driver.
        return False


def _check_card(index: int) -> None:
    if torch.version.cuda is None:
        raise VggdError(f"torch {torch.__version__} was built without CUDA. Install a CUDA build of it. {_USE_CPU}")
    count = torch.cuda.device_count()
    if index >= count:
        raise VggdError(f"There is no device 'cuda:{index}' here ({count} CUDA GPUs). Use cpu or cuda:N.")
    try:
        torch.cuda.init()
    except RuntimeError as error:
        cause = str(error).split(". ")[0]
        driver = _LEAST_DRIVER.get(torch.version.cuda.split(".")[0])
        needed = f"an NVIDIA driver of {driver} or later" if driver else "a later NVIDIA driver"
        raise VggdError(
            f"There is a GPU, but CUDA does not start: {cause}. torch {torch.__version__} needs {needed}. "
            f"Update the driver, or install a torch built for an older CUDA. {_USE_CPU}"
        ) from None
    capability, built_for = torch.cuda.get_device_capability(index), torch.cuda.get_arch_list()
    if not any(_runs_on(architecture, capability) for architecture in built_for):
        raise VggdError(
            f"torch {torch.__version__} has no kernels for {torch.cuda.get_device_name(index)} "
            f"(sm_{capability[0]}{capability[1]}), only for {', '.join(built_for)}. "
            f"Install a build that has: https://pytorch.org/get-started/locally. {_USE_CPU}"
        )


def _runs_on(architecture: str, capability: tuple[int, int]) -> bool:
    """Machine code (sm_80) runs within its major version. PTX (compute_80) runs on any later card."""
    match = re.match(r"(sm|compute)_(\d+)", architecture)
    if match is None:
        return True  # ROCm names its cards otherwise.
    major, minor = divmod(int(match[2]), 10)
    return (major, minor) <= capability and (match[1] == "compute" or major == capability[0])
