"""Contact sheets: rows of labelled tiles."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from jaxtyping import Float, UInt8
from PIL import Image, ImageDraw
from torch import Tensor

from vggd_ns.geometry import Bin, Gaussians, Views
from vggd_ns.geometry.paths import birds_eye, motion
from vggd_ns.rendering import Render, render
from vggd_ns.support.files import atomic

Images = Float[Tensor, "view 3 height width"]
Picture = UInt8[np.ndarray, "height width 3"]

_CAPTION = 14


def to_pixels(images: Images) -> UInt8[np.ndarray, "view height width 3"]:
    return (255 * images.detach().clamp(0, 1)).round().byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()


def color_depth(depth: Float[Tensor, "view height width"]) -> Images:
    """One scale for every picture: red at 2 m to dark blue at 200 m, in even ratios. Black where there is none."""
    palette = cv2.applyColorMap(np.arange(256, dtype=np.uint8), cv2.COLORMAP_TURBO)[::-1, 0, ::-1] / 255
    shade = (255 * (depth.detach().clamp(2, 200) / 2).log10() / 2).nan_to_num().long()
    return (torch.from_numpy(palette).to(depth)[shade] * (depth > 0)[..., None]).permute(0, 3, 1, 2)


def stack(rows: Sequence[tuple[str, Picture]]) -> Picture:
    """Pictures one below the other, each under its caption."""
    size = (max(row.shape[1] for _, row in rows), sum(len(row) + _CAPTION for _, row in rows))
    page, top = Image.new("RGB", size, (24, 24, 24)), 0
    for caption, row in rows:
        ImageDraw.Draw(page).text((3, top + 1), caption, fill=(235, 235, 235))
        page.paste(Image.fromarray(row), (0, top + _CAPTION))
        top += len(row) + _CAPTION
    return np.array(page)


def sheet(rows: dict[str, Images]) -> Picture:
    return stack([(caption, np.hstack(list(to_pixels(images)))) for caption, images in rows.items()])


def save(picture: Picture, path: Path) -> None:
    with atomic(path) as temporary:
        Image.fromarray(picture).save(temporary)


def _frames(bin: Bin) -> dict[str, slice]:
    count = len(bin.context)
    return {"start": slice(count), "centre": slice(2 * count, None), "end": slice(count, 2 * count)}


def lidar_sheet(bin: Bin) -> Picture:
    """A bin's images, with their LiDAR returns coloured by depth."""
    images, lidar = bin.target.images * (0.3 + 0.7 * bin.target.kept()[:, None]), bin.target.lidar
    if lidar is not None:
        images = torch.where(lidar[:, None] > 0, color_depth(lidar), images)
    return sheet({name: images[views] for name, views in _frames(bin).items()})


def comparison_sheet(bin: Bin, drawn: Render) -> Picture:
    """Truth, render and rendered depth of each of a bin's three frames."""
    kinds = {"truth": bin.target.images, "render": drawn.rgb, "depth": color_depth(drawn.depth)}
    return sheet(
        {f"{name}: {kind}": maps[views] for name, views in _frames(bin).items() for kind, maps in kinds.items()}
    )


@torch.no_grad()
def preview_sheet(views: Views, gaussians: Gaussians) -> Picture:
    """A reconstruction's inputs, novel views and depth, beside a view from above. All in the rig frame."""
    rows = {"input": views.images}
    for caption, moved in (("1.5 m ahead", motion(forward=1.5)), ("1 m to the left", motion(left=1))):
        rows[caption] = render(gaussians, views.cameras.transformed(moved)).rgb
    rows["depth, 2 m (red) to 200 m (blue)"] = color_depth(render(gaussians, views.cameras).depth)
    left = sheet(rows)
    low = (gaussians.means[:, 2] < 2) & (gaussians.means.norm(dim=1) < 100)  # Treetops and the sky would hide the road.
    above = render(gaussians[low], birds_eye(len(left) - _CAPTION)).rgb
    return np.hstack([left, sheet({"from above, 50 m across": above})])
