"""What a job's results depend on in the data, so that a job that resumes can tell whether the data has changed."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from torch import Tensor

from vggd_ns.data.containers.members import file_of
from vggd_ns.data.frames import Frame
from vggd_ns.support.errors import BadFileError
from vggd_ns.support.files import digest, stamp


def frames_identity(frames: Iterable[Frame]) -> str:
    """Changes with any pose, lens, mask or sensor file. A file is known by its name, size and modification time."""
    total = hashlib.sha256()
    for frame in frames:
        parts: list[object] = [frame.key, _numbers(frame.ego_to_world, frame.heading, frame.vertical), frame.rig_axes]
        for shot in frame.shots:
            camera = shot.camera
            poses = _numbers(camera.intrinsics, camera.camera_to_world, shot.ego_to_world)
            mask = shot.mask_path and _file(shot.mask_path)
            parts.append([shot.channel, shot.timestamp, camera.size, poses, shot.lens, _file(shot.path), mask])
            parts.append(shot.find_body is not None)
        if (sweep := frame.sweep) is not None:
            parts.append([sweep.timestamp, _numbers(sweep.lidar_to_world, sweep.ego_to_world), _file(sweep.path)])
        total.update(digest(parts).encode())
    return total.hexdigest()[:32]


def boxes_identity(frames: Iterable[Frame]) -> str:
    """Changes with any box of a key frame. The others' are interpolated."""
    boxes = []
    for frame in frames:
        with suppress(BadFileError):
            boxes.append([(box.track, box.size, box.box_to_world.tolist()) for box in frame.boxes] if frame.key else [])
    return digest(boxes)


def _numbers(*tensors: Tensor | None) -> list[object]:
    return [None if tensor is None else tensor.tolist() for tensor in tensors]


def _file(path: Path) -> list[object]:
    """Without its folder or its ctime, which change when a dataset is moved."""
    return [path.name, *stamp(file_of(path))[:2]]
