"""All of a car's sensors, at any time of a drive and any pose near it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vggd_ns.data.frames import Frame
from vggd_ns.data.records import Shot, Sweep
from vggd_ns.data.sensors.lens import Lens
from vggd_ns.data.sources.own.rig import Mountings
from vggd_ns.geometry import Cameras
from vggd_ns.geometry.paths import motion
from vggd_ns.geometry.rotations import invert, transformed_points
from vggd_ns.reconstruction.drive.scene import TIME_MARGIN, DriveScene
from vggd_ns.reconstruction.drive.track import checked_pose
from vggd_ns.reconstruction.lidar.wedges import TURNS
from vggd_ns.simulation.frame import LidarReturns, SimulatedFrame
from vggd_ns.simulation.lidar.sensor import Lidar
from vggd_ns.simulation.lidar.tracing import RayTracer
from vggd_ns.simulation.photos import PhotoBlending, RecordedPhotos
from vggd_ns.simulation.pictures import Picture
from vggd_ns.simulation.route import Pose, Route
from vggd_ns.simulation.sensors import lidar_pose, mounted_cameras
from vggd_ns.simulation.trajectory import Course, Trajectory
from vggd_ns.support.console import say
from vggd_ns.support.errors import VggdError

MAX_DISTANCE = 20.0
"""Metres from the recorded path, beyond which a pose is refused."""


def check_pose(route: Route, pose: Pose) -> None:
    """Refuse a pose of the car that is far from the recorded path, or not upright."""
    nearest = route.nearest(pose[:3, 3])
    if (distance := float((nearest - pose)[:3, 3].norm())) > MAX_DISTANCE:
        place, start, end = (", ".join(f"{x:.1f}" for x in p[:3, 3]) for p in (pose, route.poses[0], route.poses[-1]))
        raise VggdError(
            f"The car at ({place}) is {distance:,.1f} m from the recorded path, which runs from ({start}) to ({end}). "
            f"Keep within {MAX_DISTANCE:g} m of it, in the drive's own world."
        )
    if nearest[:3, 2] @ pose[:3, 2] < 0.5:
        raise VggdError("That pose lays the car on its side. Give the car's pose, with x forward and z up.")


class Simulator:
    def __init__(
        self,
        scene: DriveScene,
        rig: Mountings | str | Path | None = None,
        lidar: Lidar | None = None,
        *,
        photos: Sequence[Frame] | bool = True,
        synchronous: bool = False,
    ) -> None:
        """
        Args:
            scene: The drive, with any edits.
            rig: A transforms.json of other cameras, as `vggd replay --rig` takes. By default the recorded cameras.
            lidar: By default there is none.
            photos: The drive's frames, whose photos sharpen the pictures. A scene that was just made has its own, and
                one that was loaded has none. False draws the Gaussians alone.
            synchronous: Fire all cameras and beams at the frame's time, and not each at its own.
        """
        if lidar is not None and not isinstance(lidar, Lidar):
            raise VggdError(f"`lidar` must be a Lidar, such as Lidar.preset('pandar64'), not {lidar!r}.")
        self.scene = scene
        self.route = Route.of(scene.recording.path)
        self.cameras = mounted_cameras(scene, rig)
        self.lidar = lidar
        self.lidar_to_ego = None if lidar is None else lidar_pose(scene, lidar)
        if synchronous:
            self.cameras = [replace(camera, delay=0.0) for camera in self.cameras]
            self.lidar = lidar and replace(lidar, period=0.0)
        self._tracer = RayTracer(scene)
        frames = scene.recording.frames if photos is True else photos
        if photos is True and not frames:
            say(f"{scene.name} is drawn from its Gaussians alone. Pass `photos=drive` for sharper pictures.")
        self._photos = RecordedPhotos(scene, frames, PhotoBlending()) if frames else None

    def observe(self, time: float, ego_to_world: Any = None) -> SimulatedFrame:
        """The frame at a time, as `frame.time` gives it.

        `ego_to_world` is the car's 4 x 4 pose, a Trajectory, or a function from time to pose. By default it is the
        recorded one. Sensors fire one after another, and the car moves meanwhile: along the trajectory, or from a
        single pose as the recorded car did at that place.
        """
        self.scene.check_time(time)
        time = float(time)
        course = self._course(time, ego_to_world)
        pose = course(time)
        check_pose(self.route, pose)

        shots = []
        for mounted in self.cameras:
            car = course(time + mounted.delay) if mounted.delay else pose
            stamp, camera = round(1e6 * (time + mounted.delay)), mounted.camera.transformed(car)
            shots.append(Shot(mounted.name, Path(f"{mounted.name}.png"), camera, stamp, mounted.lens, None, car))

        sweep = scan = None
        if self.lidar is not None and self.lidar_to_ego is not None:
            scan = cache(partial(self._scan, self.lidar, self.lidar_to_ego, time, course))
            to_world = pose @ self.lidar_to_ego
            sweep = Sweep(Path("sweep.npy"), to_world, round(1e6 * time), pose, partial(_rows, scan, to_world))
        boxes = partial(self.scene.boxes, time)
        return SimulatedFrame(
            shots, sweep, pose, read_boxes=boxes, tracks=list(self.scene.actors), draw=self._draw, scan=scan
        )

    def _course(self, time: float, given: Any) -> Course:
        if given is None:
            return self.route.pose
        if isinstance(given, Trajectory):
            return given.course(self.route)
        if callable(given):
            # It is asked now, since a planner's function may give other poses by the time that the LiDAR is read.
            span = max(self.lidar.period / 2 if self.lidar else 0, *(abs(camera.delay) for camera in self.cameras))
            times = sorted({time - span, time + span, *(time + camera.delay for camera in self.cameras)})
            poses = [checked_pose(given(moment), f"The pose at {moment} s") for moment in times]
            return Route(torch.tensor(times, dtype=torch.float64), torch.stack(poses)).pose
        pose = checked_pose(given, "`ego_to_world`")
        then = self.route.time_at(pose[:3, 3])
        offset = pose @ invert(self.route.pose(then))
        # Delays are rounded, so that the same pose gives the very same cameras at every time.
        return lambda moment: pose if moment == time else offset @ self.route.pose(then + round(moment - time, 5))

    def _draw(self, camera: Cameras, time: float, lens: Lens | None) -> Picture:
        first, last = self.scene.span
        return Picture(self.scene, camera, min(max(time, first - TIME_MARGIN), last + TIME_MARGIN), lens, self._photos)

    def _scan(self, lidar: Lidar, to_ego: Pose, time: float, course: Course) -> LidarReturns:
        directions, rings = lidar.rays()
        times = time + lidar.period * TURNS
        poses = torch.stack([course(moment) for moment in times.tolist()]) @ motion(*to_ego[:3, 3].tolist())
        hits = self._tracer.cast(directions @ to_ego[:3, :3].numpy().T, poses, times, lidar.min_range, lidar.max_range)
        met = np.isfinite(hits.ranges)
        columns = (hits.points, hits.ranges.astype(np.float32), rings, hits.times, hits.actors, 255 * hits.intensity)
        return LidarReturns(*(torch.from_numpy(column[met]) for column in columns))

    def __repr__(self) -> str:
        names = ", ".join(camera.name for camera in self.cameras)
        return f"Simulator({self.scene.name}: {names}, {self.lidar or 'no LiDAR'})"


def _rows(scan: Callable[[], LidarReturns], lidar_to_world: Pose, _: Path) -> np.ndarray:
    """As a sweep's file holds them: in the sensor's frame at the sweep's time, with intensity and ring."""
    returns = scan()
    local = transformed_points(invert(lidar_to_world), returns.points)
    return torch.column_stack([local, returns.intensity, returns.ring]).numpy()
