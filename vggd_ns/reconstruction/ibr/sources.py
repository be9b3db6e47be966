"""The source views of a frame's novel views: its own cameras, and its temporal neighbours' without what moved."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from vggd_ns.data.records import Box
from vggd_ns.geometry import Cameras
from vggd_ns.geometry.exposure import view_distances
from vggd_ns.reconstruction.exposure import GainCompensation
from vggd_ns.reconstruction.motion import MotionMasks
from vggd_ns.reconstruction.rgbd import RgbdFrame


@dataclass(frozen=True, eq=False)
class SourceViews:
    """In the current frame's rig frame, with gains against its first camera."""

    frames: list[list[RgbdFrame]]
    """Single views by frame, the current one first."""
    moving: Sequence[Box] = ()
    """The current frame's boxes that are elsewhere in one of its neighbours."""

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
        return SourceViews([[frame[view] for view in range(len(frame))] for frame in frames], list(moving.values()))

    def nearest_first(self, camera: Cameras) -> list[list[RgbdFrame]]:
        """Within each frame, the view that is most like a novel camera comes first."""
        return [sorted(views, key=lambda view: float(view_distances(camera, view.cameras))) for views in self.frames]
