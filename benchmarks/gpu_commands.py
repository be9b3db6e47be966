"""The part of gpu.py's report that runs the commands that users type, each to its end, and times them.

python benchmarks/gpu_commands.py FOLDER --data pandaset

It needs no network: weights that are not in the cache are replaced by seeded ones, and the report says so.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import paper
import seeded

from vggd_ns import VggdError
from vggd_ns.metrics.perceptual import fetch_trunk
from vggd_ns.network.backbones.loading import BackboneConfig, default_weights
from vggd_ns.network.backbones.published import fetch_backbone
from vggd_ns.runs.model_folder import BUNDLED, find_model, read_model_config
from vggd_ns.support.errors import exit_on_user_error
from vggd_ns.synthetic import write_streets
from vggd_ns.training.overrides import flat_settings
from vggd_ns.training.recipes import Recipe

_MODULES = {"ns-train": "nerfstudio.scripts.train", "ns-eval": "nerfstudio.scripts.eval", "vggd": "vggd_ns.cli"}
_LINES_OF_A_FAILURE = 12


class Commands:
    def __init__(self, simulated: bool) -> None:
        self.launcher = [str(Path(__file__).with_name("simulated.py"))] if simulated else ["-m"]
        self.failures: list[str] = []

    def run(self, title: str, *arguments: object, writes: Path) -> bool:
        """Print a row of the table. `title` begins with the program, and the command must write `writes`."""
        program, *words = title.split()
        command = [sys.executable, *self.launcher, _MODULES[program], *words, *map(str, arguments)]
        started = time.perf_counter()
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        passed = result.returncode == 0 and writes.exists()
        print(f"| `{title}` | {f'{time.perf_counter() - started:.0f}' if passed else 'FAILED'} |", flush=True)
        if not passed:
            self.failures += [f"{title}:", *result.stdout.splitlines()[-_LINES_OF_A_FAILURE:]]
        for line in result.stdout.splitlines():
            if line.startswith("No CUDA graph"):
                self.failures.append(f"{title}: {line}")
        return passed


def _cached(config: BackboneConfig) -> Path | None:
    try:
        return fetch_backbone(default_weights(config))
    except VggdError:
        return None


def _small_flags() -> list[object]:
    usual = flat_settings(Recipe().network)
    flags: list[object] = ["--pipeline.datamanager.resolution", 16, 32, "--pipeline.model.loss.views", 2]
    for name, value in flat_settings(paper.recipe_of(small=True).network).items():
        if value != usual[name]:
            flags += [f"--pipeline.model.network.{name}", *(value if isinstance(value, tuple) else [value])]
    return [*flags, "--training.bins-per-step", 2]


def _train_and_score(commands: Commands, args: argparse.Namespace, weights: Path, work: Path) -> Path | None:
    """The run, if it was trained."""
    if find_spec("nerfstudio") is None:
        print("| `ns-train` and `ns-eval` | not run: nerfstudio is not installed |")
        return None
    run, scores = work / "drive" / "vggd" / "run", work / "ns-eval.json"
    flags = ["--data", args.data, "--output-dir", work, "--experiment-name", "drive", "--timestamp", "run"]
    flags += ["--pipeline.model.network.backbone.weights", weights, *(_small_flags() if args.small else [])]
    if not commands.run(f"ns-train vggd --max-num-iterations {args.steps}", *flags, writes=run / "model"):
        return None
    commands.run("ns-eval", "--load-config", run / "config.yml", "--output-path", scores, writes=scores)
    return run


@exit_on_user_error()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="for the commands' outputs")
    parser.add_argument("--data", type=Path, help="a real drive; by default a generated street")
    parser.add_argument("--small", action="store_true", help="a tiny network, and three steps instead of 20")
    parser.add_argument("--simulated", action="store_true", help="on the simulated GPU, whose times mean nothing")
    args = parser.parse_args()
    args.steps = 3 if args.small else 20
    work = args.folder / "commands"
    work.mkdir(parents=True)

    part = []
    if args.data is None:
        part = ["--scene", "street-0", "--cameras", "CAM_FRONT", "CAM_FRONT_LEFT"]
        print("The data is a generated street. Give --data for a real drive.")
        args.data = work / "street"
        write_streets(args.data, scenes=2, frames=6, size=(36, 64))
    weights = None if args.small else _cached(BackboneConfig())
    if weights is None:
        print("VGGT's weights are seeded.")
        weights = seeded.write(work / "vggt.safetensors", seeded.vggt_shapes(tiny=args.small))
    try:
        fetch_trunk()
    except VggdError:
        print("LPIPS's weights are seeded.")
        os.environ["VGGD_VGG16"] = str(seeded.write(work / "vgg.safetensors", seeded.vgg_shapes()))

    print("\n| Command | Seconds, start-up included |\n|---|---|")
    commands = Commands(args.simulated)
    run = _train_and_score(commands, args, weights, work)
    model = BUNDLED if _cached(read_model_config(find_model(BUNDLED)).network.backbone) else run
    if model is None:
        commands.failures.append("There is no model for the other commands. Run `vggd setup --method vggd-lite` first.")
    else:
        # A seeded backbone's depth is noise, against which any LiDAR would be refused.
        flags = ["--data", args.data, "--model", model, *([] if model == BUNDLED else ["--no-lidar"]), *part]
        commands.run("vggd reconstruct", *flags, "--output", work / "scene", writes=work / "scene" / "scene.ply")
        drive = [*flags, *(["--steps", 12] if args.small else []), "--output", work / "whole"]
        frames = "0:2" if args.small else ":"
        commands.run(f"vggd reconstruct --frames {frames}", *drive, writes=work / "whole" / "scene.vggd")
        commands.run("vggd replay --left 1", *flags, "--output", work / "replay", writes=work / "replay")
        scores = work / "eval.json"
        if commands.run("vggd eval", model, "--data", args.data, "--output-path", scores, writes=scores):
            name = "The bundled model" if model == BUNDLED else "The run"
            print(f"\n{name} scores {json.loads(scores.read_text())['results']['psnr_novel']:.2f} dB on novel views.")
    if commands.failures:
        raise VggdError("\n".join(commands.failures))


if __name__ == "__main__":
    main()
