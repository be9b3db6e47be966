"""What a bag holds, but for its pixels and points. It takes one pass through the file, and is cached."""

import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from rosbags.interfaces import Connection

from vggd_ns.data.caching import Arrays, Stamps, cached_arrays
from vggd_ns.data.containers.bag_files import TF_TYPES, BagFile, header_time
from vggd_ns.data.containers.bag_members import member_name
from vggd_ns.data.containers.ros_images import encoding_of
from vggd_ns.support.errors import BadFileError
from vggd_ns.support.files import stamp

_IMAGES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
_CLOUD = "sensor_msgs/msg/PointCloud2"
_CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
_ODOMETRY = "nav_msgs/msg/Odometry"
_ROW = struct.Struct("7d")


class Topic(msgspec.Struct):
    """Of images or of point clouds. Times are the headers', in microseconds."""

    frame: str
    encoding: str = ""
    most_points: int = 0
    times: list[int] = []
    members: list[str] = []


class CameraInfo(msgspec.Struct):
    frame: str
    size: tuple[int, int]
    model: str
    distortion: list[float]
    intrinsics: list[float]
    rectification: list[float]
    projection: list[float]
    binning: tuple[int, int]
    """Across and down."""
    region: tuple[int, int, int, int]
    """Left, top, width and height."""


class Calibrations(msgspec.Struct):
    """A CameraInfo topic's first message, and each that differs from the one before."""

    times: list[int] = []
    infos: list[CameraInfo] = []


class Link(msgspec.Struct):
    """A child frame's poses in its parent."""

    parent: str
    child: str
    is_static: bool
    times: list[int] = []
    rows: bytearray = bytearray()


class Index(msgspec.Struct):
    images: dict[str, Topic] = {}
    clouds: dict[str, Topic] = {}
    calibrations: dict[str, Calibrations] = {}
    tf: dict[str, Link] = {}
    odometry: dict[str, Link] = {}
    notes: list[str] = []


def index_of(files: Sequence[Path]) -> Index:
    """Of one recording's files, in their order."""

    def make() -> tuple[Arrays, Stamps]:
        stamps = {str(file): stamp(file) for file in files}
        return {"index": np.frombuffer(msgspec.msgpack.encode(_scan(files)), np.uint8)}, stamps

    arrays, _ = cached_arrays("bag's topics", files, make)
    return msgspec.msgpack.decode(arrays["index"].data, type=Index)


def _scan(files: Sequence[Path]) -> Index:
    index = Index()
    for file in files:
        try:
            _scan_file(index, BagFile(file))
        except BadFileError as error:
            if not index.images:
                raise
            index.notes.append(f"Took only the messages before some damage. {error}")
    return index


def _scan_file(index: Index, bag: BagFile) -> None:
    if bag.is_cut_off:
        index.notes.append(f"{bag.path} is cut off or has no index, so it was read up to its last whole chunk.")
    wanted = (*_IMAGES, _CLOUD, _CAMERA_INFO, _ODOMETRY, *TF_TYPES)
    connections = [connection for connection in bag.connections if connection.msgtype in wanted]
    damaged = 0
    for connection, logged, content in bag.messages(connections):
        try:
            message = bag.decoded(connection, content)
        except BadFileError:
            damaged += 1
            continue
        if connection.msgtype in TF_TYPES:
            _add_transforms(index, connection.topic.endswith("_static"), logged, message)
        else:
            _add(index, bag.path, connection, logged, message)
    if damaged:
        index.notes.append(f"Left out {damaged:,} damaged messages of {bag.path}.")


def frame_name(text: str) -> str:
    """tf ignores a leading slash."""
    return text.strip().lstrip("/")


def _add_transforms(index: Index, is_static: bool, logged: int, message: Any) -> None:
    for entry in message.transforms:
        parent, child = frame_name(entry.header.frame_id), frame_name(entry.child_frame_id)
        link = index.tf.setdefault(f"{parent} {child}", Link(parent, child, is_static))
        _add_pose(link, header_time(entry, logged), entry.transform.translation, entry.transform.rotation)


def _add_pose(link: Link, nanoseconds: int, position: Any, rotation: Any) -> None:
    link.times.append(nanoseconds // 1000)
    link.rows += _ROW.pack(position.x, position.y, position.z, rotation.w, rotation.x, rotation.y, rotation.z)


def _add(index: Index, path: Path, connection: Connection, logged: int, message: Any) -> None:
    name = "/" + connection.topic.lstrip("/")
    frame, nanoseconds = frame_name(message.header.frame_id), header_time(message, logged)
    if connection.msgtype == _ODOMETRY:
        link = index.odometry.setdefault(name, Link(frame, frame_name(message.child_frame_id) or "base_link", False))
        _add_pose(link, nanoseconds, message.pose.pose.position, message.pose.pose.orientation)
        return
    if connection.msgtype == _CAMERA_INFO:
        calibrations = index.calibrations.setdefault(name, Calibrations())
        if calibrations.infos[-1:] != [info := _camera_info(frame, message)]:
            calibrations.times.append(nanoseconds // 1000)
            calibrations.infos.append(info)
        return
    if connection.msgtype == _CLOUD:
        topic = index.clouds.setdefault(name, Topic(frame))
        topic.most_points = max(topic.most_points, message.height * message.width)
    else:
        topic = index.images.setdefault(name, Topic(frame, encoding_of(message)))
    topic.times.append(nanoseconds // 1000)
    topic.members.append(member_name(path, connection.topic, logged, nanoseconds))


def _camera_info(frame: str, message: Any) -> CameraInfo:
    """ROS 1 names the matrices in capitals."""
    d, k, r, p = (getattr(message, name).tolist() for name in ("dkrp" if hasattr(message, "k") else "DKRP"))
    roi = message.roi
    binning = max(message.binning_x, 1), max(message.binning_y, 1)
    region = (roi.x_offset, roi.y_offset, roi.width, roi.height)
    return CameraInfo(frame, (message.height, message.width), message.distortion_model, d, k, r, p, binning, region)
