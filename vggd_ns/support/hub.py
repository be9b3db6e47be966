"""Finding weights, on disk or on the Hugging Face hub."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from vggd_ns.support.errors import VggdError


def is_hub_id(source: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*/[\w.-]+", source) is not None and Path(source).suffix not in (
        ".safetensors",
        ".onnx",
    )


def fetch(source: str, filename: str, remedy: str) -> Path:
    """`filename` from a local folder or a hub repository. `source` may also be the file itself."""
    local = Path(source).expanduser()
    for path in (local, local / filename):
        if path.is_file():
            return path
    if local.exists() or not is_hub_id(source):
        raise VggdError(f"There is no {filename} at {source}. {remedy}")

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(source, filename)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(hf_hub_download(source, filename))
    except Exception as error:  # The client's error types differ between its releases and HTTP libraries.
        raise VggdError(
            f"Cannot get {filename} from https://huggingface.co/{source} ({type(error).__name__}). "
            f"If it is gated, accept its licence there and run `hf auth login`. {remedy}"
        ) from None


@contextmanager
def open_weights(path: Path) -> Iterator[Any]:
    """A safetensors file, whose tensors are read one by one."""
    try:
        with safe_open(path, "pt") as file:
            yield file
    except SafetensorError as error:
        raise VggdError(f"{path} is not a whole safetensors file ({error}). Download or copy it again.") from None
