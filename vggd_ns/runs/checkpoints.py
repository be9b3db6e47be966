"""Checkpoint files, under the names that nerfstudio looks for."""

import io
import pickle
import re
import zipfile
from pathlib import Path
from typing import Any

import torch

from vggd_ns.support.console import say
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import atomic


def listed(folder: Path) -> dict[int, Path]:
    """By step, newest first. Stray files are ignored."""
    found = {
        int(match[1]): path for path in folder.glob("*") if (match := re.fullmatch(r"step-(\d{9})\.ckpt", path.name))
    }
    return dict(sorted(found.items(), reverse=True))


def _is_whole(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (OSError, zipfile.BadZipFile):
        return False


def newest_whole(folder: Path) -> int:
    for step, path in listed(folder).items():
        if _is_whole(path):
            return step
        say(f"Passing over {path}, which is damaged.")
    raise VggdError(
        f"There is no whole checkpoint in {folder}. Give a run that has saved one, or copy it again. "
        "`vggd eval`, `vggd view` and --load-model need only a run's `model` folder."
    )


def path_of(folder: Path, step: int) -> Path:
    return folder / f"step-{step:09d}.ckpt"


def load(path: Path) -> dict[str, Any]:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, pickle.UnpicklingError):
        raise VggdError(f"{path} is not a whole checkpoint. Copy it again, or give another.") from None


def save(folder: Path, step: int, content: dict[str, Any]) -> None:
    """The temporary file lies beside the folder, because nerfstudio takes anything inside it for a checkpoint."""
    buffer = io.BytesIO()  # torch's own writer would hide a full disk behind an obscure error.
    torch.save(content, buffer)
    with atomic(path_of(folder, step), scratch=folder.parent) as temporary:
        temporary.write_bytes(buffer.getbuffer())


def prune(folder: Path, keep: int) -> None:
    for step, path in listed(folder).items():
        if step != keep:
            path.unlink()
