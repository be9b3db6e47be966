"""The source views of a frame's novel views: its own cameras, and its temporal neighbours' without what moved."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from jaxtyping import Float
from torch import Tensor

from vggd_ns.data.records import Box
from vggd_ns.geometry import Cameras
from vggd_ns.geometry.exposure import view_distances
from vggd_ns.reconstruction.exposure import GainCompensation, seam_correction
from vggd_ns.reconstruction.motion import MotionMasks
from vggd_ns.reconstruction.rgbd import RgbdFrame
from vggd_ns.reconstruction.visibility import Overlaps

Seams = Mapping[RgbdFrame, Float[Tensor, "1 3 row column"]]
"""What to add to a view's radiance, so that it meets its frame's other cameras without a step."""

_MAX_SEAM = 0.15
"""A greater difference between two cameras is one of content, not of vignetting or glare."""


@dataclass(frozen=True, eq=False)
class SourceViews:
    """In the current frame's rig frame, with gains against its first camera."""

    frames: list[list[RgbdFrame]]
    """Single views by frame, the current one first."""
    moving: Sequence[Box] = ()
    """The current frame's boxes that are elsewhere in one of its neighbours."""
    seams: Seams = field(default_factory=dict)

    @staticmethod
    def of(
        current: RgbdFrame, neighbours: Sequence[RgbdFrame], motion: MotionMasks, exposure: GainCompensation | None
    ) -> "SourceViews":
        frames, moving = [current], {}
        for neighbour in neighbours:
            moving |= {box.track: box for box in motion.moved_boxes(current.boxes, neighbour.boxes)}
            moved = motion.moved_boxes(neighbour.boxes, current.boxes)
            static = ~motion.in_boxes(moved, neighbour.rig, neighbour.cameras, neighbour.disparity)
            aligned = replace(neighbour, valid=neighbour.valid & static).in_rig_frame(current.rig)
            frames.append(aligned if exposure is None else exposure.aligned_with(aligned, current))
        views, seams = [[frame[view] for view in range(len(frame))] for frame in frames], {}
        if exposure is not None:
            for frame, singles in zip(frames, views):
                small = frame.downsampled(exposure.pixels)
                seams |= dict(zip(singles, seam_correction(small, Overlaps.of(small), _MAX_SEAM).split(1)))
        return SourceViews(views, list(moving.values()), seams)

    def nearest_first(self, camera: Cameras) -> list[list[RgbdFrame]]:
        """Within each frame, the view that is most like a novel camera comes first."""
        return [sorted(views, key=lambda view: float(view_distances(camera, view.cameras))) for views in self.frames]
