"""Which pixels of a novel view were seen, and are likely to be wrong all the same."""

from dataclasses import dataclass

from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.reconstruction.ibr.blending import Blend
from vggd_ns.reconstruction.maps import box_blur, dilate, local_range, low_pass


@dataclass(frozen=True)
class DamageMask:
    """The risk of a wrong colour is a product: parallax, times the depth's uncertainty, times what a shift would cost.

    The numbers were chosen on generated streets 30 to 32, seen from 1 m higher.
    """

    threshold: float = 2.8e-4
    far_parallax: float = 0.04
    """Radians for each metre of the move, on top of the true parallax, since far depths are the least known."""
    least_stretch: float = 0.02
    most_stretch: float = 0.2
    """Shares of the disparity, by which it changes around a pixel. The move stretches or tears the pixel by that."""
    stretch_reach: int = 4
    """Pixels over which it is averaged."""
    least_disagreement: float = 0.005
    contrast_weight: float = 0.1
    """Where one photo draws all, none disagrees with it, and only its own contrast shows what a shift would cost."""

    def __call__(
        self, blend: Blend, disparity: Float[Tensor, "height width"], seen: Bool[Tensor, "height width"], move: float
    ) -> Bool[Tensor, "height width"]:
        """`move` is the distance to the reference view, in metres. A hole's border counts too."""
        parallax = blend.best_angles + self.far_parallax * move
        steps = (local_range(disparity) / disparity).clamp(max=self.most_stretch)
        stretch = box_blur(low_pass(box_blur(steps), self.stretch_reach)) + self.least_stretch
        contrast = local_range(blend.colors).amax(0)
        cost = box_blur(blend.disagreement) + self.contrast_weight * contrast + self.least_disagreement
        return seen & ((parallax * stretch * cost > self.threshold) | dilate(~seen, 1))
