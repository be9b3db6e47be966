"""Train vggd-lite and score it on the val split, without nerfstudio. Prints one JSON line.

    python benchmarks/scores/quality.py --data kitti --resolution 96 320 --steps 1200 --ablation sw1

It runs the same steps on the same bins as ns-train, and adds the comparisons of docs/results.md that ns-eval lacks.
"""

import argparse
import json
import statistics
import time
from dataclasses import replace
from pathlib import Path

import torch

from vggd_ns.data.config import DataConfig
from vggd_ns.data.dataset import Bins, Dataset
from vggd_ns.data.loading import TrainingBins
from vggd_ns.evaluation.scoring import predict, score, summarise
from vggd_ns.metrics import scores as metrics
from vggd_ns.metrics.perceptual import Lpips
from vggd_ns.network import Vggd
from vggd_ns.pictures import sheets
from vggd_ns.rendering import render
from vggd_ns.support.devices import choose_device
from vggd_ns.training.learner import Learner
from vggd_ns.training.losses import ScaleWarmupConfig
from vggd_ns.training.overrides import Settings, apply_settings, read_settings
from vggd_ns.training.recipes import lite

CONFIGS = Path(__file__).parents[2] / "configs"


def ablation(name: str | None) -> Settings:
    """What an ablation changes in the model. All start from the paper's Scale Warmup, which vggd-lite never ends."""
    if name is None:
        return {}
    settings = read_settings(CONFIGS / f"ablation_{name}.yaml")
    papers = ScaleWarmupConfig()
    warmup = {"loss.scale_warmup.steps": str(papers.steps), "loss.scale_warmup.max_share": str(papers.max_share)}
    prefix = "pipeline.model."
    return warmup | {key.removeprefix(prefix): value for key, value in settings.items() if key.startswith(prefix)}


@torch.no_grad()
def evaluate(network: Vggd, bins: Bins, lpips: Lpips, every: int, picture: Path | None) -> dict[str, float]:
    scores = {}
    extras = []
    numbers = range(0, len(bins), every)
    for number in numbers:
        bin = bins.load(number).to(network.device)
        drawn = predict(network, bin)
        scores[number] = score(bin, drawn, lpips)
        if picture is not None and number == numbers[len(numbers) // 2]:
            sheets.save(sheets.comparison_sheet(bin, drawn), picture)
        scene = network(bin.context)
        start = bin.start
        parts = {"pixel": scene.pixel, "without_volume": replace(scene, volume=None).gaussians()}
        extra = {
            f"psnr_start_{name}": metrics.psnr(render(part, start.cameras).rgb, start.images, start.valid())
            for name, part in parts.items()
        }
        extra["lpips_novel_copy"] = lpips(bin.context.images.repeat(2, 1, 1, 1), bin.novel.images)
        extras.append({name: float(values.mean()) for name, values in extra.items()})
    return summarise(numbers, scores) | {name: statistics.fmean(own[name] for own in extras) for name in extras[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--splits", type=Path, help="another splits.json, to hold out a train drive")
    parser.add_argument("--resolution", type=int, nargs=2)
    parser.add_argument("--steps", type=int, default=1200)
    parser.add_argument("--seed", type=int, default=42)
    parser.add_argument("--ablation", help="full, sw1, sw2, sw3, nh1, nh2 or nh3")
    parser.add_argument("--every", type=int, default=1, help="score every Nth val bin")
    parser.add_argument("--picture", type=Path, help="draw one val bin here")
    parser.add_argument("--set", nargs="*", default=[], metavar="NAME=VALUE", help="such as loss.lpips_crop=32,64")
    args = parser.parse_args()

    recipe, device = lite(), choose_device()
    changes = {name: value.split(",") if "," in value else value for name, value in (s.split("=") for s in args.set)}
    apply_settings(recipe, ablation(args.ablation) | changes, Path("--set"))
    dataset = Dataset(
        DataConfig(args.data, resolution=args.resolution, default_pixels=recipe.pixels, splits=args.splits)
    )
    network = Vggd.build(recipe.network, device, args.seed)
    lpips = Lpips(device)
    learner = Learner(network, recipe.training, recipe.loss, args.steps, args.seed, lpips)
    bins = TrainingBins(dataset.for_training(), recipe.augmentation, args.seed, 1)
    draws = recipe.training.own_draws
    started = time.perf_counter()
    for step in range(args.steps):
        learner.step(step, bins.take(draws(step), draws(step + 1)))
    minutes = (time.perf_counter() - started) / 60
    results = evaluate(network, dataset.for_scoring(), lpips, args.every, args.picture) | {"minutes": minutes}
    label = {"ablation": args.ablation, "seed": args.seed, "steps": args.steps, "set": args.set}
    print(json.dumps(label | {name: round(value, 4) for name, value in results.items()}))


if __name__ == "__main__":
    main()
