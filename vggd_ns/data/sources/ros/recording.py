"""From a bag's index to its streams."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from vggd_ns.data.config import DataConfig
from vggd_ns.data.recordings.poses import shift
from vggd_ns.data.recordings.streams import CameraStream, LidarStream, Recording
from vggd_ns.data.sources.ros.cameras import Camera, find_cameras
from vggd_ns.data.sources.ros.clouds import choose_lidar, read_cloud
from vggd_ns.data.sources.ros.index import Index, Topic, index_of
from vggd_ns.data.sources.ros.transforms import Tree, World
from vggd_ns.data.timing import period_of
from vggd_ns.geometry.paths import FACING_FORWARD
from vggd_ns.support.errors import BadFileError

_LANE = (3, 15, 2)
"""The road is measured from and to these distances ahead and behind, and this far to each side."""
_ROAD_BAND = 0.1
"""Metres to each side of the road's height. A base_link within twice this is taken to be on the road."""
_FEWEST_ROAD_POINTS = 30


def read_recording(place: Path, files: Sequence[Path], config: DataConfig) -> Recording:
    index = index_of(files)
    try:
        return _recording(index, files[0].parent, config)
    except BadFileError as error:
        raise BadFileError(" ".join([f"{place}: {error}", *index.notes])) from None


def _recording(index: Index, folder: Path, config: DataConfig) -> Recording:
    recording = Recording([], notes=list(index.notes), either_side=True)
    notes = recording.notes
    cameras = find_cameras(index, notes)
    tree = Tree(index.tf.values())
    best_connected = max(cameras, key=lambda camera: len(tree.ancestors(camera.frame)))
    world = _world(index, tree, best_connected.frame, config.pose_source)
    notes += world.notes
    base = tree.relative(world.anchor, "base_link")

    for camera in cameras:
        if world.holds(camera.frame):
            recording.cameras.append(_camera_stream(camera, folder, world, base, notes))
        else:
            notes.append(f"Left out {camera.name}: tf does not connect {camera.frame} to {world.anchor}.")
    if not recording.cameras:
        raise _unmounted(cameras[0].frame, world.anchor)

    if (name := choose_lidar(index.clouds, config.lidar_topic, notes)) is not None:
        topic = index.clouds[name]
        if world.holds(topic.frame):
            recording.lidar = LidarStream(**_stream(name, topic, topic.frame, folder, world), read=read_cloud)
            recording.lidar.slower = period_of(recording.lidar.times) > 1.4 * period_of(recording.cameras[0].times)
        else:
            notes.append(f"Left out {name}: tf does not connect {topic.frame} to {world.anchor}.")
    _add_car_poses(recording, world, base)
    return recording


def _unmounted(camera: str, car: str) -> BadFileError:
    return BadFileError(
        f"It has no calibration of where the cameras are mounted: tf does not connect {camera!r} to {car!r}. "
        "Record /tf_static too."
    )


def _world(index: Index, tree: Tree, camera: str, chosen: str | None) -> World:
    """If tf moves something other than the cameras, it is their mountings that are missing, not the poses."""
    if not index.odometry:
        moved = [frame for frame, motion in tree.motions.items() if motion.moves]
        if moved and not any(tree.connects(camera, frame) for frame in moved):
            raise _unmounted(camera, moved[0])
    return World(index, tree, camera, chosen)


def _stream(name: str, topic: Topic, frame: str, folder: Path, world: World) -> dict[str, Any]:
    """Messages may be logged out of order."""
    order = np.argsort(topic.times, kind="stable")
    times = np.array(topic.times, np.int64)[order]
    files = [topic.members[number] for number in order]
    return {"name": name, "folder": folder, "files": files, "times": times, "to_world": world.poses(frame, times)}


def _camera_stream(camera: Camera, folder: Path, world: World, base: str | None, notes: list[str]) -> CameraStream:
    stream = _stream(camera.name, camera.topic, camera.frame, folder, world)
    poses = stream["to_world"]
    posed = np.isfinite(poses).all((1, 2))
    if not posed.any():
        raise BadFileError(
            f"No pose is known at the times in the headers of {camera.name}'s images. Stamp images and poses by one "
            "clock."
        )
    # An image's frame should be optical, with z ahead. Many drivers give the camera's body, with x ahead and z up.
    up = [0, 0, 1] if base is None else world.poses(base, stream["times"][posed])[:, :3, 2]
    if "optical" not in camera.frame and np.nanmedian((poses[posed, :3, 2] * up).sum(1)) > np.sqrt(0.5):
        notes.append(f"The z of {camera.frame} points up, so it is taken as the camera's body, with x ahead.")
        poses = poses @ FACING_FORWARD.numpy()
    stream["to_world"] = poses @ camera.to_frame
    return CameraStream(**stream, optics=camera.optics_at(stream["times"]), optional=camera.optional)


def _add_car_poses(recording: Recording, world: World, base: str | None) -> None:
    """The car's pose is on the road. base_footprint is too, while base_link may be at any height."""
    frame, height = world.tree.relative(world.anchor, "base_footprint"), 0.0
    if frame is None and base is not None and recording.lidar is not None:
        frame, height = base, _road_height(recording.lidar, world, base)
    if frame is None or height is None:
        return
    for stream in (*recording.cameras, recording.lidar):
        if stream is not None:
            stream.ego_to_world = world.poses(frame, stream.times) @ shift(z=height)


def _road_height(lidar: LidarStream, world: World, base: str) -> float | None:
    """The commonest height of the returns in the car's own lane, in a few sweeps. None if they show no road."""
    near, far, side = _LANE
    heights = [np.empty(0)]
    for record in sorted({quarter * len(lidar.times) // 4 for quarter in (1, 2, 3)}):
        to_base = np.linalg.inv(world.poses(base, lidar.times[[record]])[0]) @ lidar.to_world[record]
        with suppress(BadFileError):
            x, y, z = (lidar.read(lidar.folder / lidar.files[record])[:, :3] @ to_base[:3, :3].T + to_base[:3, 3]).T
            heights.append(z[(np.abs(x) > near) & (np.abs(x) < far) & (np.abs(y) < side)])
    ordered = np.sort(np.concatenate(heights))
    counts = np.searchsorted(ordered, ordered + 2 * _ROAD_BAND) - np.arange(len(ordered))
    if counts.max(initial=0) < _FEWEST_ROAD_POINTS:
        return None
    height = float(ordered[counts.argmax() + counts.max() // 2])
    return height if abs(height) > 2 * _ROAD_BAND else 0.0
