"""Train the bundled model, on one CPU core."""

import statistics
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
import tyro

from vggd_ns.data.config import DataConfig
from vggd_ns.data.dataset import Dataset
from vggd_ns.data.drives import open_drives
from vggd_ns.network import NetworkConfig, Vggd
from vggd_ns.runs.model_folder import ModelConfig, load_model, save_model
from vggd_ns.runs.training_scenes import TrainingScenes
from vggd_ns.support.console import say
from vggd_ns.support.errors import exit_on_user_error
from vggd_ns.support.outputs import exclusive
from vggd_ns.training.bundled.phases import Bfloat16Backbone, learn_depth, learn_heads
from vggd_ns.training.bundled.recipe import RESOLUTION, DepthPhase, HeadsPhase, for_real_roads, network_config
from vggd_ns.training.bundled.samples import Samples

_SAVE_EVERY = 250


def _build(config: NetworkConfig) -> Vggd:
    network = Vggd.build(config, torch.device("cpu"))
    network.backbone = Bfloat16Backbone(network.backbone)
    return network


def _saving_points(name: str, losses: Iterator[float], steps: int) -> Iterator[int]:
    recent = []
    for step, loss in enumerate(losses, start=1):
        recent.append(loss)
        if step % _SAVE_EVERY == 0 or step == steps:
            say(f"{name}: step {step:,} of {steps:,}, loss {statistics.fmean(recent):.4f}")
            recent.clear()
            yield step


def train(pandaset: Path, output: Path, depth: DepthPhase, heads: HeadsPhase) -> None:
    """Train the bundled model. Run again, it skips a phase that has ended.

    Args:
        pandaset: A PandaSet drive with LiDAR, in any layout that --data takes.
        output: The folder to write into: `depth` after the first phase, and `model` after the second.
    """
    dataset = Dataset(DataConfig(pandaset))
    real = dataset.for_training()
    network = _build(network_config())
    seen = [drive.segment for drive in open_drives(pandaset).values()]
    model_config = ModelConfig(
        network.config, network.backbone.fingerprint, RESOLUTION, 16 / 9, "lidar", trained_on=TrainingScenes(seen)
    )
    with exclusive(output):
        if not (output / "depth").exists():
            geometry = _build(replace(network.config, neck=replace(network.config.neck, appearance_path=False)))
            losses = learn_depth(geometry, Samples(real, dataset.aspect, depth.real_share), depth)
            for step in _saving_points("Depth", losses, depth.steps):
                network.neck.load_state_dict(geometry.neck.state_dict(), strict=False)
                save_model(output / ("depth" if step == depth.steps else "latest"), network, model_config, step)
        if not (output / "model").exists():
            first, _, done = load_model(output / "depth", network.device)
            network.load_state_dict(first.trained_state(), strict=False)
            losses = learn_heads(network, Samples(real, dataset.aspect, heads.real_share), heads)
            for step in _saving_points("Heads", losses, heads.steps):
                save_model(output / "latest", network, model_config, done + step)
            final = replace(model_config, network=for_real_roads(model_config.network))
            save_model(output / "model", network, final, done + heads.steps)
    say(f"The model is in {output / 'model'}")


if __name__ == "__main__":
    with exit_on_user_error():
        tyro.cli(train)
