"""Reading users' JSON, and writing so that nothing is lost."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from vggd_ns.support.errors import VggdError


def home() -> Path:
    """Where indexes and labels go, since a dataset may be read-only."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("VGGD_HOME") or cache / "vggd_ns")


def digest(*parts: object) -> str:
    """A short name that changes whenever one of the parts does."""
    return hashlib.sha256(json.dumps(parts, default=str, sort_keys=True).encode()).hexdigest()[:32]


@cache
def release() -> str:
    """A digest of the package's code. Unlike its version number, it also tells checkouts apart."""
    package = Path(__file__).parents[1]
    return digest([hashlib.sha256(path.read_bytes()).hexdigest() for path in sorted(package.rglob("*.py"))])[:12]


def stamp(path: Path) -> list[int]:
    """Numbers that change when a file is written, or a folder gains or loses a file. Empty if it is absent."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def read_json(path: Path) -> dict[str, Any]:
    """The object that a JSON file holds."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if found.setdefault(key, value) is not value:
                raise ValueError(f"the key {key!r} is given twice")
        return found

    try:
        content = json.loads(path.read_bytes(), object_pairs_hook=without_repeats)
    except OSError as error:
        raise VggdError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise VggdError(f"{path} is not valid JSON: {error}. Mend it, and save it as UTF-8.") from None
    if not isinstance(content, dict):
        raise VggdError(f"{path} must hold a JSON object, {{...}}, but holds a {type(content).__name__}.")
    return content


def read_versioned(path: Path, version: int) -> dict[str, Any]:
    """One of our own JSON files, whose `format` must be one that this release reads."""
    content = read_json(path)
    if content.get("format") != version:
        raise VggdError(
            f"{path} has the format {content.get('format')!r}; this release reads {version}. "
            "Check the path, or upgrade vggd_ns."
        )
    return content


def write_json(path: Path, content: object) -> None:
    with atomic(path) as temporary:
        temporary.write_text(json.dumps(content, indent=2, default=str, allow_nan=False) + "\n", encoding="utf-8")


@contextmanager
def atomic(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Yield a temporary name, and rename it to `path` once it is whole. `scratch` must be on the same disk."""
    temporary = (scratch or path.parent) / f".partial-{uuid.uuid4().hex[:12]}{path.suffix}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise VggdError(
            f"Cannot write {path}: {error.strerror or error}. Earlier files are untouched. "
            "Free some space or choose another folder."
        ) from None


def safe_name(text: str) -> str:
    """A name from a dataset as one harmless path component. Different texts give different names."""
    plain = re.sub(r"[^\w-]", "_", text)[:80]
    return plain if plain == text and text else f"{plain}-{digest(text)[:6]}"
