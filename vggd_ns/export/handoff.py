"""A whole drive as a transforms.json, for nerfstudio's own methods."""

import shlex
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from PIL import Image
from torch import Tensor

from vggd_ns.data.containers.members import read_bytes
from vggd_ns.data.frames import Drive, Frame
from vggd_ns.data.records import Box
from vggd_ns.data.sensors.images import open_image
from vggd_ns.export.cloud import Cloud
from vggd_ns.formats.ply import write_points
from vggd_ns.geometry import RigFrame
from vggd_ns.geometry.paths import OPENGL_FLIP
from vggd_ns.reconstruction.drive.frames import readable
from vggd_ns.reconstruction.drive.planning import held_out_frames
from vggd_ns.reconstruction.maps import resize_mask
from vggd_ns.reconstruction.motion import Mask, MotionMasks
from vggd_ns.reconstruction.reconstructor import Reconstructor
from vggd_ns.support.console import progress
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import safe_name, write_json

_NEAR_PLANE = 0.5
"""Metres. Nothing nearer to a car's camera is part of the scene."""
_NERFACTO_NEAR, _SPLATFACTO_NEAR = 0.05, 0.01
"""nerfstudio's near planes, in its own units. Splatfacto's is fixed."""


@dataclass(frozen=True)
class Summary:
    images: int
    held_out: int
    measured: int
    guessed: int
    skipped: int
    """Frames with a damaged file."""
    extent: float
    """The metres that nerfstudio scales to 1: how far the cameras reach from their mean, along any axis."""
    to_world: Float[Tensor, "4 4"]
    """From the export's coordinates to the dataset's."""


def _write_image(frame: Frame, view: int, folder: Path, stem: str) -> str:
    """A photo that nerfstudio reads as we do is copied, and loses nothing."""
    shot = frame.shots[view]
    with open_image(shot.path) as image:
        plain = image.mode == "RGB" and shot.lens is None and image.size[::-1] == frame.cameras[view].size
        suffix = {"JPEG": ".jpg", "PNG": ".png"}.get(image.format or "") if plain else None
    name = f"images/{stem}{suffix or '.jpg'}"
    if suffix:
        (folder / name).write_bytes(read_bytes(shot.path))
    else:
        Image.fromarray(frame.images[view].permute(1, 2, 0).numpy()).save(folder / name, quality=97, subsampling=0)
    return name


def _write_mask(mask: np.ndarray, folder: Path) -> str:
    """Images with the same mask share its file."""
    height, width = mask.shape
    name = f"masks/{height}x{width}-{zlib.crc32(np.packbits(mask).tobytes()):08x}.png"
    if not (folder / name).exists():
        (folder / "masks").mkdir(exist_ok=True)
        Image.fromarray(mask.astype(np.uint8) * 255).save(folder / name)
    return name


def _static_masks(
    frame: Frame, moving: Sequence[Box], moved: Sequence[Mask], motion: MotionMasks
) -> list[Tensor | None]:
    """The frame's masks, which are also false around the `moving` boxes and where something `moved`."""
    rig, masks = frame.rig_frame(), []
    for view, (camera, mask) in enumerate(zip(frame.cameras, frame.masks)):
        hidden = motion.in_boxes(moving, rig, rig.from_world(camera), torch.zeros(1, *camera.size))[0]
        if moved:
            hidden |= resize_mask(moved[view], camera.size)
        if hidden.any():
            mask = ~hidden if mask is None else mask & ~hidden
        masks.append(mask)
    return masks


def _write_frame(
    frame: Frame, masks: Sequence[Tensor | None], number: int, world: RigFrame, folder: Path
) -> list[dict[str, Any]]:
    entries = []
    for view, (name, camera, mask) in enumerate(zip(frame.names, frame.cameras, masks)):
        (fx, fy), (cx, cy) = camera.focal[0].tolist(), camera.principal_point[0].tolist()
        entry = {
            "file_path": _write_image(frame, view, folder, f"{safe_name(name)}_{number:06d}"),
            "transform_matrix": (world.from_world(camera).camera_to_world[0] @ OPENGL_FLIP).tolist(),
            "fl_x": fx,
            "fl_y": fy,
            "cx": cx,
            "cy": cy,
            "w": camera.width,
            "h": camera.height,
        }
        entries.append(entry if mask is None else entry | {"mask_path": _write_mask(mask.numpy(), folder)})
    return entries


def write_drive(
    drive: Drive, reconstructor: Reconstructor, folder: Path, every: int, hold_out: int, max_points: int
) -> Summary:
    """Everything is in the first frame's rig frame, since nerfstudio's float32 cannot hold map coordinates.

    Held-out frames give the cloud nothing. In the others, what moves is masked.
    """
    numbers = range(0, len(drive), every)
    held_out = {numbers[place] for place in held_out_frames(len(numbers), hold_out)}
    world = drive[0].rig_frame()
    cloud = Cloud(reconstructor, world, max_points)
    (folder / "images").mkdir()
    motion = reconstructor.config.renderer.motion
    frames = {number: drive[number] for number in numbers}
    scored = [number for number in numbers if number in held_out and readable([frames[number]], lidar=False)]
    learned = [number for number in numbers if number not in held_out and readable([frames[number]], lidar=True)]
    if not learned or (held_out and not scored):
        kind = "held-out" if learned else "training"
        raise VggdError(f"No {kind} frame of {drive.name} can be read. Mend the files named above.")

    boxes = {number: frames[number].read_boxes() for number in learned}
    tracks = motion.moving_tracks(chain.from_iterable(boxes.values()))
    needs_masks = len(learned) > 1 and not any(boxes.values())
    found = reconstructor.preparation().motion_masks([frames[n] for n in learned]) if needs_masks else repeat(())
    train, val = [], []
    for number, moved in progress(zip(learned, found), "Exporting", len(learned)):
        frame, moving = drive[number], [box for box in boxes[number] if box.track in tracks]
        cloud.add(frame, moving, moved)
        train += _write_frame(frame, _static_masks(frame, moving, moved, motion), drive.start + number, world, folder)
    for number in scored:
        frame = drive[number]
        val += _write_frame(frame, frame.masks, drive.start + number, world, folder)
    skipped = len(numbers) - len(learned) - len(scored)

    entries = train + val
    if any("mask_path" in entry for entry in entries):  # nerfstudio takes masks for all images or for none.
        whole = {(entry["h"], entry["w"]) for entry in entries if "mask_path" not in entry}
        names = {size: _write_mask(np.ones(size, bool), folder) for size in whole}
        entries = [{"mask_path": names.get((entry["h"], entry["w"]))} | entry for entry in entries]
    points = cloud.points()
    write_points(folder / "points.ply", points.positions, points.colors)
    tested = [entry["file_path"] for entry in val or train]
    transforms = {
        "camera_model": "OPENCV",
        "orientation_override": "none",
        "ply_file_path": "points.ply",
        "train_filenames": [entry["file_path"] for entry in train],
        "val_filenames": tested,
        "test_filenames": tested,
        "frames": entries,
    }
    write_json(folder / "transforms.json", transforms)
    measured = int(points.measured.sum())
    positions = np.array([entry["transform_matrix"] for entry in entries])[:, :3, 3]
    extent = float(np.abs(positions - positions.mean(0)).max())
    return Summary(len(entries), len(val), measured, len(points) - measured, skipped, extent, world.rig_to_world)


def training_commands(folder: Path, extent: float) -> list[str]:
    """nerfstudio scales a drive to fit a unit cube, so on a long one its default near planes lie metres ahead."""
    data = ["--data", str(folder)]
    splatfacto, nerfacto = ["ns-train", "splatfacto", *data], ["ns-train", "nerfacto", *data]
    if _SPLATFACTO_NEAR * extent > _NEAR_PLANE:
        splatfacto += ["nerfstudio-data", "--scale-factor", f"{_SPLATFACTO_NEAR * extent / _NEAR_PLANE:.3g}"]
    if _NERFACTO_NEAR * extent > _NEAR_PLANE:
        nerfacto += ["--pipeline.model.near-plane", f"{_NEAR_PLANE / extent:.3g}"]
    return [shlex.join(splatfacto), shlex.join(nerfacto)]
