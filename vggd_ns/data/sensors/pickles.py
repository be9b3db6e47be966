"""Pickles of arrays and of pandas' tables, opened as data. No name in a file reaches the thing that it names."""

import gzip
import math
import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np

from vggd_ns.support.errors import BadFileError


class _Type:
    """Stands for a dtype. numpy would take a file's word for a type's flags, and read bytes as pointers."""

    def __init__(self, code: str, *_: Any) -> None:
        if not re.fullmatch(r"[biufOSU]\d+", code):
            raise pickle.UnpicklingError(f"it holds an array of {code!r}, which is not allowed")
        self.dtype = np.dtype("O" if code[0] == "O" else code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array(np.ndarray):
    def __setstate__(self, state: Any) -> None:
        version, shape, kind, by_columns, content = state
        if kind.dtype.hasobject and len(content) != math.prod(shape):
            raise pickle.UnpicklingError("an array has not the length that it claims")
        super().__setstate__((version, shape, kind.dtype, by_columns, content))


class _Inert:
    """Stands for an object or a function of pandas, and keeps what it was given."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _from_buffer(content: bytes, kind: _Type, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(content, kind.dtype).reshape(shape, order=order)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """Each stand-in is made anew, since a file can set attributes on whatever it is handed."""
        match re.sub(r"^numpy\._?core\.", "", module), name:
            case "numpy", "ndarray":
                return None
            case "numpy", "dtype":
                return type(name, (_Type,), {})
            case "multiarray", "_reconstruct":
                return lambda *_: _Array(0)
            case "multiarray", "scalar":
                return lambda kind, content: np.frombuffer(content, kind.dtype)[0]
            case "numeric", "_frombuffer":
                return lambda *arguments: _from_buffer(*arguments)
            case "_codecs", "encode":
                return lambda text, _: text.encode("latin1")
            case "builtins" | "__builtin__", "slice":
                return slice
        if module.startswith(("pandas.core.", "pandas._libs.")) or (module, name) in _PANDAS:
            return type(name, (_Inert,), {})
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not allowed")


_PANDAS = {("pandas", "DataFrame"), ("pandas", "Index"), ("pandas", "RangeIndex")}


def read_pickle(path: Path) -> Any:
    """Plain containers and arrays, from a .pkl or a .pkl.gz."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            return _Unpickler(file).load()
    except Exception as error:  # A damaged pickle can raise almost anything.
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise BadFileError(f"Cannot read {path}: {cause}. Take it again from the dataset's archive.") from None


def read_table(path: Path) -> dict[str, np.ndarray]:
    """The columns of a pickled DataFrame."""
    table = read_pickle(path)
    try:
        manager = table.state.get("_mgr") or table.state["_data"]
        if manager.state is None:  # From pandas 1.3 on.
            stored, axes = manager.arguments[:2]
            blocks = [block.arguments[:2] for block in stored]
        else:
            content = manager.state[3]["0.14.1"]
            axes = content["axes"]
            blocks = [(block["values"], block["mgr_locs"]) for block in content["blocks"]]
        names = axes[0].arguments[1]["data"]
        return {
            name: np.asarray(column)
            for values, places in blocks
            if isinstance(values, np.ndarray)
            for name, column in zip(names[places], values)
        }
    except (AttributeError, LookupError, TypeError, ValueError):
        raise BadFileError(
            f"{path} is not a table of plain columns. Take it again from the dataset's archive."
        ) from None
