"""Compiling gsplat as one unit.

Each of its 24 files would spend most of a minute on torch's headers. Included in one file, they do so once.
The Python bindings, in ext.cpp, are for g++ alone.
"""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from vggd_ns.rendering.cuda import toolkit as tools
from vggd_ns.support.console import say
from vggd_ns.support.devices import Capability
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import atomic

MODULE = "vggd_gsplat"

_CLASHING_NAMES = ("call_kernel_with_dim", "rasterize_to_indices_in_range_kernel")
"""Several files define these for their own use."""
_LIGHT_HEADER = """\
#ifdef __CUDACC__
#include <ATen/Dispatch.h>
#include <torch/types.h>
#else
#include_next <torch/extension.h>
#endif
"""
"""Stands before torch/extension.h. The kernels need only tensors, and some releases of nvcc fail on pybind11."""
_COMPILE = "import json, sys; from torch.utils.cpp_extension import load; load(**json.loads(sys.argv[1]))"
"""For a process of its own, since torch reads CUDA_HOME only once."""
_SECONDS_BETWEEN_REPORTS = 30
_CAUSES = {
    r"unsupported (GNU|clang) version": "This CUDA does not take so new a compiler. Name an older one in CXX.",
    r"Killed|signal 9|[Oo]ut of memory|memory exhausted|bad_alloc": "It ran out of memory. It needs 3 GB.",
    r"No space left|Disk quota": "The disk is full. Free 1 GB, or set VGGD_HOME to another folder.",
    r"too old a version of GCC|c\+\+20.*(ignored|not supported)|unrecognized.*-std=": "The C++ compiler is too old "
    "for this torch. Name a newer one in CXX.",
}


def one_unit(sources: Path) -> str:
    lines = []
    for path in sorted(sources.glob("*.cu")):
        lines += [f"#define {name} {name}_of_{path.stem}" for name in _CLASHING_NAMES]
        lines.append(f'#include "{path.name}"')
        lines += [f"#undef {name}" for name in _CLASHING_NAMES]
    return "\n".join([*lines, ""])


def build(sources: Path, capabilities: Collection[Capability], library: Path) -> None:
    """Write `library`, whole or not at all, and build.log beside it."""
    toolkit = tools.find_toolkit()
    targets = sorted({toolkit.target_for(capability) for capability in capabilities})
    compiler = tools.find_host_compiler()
    tools.require_python_headers()
    # Of this machine alone, in case a shared disk has no locks.
    work = library.with_name(f"work-{socket.gethostname()}")
    environment = os.environ | {
        "CUDA_HOME": str(toolkit.home),
        "CXX": compiler,
        "CC": compiler,  # torch gives this to nvcc as the host's compiler.
        "PATH": os.pathsep.join([os.environ.get("PATH", os.defpath), str(tools.find_ninja().parent)]),
        "MAX_JOBS": "1",  # Together, the two files would need twice the memory.
        "TMPDIR": str(work),
    }
    log = library.with_name("build.log")
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    try:
        (work / "unit.cu").write_text(one_unit(sources))
        (work / "torch").mkdir()
        (work / "torch" / "extension.h").write_text(_LIGHT_HEADER)
        names = ", ".join(f"{major}.{minor}" for major, minor in targets)
        say(f"Building gsplat for {names} with CUDA {toolkit.version} from {toolkit.home}.")
        say(f"This happens once, and takes about 5 minutes and 3 GB. The log is {log}")
        arguments = _arguments(sources, targets, toolkit, work)
        status = _run([sys.executable, "-c", _COMPILE, json.dumps(arguments)], environment, work, log)
        if status:
            cause = explain(log.read_text(errors="replace") + ("Killed" if status == -signal.SIGKILL else ""))
            raise VggdError(f"gsplat did not build. {cause} The whole log is in {log}")
        with atomic(library) as temporary:
            shutil.copyfile(work / library.name, temporary)
    finally:
        shutil.rmtree(work, ignore_errors=True)


def _arguments(sources: Path, targets: list[Capability], toolkit: tools.Toolkit, work: Path) -> dict[str, object]:
    """For torch's `load`, with the kernels' flags of gsplat's own build. The host's code only launches them."""
    link_flags = []
    if (runtime := toolkit.runtime()) is not None:
        (work / "libcudart.so").symlink_to(runtime)  # pip's wheels lack this name, which the linker asks for.
        link_flags = ["-L.", f"-Wl,-rpath,'{runtime.parent}'"]
    codes = [f"-gencode=arch=compute_{major}{minor},code=sm_{major}{minor}" for major, minor in targets]
    headers = [work, sources, sources / "third_party" / "glm", *toolkit.headers()]
    return {
        "name": MODULE,
        "sources": [str(work / "unit.cu"), str(sources / "ext.cpp")],
        "extra_include_paths": [str(folder) for folder in headers],
        "extra_cuda_cflags": ["--use_fast_math", "-w", *codes],
        "extra_ldflags": link_flags,
        "build_directory": str(work),
        "verbose": True,
    }


def _run(command: list[str], environment: dict[str, str], work: Path, log: Path) -> int:
    started = time.monotonic()
    with log.open("w") as file:
        process = subprocess.Popen(
            command, env=environment, cwd=work, stdin=subprocess.DEVNULL, stdout=file, stderr=subprocess.STDOUT
        )
    try:
        while True:
            with suppress(subprocess.TimeoutExpired):
                return process.wait(_SECONDS_BETWEEN_REPORTS)
            minutes, seconds = divmod(round(time.monotonic() - started), 60)
            say(f"  {minutes}:{seconds:02} {_stage(work)}")
    finally:
        process.kill()


def _stage(work: Path) -> str:
    """nvcc prints nothing as it goes, but each of its stages leaves a file."""
    for pattern, stage in (
        ("unit.cuda.o", "compiling the bindings"),
        ("*.cubin", "compiling the host's code"),
        ("*.ptx", "assembling the kernels"),
        ("*.module_id", "compiling the kernels"),
    ):
        if any(work.glob(pattern)):
            return stage
    return "reading the sources"


def explain(log: str) -> str:
    """The cause of a failed build."""
    for pattern, cause in _CAUSES.items():
        if re.search(pattern, log):
            return cause
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    errors = [line for line in lines if re.search(r"\b(error|fatal)\s*:|cannot find", line, re.IGNORECASE)]
    return f"It says: {(errors or lines[-1:] or ['nothing'])[0][-300:]}"
