"""One differentiable renderer: gsplat on CUDA, a compiled rasteriser with the same semantics on the CPU."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from torch import Tensor

from vggd_ns.geometry import Cameras, Gaussians
from vggd_ns.rendering.cuda.rasterise import rasterise_cuda, require_gsplat
from vggd_ns.support.errors import VggdError
from vggd_ns.support.transfers import upload_like

__all__ = ["Render", "joined_cameras", "render", "require_gsplat"]

NEAR = 0.2
"""Metres. The benchmark's renderer drops whatever is nearer."""
MAX_PIXELS = 2**28
_VIEWS_SHOWN = 12
_WIDTH_SHOWN = 1920


@dataclass(frozen=True, eq=False, repr=False)
class Render:
    rgb: Float[Tensor, "view 3 height width"]
    """Composited on black."""
    depth: Float[Tensor, "view height width"]
    """The weighted sum of camera z, not divided by alpha."""
    alpha: Float[Tensor, "view height width"]

    def __repr__(self) -> str:
        views, height, width = self.alpha.shape
        return f"Render({views} {'view' if views == 1 else 'views'} of {height} x {width} on {self.rgb.device})"

    def _repr_png_(self) -> bytes:
        """For notebooks: the first views' colours, three to a row."""
        from PIL import Image

        views = self.rgb[:_VIEWS_SHOWN].detach()
        columns = min(len(views), 3)
        if (shrink := math.ceil(columns * views.shape[3] / _WIDTH_SHOWN)) > 1:
            views = F.avg_pool2d(views, shrink, ceil_mode=True)
        views = F.pad(views, (0, 0, 0, 0, 0, 0, 0, -len(views) % columns))
        sheet = rearrange(views, "(row column) color y x -> (row y) (column x) color", column=columns)
        file = io.BytesIO()
        Image.fromarray((255 * sheet.nan_to_num().clamp(0, 1)).round().byte().cpu().numpy()).save(file, "PNG")
        return file.getvalue()


def render(gaussians: Gaussians, cameras: Cameras | Sequence[Cameras]) -> Render:
    """Draw Gaussians on their own device, each view in the exposure of the recorded cameras that are most like it.

    Differentiable in the Gaussians, and safe to call from any thread.
    """
    cameras = joined_cameras(cameras)
    drawn = _rasterise(gaussians, cameras)
    if gaussians.exposure is None:
        return drawn
    gains = upload_like(gaussians.exposure.gains_for(cameras), drawn.rgb)
    return replace(drawn, rgb=drawn.rgb * gains[..., None, None])


def joined_cameras(cameras: Cameras | Sequence[Cameras]) -> Cameras:
    """A caller's cameras as one batch that a render can hold."""
    parts = [cameras] if isinstance(cameras, Cameras) else cameras
    if not isinstance(parts, Sequence) or not parts or not all(isinstance(item, Cameras) for item in parts):
        raise VggdError("`cameras` must be a vggd_ns.Cameras, or a list of one or more.")
    if len(sizes := {camera.size for camera in parts}) > 1:
        raise VggdError(
            f"The cameras have the sizes {sorted(sizes)}, and a render holds one. "
            "Render each by itself, or give them one size with `resized`."
        )
    cameras = parts[0] if len(parts) == 1 else Cameras.cat(parts)
    if len(cameras) * cameras.height * cameras.width > MAX_PIXELS:
        raise VggdError(f"{cameras} are over the limit of {MAX_PIXELS:,} pixels a call. Render fewer at a time.")
    return cameras


def _rasterise(gaussians: Gaussians, cameras: Cameras) -> Render:
    cameras = cameras.shifted(-gaussians.origin) if gaussians.origin.any() else cameras
    gaussians = gaussians.map(Tensor.float)
    if gaussians.device.type == "cuda":
        with torch.autocast("cuda", enabled=False):
            return Render(*rasterise_cuda(gaussians, cameras, NEAR))
    if gaussians.device.type != "cpu":
        raise VggdError(f"There is no renderer for {gaussians.device}. Move the Gaussians to the CPU or to CUDA.")

    from vggd_ns.rendering.cpu.rasterise import rasterise_cpu  # numba takes a second to import

    return Render(*rasterise_cpu(gaussians, cameras.to("cpu"), NEAR))
