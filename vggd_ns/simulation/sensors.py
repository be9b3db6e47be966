"""The simulated car's sensors, and where they sit on it."""

from dataclasses import dataclass
from pathlib import Path

import torch

from vggd_ns.data.sensors.lens import Lens
from vggd_ns.data.sources.own.rig import Mountings, read_rig
from vggd_ns.geometry import Cameras
from vggd_ns.geometry.paths import motion
from vggd_ns.reconstruction.drive.scene import DriveScene
from vggd_ns.reconstruction.drive.track import checked_pose
from vggd_ns.reconstruction.editing.road import road_under
from vggd_ns.reconstruction.lidar.sweeps import LOWEST_LIDAR, ROOF
from vggd_ns.simulation.lidar.sensor import Lidar
from vggd_ns.simulation.route import Pose


@dataclass(frozen=True, eq=False)
class MountedCamera:
    name: str
    camera: Cameras
    """In the car's frame."""
    lens: Lens | None = None
    delay: float = 0.0
    """Seconds after the frame's time at which it fires."""


def mounted_cameras(scene: DriveScene, rig: Mountings | str | Path | None) -> list[MountedCamera]:
    """The recorded ones keep their delays. Those of another rig fire at once."""
    recording = scene.recording
    if rig is None:
        return [
            MountedCamera(name, camera, recording.lenses.get(name), recording.delays.get(name, 0.0))
            for name, camera in zip(recording.names, recording.rig)
        ]
    rig = rig if isinstance(rig, Mountings) else read_rig(Path(rig))
    to_road = motion(up=-_road_height(scene))
    cameras = rig.on_car([camera.transformed(to_road) for camera in recording.rig])
    cameras = [camera.transformed(to_road.inverse()) for camera in cameras]
    return list(map(MountedCamera, rig.names, cameras, rig.lenses))


def lidar_pose(scene: DriveScene, lidar: Lidar) -> Pose:
    """On the car."""
    if lidar.to_ego is not None:
        return checked_pose(lidar.to_ego, "The LiDAR's `to_ego`")
    recorded, road = scene.recording.lidar_to_ego, _road_height(scene)
    return recorded if recorded is not None and recorded[2, 3] - road > LOWEST_LIDAR else motion(up=road + ROOF)


def _road_height(scene: DriveScene) -> float:
    """In the car's frame, whose origin is the cameras' middle where the data has no pose of the car."""
    if scene.recording.on_road:
        return 0.0
    poses = scene.recording.path.poses
    poses = poses[:: len(poses) // 10 + 1]
    points, _ = road_under(
        poses[:, :3, 3], [stretch.background.gaussians for stretch in scene.stretches], scene.recording
    )
    return float(torch.linalg.vecdot(points - poses[:, :3, 3], poses[:, :3, 2]).median())
