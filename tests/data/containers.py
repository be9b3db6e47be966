"""Frames of any drive, written as a Waymo segment and as a ROS bag."""

import struct
import zlib
from dataclasses import dataclass

import numpy as np
from rosbags import rosbag1, rosbag2
from scipy.spatial.transform import Rotation

from tests.data.layouts import OPTICAL, pose
from vggd_ns.data.containers.bag_files import message_types


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, *values):
    """Integers, doubles and bytes, as protobuf writes them."""
    parts = []
    for value in values:
        if isinstance(value, bytes):
            parts += [varint(8 * number + 2), varint(len(value)), value]
        elif isinstance(value, int):
            parts += [varint(8 * number), varint(value)]
        else:
            parts += [varint(8 * number + 1), struct.pack("<d", value)]
    return b"".join(parts)


def transform(number, matrix):
    return field(number, field(1, *np.ravel(matrix).astype(float)))


def tfrecord(contents):
    """Its checksums are 0."""
    return b"".join(struct.pack("<QI", len(content), 0) + content + bytes(4) for content in contents)


def mounting(shot):
    return np.linalg.inv(shot.ego_to_world.numpy()) @ shot.camera.camera_to_world[0].numpy()


def opencv_matrix(shot):
    return shot.camera.intrinsics[0].numpy() - [[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]]


def waymo_frame(frame):
    """The LiDAR sees a flat road."""
    context = images = labels = b""
    for name, shot in zip((1, 3, 2, 5, 4), frame.shots):
        intrinsics = field(2, *opencv_matrix(shot)[[0, 1, 0, 1], [0, 1, 2, 2]], *[0.0] * 5)
        size = field(4, shot.camera.width) + field(5, shot.camera.height)
        context += field(2, field(1, name) + intrinsics + transform(3, mounting(shot) @ OPTICAL.T) + size)
        exposure = transform(3, shot.ego_to_world.numpy()) + field(5, shot.timestamp / 1e6)
        images += field(4, field(1, name) + field(2, shot.path.read_bytes()) + exposure)
    inclinations = np.linspace(-0.5, -0.2, 8)
    context += field(3, field(1, 1) + field(2, *inclinations) + transform(5, pose(1.4, 0, 2.2, 148)))
    ranges = np.zeros((8, 64, 4), "<f4")
    ranges[..., 0] = -2.2 / np.sin(inclinations[::-1, None])
    matrix = field(1, ranges.tobytes()) + field(2, field(1, *ranges.shape))
    laser = field(5, field(1, 1) + field(2, field(2, zlib.compress(matrix))))
    car = frame.sweep.ego_to_world.numpy()
    for box in frame.boxes:
        local = np.linalg.inv(car) @ box.box_to_world.numpy()
        values = (*local[:3, 3], box.size[1], box.size[0], box.size[2], np.arctan2(local[1, 0], local[0, 0]))
        sides = b"".join(field(number, value) for number, value in enumerate(values, 1))
        labels += field(6, field(1, sides) + field(3, 1) + field(4, box.track.encode()))
    return field(1, context) + field(2, frame.sweep.timestamp - 50_000) + transform(3, car) + images + laser + labels


def write_segment(path, frames):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(tfrecord(map(waymo_frame, frames)))
    return path


@dataclass
class Messages:
    """Times are microseconds."""

    is_ros1: bool

    def __call__(self, kind, *values, **fields):
        return message_types(self.is_ros1).types[kind.replace("/", "/msg/")](*values, **fields)

    def header(self, time, frame):
        stamp = self("builtin_interfaces/Time", time // 10**6, time % 10**6 * 1000)
        return self("std_msgs/Header", *[0] * self.is_ros1, stamp, frame)

    def parts(self, matrix, kind):
        rotation = self("geometry_msgs/Quaternion", *Rotation.from_matrix(matrix[:3, :3]).as_quat())
        return self(kind, *matrix[:3, 3]), rotation

    def tf(self, time, parent, child, matrix):
        motion = self("geometry_msgs/Transform", *self.parts(matrix, "geometry_msgs/Vector3"))
        link = self("geometry_msgs/TransformStamped", self.header(time, parent), child, motion)
        return self("tf2_msgs/TFMessage", [link])

    def odometry(self, time, matrix):
        place = self("geometry_msgs/Pose", *self.parts(matrix, "geometry_msgs/Point"))
        still = self("geometry_msgs/Twist", *[self("geometry_msgs/Vector3", 0, 0, 0)] * 2)
        place = self("geometry_msgs/PoseWithCovariance", place, np.zeros(36))
        twist = self("geometry_msgs/TwistWithCovariance", still, np.zeros(36))
        return self("nav_msgs/Odometry", self.header(time, "odom"), "base_link", place, twist)

    def camera_info(self, shot):
        matrix = opencv_matrix(shot)
        matrices = np.zeros(5), matrix.ravel(), np.eye(3).ravel(), np.pad(matrix, ((0, 0), (0, 1))).ravel()
        whole = self("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
        header = self.header(shot.timestamp, shot.channel)
        return self("sensor_msgs/CameraInfo", header, *shot.camera.size, "plumb_bob", *matrices, 0, 0, whole)

    def cloud(self, sweep):
        """Each point follows its intensity."""
        rows = np.pad(sweep.points(), ((0, 1), (1, 0))).astype("<f4")
        names = ("intensity", "x", "y", "z")
        fields = [self("sensor_msgs/PointField", name, 4 * place, 7, 1) for place, name in enumerate(names)]
        layout = 1, len(rows), fields, False, 16, rows.nbytes
        header = self.header(sweep.timestamp, "/lidar")
        return self("sensor_msgs/PointCloud2", header, *layout, rows.ravel().view(np.uint8), False)


def drive_messages(frames, is_ros1, raw=False, odometry=False, body_frames=False, base_height=0.0):
    """Each is a time, a topic and a message."""
    make, base, first = Messages(is_ros1), pose(z=base_height), frames[0]
    start = first.shots[0].timestamp
    mounted = {shot.channel: mounting(shot) @ (OPTICAL.T if body_frames else np.eye(4)) for shot in first.shots}
    mounted["lidar"] = np.linalg.inv(first.sweep.ego_to_world.numpy()) @ first.sweep.lidar_to_world.numpy()
    for name, matrix in mounted.items():
        yield start, "/tf_static", make.tf(start, "base_link", name, np.linalg.inv(base) @ matrix)
    for frame in frames:
        for record in filter(None, (*frame.shots, frame.sweep)):
            time, car = record.timestamp, record.ego_to_world.numpy() @ base
            if odometry:
                yield time, "/odom", make.odometry(time, car)
            else:
                yield time, "/tf", make.tf(time, "map", "base_link", car)
        for view, shot in enumerate(frame.shots):
            header = make.header(shot.timestamp, shot.channel)
            yield shot.timestamp, f"/{shot.channel}/camera_info", make.camera_info(shot)
            if raw:
                pixels = frame.images[view].permute(1, 2, 0).numpy()[..., ::-1].ravel()
                image = make("sensor_msgs/Image", header, *shot.camera.size, "bgr8", 0, 3 * shot.camera.width, pixels)
                yield shot.timestamp, f"/{shot.channel}/image_raw", image
            else:
                content = np.fromfile(shot.path, np.uint8)
                image = make("sensor_msgs/CompressedImage", header, "bgr8; jpeg compressed bgr8", content)
                yield shot.timestamp, f"/{shot.channel}/image_raw/compressed", image
        if frame.sweep is not None:
            yield frame.sweep.timestamp, "/points", make.cloud(frame.sweep)


def write_bag(path, frames, change=lambda messages: messages, compressed=False, **options):
    """`path` ends in .bag, .mcap or .db3. Returns the bag's file, or its folder. Messages are logged 30 ms late."""
    is_ros1 = path.suffix == ".bag"
    types = message_types(is_ros1)
    if is_ros1:
        writer = rosbag1.Writer(path)
        writer.chunk_threshold = 20_000
        if compressed:
            writer.set_compression(writer.CompressionFormat.LZ4)
    else:
        storage = rosbag2.StoragePlugin.MCAP if path.suffix == ".mcap" else rosbag2.StoragePlugin.SQLITE3
        writer = rosbag2.Writer(path := path.with_suffix(""), version=9, storage_plugin=storage)
        if compressed:
            writer.set_compression(rosbag2.CompressionMode.MESSAGE, rosbag2.CompressionFormat.ZSTD)
    serialize = types.serialize_ros1 if is_ros1 else types.serialize_cdr
    connections = {}
    with writer:
        for time, topic, message in change(drive_messages(frames, is_ros1, **options)):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=types)
            writer.write(connections[topic], 1000 * (time + 30_000), serialize(message, message.__msgtype__))
    return path
