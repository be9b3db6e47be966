"""The numbers of the fields that are read, from the dataset's dataset.proto and label.proto."""

import numpy as np

from vggd_ns.data.containers.protobuf import Message
from vggd_ns.data.recordings.poses import Poses

CAMERA_NAMES = {1: "FRONT", 3: "FRONT_RIGHT", 2: "FRONT_LEFT", 5: "SIDE_RIGHT", 4: "SIDE_LEFT"}
TOP_LASER = 1
CATEGORIES = {1: "TYPE_VEHICLE", 2: "TYPE_PEDESTRIAN", 3: "TYPE_SIGN", 4: "TYPE_CYCLIST"}
NAME = 1
"""Of a camera or a laser, in each message about one."""


class Frame:
    CONTEXT, TIMESTAMP, POSE, IMAGES, LASERS, LABELS = 1, 2, 3, 4, 5, 6


class Context:
    CAMERAS, LASERS = 2, 3


class CameraCalibration:
    INTRINSIC, EXTRINSIC, WIDTH, HEIGHT = 2, 3, 4, 5


class LaserCalibration:
    INCLINATIONS, LOWEST, HIGHEST, EXTRINSIC = 2, 3, 4, 5


class CameraImage:
    IMAGE, POSE, POSE_TIMESTAMP = 2, 3, 5


class Laser:
    FIRST_RETURN = 2


class RangeImage:
    RANGES, POSES = 2, 4


class Matrix:
    VALUES, SHAPE = 1, 2
    SIDES = 1
    """Within its shape."""


class Label:
    BOX, TYPE, ID = 1, 3, 4


class LabelBox:
    CENTRE, SIZE, HEADING = (1, 2, 3), (5, 4, 6), 7


_TAGGED_DOUBLE = np.dtype([("tag", "u1"), ("value", "<f8")])


def transform(message: Message, number: int) -> Poses:
    """A Transform is 16 doubles, each after its tag unless they are packed. NaN if it is absent."""
    if message.size(number) == 16 * _TAGGED_DOUBLE.itemsize:
        values = np.frombuffer(message.content(number), _TAGGED_DOUBLE)["value"].copy()
    else:
        values = message.message(number).floats(1)
    return values.reshape(4, 4) if len(values) == 16 else np.full((4, 4), np.nan)


def top_laser(message: Message, number: int) -> Message | None:
    """Of a field that has one entry for each laser."""
    return next((entry for entry in message.messages(number) if entry.integer(NAME) == TOP_LASER), None)
