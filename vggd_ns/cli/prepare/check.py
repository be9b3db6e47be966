"""vggd check"""

import time
from pathlib import Path
from typing import Literal

import torch

from vggd_ns.data.config import DataConfig
from vggd_ns.data.dataset import Dataset
from vggd_ns.data.loading import TrainingBins
from vggd_ns.network import Vggd
from vggd_ns.rendering import require_gsplat
from vggd_ns.support.console import say
from vggd_ns.support.devices import choose_device
from vggd_ns.support.errors import VggdError
from vggd_ns.training.diagnostics import (
    MIN_AGREEMENT,
    MIN_CORRELATION,
    depth_correlation,
    peak_gigabytes,
    renderer_agreement,
)
from vggd_ns.training.learner import Learner
from vggd_ns.training.recipes import Recipe, lite


def run(
    data: Path,
    method: Literal["vggd", "vggd-lite"] = "vggd",
    weights: str | None = None,
    depth_reference: Literal["auto", "lidar", "metric3d", "none"] = "auto",
    resolution: tuple[int, int] | None = None,
    version: str | None = None,
    labels: Path | None = None,
    device: str | None = None,
) -> None:
    """Try the data, the renderer, the backbone and a training step, and say what the whole run would take.

    Args:
        data: The dataset's folder.
        method: The method to check.
        weights: The backbone's hub id or file, instead of the method's own.
        depth_reference: What supervises depth.
        resolution: Height and width. By default the method's own.
        version: The dataset's folder of tables, if it has several.
        labels: The --output of `vggd label`, if it was given one.
        device: cpu or cuda:N. By default a GPU, if there is one.
    """
    recipe, where = Recipe() if method == "vggd" else lite(), choose_device(device)
    recipe.network.backbone.weights = weights or recipe.network.backbone.weights
    dataset = Dataset(
        DataConfig(data, version, resolution, recipe.pixels, depth_reference=depth_reference, labels=labels)
    )
    print(dataset.describe(), flush=True)
    bins = TrainingBins(dataset.for_training(), recipe.augmentation, seed=0, workers=4)
    samples = bins.take(range(4))

    if where.type == "cuda":
        require_gsplat(where)
        decibels, gradient_error = renderer_agreement(where)
        print(
            f"gsplat against the CPU rasteriser: {decibels:.0f} dB, gradients within {gradient_error:.1e}", flush=True
        )
        if decibels < MIN_AGREEMENT or not gradient_error < 0.02:
            raise VggdError(
                "gsplat draws wrongly on this GPU. Delete ~/.cache/torch_extensions, so that it compiles anew."
            )
    else:
        print("No GPU: gsplat was not checked.", flush=True)

    network = Vggd.build(recipe.network, where)
    print(f"Backbone: {recipe.network.backbone.weights}, checksum {network.backbone.fingerprint}", flush=True)
    if recipe.network.backbone.kind == "vggt":
        correlation = depth_correlation(network, [bin.context for bin in samples])
        if correlation is None:
            print("No depth reference: VGGT's depth was not checked.", flush=True)
        elif not correlation >= MIN_CORRELATION:
            raise VggdError(
                f"VGGT's own depth has a correlation of {correlation:.2f} with {dataset.depth_reference}, under "
                f"{MIN_CORRELATION}. Check the weights, and the calibration with `vggd inspect --sheet`."
            )
        else:
            print(
                f"VGGT's own depth has a correlation of {correlation:.2f} with {dataset.depth_reference}.", flush=True
            )

    per_step, recipe.training.bins_per_step = recipe.training.bins_per_step, 1
    learner, seconds = Learner(network, recipe.training, recipe.loss, recipe.steps), 0.0
    for step, bin in enumerate(samples):  # The first steps also compile and tune.
        say(f"Training on {bin.name}")
        started = time.perf_counter()
        learner.step(step, [bin])
        if where.type == "cuda":
            torch.cuda.synchronize(where)
        seconds = time.perf_counter() - started
        if seconds > 120:
            break
    if learner.non_finite:
        raise VggdError(
            "A training step gave a loss or gradient that is not finite. Look at the data with `vggd inspect`."
        )
    name = torch.cuda.get_device_name(where) if where.type == "cuda" else "the CPU"
    print(f"On {name}, a bin takes {seconds:.2f} s and a step {seconds * per_step:.2f} s.")
    print(f"The peak memory is {peak_gigabytes(where):.1f} GB.")
    print(f"The full run of {recipe.steps:,} steps would take {seconds * per_step * recipe.steps / 3600:,.1f} hours.")
