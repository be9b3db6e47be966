"""From the top LiDAR's range image to points."""

import zlib
from pathlib import Path

import numpy as np
import scipy
from jaxtyping import Float

from vggd_ns.data.containers.protobuf import Message
from vggd_ns.data.containers.tfrecord import span_of
from vggd_ns.data.sensors.clouds import Returns, reading_cloud
from vggd_ns.data.sources.waymo import schema
from vggd_ns.data.sources.waymo.schema import Context, Frame, Laser, LaserCalibration, Matrix, RangeImage


def first_return(frame: Message) -> Message | None:
    laser = schema.top_laser(frame, Frame.LASERS)
    found = None if laser is None else laser.message(Laser.FIRST_RETURN)
    return found if found is not None and found.size(RangeImage.RANGES) else None


def read_sweep(member: Path) -> Returns:
    """In the LiDAR's frame at the frame's pose. The car moves during a spin, so each pixel has its own pose."""
    with reading_cloud(member), member.parents[1].open("rb") as file:
        frame = Message(file, span_of(member), last_field=Frame.LASERS)
        calibration = schema.top_laser(frame.message(Frame.CONTEXT), Context.LASERS)
        image = first_return(frame)
        if calibration is None or image is None:
            raise ValueError("it lacks the top LiDAR's calibration or returns")
        channels = _matrix(image.content(RangeImage.RANGES))
        ranges = channels[..., 0]
        mounting = schema.transform(calibration, LaserCalibration.EXTRINSIC)
        rows, columns = np.nonzero(np.isfinite(ranges) & (ranges > 0))

        inclinations = _inclinations(calibration, ranges.shape[0])[rows]
        # The middle column looks along the car's x, however the LiDAR is turned.
        azimuths = np.pi * (1 - (2 * columns + 1) / ranges.shape[1]) - np.arctan2(mounting[1, 0], mounting[0, 0])
        level = np.cos(inclinations)
        directions = np.stack([level * np.cos(azimuths), level * np.sin(azimuths), np.sin(inclinations)], axis=1)
        points = directions * ranges[rows, columns, None]
        intensity = np.tanh(channels[rows, columns, 1:2])  # The dataset's has no upper bound.
        if not image.size(RangeImage.POSES) or not len(points):
            return np.hstack([points, intensity])

        car_poses = _matrix(image.content(RangeImage.POSES))[rows, columns].astype(float)
        on_car = points @ mounting[:3, :3].T + mounting[:3, 3]
        in_world = scipy.spatial.transform.Rotation.from_euler("xyz", car_poses[:, :3]).apply(on_car) + car_poses[:, 3:]
        lidar_to_world = schema.transform(frame, Frame.POSE) @ mounting
        return np.hstack([(in_world - lidar_to_world[:3, 3]) @ lidar_to_world[:3, :3], intensity])


def _matrix(compressed: bytes) -> Float[np.ndarray, "row column channel"]:
    try:
        matrix = Message.of(zlib.decompress(compressed))
    except zlib.error as error:
        raise ValueError(f"its range image is damaged ({error})") from None
    return matrix.floats(Matrix.VALUES, "<f4").reshape([*matrix.message(Matrix.SHAPE).integers(Matrix.SIDES)])


def _inclinations(calibration: Message, rows: int) -> Float[np.ndarray, " row"]:
    """From the top row down. Beams that are not listed are evenly spaced."""
    listed = calibration.floats(LaserCalibration.INCLINATIONS)
    if len(listed):
        return listed[::-1]
    lowest, highest = calibration.double(LaserCalibration.LOWEST), calibration.double(LaserCalibration.HIGHEST)
    return highest - (highest - lowest) * (np.arange(rows) + 0.5) / rows
