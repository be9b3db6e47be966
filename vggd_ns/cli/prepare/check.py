"""vggd check"""

from pathlib import Path
from typing import Literal

from vggd_ns.cli.flags import NO_FLAGS, DataFlags, Unprefixed


def run(
    data: Path,
    method: Literal["vggd", "vggd-lite"] = "vggd",
    weights: str | None = None,
    depth_reference: Literal["auto", "lidar", "metric3d", "none"] = "auto",
    resolution: tuple[int, int] | None = None,
    labels: Path | None = None,
    device: str | None = None,
    compile: bool = False,
    attention: Literal["auto", "flash", "cudnn", "efficient"] = "auto",
    source: Unprefixed[DataFlags] = NO_FLAGS,
) -> None:
    """Try the data, the renderer, the backbone and a training step, and say what the whole run would take.

    Args:
        data: The dataset's folder.
        method: The method to check.
        weights: The backbone's hub id or file, instead of the method's own.
        depth_reference: What supervises depth.
        resolution: Height and width. By default the method's own.
        labels: The --output of `vggd label`, if it was given one.
        device: cpu or cuda:N. By default a GPU, if there is one.
        compile: As ns-train's --training.compile.
        attention: As ns-train's --training.attention.
    """
    import torch

    from vggd_ns.network.backbones.loading import default_weights
    from vggd_ns.support.devices import choose_device
    from vggd_ns.training.readiness import check
    from vggd_ns.training.recipes import METHODS

    torch.backends.cudnn.benchmark = True  # As ns-train sets it, so that the same kernels are timed.
    recipe = METHODS[method]()
    recipe.network.backbone.weights = weights or default_weights(recipe.network.backbone)
    recipe.training.compile = compile
    recipe.training.attention = attention
    config = source.config(
        data, resolution=resolution, default_pixels=recipe.pixels, depth_reference=depth_reference, labels=labels
    )
    for finding in check(recipe, config, choose_device(device)):
        print(finding, flush=True)
