"""Settings to and from plain data: dicts, lists, text and numbers."""

from collections.abc import Iterator
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from vggd_ns.support.errors import VggdError

T = TypeVar("T")
Plain = dict[str, Any]


def to_plain(settings: object) -> Any:
    """With every field: msgspec alone would leave out those that `from_plain` left at their defaults."""
    whole = asdict(settings) if is_dataclass(settings) and not isinstance(settings, type) else settings
    return msgspec.json.decode(msgspec.json.encode(whole, enc_hook=str))


def from_plain(content: Plain, kind: type[T], source: object) -> T:
    """A missing setting takes its default, and an unknown one is an error. `source` names the file."""
    remedy = "Mend it, or copy it again from the run."
    try:
        settings = msgspec.convert(content, kind, dec_hook=lambda _, value: Path(value))
    except msgspec.ValidationError as error:
        raise VggdError(f"{source} is damaged: {error}. {remedy}") from None
    if unknown := next(_unknown_names(content, to_plain(settings)), None):
        raise VggdError(f"{source} has the unknown setting {unknown!r}. {remedy}")
    return settings


def _unknown_names(given: Plain, known: Plain) -> Iterator[str]:
    for name, value in given.items():
        if name not in known:
            yield name
        elif isinstance(value, dict) and isinstance(known[name], dict):
            yield from (f"{name}.{inner}" for inner in _unknown_names(value, known[name]))
