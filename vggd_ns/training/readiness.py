"""What `vggd setup` and `vggd check` do, so that a long run does not fail at its start."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from vggd_ns.data.config import DataConfig
from vggd_ns.data.dataset import Dataset
from vggd_ns.data.loading import TrainingBins
from vggd_ns.geometry import Bin
from vggd_ns.metrics.perceptual import fetch_trunk
from vggd_ns.network import Vggd
from vggd_ns.network.backbones.loading import default_weights
from vggd_ns.network.backbones.published import fetch_backbone
from vggd_ns.rendering import require_gsplat
from vggd_ns.runs.model_folder import BUNDLED, find_model, read_model_config
from vggd_ns.support.console import say
from vggd_ns.support.errors import VggdError
from vggd_ns.training.diagnostics import MIN_CORRELATION, check_renderer, depth_correlation, peak_gigabytes
from vggd_ns.training.learner import Learner
from vggd_ns.training.recipes import Recipe

_BINS = 4
_SLOW_STEP_SECONDS = 120


def fetch_weights(recipe: Recipe) -> Iterator[tuple[str, Path]]:
    """What each file is for, and where it now lies. The small ones come first."""
    yield (
        "The bundled model's backbone",
        fetch_backbone(default_weights(read_model_config(find_model(BUNDLED)).network.backbone)),
    )
    yield "LPIPS's VGG-16", fetch_trunk()
    yield "The method's backbone", fetch_backbone(default_weights(recipe.network.backbone))


def check(recipe: Recipe, data: DataConfig, device: torch.device) -> Iterator[str]:
    """Findings, each as soon as it is known. What would spoil the run is an error."""
    dataset = Dataset(data)
    yield dataset.describe()
    bins = TrainingBins(dataset.for_training(), recipe.augmentation, seed=0, workers=_BINS).take(range(_BINS))

    require_gsplat(device)
    yield check_renderer(device) if device.type == "cuda" else "No GPU: gsplat was not checked."

    network = Vggd.build(recipe.network, device)
    yield f"Backbone: {recipe.network.backbone.weights}, checksum {network.backbone.fingerprint}"
    if recipe.network.backbone.kind == "vggt":
        yield _check_depth(network, bins, dataset.depth_reference)

    seconds = _seconds_a_bin(network, recipe, bins)
    step = seconds * recipe.training.bins_per_step
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    yield f"On {name}, a bin takes {seconds:.2f} s and a step {step:.2f} s."
    yield f"The peak memory is {peak_gigabytes(device):.1f} GB."
    yield f"The full run of {recipe.steps:,} steps would take {step * recipe.steps / 3600:,.1f} hours."


def _check_depth(network: Vggd, bins: Sequence[Bin], reference: str) -> str:
    correlation = depth_correlation(network, [bin.context for bin in bins])
    if correlation is None:
        return "No depth reference: VGGT's depth was not checked."
    finding = f"VGGT's own depth has a correlation of {correlation:.2f} with {reference}"
    if not correlation >= MIN_CORRELATION:
        raise VggdError(
            f"{finding}, under {MIN_CORRELATION}. Check the weights, and the calibration with `vggd inspect --sheet`."
        )
    return f"{finding}."


def _seconds_a_bin(network: Vggd, recipe: Recipe, bins: Sequence[Bin]) -> float:
    """Of the last step. On a GPU the first ones also compile and tune."""
    on_gpu = network.device.type == "cuda"
    learner = Learner(network, replace(recipe.training, bins_per_step=1), recipe.loss, recipe.steps)
    seconds = 0.0
    for step, bin in enumerate(bins):
        say(f"Training on {bin.name}")
        started = time.perf_counter()
        learner.step(step, [bin])
        if on_gpu:
            torch.cuda.synchronize(network.device)
        seconds = time.perf_counter() - started
        if seconds > _SLOW_STEP_SECONDS and not on_gpu:
            break
        if on_gpu and step == 0:  # Tuning tries kernels that need gigabytes of scratch memory.
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(network.device)
    if learner.non_finite:
        raise VggdError(
            "A training step gave a loss or gradient that is not finite. Look at the data with `vggd inspect`."
        )
    return seconds
