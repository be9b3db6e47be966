"""A user's own code, named in a setting as `module:name`."""

import re
from importlib import import_module
from typing import Any

from vggd_ns.support.errors import VggdError, suggest


def is_import_path(text: str) -> bool:
    return re.fullmatch(r"\w+(\.\w+)*:\w+", text) is not None


def import_named(path: str) -> Any:
    """This runs the module. An error inside it keeps its traceback."""
    if not is_import_path(path):
        raise VggdError(f"{path!r} is not an import path. Write it as module:name, such as my_package.parts:my_part.")
    module_name, name = path.split(":")
    try:
        module = import_module(module_name)
    except ModuleNotFoundError as error:
        raise VggdError(f"Cannot import {path}: {error}. Install it, or add its folder to PYTHONPATH.") from None
    if not hasattr(module, name):
        public = [other for other in vars(module) if not other.startswith("_")]
        raise VggdError(f"The module {module_name} has no {name!r}. {suggest(name, public)}")
    return getattr(module, name)
