"""Finding the tools that build gsplat: a CUDA toolkit that matches torch, g++, ninja and Python's headers."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

import torch

from vggd_ns.support.devices import Capability
from vggd_ns.support.errors import VggdError

_SYSTEM_FOLDER = Path("/usr/local")


@dataclass(frozen=True)
class Toolkit:
    home: Path
    version: str
    """Major and minor, as torch gives its own."""

    @property
    def nvcc(self) -> Path:
        return self.home / "bin" / "nvcc"

    def runtime(self) -> Path | None:
        """The CUDA runtime library, unless it lies where the linker looks anyway."""
        name = f"libcudart.so.{self.version.split('.')[0]}*"
        found = (path for folder in ("lib64", "lib", "targets/*/lib") for path in self.home.glob(f"{folder}/{name}"))
        return next(found, None)

    def headers(self) -> list[Path]:
        """Where conda's toolkit keeps what others have in include/."""
        if (self.home / "include" / "cuda_runtime_api.h").exists():
            return []
        return sorted(self.home.glob("targets/*/include"))

    def target_for(self, capability: Capability) -> Capability:
        """The newest architecture that this compiler knows and that runs on such a GPU."""
        listed = _output(self.nvcc, "--list-gpu-code")
        known = sorted(divmod(int(number), 10) for number in re.findall(r"sm_(\d+)\b", listed))
        fitting = [target for target in known if target[0] == capability[0] and target <= capability]
        if not fitting:
            raise VggdError(
                f"CUDA {self.version} cannot compile for the architecture {capability[0]}.{capability[1]}, only for "
                f"{', '.join(f'{major}.{minor}' for major, minor in known)}. "
                "Check --arch, or install a torch built for a CUDA that can."
            )
        return fitting[-1]


def find_toolkit() -> Toolkit:
    """One of torch's own CUDA version, or else of its major version."""
    wanted = str(torch.version.cuda)
    major = wanted.split(".")[0]
    found = [toolkit for nvcc in _compilers() if (toolkit := _describe(nvcc)) is not None]
    usable = [toolkit for toolkit in found if toolkit.version.split(".")[0] == major]
    if usable:
        return min(usable, key=lambda toolkit: toolkit.version != wanted)
    others = ", ".join(dict.fromkeys(f"{toolkit.version} in {toolkit.home}" for toolkit in found)) or "none"
    if int(major) >= 13:
        remedy = f"Run `pip install 'cuda-toolkit[nvcc,cccl]=={wanted}.*'`."
    else:  # Before CUDA 13, pip's wheels hold no nvcc.
        remedy = (
            f"Install the CUDA {wanted} toolkit and set CUDA_HOME to its folder, "
            "or install a compiled gsplat from https://docs.gsplat.studio/whl."
        )
    raise VggdError(f"Building gsplat needs a CUDA {major} compiler, as torch is {wanted}. Found: {others}. {remedy}")


def find_ninja() -> Path:
    """The venv's own serves even if the venv is not activated."""
    places = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    found = shutil.which("ninja", path=places) or _installed_file("ninja", "ninja")
    if found is None:
        raise VggdError("Building gsplat needs ninja. Run `pip install ninja`.")
    return Path(found)


def find_host_compiler() -> str:
    found = shutil.which(os.environ.get("CXX") or "g++")
    if found is None:
        raise VggdError(
            f"Building gsplat needs a C++ compiler, and there is no {os.environ.get('CXX') or 'g++'}. "
            "Install one (`apt install g++`), or name it in CXX."
        )
    return found


def require_python_headers() -> None:
    folder = Path(sysconfig.get_path("include", "posix_prefix"))
    if not (folder / "Python.h").is_file():
        package = f"python{sys.version_info.major}.{sys.version_info.minor}-dev"
        raise VggdError(f"Building gsplat needs Python.h, which is not in {folder}. Run `apt install {package}`.")


def _compilers() -> list[Path]:
    """In order of preference. pip's comes before the system's, since it is whole and torch's own."""
    named = [Path(home, "bin", "nvcc") for name in ("CUDA_HOME", "CUDA_PATH") if (home := os.environ.get(name))]
    others = (_installed_file("nvidia-cuda-nvcc", "nvcc"), shutil.which("nvcc"))
    return [*named, *(Path(path) for path in others if path), *sorted(_SYSTEM_FOLDER.glob("cuda*/bin/nvcc"))]


def _installed_file(package: str, name: str) -> Path | None:
    """A program that pip installed."""
    try:
        files = distribution(package).files or []
    except PackageNotFoundError:
        return None
    return next((Path(file.locate()) for file in files if file.parts[-2:] == ("bin", name)), None)


def _describe(nvcc: Path) -> Toolkit | None:
    """What is on PATH may be a link or a script, so the compiler is asked where it lives."""
    nvcc = nvcc.resolve()
    version = re.search(r"release (\d+\.\d+)", _output(nvcc, "--version"))
    if version is None:
        return None
    here = re.search(r"_HERE_=(.+)", _output(nvcc, "--dryrun", "-E", "-x", "cu", os.devnull))
    folder = Path(here[1].strip()) if here else nvcc.parent
    return Toolkit(folder.parent, version[1])


def _output(*command: str | Path) -> str:
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return result.stdout + result.stderr
