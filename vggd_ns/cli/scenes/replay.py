"""vggd replay"""

import math
from pathlib import Path

from vggd_ns.data.config import DataConfig
from vggd_ns.data.dataset import open_tables
from vggd_ns.data.reader import FrameReader, find_masks
from vggd_ns.data.sources.transforms import read_transforms
from vggd_ns.export.replay.drive import OUTPUTS, Rig, replay
from vggd_ns.geometry.paths import motion
from vggd_ns.reconstruction.reconstructor import Reconstructor
from vggd_ns.rendering import require_gsplat
from vggd_ns.support.console import say
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import claim_output, refuse_existing, write_json


def run(
    model: str,
    data: Path,
    output: Path,
    scene: str | None = None,
    left: float = 0.0,
    up: float = 0.0,
    forward: float = 0.0,
    yaw: float = 0.0,
    rig: Path | None = None,
    version: str | None = None,
    masks: Path | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> None:
    """Re-render a drive, frame by frame, into a video and a dataset in nuScenes' layout.

    Args:
        model: A run, its config.yml, a model folder or a hub id.
        data: A dataset in nuScenes' layout.
        output: The folder to write into.
        scene: The drive. By default the first val scene.
        left: Metres to shift the rig to the left; negative is right.
        up: Metres to raise it.
        forward: Metres to shift it ahead.
        yaw: Degrees to turn it to the left.
        rig: Another rig's transforms.json. Its cameras' middle and heading are put at those of the recorded rig.
        version: The dataset's folder of tables, if it has several.
        masks: A folder of CHANNEL.png masks of the car's body.
        device: cpu or cuda:N. By default a GPU, if there is one.
        overwrite: Replace an earlier replay.
    """
    if not math.isfinite(left + up + forward + yaw):
        raise VggdError("The shift and the turn must be finite numbers.")
    drives = open_tables(DataConfig(data, version))
    drives.frames_of_scene(scene)
    if output.resolve() == drives.root.resolve():
        raise VggdError(f"{output} is the dataset that is being read. Choose another output.")
    if not (output / "replay.json").exists() and any((output / name).exists() for name in OUTPUTS):
        raise VggdError(f"{output} holds data that is not a replay, and is never replaced. Choose another output.")
    refuse_existing(output, OUTPUTS, overwrite)
    other, scene = rig and read_transforms(rig), scene or drives.default_scene
    reader = FrameReader(find_masks(drives.root, masks, drives.channels))
    reconstructor = Reconstructor.load(model, device)
    require_gsplat(reconstructor.network.device)
    target = Rig.of(other, math.prod(reconstructor.card.resolution)) if other else None

    claim_output(output, OUTPUTS, overwrite)
    settings = {"scene": scene, "left": left, "up": up, "forward": forward, "yaw": yaw, "rig": rig and rig.name}
    write_json(output / "replay.json", settings)
    results = replay(reconstructor, drives, scene, reader, output, motion(forward, left, up, yaw), target)
    write_json(output / "replay.json", settings | results)
    say(f"Wrote {results['frames']} frames of {scene} to {output}, and skipped {results['frames_skipped']}.")
