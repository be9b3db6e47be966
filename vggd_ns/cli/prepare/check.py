"""vggd check"""

from pathlib import Path
from typing import Literal


def run(
    data: Path,
    method: Literal["vggd", "vggd-lite"] = "vggd",
    weights: str | None = None,
    depth_reference: Literal["auto", "lidar", "metric3d", "none"] = "auto",
    resolution: tuple[int, int] | None = None,
    version: str | None = None,
    labels: Path | None = None,
    device: str | None = None,
    compile: bool = False,
    attention: Literal["auto", "flash", "cudnn", "efficient"] = "auto",
    cameras: tuple[str, ...] = (),
    odd_rig: bool = False,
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
        compile: As ns-train's --training.compile.
        attention: As ns-train's --training.attention.
        cameras: The cameras to use, by name. By default all.
        odd_rig: Take the calibration as it is, though no ordinary vehicle would have it.
    """
    import torch

    from vggd_ns.data.config import DataConfig
    from vggd_ns.network.backbones.loading import default_weights
    from vggd_ns.support.devices import choose_device
    from vggd_ns.training.readiness import check
    from vggd_ns.training.recipes import METHODS

    torch.backends.cudnn.benchmark = True  # As ns-train sets it, so that the same kernels are timed.
    recipe = METHODS[method]()
    recipe.network.backbone.weights = weights or default_weights(recipe.network.backbone)
    recipe.training.compile = compile
    recipe.training.attention = attention
    config = DataConfig(
        data,
        version,
        resolution,
        recipe.pixels,
        depth_reference=depth_reference,
        labels=labels,
        cameras=cameras,
        odd_rig=odd_rig,
    )
    for finding in check(recipe, config, choose_device(device)):
        print(finding, flush=True)
