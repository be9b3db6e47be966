"""Contact sheets: rows of labelled tiles."""

import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, UInt8
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from vggd_ns.geometry import Bin, Views
from vggd_ns.rendering import Render
from vggd_ns.support.files import atomic

Images = Float[Tensor, "view 3 height width"]
Picture = UInt8[np.ndarray, "height width 3"]

NEAREST, FARTHEST = 2.0, 200.0
"""Metres at the ends of the depth scale."""
_CAPTION = 14
_WIDEST_TILE = 640
_PAPER, _INK = (24, 24, 24), (235, 235, 235)


def to_pixels(images: Images) -> UInt8[np.ndarray, "view height width 3"]:
    return (255 * images.detach().clamp(0, 1)).round().byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()


def color_depth(depth: Float[Tensor, "view height width"]) -> Images:
    """One scale for every picture: red at 2 m to dark blue at 200 m, in even ratios. Black where there is none."""
    turbo = cv2.applyColorMap(np.arange(256, dtype=np.uint8)[:, None], cv2.COLORMAP_TURBO)
    palette = turbo.reshape(256, 3)[::-1, ::-1] / 255
    shade = (
        (255 * (depth.detach().clamp(NEAREST, FARTHEST) / NEAREST).log() / math.log(FARTHEST / NEAREST))
        .nan_to_num()
        .long()
    )
    return (torch.from_numpy(palette).to(depth)[shade] * (depth > 0)[..., None]).permute(0, 3, 1, 2)


def stack(rows: Sequence[tuple[str, Picture]]) -> Picture:
    """Pictures one below the other, each under its caption."""
    font = ImageFont.load_default()
    width = max(max(row.shape[1], math.ceil(font.getlength(caption)) + 6) for caption, row in rows)
    page = Image.new("RGB", (width, sum(len(row) + _CAPTION for _, row in rows)), _PAPER)
    top = 0
    for caption, row in rows:
        ImageDraw.Draw(page).text((3, top + 1), caption, _INK, font)
        if len(row):
            page.paste(Image.fromarray(row), (0, top + _CAPTION))
        top += len(row) + _CAPTION
    return np.array(page)


def sheet(rows: dict[str, Images]) -> Picture:
    return stack([(caption, np.hstack(list(to_pixels(images)))) for caption, images in rows.items()])


def save(picture: Picture, path: Path) -> None:
    with atomic(path) as temporary:
        Image.fromarray(picture).save(temporary)


def _frames(bin: Bin) -> dict[str, Views]:
    return {"start": bin.start, "centre": bin.context, "end": bin.end}


def lidar_sheet(bin: Bin) -> Picture:
    """A bin's images, with their LiDAR returns coloured by depth."""
    rows = {}
    for name, views in _frames(bin).items():
        rows[name] = views.images * (0.3 + 0.7 * views.valid()[:, None])
        if views.lidar is not None:
            rows[name] = torch.where(views.lidar[:, None] > 0, color_depth(views.lidar), rows[name])
    return sheet(rows)


def depth_scale(width: int) -> Picture:
    """The colours of `color_depth`, with their metres."""
    depths = NEAREST * (FARTHEST / NEAREST) ** torch.linspace(0, 1, width)
    bar = Image.new("RGB", (width, 8 + _CAPTION), _PAPER)
    bar.paste(Image.fromarray(to_pixels(color_depth(depths.expand(1, 8, width)))[0]))
    pen = ImageDraw.Draw(bar)
    for metres in (2, 5, 10, 20, 50, 100, 200) if width >= 250 else (2, 20, 200):
        label = str(metres)
        middle = width * math.log(metres / NEAREST, FARTHEST / NEAREST)
        left = min(max(middle - pen.textlength(label) / 2, 0), width - pen.textlength(label))
        pen.text((left, 9), label, fill=_INK)
    return np.array(bar)


def _tile_size(size: Sequence[int]) -> tuple[int, int]:
    height, width = size
    return (height, width) if width <= _WIDEST_TILE else (max(round(height * _WIDEST_TILE / width), 1), _WIDEST_TILE)


def _row(images: Images) -> Picture:
    tiles = F.adaptive_avg_pool2d(images, _tile_size(images.shape[-2:]))
    return np.hstack(list(to_pixels(tiles)))


def _returns_row(lidar: Float[Tensor, "view height width"]) -> Picture:
    """Each pixel of a smaller tile keeps the nearest of its returns, since a mean with the gaps would be no depth."""
    nearness = torch.where(lidar > 0, 1 / lidar, 0)
    pooled = F.adaptive_max_pool2d(nearness, _tile_size(lidar.shape[-2:]))
    assert isinstance(pooled, Tensor)
    return _row(color_depth(torch.where(pooled > 0, 1 / pooled, 0)))


def comparison_sheet(bin: Bin, drawn: Render, title: str = "", brief: bool = False) -> Picture:
    """Truth, render and depth of a bin's frames. A brief one has the end frame's pictures, and the centre's depth."""
    order: list[str] = ["start", "end", "centre"]
    rgb = dict(zip(order, drawn.rgb.chunk(3)))
    depth = dict(zip(order, drawn.depth.chunk(3)))
    rows = []
    for name, views in _frames(bin).items():
        if not brief or name == "end":
            rows.append((f"{name}: truth", _row(views.images)))
            rows.append((f"{name}: render", _row(rgb[name])))
        if not brief or name == "centre":
            rows.append((f"{name}: depth", _row(color_depth(depth[name]))))
        if name == "centre" and views.lidar is not None:
            rows.append(("centre: true depth (LiDAR)", _returns_row(views.lidar)))
    if brief:  # The centre comes before the end in time, but the pictures should lead.
        rows = rows[-2:] + rows[:-2]
    rows.append(("depth in metres", depth_scale(np.clip(rows[0][1].shape[1], 128, _WIDEST_TILE).item())))
    return stack([(title, np.zeros((0, 1, 3), np.uint8)), *rows] if title else rows)


def side_by_side(pictures: Sequence[Picture]) -> Picture:
    height = max(map(len, pictures))
    margins = [((0, height - len(picture)), (0, 8), (0, 0)) for picture in pictures]
    return np.hstack([np.pad(picture, margin, constant_values=_PAPER[0]) for picture, margin in zip(pictures, margins)])
