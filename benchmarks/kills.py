"""Kill a real ns-train run at random moments, resume it each time, and compare with a run that was left alone.

python benchmarks/kills.py --kills 20
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from safetensors.torch import load_file

from vggd_ns.synthetic import write_streets

NS_TRAIN = [sys.executable, "-m", "nerfstudio.scripts.train", "vggd-lite"]


def saved_steps(run: Path) -> int:
    return max((int(path.stem[5:]) + 1 for path in run.glob("nerfstudio_models/step-*.ckpt")), default=0)


def train_with_kills(flags: list[str], outputs: Path, kills: int, seed: int = 0) -> Path:
    """Each kill comes after a fresh checkpoint: every other one while the next is being written, the rest at random."""
    run, moments = outputs / "kills" / "vggd-lite" / str(kills), random.Random(seed)
    command = [*NS_TRAIN, *flags, "--output-dir", str(outputs), "--experiment-name", "kills", "--timestamp", str(kills)]
    for number in range(kills):
        before = saved_steps(run)
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and saved_steps(run) == before:
                time.sleep(0.01)
            time.sleep(moments.uniform(0, 0.3))
            while number % 2 and process.poll() is None and not any(run.glob(".partial-*")):
                time.sleep(0.0005)
            if process.poll() is not None:
                raise RuntimeError(f"The run ended by itself ({process.returncode}) before kill {number + 1}.")
            process.kill()
        print(
            f"Kill {number + 1}: {saved_steps(run)} steps saved, {len([*run.rglob('.partial-*')])} files half written"
        )
        command = [*NS_TRAIN, "--load-config", str(run / "config.yml")]
    subprocess.run(command, check=True, capture_output=True)
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    kills = parser.parse_args().kills
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_streets(folder / "street", scenes=2, frames=12, size=(72, 128))
        flags = ["--data", str(folder / "street"), "--pipeline.datamanager.resolution", "24", "40"]
        flags += ["--max-num-iterations", str(3 * kills + 5), "--steps-per-save", "1"]
        whole, killed = (
            load_file(train_with_kills(flags, folder, n) / "model" / "model.safetensors") for n in (0, kills)
        )
    different = [name for name in whole if not whole[name].equal(killed[name])]
    print(f"After {kills} kills, {len(different)} of {len(whole)} tensors differ from the uninterrupted run's.")
    raise SystemExit(bool(different))


if __name__ == "__main__":
    main()
