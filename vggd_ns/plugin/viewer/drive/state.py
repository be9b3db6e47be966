"""What all browsers show of a drive."""

from dataclasses import replace

from vggd_ns.geometry.rotations import invert
from vggd_ns.plugin.viewer.drive.editor import Editor
from vggd_ns.reconstruction.drive.scene import DriveScene
from vggd_ns.reconstruction.drive.track import Track
from vggd_ns.simulation.route import Pose


class DriveState:
    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self.recording = editor.recorded.recording
        self.start_to_world = self.recording.path.poses[0]
        """The car's first pose. nerfstudio's cameras count from it, since their float32 cannot hold a map."""
        self.time = editor.recorded.span[0]
        self.selected: str | None = None
        self.dragged: Pose | None = None
        """The selected actor's pose in the world, while it is dragged. It becomes an edit when the drag rests."""

    def scene(self) -> DriveScene:
        scene = self.editor.scene()
        if self.dragged is None or self.selected is None or self.selected not in scene.actors:
            return scene
        held = replace(scene.actors[self.selected], track=Track.of({self.time: self.dragged}))
        return replace(scene, actors={**scene.actors, self.selected: held})

    def is_shown(self, track: str) -> bool:
        return track not in self.editor.hidden and self.editor.actors[track].track.covers(self.time)

    def car_to_start(self) -> Pose:
        return invert(self.start_to_world) @ self.recording.path.pose(self.time)

    def box_to_start(self, track: str) -> Pose:
        return invert(self.start_to_world) @ self.editor.actors[track].pose(self.time)
