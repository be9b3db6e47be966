"""Novel views through a lens with distortion."""

from collections.abc import Callable

import torch

from vggd_ns.data.sensors.lens import NOWHERE, Lens
from vggd_ns.geometry import Cameras
from vggd_ns.geometry.projection import Projection
from vggd_ns.reconstruction.ibr.renderer import NovelView
from vggd_ns.support.transfers import upload_like

_MAX_WIDENING = 0.75
"""Of an image's side, at each border. A fisheye's rim would need a pinhole picture without end."""


def through_lens(draw: Callable[[Cameras], NovelView], camera: Cameras, lens: Lens | None) -> NovelView:
    """Draw a pinhole picture wide enough for all that a lens takes in, and distort it as the lens does."""
    if lens is None:
        return draw(camera)
    origins = torch.from_numpy(lens.origins(camera)) + 0.5
    sides = torch.tensor([camera.width, camera.height])
    reached = origins[origins[..., 0] > NOWHERE + 1]
    first = torch.maximum(reached.amin(0).floor() - 2, -_MAX_WIDENING * sides)
    spans = (torch.minimum(reached.amax(0).ceil() + 2, (1 + _MAX_WIDENING) * sides) - first).int()
    intrinsics = camera.intrinsics.clone()
    intrinsics[0, :2, 2] -= first
    wide = draw(camera.with_(intrinsics=intrinsics, height=int(spans[1]), width=int(spans[0])))

    grid = upload_like(2 * (origins - first) / spans - 1, wide.rgb)[None]
    projection = Projection(grid, torch.ones_like(grid[..., 0]))
    unseen = (projection.sample(wide.unseen[None], "nearest") > 0) | ~projection.inside
    depth = projection.sample(wide.depth[None], "nearest") * ~unseen
    return NovelView(projection.sample(wide.rgb[None], "bicubic")[0].clamp(0, 1), depth[0], unseen[0])
