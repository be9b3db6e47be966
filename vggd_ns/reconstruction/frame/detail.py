"""Detail: from an RGB-D frame to surfels that are as sharp as its photos."""

from dataclasses import dataclass, replace
from numbers import Integral

import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.geometry import Gaussians
from vggd_ns.geometry.exposure import Exposure
from vggd_ns.geometry.projection import Projection
from vggd_ns.reconstruction.exposure import seam_correction
from vggd_ns.reconstruction.frame.colors import fitted_colors
from vggd_ns.reconstruction.frame.disocclusion import Disocclusion
from vggd_ns.reconstruction.frame.outpainting import Outpainting
from vggd_ns.reconstruction.frame.quadtree import Quadtree, threshold_for
from vggd_ns.reconstruction.frame.surfels import surfels
from vggd_ns.reconstruction.fusion import select_views
from vggd_ns.reconstruction.maps import dilate, resize, resize_mask
from vggd_ns.reconstruction.rgbd import EDGE_STEP, Photo, RgbdFrame
from vggd_ns.reconstruction.visibility import Overlaps
from vggd_ns.support.errors import VggdError
from vggd_ns.support.transfers import upload_like

DEFAULT_BUDGET = 2_000_000
_BUDGETS = (20_000, 50_000_000)
_SENSOR_ROWS = 720
"""A photo this high is taken to be uncropped. Its outermost rows are often dark, and would draw a line in the sky."""


def check_budget(budget: int) -> None:
    least, most = _BUDGETS
    if not isinstance(budget, Integral) or not least <= budget <= most:
        raise VggdError(f"The budget must be a whole number of Gaussians from {least:,} to {most:,}, not {budget!r}.")


@dataclass(frozen=True)
class Detail:
    coarse_pixels: int = 135_000
    """Of all views together, at which overlaps are found and holes inpainted."""
    focal_power: float = 3.0
    """How strongly the longer lens is preferred where cameras overlap."""
    first_camera_bias: float = 2.0
    """And the first camera, so that the view ahead is of one piece."""
    seam: int = 2
    """Coarse pixels by which a camera draws past its part, so that no crack opens."""
    max_seam_correction: float = 0.25
    pixel_scale: float = 0.3
    """Of a single pixel's Gaussian, which the renderer's low-pass filter widens."""
    cell_scale: float = 0.6
    """Of a larger cell's, in its sides."""
    far_side_change: float = 0.05
    """The most that a colour may change on the background side of an edge. More would leave a halo after a move."""
    iterations: tuple[int, int] = (4, 6)
    pixel_iterations: int = 40_000_000
    """The colour fit takes so many pixels times iterations, within the bounds of `iterations`."""
    disocclusion: Disocclusion = Disocclusion()
    outpainting: Outpainting = Outpainting()

    def __call__(self, frame: RgbdFrame, budget: int = DEFAULT_BUDGET) -> Gaussians:
        """At most `budget` Gaussians. Their colours are in the first camera's exposure, and they carry the others'."""
        coarse = frame.downsampled(self.coarse_pixels / len(frame))
        overlaps = Overlaps.of(coarse)
        correction = seam_correction(coarse, overlaps, self.max_seam_correction)
        selected = select_views(coarse, overlaps, self.focal_power, self.first_camera_bias)

        # What no camera saw takes about a tenth of the budget.
        balanced = replace(coarse, colors=(coarse.radiance + correction).relu())
        surroundings, backdrop = self.outpainting(balanced, budget)
        inpainted = Gaussians.cat([self.disocclusion(balanced, selected, budget), surroundings])
        inpainted = Gaussians.cat([self.disocclusion.pushed_back(inpainted, coarse), backdrop])

        trees = list(map(_quadtree, frame.photos, dilate(selected, self.seam)))
        threshold = threshold_for(trees, budget - len(inpainted))
        pixels = sum(photo.pixels[0].numel() for photo in frame.photos)
        iterations = min(max(self.pixel_iterations // pixels, self.iterations[0]), self.iterations[1])
        layers = [
            self._layer(frame[view], correction[view], tree, threshold, iterations) for view, tree in enumerate(trees)
        ]
        exposure = Exposure.of([photo.camera for photo in frame.photos], frame.gains)
        return replace(Gaussians.cat([*layers, inpainted]), exposure=exposure)

    def _layer(
        self,
        view: RgbdFrame,
        correction: Float[Tensor, "3 row column"],
        tree: Quadtree,
        threshold: float,
        iterations: int,
    ) -> Gaussians:
        """One camera's surfels, with their colours fitted to its photo."""
        (photo,), (gain,) = view.photos, view.gains
        target = photo.pixels / (255 * gain[:, None, None]) + resize(correction, photo.camera.size)
        if photo.camera.height >= _SENSOR_ROWS:
            target[:, 0], target[:, -1] = target[:, 1], target[:, -2]
        centres, sides = tree.leaves(threshold)
        photo_size, map_size = upload_like(torch.tensor([photo.camera.size[::-1], view.size[::-1]]), centres)
        cells = Projection((2 * centres / photo_size - 1)[None], sides[None])
        sizes = torch.where(sides == 1, self.pixel_scale, self.cell_scale * sides)[:, None]
        zoom, first = map_size / photo_size, torch.zeros(1, dtype=torch.long, device=centres.device)
        layer = surfels(view, first, centres * zoom, sizes * zoom, cells.sample(target[None])[0].T.contiguous())

        far_side = (dilate(view.disparity, 2) - view.disparity) * view.focal > 4 * EDGE_STEP
        max_change = torch.where(cells.sample(far_side, "nearest")[0] > 0, self.far_side_change, 1.0)
        brightest = (1 / gain).clamp(min=1)
        colors = fitted_colors(
            layer, photo.camera, target, tree.wanted[0].float(), iterations, brightest, max_change[:, None]
        )
        return replace(layer, colors=colors)


def _quadtree(photo: Photo, selected: Tensor) -> Quadtree:
    size = photo.camera.size
    return Quadtree.of(photo.colors_at(size), photo.valid_at(size) & resize_mask(selected, size))
