"""What a simulated replay is asked for, and its checks, which need no scene."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from vggd_ns.data.frames import Drive
from vggd_ns.export.replay.plan import Settings
from vggd_ns.reconstruction.drive.actor import Actor
from vggd_ns.reconstruction.drive.recording import Recording
from vggd_ns.reconstruction.drive.scene import DriveScene
from vggd_ns.simulation.edits import Edits
from vggd_ns.simulation.lidar.sensor import Lidar
from vggd_ns.simulation.route import Route
from vggd_ns.simulation.simulator import check_pose
from vggd_ns.simulation.trajectory import Trajectory, Waypoint
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import digest
from vggd_ns.support.manifests import checksum


@dataclass(frozen=True)
class Scenario:
    trajectory: Trajectory | None
    """By default the recorded one."""
    edits: Edits
    lidar: Lidar
    steps: int | None
    """Of the scene's refinement."""
    saved_scene: Path | None
    """The drive's scene, if it has been built already."""
    files: tuple[Path | None, Path | None]
    """Of the trajectory and the edits, for messages."""

    @staticmethod
    def read(
        trajectory: Path | None,
        edits: Path | None,
        beams: str,
        steps: int | None,
        saved_scene: Path | None,
        settings: Settings,
    ) -> "Scenario":
        """The settings' move becomes a trajectory. `beams` is a LiDAR's preset, or its table."""
        if not settings.detail or not settings.neighbours:
            raise VggdError("A simulated replay draws the drive's scene. Leave out --no-detail and --no-neighbours.")
        if steps is not None and (steps < 0 or saved_scene is not None):
            raise VggdError("--steps must be 0 or more, and cannot be given with --from-scene.")
        path = None if trajectory is None else Trajectory.read(trajectory)
        if settings.forward or settings.left or settings.yaw:
            if path is not None:
                raise VggdError(f"Give the move in {trajectory}, and leave out --left, --forward and --yaw.")
            path = Trajectory((Waypoint(0, settings.forward, settings.left, settings.yaw),))
        changes = Edits() if edits is None else Edits.read(edits)
        lidar = Lidar.from_table(beams) if Path(beams).suffix else Lidar.preset(beams)
        scenario = Scenario(path, changes, lidar, steps, saved_scene, (trajectory, edits))
        for file in scenario._actor_files():
            Actor.load(file)
        return scenario

    def _actor_files(self) -> list[Path]:
        return [Path(placement.file) for placement in self.edits.place if placement.file is not None]

    def check(self, drive: Drive) -> None:
        """Refuse what does not fit these frames."""
        frames = list(drive)
        if self.saved_scene is None:
            route = Route.of(Recording.of(frames).path)
            tracks = {box.track for frame in frames for box in frame.read_boxes()}
        else:
            scene = DriveScene.load(self.saved_scene)
            self._check_span(scene, drive)
            route, tracks = Route.of(scene.recording.path), set(scene.actors)
        if self.trajectory is not None:
            with _naming(self.files[0] or "The move", drive):
                course = self.trajectory.course(route)
                for frame in frames:
                    check_pose(route, course(frame.time))
        with _naming(self.files[1], drive):
            self.edits.check(tracks, float(route.times[-1] - route.times[0]))
            for placement in self.edits.place:
                placement.course(route)

    def _check_span(self, scene: DriveScene, drive: Drive) -> None:
        """Also that it is this drive's: clocks that start at 0 are alike in all."""
        first, last = scene.span
        inside = np.flatnonzero((first - 1e-3 <= drive.times / 1e6) & (drive.times / 1e6 <= last + 1e-3))
        ours = Recording.of(drive[int(inside[0]) : int(inside[-1]) + 1]) if len(inside) else None
        if ours is None or ours.names != scene.recording.names or not _same_path(ours, scene.recording):
            raise VggdError(
                f"{self.saved_scene} is not a scene of these frames and cameras of {drive.name}. "
                "Give the --data, --scene, --frames and --cameras that it was made with."
            )
        if len(inside) < len(drive):
            frames = f"{drive.start + inside[0]}:{drive.start + inside[-1] + 1}"
            raise VggdError(f"{self.saved_scene} holds only a part of {drive.name}. Give --frames {frames}.")

    def edited(self, scene: DriveScene) -> DriveScene:
        """A boxed object that no camera saw is not in the scene, so there is nothing to remove."""
        present = tuple(track for track in self.edits.remove if str(track) in scene.actors)
        return msgspec.structs.replace(self.edits, remove=present).apply(scene)

    def identity(self) -> dict[str, Any]:
        files = [*self._actor_files(), *filter(None, [self.saved_scene])]
        return {
            "trajectory": msgspec.to_builtins(self.trajectory),
            "edits": msgspec.to_builtins(self.edits),
            "beams": digest([np.asarray(value).tolist() for value in vars(self.lidar).values()])[:8],
            "steps": self.steps,
            "scene_files": [checksum(file) for file in files],
        }


def without_move(settings: Settings) -> Settings:
    """For the cameras of a car that the simulator has moved already."""
    return replace(settings, forward=0.0, left=0.0, yaw=0.0)


def _same_path(ours: Recording, theirs: Recording) -> bool:
    ends = zip(ours.path.times[[0, -1]].tolist(), ours.path.poses[[0, -1]])
    return all(float((theirs.path.pose(time) - pose)[:3, 3].norm()) < 0.5 for time, pose in ends)


@contextmanager
def _naming(file: object, drive: Drive) -> Iterator[None]:
    try:
        yield
    except VggdError as error:
        raise VggdError(f"{file}, in {drive.name}: {error}") from None
