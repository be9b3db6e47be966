"""Waymo's segments: one TFRecord each, with a frame in each record."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from vggd_ns.data.containers.members import TFRECORDS
from vggd_ns.data.containers.protobuf import Message
from vggd_ns.data.containers.tfrecord import Span, member_name, records
from vggd_ns.data.recordings.containers import ContainerSource
from vggd_ns.data.recordings.folders import parsing
from vggd_ns.data.recordings.poses import Poses, turns
from vggd_ns.data.recordings.streams import CameraStream, LidarStream, Optics, Recording, pinhole
from vggd_ns.data.records import Box
from vggd_ns.data.sensors.lens import Lens
from vggd_ns.data.sources.waymo import schema
from vggd_ns.data.sources.waymo.range_images import first_return, read_sweep
from vggd_ns.data.sources.waymo.schema import CameraCalibration, CameraImage, Context, Frame, Label, LabelBox
from vggd_ns.data.splits import Splits
from vggd_ns.geometry.paths import FACING_FORWARD
from vggd_ns.support.errors import BadFileError

_HALF_SPIN = 50_000
"""Microseconds. A frame's timestamp is the start of the LiDAR's spin; its pose and its boxes are of the middle."""


@dataclass(frozen=True)
class _Record:
    """One image or sweep."""

    span: Span
    time: int
    ego_to_world: Poses


@dataclass(frozen=True)
class _FrameRecord:
    sweep: _Record
    """Its span is the whole frame's."""
    has_returns: bool
    images: dict[int, _Record]


class Waymo(ContainerSource):
    title = "Waymo's TFRecords"
    homes: ClassVar[tuple[str, ...]] = ("", "*", "individual_files/*")
    suffixes = TFRECORDS

    def scene_of(self, file: Path) -> tuple[str, Path]:
        """The published files are named after their segments."""
        return re.sub(r"^.*segment-(?=.)|(?<=.)_with_camera_labels$", "", file.stem), file

    def official_splits(self) -> Splits | None:
        """By the folder that a segment lies in, if there are both."""
        found = {
            split: [name for name, place in self.places.items() if place.parent.name.startswith(folder)]
            for split, folder in (("train", "training"), ("val", "validation"))
        }
        return found if all(found.values()) else None

    def read(self, scene: str) -> Recording:
        path = self.places[scene]
        recording = Recording([])
        with parsing(path), path.open("rb") as file:
            spans, left_over = records(file)
            frames = []
            for span in spans:
                try:
                    frames.append(_frame(Message(file, span, last_field=Frame.LASERS), span))
                except (ValueError, IndexError, OverflowError):
                    continue
            if not any(frame.images for frame in frames):
                raise BadFileError(
                    f"{path} holds no whole frame with images. Download it again, from version 1 of Waymo's Perception "
                    "set: the Motion and End-to-End sets are not read."
                )
            context = Message(file, frames[0].sweep.span, last_field=Frame.CONTEXT).message(Frame.CONTEXT)
            calibrations = {entry.integer(schema.NAME): entry for entry in context.messages(Context.CAMERAS)}
            for camera in schema.CAMERA_NAMES:
                if camera in calibrations and any(camera in frame.images for frame in frames):
                    recording.cameras.append(_camera(path, camera, calibrations[camera], frames))
            if (calibration := schema.top_laser(context, Context.LASERS)) is not None:
                recording.lidar = _lidar(path, calibration, frames)

        if left_over:
            recording.notes.append(f"{path} is cut off after {len(spans):,} frames. Download it again for the rest.")
        if damaged := len(spans) - len(frames):
            recording.notes.append(f"Left out {damaged:,} damaged frames of {path}. Download it again for them.")
        recording.boxes = partial(_boxes, path, [frame.sweep for frame in frames])
        return recording


def _frame(frame: Message, span: Span) -> _FrameRecord:
    time = int(np.int64(frame.integer(Frame.TIMESTAMP) + _HALF_SPIN))
    images = {
        image.integer(schema.NAME): _Record(
            image.span(CameraImage.IMAGE),
            int(np.int64(round(1e6 * image.double(CameraImage.POSE_TIMESTAMP)))),
            schema.transform(image, CameraImage.POSE),
        )
        for image in frame.messages(Frame.IMAGES)
        if image.size(CameraImage.IMAGE)
    }
    sweep = _Record(span, time, schema.transform(frame, Frame.POSE))
    return _FrameRecord(sweep, first_return(frame) is not None, images)


def _stream(path: Path, name: str, mounting: Poses, by_frame: dict[int, _Record]) -> dict[str, Any]:
    ego_to_world = np.stack([record.ego_to_world for record in by_frame.values()])
    return {
        "name": name,
        "folder": path.parent,
        "files": [member_name(path, name, record.span) for record in by_frame.values()],
        "times": np.array([record.time for record in by_frame.values()], np.int64),
        "to_world": ego_to_world @ mounting,
        "ego_to_world": ego_to_world,
        "samples": np.array([*by_frame]),
    }


def _camera(path: Path, camera: int, calibration: Message, frames: list[_FrameRecord]) -> CameraStream:
    """Waymo's cameras have x forward and z up. Their intrinsics are followed by OpenCV's distortion."""
    fx, fy, cx, cy, *distortion = calibration.floats(CameraCalibration.INTRINSIC).tolist()
    size = calibration.integer(CameraCalibration.HEIGHT), calibration.integer(CameraCalibration.WIDTH)
    optics = Optics(pinhole(fx, fy, cx, cy), size, Lens.from_opencv(distortion))
    mounting = schema.transform(calibration, CameraCalibration.EXTRINSIC) @ FACING_FORWARD.numpy()
    images = {number: frame.images[camera] for number, frame in enumerate(frames) if camera in frame.images}
    return CameraStream(**_stream(path, schema.CAMERA_NAMES[camera], mounting, images), optics=optics)


def _lidar(path: Path, calibration: Message, frames: list[_FrameRecord]) -> LidarStream:
    mounting = schema.transform(calibration, schema.LaserCalibration.EXTRINSIC)
    sweeps = {number: frame.sweep for number, frame in enumerate(frames)}
    present = np.array([frame.has_returns for frame in frames])
    return LidarStream(**_stream(path, "TOP", mounting, sweeps), present=present, read=read_sweep)


def _boxes(path: Path, frames: list[_Record], number: int, _: int) -> list[Box]:
    """They are in the car's frame at the frame's pose."""
    boxes = []
    with parsing(path), path.open("rb") as file:
        for label in Message(file, frames[number].span).messages(Frame.LABELS):
            box = label.message(Label.BOX)
            pose = turns("z", box.double(LabelBox.HEADING))[0]
            pose[:3, 3] = [box.double(field) for field in LabelBox.CENTRE]
            length, width, height = map(box.double, LabelBox.SIZE)
            category = schema.CATEGORIES.get(label.integer(Label.TYPE), "TYPE_UNKNOWN")
            box_to_world = torch.from_numpy(frames[number].ego_to_world @ pose)
            boxes.append(Box(label.content(Label.ID).decode(), category, box_to_world, (length, width, height)))
    return boxes
