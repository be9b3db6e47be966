"""Unstructured lumigraph blending: the closer a photo's ray runs to the novel one, the more it counts.

So after a small move the reference view draws nearly all, and after a lane change the frames before and after draw
much. The current frame's other cameras draw only what the reference does not show: they may see the car's body there.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int64
from torch import Tensor

from vggd_ns.geometry import Cameras
from vggd_ns.geometry.projection import Projection
from vggd_ns.reconstruction.ibr.sources import Seams
from vggd_ns.reconstruction.rgbd import RgbdFrame
from vggd_ns.reconstruction.visibility import DepthTest, DepthTolerance
from vggd_ns.support.transfers import upload_like

Image = Float[Tensor, "3 height width"]

NO_VIEW = -1


@dataclass(frozen=True, eq=False)
class Samples:
    """The novel view's pixels that fall in one source view."""

    view: RgbdFrame
    pixels: Int64[Tensor, " inside"]
    projection: Projection
    test: DepthTest
    weights: Float[Tensor, " inside"]
    angles: Float[Tensor, " inside"]
    """Radians between its rays and the novel ones."""


@dataclass(frozen=True, eq=False)
class Blend:
    """In the exposure of the current frame's first camera."""

    colors: Image
    best_views: Int64[Tensor, "height width"]
    """The number of the source view with the greatest weight, or NO_VIEW."""
    best_colors: Image
    """That view's own, without its seam correction."""
    best_angles: Float[Tensor, "height width"]
    disagreement: Float[Tensor, "height width"]
    """How far the views' colours lie from the blend, on weighted average."""


@dataclass(frozen=True)
class Blending:
    power: float = 2.5
    """A weight is one over a penalty, in radians, to this power. The penalty starts as the angle between the rays."""
    reference_penalty: float = 0.002
    other_penalty: float = 0.015
    """For errors of calibration and of the car's pose."""
    resolution_penalty: float = 0.15
    """For each factor of e by which a photo would be magnified."""
    max_offset: float = 6.0
    """Tolerances behind a view's surface, from which it does not show a point."""
    front_offset: float = 4.0
    """So many tolerances before the surface count as one behind it."""
    edge_weight: float = 0.2
    """Of a pixel next to something nearer, whose colour may have spilt into it."""
    saturated: float = 0.95
    saturated_weight: float = 0.001
    """Of a white pixel in any view but the reference. In another exposure it would come out grey."""
    least_share: float = 0.03
    """Of the greatest weight. A view with less is left out."""

    def samples(
        self,
        camera: Cameras,
        disparity: Float[Tensor, "height width"],
        views: Sequence[RgbdFrame],
        current: int,
        tolerance: DepthTolerance,
    ) -> list[Samples]:
        """The first `current` views are the current frame's, and the very first is the reference."""
        pixels = disparity.flatten().nonzero()[:, 0]
        points = camera.unproject(1 / disparity[None].clamp(min=1e-6)).view(-1, 3)[pixels]
        offsets = points - upload_like(camera.positions, points)
        distances = offsets.norm(dim=1)
        magnification = disparity.take(pixels) * float(camera.focal.mean())
        found, in_reference = [], torch.zeros_like(distances, dtype=torch.bool)
        for number, view in enumerate(views):
            indices, projection, test = tolerance.test(view, points, camera)
            if number and not len(indices):
                found.append(Samples(view, indices, projection, test, distances[:0], distances[:0]))
                continue
            baseline = upload_like((view.cameras.positions - camera.positions)[0], points)
            along = offsets[indices] @ baseline / distances[indices]
            angle = torch.atan2((baseline.square().sum() - along.square()).relu().sqrt(), distances[indices] - along)
            blur = (magnification[indices] * projection.depth[0] / view.focal[0, 0]).log().relu()
            penalty = (
                angle + self.resolution_penalty * blur + (self.other_penalty if number else self.reference_penalty)
            )
            weights = self._soft_visibility(test) * penalty**-self.power
            if number == 0:
                in_reference[indices] = test.on_surface[0]
            else:
                saturated = projection.sample(view.darkest_channel, "nearest")[0] > self.saturated
                weights = torch.where(saturated, self.saturated_weight * weights, weights)
            if 0 < number < current:
                weights = weights * ~in_reference[indices]
            found.append(Samples(view, pixels[indices], projection, test, weights, angle))
        return found

    def _soft_visibility(self, test: DepthTest) -> Float[Tensor, " inside"]:
        offset = torch.maximum(test.behind, test.before / self.front_offset).relu()
        weights = (test.in_view & (offset < self.max_offset)) / (1 + offset.square().square())
        return torch.where(test.before < -1, self.edge_weight * weights, weights)[0]

    def blend(self, sources: Sequence[Samples], size: tuple[int, int], from_photos: bool, seams: Seams) -> Blend:
        """Colours come `from_photos`, or else from those at the size of the depth maps."""
        greatest = sources[0].weights.new_zeros(size[0] * size[1])
        for source in sources:
            greatest.scatter_reduce_(0, source.pixels, source.weights, "amax")
        total, best_angles, disagreement = greatest.new_zeros(3, len(greatest))
        best_views = torch.full_like(greatest, NO_VIEW, dtype=torch.long)
        summed, best_colors = greatest.new_zeros(2, 3, len(greatest))
        drawn = []
        for number, source in enumerate(sources):
            shares = source.weights / greatest[source.pixels].clamp(min=1e-30)
            used = (shares > self.least_share).nonzero()[:, 0]
            if len(used):
                pixels, shares, projection = source.pixels[used], shares[used], source.projection.select(used)
                colors = radiance_at(source.view, projection, from_photos)
                best = (shares == 1).nonzero()[:, 0]
                best_views[pixels[best]] = number
                best_colors[:, pixels[best]] = colors[:, best]
                best_angles[pixels[best]] = source.angles[used[best]]
                if source.view in seams:
                    colors = colors + projection.sample(seams[source.view])[0]
                total.index_add_(0, pixels, shares)
                summed.index_add_(1, pixels, colors * shares)
                drawn.append((pixels, shares, colors))
        total = total.clamp(min=1)
        mean = summed / total
        for pixels, shares, colors in drawn:
            disagreement.index_add_(0, pixels, shares * (colors - mean[:, pixels]).abs().amax(0))
        maps = (mean, best_views, best_colors, best_angles, disagreement / total)
        return Blend(*(values.unflatten(-1, size) for values in maps))


def radiance_at(view: RgbdFrame, projection: Projection, from_photo: bool) -> Float[Tensor, "3 point"]:
    colors = (
        projection.sample(view.photos[0].pixels[None], "bicubic") / 255
        if from_photo
        else projection.sample(view.colors)
    )
    return colors[0] / view.gains.T
