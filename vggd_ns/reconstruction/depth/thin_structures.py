"""Region growing into the sky, where the network leaves twigs and the tops of poles."""

from dataclasses import dataclass, replace

import torch

from vggd_ns.reconstruction.inpainting import push_pull
from vggd_ns.reconstruction.maps import dilate, erode, low_pass
from vggd_ns.reconstruction.rgbd import SKY_DEPTH, RgbdFrame


@dataclass(frozen=True)
class ThinStructures:
    """A sky pixel that is darker than the open sky around it takes the depth of what it touches."""

    contrast: float = 0.04
    growth: int = 8
    """Pixels."""

    def __call__(self, frame: RgbdFrame, _: object = None) -> RgbdFrame:
        if not frame.photos:
            return frame
        disparity, brightness = frame.disparity, frame.colors.mean(1)
        open_sky = low_pass(push_pull(brightness, erode(disparity < 1 / SKY_DEPTH, 2)), 3)
        darker = open_sky - brightness > self.contrast
        for _ in range(self.growth):
            disparity = torch.where(darker & (disparity < 1 / SKY_DEPTH), dilate(disparity, 1), disparity)
        return replace(frame, disparity=disparity)
