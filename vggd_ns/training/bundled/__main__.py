"""Train on from a model folder, on a GPU or a CPU."""

import statistics
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import torch
import tyro

from vggd_ns.runs.model_folder import WEIGHTS, checksum, find_model, load_model
from vggd_ns.runs.plain import to_plain
from vggd_ns.runs.training_scenes import TrainingScenes
from vggd_ns.support.console import say
from vggd_ns.support.devices import choose_device
from vggd_ns.support.errors import VggdError, exit_on_user_error
from vggd_ns.support.interrupts import exit_on_interrupt
from vggd_ns.support.outputs import exclusive
from vggd_ns.training.bundled.output import Output, with_depth_factor
from vggd_ns.training.bundled.phases import DepthTrainer, HeadsTrainer
from vggd_ns.training.bundled.recipe import Recipe
from vggd_ns.training.bundled.samples import Samples
from vggd_ns.training.overrides import flat_settings


def train(
    start: str,
    pandaset: Path,
    output: Path,
    recipe: Annotated[Recipe, tyro.conf.arg(name="")],
    device: str | None = None,
    workers: int | None = None,
    save_every: int = 250,
    depth_factor: float = 1.0,
) -> None:
    """Train a model's depth, and then its heads. The same command resumes from the last checkpoint.

    Args:
        start: The model to train on from: a model folder, a run, a hub id or `bundled`.
        pandaset: A PandaSet drive with LiDAR, in any layout that --data takes.
        output: The folder for `checkpoints` and `model`. Both are written at every save.
        device: cpu or cuda:N. By default a GPU if there is one.
        workers: Processes that generate samples. By default all cores but two beside a GPU, and none on a CPU.
        save_every: Steps between checkpoints.
        depth_factor: Multiplies the saved model's depth. Measure it on real drives afterwards, and run again with it.
    """
    recipe.check()
    if save_every < 1 or not depth_factor > 0 or (workers or 0) < 0:
        raise VggdError("--save-every and --depth-factor must be above 0, and --workers cannot be negative.")
    chosen = choose_device(device)
    if workers is None:
        workers = max(torch.get_num_threads() - 2, 0) if chosen.type == "cuda" else 0
    samples = Samples(pandaset, recipe)
    network, config, earlier_steps = load_model(find_model(start), chosen)
    config = replace(
        config,
        network=with_depth_factor(config.network, depth_factor),
        resolution=recipe.resolution,
        image_aspect=recipe.resolution[1] / recipe.resolution[0],
        depth_reference="lidar",
        trained_on=(config.trained_on or TrainingScenes(complete=False)).with_segments(samples.segments),
    )
    inputs = {
        "start": checksum(network.trained_state()),
        "pandaset": [to_plain(part) for part in samples.segments],
    }
    saved = Output(output, config, inputs | to_plain(flat_settings(recipe)))

    with exclusive(output):
        done, moments = saved.resume(network)
        phases = (("Depth", DepthTrainer, 0, recipe.depth), ("Heads", HeadsTrainer, recipe.depth.steps, recipe.heads))
        for name, kind, offset, phase in phases:
            first = done - offset
            if first >= phase.steps:
                continue
            trainer = kind(network, samples)
            if first:
                say(f"{name}: resuming after step {first:,}")
                trainer.optimizer.load_state_dict(trainer.optimizer.state_dict() | {"state": moments})
            losses = []
            for step, loss in enumerate(trainer.run(first, workers), first + 1):
                losses.append(loss)
                done = offset + step
                if step % save_every == 0 or step == phase.steps:
                    saved.save_checkpoint(done, network, trainer.optimizer)
                    saved.save_model(earlier_steps + done, network)
                    say(f"{name}: step {step:,} of {phase.steps:,}, loss {statistics.fmean(losses):.4f}")
                    losses.clear()
        saved.save_model(earlier_steps + done, network)
    say(f"The model is in {saved.model} ({(saved.model / WEIGHTS).stat().st_size / 1e6:.1f} MB)")


if __name__ == "__main__":
    with exit_on_user_error(), exit_on_interrupt():
        tyro.cli(train)
