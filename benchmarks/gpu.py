"""Everything that needs a GPU, in one report to paste into a bug report. It needs no network.

python benchmarks/gpu.py --data pandaset

It builds gsplat, runs the `gpu` tests, trains vggd-lite on the GPU beside the CPU, times the public calls at the
paper's size, and runs and times the commands that users type. Each part is a process of its own, so that the others go
on past a failure.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
_LINES_OF_A_FAILURE = 60
_OPTIONAL = ("tests", "curves", "timings", "commands", "compiled")


class Part:
    """It starts when it is made."""

    def __init__(self, title: str, arguments: list[str], folder: Path, **variables: str) -> None:
        self.title = title
        self.output = folder / f"{title}.out"
        self.errors = folder / f"{title}.err"
        self.started = time.time()
        paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONPATH": paths, "PYTHONUNBUFFERED": "1"} | variables
        print(f"{title} ...", file=sys.stderr, flush=True)
        with self.output.open("w") as output, self.errors.open("w") as errors:
            self.process = subprocess.Popen(
                [sys.executable, *arguments], stdout=output, stderr=errors, env=environment, start_new_session=True
            )

    def stop(self) -> None:
        """With the compilers that it has started."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def finish(self, deadline: float) -> tuple[bool, str]:
        """Whether it passed, and its section of the report."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(max(deadline - time.time(), 0))
        late = self.process.poll() is None
        self.stop()
        passed = self.process.returncode == 0
        verdict = "passed" if passed else "OUT OF TIME (raise --minutes)" if late else "FAILED"
        seconds = max(self.output.stat().st_mtime, self.errors.stat().st_mtime, self.started) - self.started
        text = self.output.read_text(errors="replace").strip()
        if not passed:
            last = self.errors.read_text(errors="replace").strip().splitlines()[-_LINES_OF_A_FAILURE:]
            text += "\n\n```\n" + "\n".join(last) + "\n```"
        return passed, f"## {self.title}: {verdict} ({seconds:.0f} s)\n\n{text}\n"


def run_all(args: argparse.Namespace, folder: Path) -> bool:
    deadline = time.time() + 60 * args.minutes
    started: list[Part] = []
    results: list[tuple[bool, str]] = []

    def start(title: str, arguments: list[str], **variables: str) -> Part:
        started.append(Part(title, arguments, folder, **variables))
        return started[-1]

    flags = [*(["--data", str(args.data)] if args.data else []), *(["--small"] if args.small else [])]

    def job(title: str, name: str, **variables: str) -> Part:
        script = str(ROOT / "benchmarks" / "gpu_parts.py")
        return start(title, [script, name, str(folder), "--steps", str(args.steps), *flags], **variables)

    def finish(part: Part, by: float = deadline) -> None:
        results.append(part.finish(by))
        report = "\n".join(["# vggd_ns on a GPU\n", *(section for _, section in results)])
        args.output.write_text(report.replace(str(Path.home()), "~"), encoding="utf-8")

    try:
        # These mostly need the CPU, and run side by side. Nothing is timed until they have ended.
        build = job("gsplat", "build")
        finish(job("Machine", "prepare"))
        threads = str(max(min((os.cpu_count() or 1) // 2, 8), 1))
        if "curves" in args.only:
            cpu_curve = job("vggd-lite on the CPU", "curve_on_cpu", CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS=threads)
        compiled = ("inference", "training") if "compiled" in args.only else ()
        compilers = [job(f"Compiling for {name}", f"compile_{name}") for name in compiled]
        finish(build)
        if "tests" in args.only:
            files = [str(ROOT / "tests" / name) for name in ("test_gpu.py", "test_gpu_graphs.py")]
            finish(start("Tests", ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *files]))
        if "curves" in args.only:
            finish(cpu_curve)
            finish(job("vggd-lite on the GPU", "curve"))
        for part in compilers:  # They leave the last third of the time to what is timed.
            finish(part, deadline - 20 * args.minutes)
        if "timings" in args.only:
            finish(job("Timings", "timings"))
        if "commands" in args.only:
            finish(start("Commands", [str(ROOT / "benchmarks" / "gpu_commands.py"), str(folder), *flags]))
        if "compiled" in args.only:
            finish(job("Timings with torch.compile", "compiled_timings"))
        if args.profile:
            finish(job("The costliest operations", "profile"))
    finally:
        for part in started:
            part.stop()
    return all(passed for passed, _ in results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, help="a real drive, in any layout; by default a generated street")
    parser.add_argument("--output", type=Path, default=Path("gpu-report.md"))
    parser.add_argument("--steps", type=int, default=300, help="of vggd-lite")
    parser.add_argument("--minutes", type=float, default=20, help="what has not ended by then is stopped")
    parser.add_argument("--only", nargs="+", choices=_OPTIONAL, default=_OPTIONAL, help="gsplat is always built")
    parser.add_argument("--profile", action="store_true", help="also list the costliest operations")
    parser.add_argument("--small", action="store_true", help="tiny networks, to try this script")
    args = parser.parse_args()
    if args.data is None and os.environ.get("VGGD_TEST_DATA"):
        args.data = Path(os.environ["VGGD_TEST_DATA"], "pandaset")
    with tempfile.TemporaryDirectory() as folder:
        passed = run_all(args, Path(folder))
    print(args.output.read_text(encoding="utf-8"))
    print(f"{'All passed' if passed else 'Some parts did not pass'}. The report is in {args.output}", file=sys.stderr)
    raise SystemExit(0 if passed else 1)


if __name__ == "__main__":
    main()
