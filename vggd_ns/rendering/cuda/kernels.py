"""gsplat's compiled module: the one that came with it, or else one that we built, or else a new build."""

import importlib.util
import re
import sys
import sysconfig
import threading
from collections.abc import Collection
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from filelock import FileLock, Timeout

from vggd_ns.rendering.cuda.build import MODULE, build
from vggd_ns.support.console import say
from vggd_ns.support.devices import Capability, usable_capabilities
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import digest, home

_BUILDS = "1.4."
"""The releases of gsplat whose sources are known to compile as one unit."""
_loading = threading.Lock()


def load_kernels(capabilities: Collection[Capability] | None = None) -> ModuleType:
    """Make gsplat ready, with a new build if need be. By default for the GPUs of this machine."""
    with _loading:
        module = _installed_module()
        if module is None:
            module = _import_library(find_or_build(capabilities or usable_capabilities()))
            _hand_to_gsplat(module)
        return module


class _BuildImporter(MetaPathFinder, Loader):
    """Answers gsplat's import of its compiled module with a finished build of ours."""

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if fullname != "gsplat.csrc" or not (capabilities := usable_capabilities()):
            return None
        library = _find(capabilities)
        return None if library is None else ModuleSpec(fullname, self, origin=str(library))

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _import_library(Path(str(spec.origin)))

    def exec_module(self, module: ModuleType) -> None:
        """`create_module` has run it."""


_IMPORTER = _BuildImporter()


def offer_builds() -> None:
    """Let any code that calls gsplat use the build of `vggd setup`, where gsplat would compile itself again.

    Nothing is looked for until gsplat's first kernel call, and a gsplat that was installed compiled comes first.
    """
    if _IMPORTER not in sys.meta_path:
        sys.meta_path.append(_IMPORTER)


def builds_folder() -> Path:
    """A build holds only for one gsplat, torch and Python, and machines that share a home may have several."""
    import gsplat

    python = sysconfig.get_config_var("SOABI")
    build_of_torch = digest(torch.version.git_version, torch.version.cuda, torch.compiled_with_cxx11_abi())[:8]
    return home() / "gsplat" / f"{gsplat.__version__}-torch{torch.__version__}-{build_of_torch}-{python}"


def find_or_build(capabilities: Collection[Capability]) -> Path:
    """A finished build is only ever read, so it needs no lock and may lie on a read-only disk."""
    import gsplat

    if (library := _find(capabilities)) is not None:
        return library
    if torch.version.cuda is None:
        raise VggdError(f"torch {torch.__version__} was built without CUDA. Install a CUDA build of it.")
    if not gsplat.__version__.startswith(_BUILDS) or sys.platform != "linux":
        raise VggdError(
            f"gsplat {gsplat.__version__} has no compiled module here, and only gsplat {_BUILDS}x on Linux is built "
            "for you. Install that, or a compiled gsplat from https://docs.gsplat.studio/whl."
        )
    folder = builds_folder() / "-".join(f"sm{major}{minor}" for major, minor in sorted(set(capabilities)))
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / "lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        say(f"Waiting for another process, which is building gsplat in {folder}")
        lock.acquire()
    try:
        library = folder / f"{MODULE}.so"
        if not library.exists():
            build(Path(gsplat.__file__).parent / "cuda" / "csrc", capabilities, library)
        return library
    finally:
        lock.release()


def _find(capabilities: Collection[Capability]) -> Path | None:
    """A build for all these GPUs. Code for 8.0 also runs on 8.6."""
    for library in sorted(builds_folder().glob(f"*/{MODULE}.so"), reverse=True):
        built = [divmod(int(number), 10) for number in re.findall(r"sm(\d+)", library.parent.name)]
        if all(any(code[0] == gpu[0] and code <= gpu for code in built) for gpu in capabilities):
            return library
    return None


def _installed_module() -> ModuleType | None:
    """What gsplat already uses in this process, or what was compiled when it was installed."""
    in_use = getattr(sys.modules.get("gsplat.cuda._backend"), "_C", None)
    if in_use is not None:
        return in_use
    try:
        return import_module("gsplat.csrc")
    except ImportError as error:
        if not isinstance(error, ModuleNotFoundError):
            say(f"gsplat's own compiled module does not fit this torch ({error}). Using a build of ours.")
        return None


def _import_library(library: Path) -> ModuleType:
    specification: Any = importlib.util.spec_from_file_location(MODULE, library)
    try:
        module = importlib.util.module_from_spec(specification)
        specification.loader.exec_module(module)
    except ImportError as error:
        raise VggdError(
            f"The build of gsplat does not load on this machine: {error}. "
            f"Delete {library.parent}, and run `vggd setup` here."
        ) from None
    return module


def _hand_to_gsplat(module: ModuleType) -> None:
    """gsplat looks for `gsplat.csrc` at its first kernel call, before it thinks of compiling."""
    gsplat: Any = import_module("gsplat")
    sys.modules["gsplat.csrc"] = gsplat.csrc = module
    backend: Any = sys.modules.get("gsplat.cuda._backend")
    if backend is not None:  # It has looked already, and found no compiler.
        backend._C = module
