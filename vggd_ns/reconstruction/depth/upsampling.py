"""Joint bilateral upsampling of depth, so that its edges fall on the photo's."""

import math
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.reconstruction.maps import resize, resize_mask, slope, weighted_mode
from vggd_ns.reconstruction.rgbd import EDGE_STEP, RgbdFrame, near_edges


@dataclass(frozen=True)
class Upsampling:
    doublings: int = 2
    """At most. Finer than that, a photo says little more of where an edge lies."""
    photo_ratio: float = 5.0
    """After the first, doubling stops when the photos have no more than so many times the depth map's pixels."""
    radius: int = 2
    """Of the window, in coarse pixels."""
    color_scale: float = 0.06
    """A difference in colour of this lowers a weight by a factor of e."""
    foreground_bias: float = 1.3
    """The near side's vote counts so many times: background left on a pole shows less than pole left on a wall."""

    def __call__(self, frame: RgbdFrame, _: object = None) -> RgbdFrame:
        if not frame.photos:
            return frame
        largest = [max(sides) for sides in zip(*(photo.camera.size for photo in frame.photos))]
        for _ in range(self.doublings):
            height, width = (min(2 * side, most) for side, most in zip(frame.size, largest))
            if (height, width) != frame.size:
                frame = self._upsampled(frame, (height, width))
            if math.prod(largest) <= self.photo_ratio * height * width:
                break
        return frame

    def _upsampled(self, coarse: RgbdFrame, size: tuple[int, int]) -> RgbdFrame:
        colors = torch.stack([photo.colors_at(size) for photo in coarse.photos])
        valid = torch.stack([photo.valid_at(size) for photo in coarse.photos])
        edges = resize_mask(near_edges(coarse.disparity, coarse.focal), size).nonzero().unbind(1)
        disparity = resize(coarse.disparity, size).index_put(edges, self._at_edges(coarse, colors, *edges))
        return replace(coarse, cameras=coarse.cameras.resized(*size), disparity=disparity, colors=colors, valid=valid)

    def _at_edges(
        self,
        coarse: RgbdFrame,
        colors: Float[Tensor, "view 3 height width"],
        views: Tensor,
        rows: Tensor,
        columns: Tensor,
    ) -> Float[Tensor, " pixel"]:
        """The network blurs an edge into a ramp, which would show as a stretched sheet. Each pixel takes a side."""
        height, width = coarse.size
        y = (rows + 0.5) * (height / colors.shape[2])
        x = (columns + 0.5) * (width / colors.shape[3])
        steps = torch.arange(-self.radius, self.radius + 1, device=colors.device)[:, None]
        window_rows = (y.long() + steps).clamp(0, height - 1)[:, None]
        window_columns = (x.long() + steps).clamp(0, width - 1)[None]
        window = ((views * height + window_rows) * width + window_columns).flatten(0, 1)

        squared = ((window_rows + 0.5 - y).square() + (window_columns + 0.5 - x).square()).flatten(0, 1)
        costs = squared / (0.7 * self.radius**2)
        for fine, low in zip(colors.unbind(1), coarse.colors.unbind(1)):
            costs.add_(
                low.contiguous().take(window).sub_(fine[views, rows, columns]).abs_(), alpha=1 / 3 / self.color_scale
            )
        values, weights = coarse.disparity.take(window), costs.neg_().softmax(0)

        # Pixels on the ramp itself count for little.
        steepness = (slope(coarse.disparity, 1).abs() + slope(coarse.disparity, 2).abs()) * coarse.focal / EDGE_STEP
        weights = weights / (1 + steepness.square()).take(window)

        # The near and the far side vote, and the winner's mode is taken.
        near = values > (values * weights).sum(0) / weights.sum(0)
        near_wins = self.foreground_bias * (weights * near).sum(0) > (weights * ~near).sum(0)
        return weighted_mode(values, weights * (near == near_wins) + 1e-20, EDGE_STEP / coarse.focal.take(views))
