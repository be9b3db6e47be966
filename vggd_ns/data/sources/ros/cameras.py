"""Which image topics are cameras, and their optics."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from vggd_ns.data.containers.ros_images import is_photo
from vggd_ns.data.recordings.poses import Poses, shift
from vggd_ns.data.recordings.streams import Optics, pinhole
from vggd_ns.data.records import NUSCENES_CAMERAS
from vggd_ns.data.sensors.lens import lens_of
from vggd_ns.data.sources.ros.index import Calibrations, CameraInfo, Index, Topic
from vggd_ns.data.timing import Times
from vggd_ns.support.errors import BadFileError, VggdError


@dataclass(frozen=True, eq=False)
class Camera:
    name: str
    topic: Topic
    frame: str
    optional: bool
    to_frame: Poses
    """From the images' optical frame to the one that tf knows."""
    since: list[int]
    optics: list[Optics]
    """Each holds from its time in `since`."""

    def optics_at(self, times: Times) -> list[Optics]:
        return [self.optics[number] for number in np.searchsorted(self.since[1:], times, side="right")]


def find_cameras(index: Index, notes: list[str]) -> list[Camera]:
    """A camera is named after its CameraInfo's namespace. Its other image topics are optional, under their own."""
    photos = {name: topic for name, topic in index.images.items() if is_photo(topic.encoding)}
    faults = [f"{name} holds {topic.encoding!r}" for name, topic in index.images.items() if name not in photos]
    if not photos:
        raise BadFileError(
            f"It has no sensor_msgs/Image or CompressedImage topic of photos{''.join(f'; {f}' for f in faults[:3])}. "
            "Record raw, JPEG or PNG images."
        )
    by_info: dict[str, list[str]] = defaultdict(list)
    for name, topic in photos.items():
        if (info := _info_topic(name, topic, index)) is None:
            faults.append(f"{name} has no sensor_msgs/CameraInfo topic beside it")
        else:
            by_info[info].append(name)

    cameras = []
    for info, names in sorted(by_info.items()):
        names.sort(key=lambda name: _preference(name, photos[name]))
        shares_namespace = sum(_namespace(other) == _namespace(info) for other in index.calibrations) > 1
        usual_name = names[0] if shares_namespace else _namespace(info) or "camera"
        for name in names:
            try:
                cameras.append(_camera(usual_name if name == names[0] else name, name, info, index, name != names[0]))
            except VggdError as error:
                faults.append(f"{info}: {str(error).rstrip('.')}")
    if not cameras:
        raise BadFileError(f"It has no calibration: {faults[-1]}. Record a calibrated CameraInfo for each camera.")
    if faults:
        notes.append(f"Left out some images: {'; '.join(dict.fromkeys(faults))}.")
    order = {name: place for place, name in enumerate(NUSCENES_CAMERAS)}
    return sorted(cameras, key=lambda camera: order.get(camera.name, len(order)))


def _namespace(topic: str) -> str:
    return topic.rpartition("/")[0]


def _info_topic(name: str, topic: Topic, index: Index) -> str | None:
    """The one in the images' nearest namespace, or else the one in their frame. Its frame breaks a tie."""
    same_frame = [info for info, found in index.calibrations.items() if found.infos[0].frame == topic.frame]
    above = [info for info in index.calibrations if name.startswith(_namespace(info) + "/")]
    depth = max((info.count("/") for info in above), default=0)
    nearest = [info for info in above if info.count("/") == depth]
    in_both = [info for info in nearest if info in same_frame]
    beside = [info for info in nearest if _namespace(info) == _namespace(name.removesuffix("/compressed"))]
    return next((found[0] for found in (in_both, same_frame, beside) if len(found) == 1), None)


def _preference(name: str, topic: Topic) -> tuple[bool, int, str]:
    """Colour, and then the topic that was not throttled."""
    return bool(re.match("mono|8UC1", topic.encoding)), -round(np.log2(len(topic.times))), name


def _camera(camera_name: str, name: str, info_topic: str, index: Index, optional: bool) -> Camera:
    topic, calibrations = index.images[name], index.calibrations[info_topic]
    known = [(time, info) for time, info in zip(calibrations.times, calibrations.infos) if _is_calibrated(info)]
    if not known:
        raise VggdError("its K is 0, which means that the camera was not calibrated")
    info = known[0][1]
    rectified = "rect" in name.removesuffix("/compressed").rpartition("/")[2] and info.projection[0] > 0
    return Camera(
        name=re.sub(r"\W", "_", camera_name.strip("/")),
        topic=topic,
        frame=topic.frame or info.frame,
        optional=optional,
        to_frame=_to_frame(info, rectified, index.calibrations),
        since=[time for time, _ in known],
        optics=[_optics(info, rectified) for _, info in known],
    )


def _is_calibrated(info: CameraInfo) -> bool:
    return info.intrinsics[0] > 0


def _rectification(info: CameraInfo) -> Poses:
    """From the camera's frame to the rectified one."""
    pose = np.eye(4)
    if any(info.rectification):
        pose[:3, :3] = np.reshape(info.rectification, (3, 3))
    return pose


def _to_frame(info: CameraInfo, rectified: bool, all_calibrations: dict[str, Calibrations]) -> Poses:
    """A stereo pair's second camera may be given in the frame of the first, with its baseline in P."""
    others = [found.infos[0] for found in all_calibrations.values()]
    first = next((other for other in others if other.frame == info.frame and not other.projection[3]), None)
    if first is None or not info.projection[3]:
        return _rectification(info).T if rectified else np.eye(4)
    baseline = shift(x=-info.projection[3] / info.projection[0])
    return _rectification(first).T @ baseline @ (np.eye(4) if rectified else _rectification(info))


def _optics(info: CameraInfo, rectified: bool) -> Optics:
    """The calibration is of the whole sensor, before a region is cut out and binned."""
    matrix = np.reshape(info.projection if rectified else info.intrinsics, (3, -1))
    left, top, width, height = info.region
    intrinsics = pinhole(matrix[0, 0], matrix[1, 1], matrix[0, 2] - left, matrix[1, 2] - top)
    intrinsics[:2] /= np.array(info.binning)[:, None]
    size = (height or info.size[0]) // info.binning[1], (width or info.size[1]) // info.binning[0]
    lens = None if rectified else lens_of({"distortion_model": info.model, "distortion": info.distortion})
    return Optics(intrinsics, size if all(size) else None, lens)
