"""Scoring a drive's scene on frames that it was not made from."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.data.frames import Frame
from vggd_ns.metrics.perceptual import Lpips
from vggd_ns.metrics.scores import psnr, ssim
from vggd_ns.reconstruction.drive.scene import DriveScene
from vggd_ns.support.console import progress
from vggd_ns.support.transfers import upload

Image = Float[Tensor, "1 3 height width"]


def rendered_and_real(scene: DriveScene, frame: Frame) -> Iterator[tuple[Image, Image, Bool[Tensor, "1 height width"]]]:
    """Each camera at its own time, with its photo and its mask."""
    for shot, camera, pixels, mask in zip(frame.shots, frame.cameras, frame.images, frame.masks):
        valid = torch.ones(camera.size, dtype=torch.bool) if mask is None else mask
        photo = upload(pixels, scene.device)[None] / 255
        yield scene.render(camera, shot.timestamp / 1e6).rgb, photo, upload(valid, scene.device)[None]


@torch.no_grad()
def view_scores(image: Image, photo: Image, valid: Bool[Tensor, "1 height width"], lpips: Lpips) -> dict[str, float]:
    distance = lpips(image * valid[:, None], photo * valid[:, None])
    return {
        "psnr": float(psnr(image, photo, valid)),
        "ssim": float(ssim(image, photo, valid)),
        "lpips": float(distance),
    }


def held_out_scores(scene: DriveScene, frames: Sequence[Frame], lpips: Lpips) -> dict[str, dict[str, float]]:
    """The mean over all views, and over each camera's: at the files' size, and outside the masks."""
    rows: list[tuple[str, dict[str, float]]] = []
    for frame in progress(frames, "Scoring"):
        for name, (image, photo, valid) in zip(frame.names, rendered_and_real(scene, replace(frame))):
            rows.append((name, view_scores(image, photo, valid, lpips)))
    groups = {"mean": [row for _, row in rows]}
    groups |= {camera: [row for name, row in rows if name == camera] for camera in frames[0].names}
    return {group: {key: fmean(row[key] for row in found) for key in found[0]} for group, found in groups.items()}
