"""vggd export"""

import re
from dataclasses import replace
from pathlib import Path

from vggd_ns.cli.flags import NO_FLAGS, DataFlags, Unprefixed, parse_frames
from vggd_ns.support.console import say
from vggd_ns.support.errors import VggdError
from vggd_ns.support.manifests import Manifest
from vggd_ns.support.outputs import refuse_existing, replacing_tree

OUTPUTS = ["transforms.json", "points.ply", "images", "masks"]
_MARK = "vggd-export.json"
_PICTURE = r'"(images/[^"/]+_\d{6}\.(?:jpg|png)|masks/\d+x\d+-[0-9a-f]{8}\.png)"'
"""As transforms.json names the images and masks that an export writes."""


def run(
    data: Path,
    output: Path = Path("vggd-export"),
    scene: str | None = None,
    frames: str | None = None,
    model: str = "bundled",
    every: int = 1,
    hold_out: int = 8,
    max_points: int = 1_000_000,
    no_lidar: bool = False,
    source: Unprefixed[DataFlags] = NO_FLAGS,
    device: str | None = None,
    trust_code: bool = False,
    overwrite: bool = False,
) -> None:
    """Write a whole drive for splatfacto and nerfstudio's other methods: images, poses, masks and coloured points.

    Args:
        data: A dataset in any layout.
        output: The folder to write into.
        scene: The dataset's scene. By default its first val scene.
        frames: A part of the drive, A:B: from frame A up to, but without, frame B.
        model: What fills in the points where LiDAR does not reach: a run, a model folder or a hub id.
        every: Take every Nth frame.
        hold_out: One frame in this many is held out for scoring, with all its cameras.
        max_points: The most points in the cloud.
        no_lidar: Take all points from the model.
        device: cpu or cuda:N. By default a GPU, if there is one.
        trust_code: Let the model run a backbone, neck or head that it names by import path.
        overwrite: Replace an earlier export. Files that you have added or edited are kept.
    """
    if every < 1 or hold_out < 2 or max_points < 1000:
        raise VggdError("Give --every of 1 or more, --hold-out of 2 or more, and --max-points of 1,000 or more.")
    part = parse_frames(frames)
    manifest = Manifest(output, "export")
    is_an_export = (output / _MARK).exists() or manifest.is_pending()
    if not is_an_export and any((output / name).exists() for name in OUTPUTS):
        raise VggdError(
            f"{output} holds files that are not an export's, and are never replaced. Choose another output."
        )
    refuse_existing(output, OUTPUTS, overwrite)

    from vggd_ns.export.handoff import training_commands, write_drive
    from vggd_ns.reconstruction.drive_check import check_drive_lidar
    from vggd_ns.reconstruction.reconstructor import Reconstructor
    from vggd_ns.support.files import write_json

    drives = source.open(data)
    if drives.root.resolve() == output.resolve():
        raise VggdError(f"{output} is the dataset itself. Choose another output.")
    drive = drives.choose(scene).part(part)
    for note in drives.notes:
        say(note)
    reconstructor = Reconstructor.load(model, device, trust_code=trust_code)
    if no_lidar:
        drive = replace(drive, frame=lambda number, read=drive.frame: replace(read(number), sweep=None))
    elif note := check_drive_lidar(reconstructor, drive):
        say(note)
    with replacing_tree(manifest, OUTPUTS[0], _unrecorded, overwrite) as folder:
        summary = write_drive(drive, reconstructor, folder, every, hold_out, max_points)
        write_json(folder / _MARK, {"scene": drive.name, "drive_from_export": summary.to_world.tolist()})
    held = f"{summary.held_out:,} of them held out" if summary.held_out else "which are also scored: it is one frame"
    skipped = f" Skipped {summary.skipped:,} frames with a damaged file." if summary.skipped else ""
    say(
        f"Wrote {summary.images:,} images of {drive.name}, {held}, and {summary.measured:,} points from LiDAR and "
        f"{summary.guessed:,} from the model.{skipped} Train on them with one of:"
    )
    for command in training_commands(output, summary.extent):
        say(f"  {command}")


def _unrecorded(output: Path) -> list[str]:
    return [*re.findall(_PICTURE, (output / OUTPUTS[0]).read_text("utf-8", "replace")), *OUTPUTS[:2], _MARK]
