"""Tiny networks, and nerfstudio's commands called in this process, since each takes ten seconds to start."""

import json
import sys
from importlib import import_module
from pathlib import Path
from unittest import mock

import torch

from vggd_ns.data.config import DataConfig
from vggd_ns.data.dataset import Dataset
from vggd_ns.training.overrides import apply_settings
from vggd_ns.training.recipes import Recipe, lite

SIZE = (16, 32)
SMALL_HEADS = {
    "neck.level_widths": ["8", "8", "8", "8"],
    "neck.fused_width": "16",
    "pixel.widths": ["8", "16"],
    "pixel.key_strides": ["8", "2"],
    "pixel.heads": "2",
    "volume.grid": ["6", "8", "3"],
    "volume.width": "16",
    "volume.heads": "2",
    "volume.plane_anchors": "2",
}


def tiny_recipe(weights):
    """The paper's recipe for VGGT weights, the lite one for DINOv2's. Without LPIPS, which is slow."""
    recipe = Recipe() if "vggt" in weights.name else lite()
    apply_settings(recipe.network, SMALL_HEADS | {"backbone.weights": str(weights)}, Path("tests"))
    recipe.loss.lpips, recipe.training.bins_per_step = 0, 1
    return recipe


def open_data(root, size=SIZE, **settings):
    return Dataset(DataConfig(root, resolution=size, **settings))


def network_flags(weights):
    flags = ["--pipeline.model.network.backbone.weights", str(weights)]
    for name, value in SMALL_HEADS.items():
        flags += [f"--pipeline.model.network.{name.replace('_', '-')}", *([value] if isinstance(value, str) else value)]
    return flags


def train_flags(data, weights, outputs, steps, *extra):
    return [
        *("--data", str(data), "--output-dir", str(outputs), "--max-num-iterations", str(steps)),
        *("--pipeline.datamanager.resolution", *map(str, SIZE), "--pipeline.model.loss.lpips", "0"),
        *("--machine.device-type", "cpu", *network_flags(weights), *map(str, extra)),
    ]


def ns(command, *arguments):
    """Run ns-COMMAND through its own entry point."""
    from nerfstudio.configs.base_config import writer  # Imported first, the writer itself is caught in a cycle.

    writer.EVENT_WRITERS.clear()
    module = import_module(f"nerfstudio.scripts.{ {'export': 'exporter'}.get(command, command) }")
    with mock.patch.object(sys, "argv", [f"ns-{command}", *map(str, arguments)]):
        module.entrypoint()


def ns_train(data, weights, outputs, steps, *extra):
    """Returns the run's folder."""
    earlier = set(outputs.glob("*/*/*"))
    ns("train", "vggd" if "vggt" in weights.name else "vggd-lite", *train_flags(data, weights, outputs, steps, *extra))
    (run,) = set(outputs.glob("*/*/*")) - earlier
    return run


def ns_eval(run, output, *extra):
    ns("eval", "--load-config", run / "config.yml", "--output-path", output, *extra)
    return json.loads(output.read_text())["results"]


def vggd(*arguments):
    from vggd_ns.cli.main import main

    main([str(argument) for argument in arguments])


def scores_of(results):
    return {name: value for name, value in results.items() if name != "measured"}


def weights_of(run):
    from safetensors.torch import load_file

    return load_file(run / "model" / "model.safetensors")


def same_weights(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def edit_table(root, name, change):
    """`change` edits the list of rows in place, or returns a new one."""
    path = next(root.glob(f"*/{name}.json"))
    rows = json.loads(path.read_text())
    changed = change(rows)
    path.write_text(json.dumps(changed if isinstance(changed, list) else rows))
