"""Finding weights, on disk or on the Hugging Face hub."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from vggd_ns.support.errors import DISK_LIMITS, VggdError

REVISIONS = {
    "timm/vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
    "timm/vit_small_patch14_dinov2.lvd142m": "4610ca143709d58a633b6397a74412c2c3842454",
    "timm/vit_small_patch14_reg4_dinov2.lvd142m": "c04b5193082a8d5b0c4856c7937384a48136c5de",
}
"""The commits of the weights that were tested. Other repositories are read at their main branch."""


def is_hub_id(source: str) -> bool:
    names_a_file = Path(source).suffix in (".safetensors", ".onnx")
    return re.fullmatch(r"\w[\w.-]*/[\w.-]+", source) is not None and not names_a_file


def fetch(source: str, filename: str, remedy: str) -> Path:
    """`filename` from a local folder or a hub repository. `source` may also be the file itself."""
    local = Path(source).expanduser()
    for path in (local, local / filename):
        if path.is_file():
            return path
    if local.exists() or not is_hub_id(source):
        raise VggdError(f"There is no {filename} at {source}. {remedy}")

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    revision = REVISIONS.get(source)
    cached = try_to_load_from_cache(source, filename, revision=revision)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(hf_hub_download(source, filename, revision=revision))
    except Exception as error:  # Its HTTP library, and so the types of its network errors, differ between releases.
        place = f"https://huggingface.co/{source}"
        raise VggdError(f"Cannot get {filename} from {place}: {_explain(error)} {remedy}") from None


def _explain(error: BaseException) -> str:
    """The cause, and what to do."""
    from huggingface_hub import utils

    # The client reports many a refusal as a miss in its cache, with the real answer as the cause.
    is_unreachable = isinstance(error, utils.LocalEntryNotFoundError | utils.OfflineModeIsEnabled)
    if is_unreachable and error.__cause__ is not None:
        error = error.__cause__
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, utils.GatedRepoError):
        return "it is gated. Accept its licence on that page, and run `hf auth login`."
    if isinstance(error, utils.RepositoryNotFoundError | utils.HFValidationError):
        return "there is no such repository. Check the spelling, or run `hf auth login` if it is private."
    if isinstance(error, utils.RevisionNotFoundError):
        return "it lacks the revision that this release names. Check HF_ENDPOINT, if you use a mirror."
    if status == 404:
        return "the repository has no such file. Check that it is the right model."
    if status in (401, 403):
        return f"access was refused (HTTP {status}). Check your token with `hf auth whoami`, and any proxy or mirror."
    if status is not None:
        return f"the hub answered HTTP {status}. Try again later."
    if isinstance(error, OSError) and error.errno in (*DISK_LIMITS, errno.EACCES, errno.EROFS):
        return f"the cache cannot be written ({error.strerror}). Free some space, or set HF_HOME to another folder."
    if not is_unreachable:
        return f"the download broke off ({type(error).__name__}). Run the command again."
    return (
        f"it is not in the cache, and this machine is offline ({type(error).__name__}). "
        "Run `vggd setup` on one that is online and shares HF_HOME with it."
    )


@contextmanager
def open_weights(path: Path) -> Iterator[Any]:
    """A safetensors file, whose tensors are read one by one."""
    try:
        with safe_open(path, "pt") as file:
            yield file
    except SafetensorError as error:
        raise VggdError(f"{path} is not a whole safetensors file ({error}). Download or copy it again.") from None
