"""What `torch.compile` needs before its first use."""

import os
from pathlib import Path

import torch

from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import home

_COMPILES_FROM = "2.7"
_CACHE_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"


def prepare_compiler() -> None:
    """Move torch's cache from the temporary folder, which a reboot or a cluster's job clears, to ours."""
    if torch.__version__ < _COMPILES_FROM:  # torch's version compares as a version.
        raise VggdError(f"Compiling needs torch {_COMPILES_FROM} or later. Upgrade it, or turn compiling off.")
    from torch._inductor.runtime.cache_dir_utils import default_cache_dir

    # torch writes its default into the variable on import, so that value is not the user's choice.
    if Path(os.environ.get(_CACHE_VARIABLE) or default_cache_dir()) == Path(default_cache_dir()):
        os.environ[_CACHE_VARIABLE] = str(home() / "compiled")
