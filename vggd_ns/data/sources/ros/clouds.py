"""PointCloud2 messages."""

from pathlib import Path

import numpy as np

from vggd_ns.data.containers.bag_members import read_message
from vggd_ns.data.sensors.clouds import INTENSITY_FIELDS, Returns, finite_returns, reading_cloud
from vggd_ns.data.sources.ros.index import Topic
from vggd_ns.support.errors import BadFileError, suggest

_FIELD_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 8: "f8"}


def choose_lidar(clouds: dict[str, Topic], chosen: str | None, notes: list[str]) -> str | None:
    """By default the topic with the most points. One that is seldom published, such as a map, is no sensor."""
    if chosen is not None:
        name = "/" + chosen.lstrip("/")
        if name not in clouds:
            remedy = suggest(name, clouds) if clouds else "Leave out --lidar-topic."
            raise BadFileError(f"It has no PointCloud2 topic {name}. {remedy}")
        return name
    if not clouds:
        return None
    most_messages = max(len(topic.times) for topic in clouds.values())
    frequent = [name for name, topic in clouds.items() if 5 * len(topic.times) >= most_messages]
    name = max(frequent, key=lambda name: clouds[name].most_points)
    if len(clouds) > 1:
        notes.append(f"The LiDAR is {name}. --lidar-topic chooses from {', '.join(sorted(clouds))}.")
    return name


def read_cloud(member: Path) -> Returns:
    """In the message's frame. A beam that met nothing is NaN, or 0."""
    message = read_message(member)
    fields = {field.name: field for field in message.fields if field.datatype in _FIELD_TYPES}
    if not all(axis in fields and _FIELD_TYPES[fields[axis].datatype][0] == "f" for axis in "xyz"):
        raise BadFileError(f"{member} has no fields x, y and z of floats. Choose another topic with --lidar-topic.")
    if not message.height * message.width:
        return np.empty((0, 3), np.float32)
    intensity = [name for name in INTENSITY_FIELDS if name in fields][:1]
    order = ">" if message.is_bigendian else "<"
    shape = (message.height, message.width)
    strides = (max(message.row_step, message.width * message.point_step), message.point_step)
    with reading_cloud(member):
        columns = [
            np.ndarray(shape, order + _FIELD_TYPES[field.datatype], message.data, field.offset, strides).ravel()
            for field in map(fields.__getitem__, (*"xyz", *intensity))
        ]
    returns = np.stack(columns, axis=1).astype(np.result_type(*columns[:3]).newbyteorder("="))
    return finite_returns(returns[returns[:, :3].any(1)])
