"""Writing drives in nuScenes' layout."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from jaxtyping import Float, UInt8
from PIL import Image
from torch import Tensor

from vggd_ns.data.records import Box
from vggd_ns.data.sensors.lens import Lens
from vggd_ns.geometry import Cameras
from vggd_ns.geometry.rotations import invert, matrix_to_quaternion
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import digest, safe_name, write_json

Row = dict[str, Any]
Pose = Float[Tensor, "4 4"]

TABLES = (
    *("attribute", "calibrated_sensor", "category", "ego_pose", "instance", "log", "map"),
    *("sample", "sample_annotation", "sample_data", "scene", "sensor", "visibility"),
)
"""The devkit insists on each."""
LIDAR = "LIDAR_TOP"
_SHARED = ("calibrated_sensor", "category", "sensor")
"""Tables whose rows several scenes may name."""


def pose_fields(matrix: Pose, digits: int = 12) -> Row:
    parts = {"translation": matrix[:3, 3], "rotation": matrix_to_quaternion(matrix[:3, :3])}
    return {name: [round(value, digits) + 0.0 for value in part.tolist()] for name, part in parts.items()}


def optics_fields(camera: Cameras, lens: Lens | None) -> Row:
    """Distortion goes in the field of TIER IV's tables, since nuScenes' own have none."""
    centres_on_integers = camera.intrinsics[0] - torch.tensor([[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]])
    fields: Row = {"camera_intrinsic": centres_on_integers.tolist()}
    if lens is not None:
        fields["camera_distortion"] = lens.coefficients
        if lens.fisheye:
            fields["camera_model"] = "OPENCV_FISHEYE"
    return fields


def file_name(scene: str, channel: str, timestamp: int, key: bool, suffix: str) -> str:
    name = safe_name(channel)
    return f"{'samples' if key else 'sweeps'}/{name}/{safe_name(scene)}__{name}__{timestamp}.{suffix}"


def link(rows: Sequence[Row]) -> None:
    """Set `prev` and `next` along rows that are in order."""
    for row in rows:
        row.update(prev="", next="")
    for before, after in pairwise(rows):
        before["next"] = after["token"]
        after["prev"] = before["token"]


def save_image(pixels: UInt8[np.ndarray, "height width 3"], path: Path) -> None:
    Image.fromarray(pixels).save(path, quality=95, subsampling=0, compress_level=1)


def save_points(points: Float[np.ndarray, "point 3"], path: Path) -> None:
    """Rows of five float32. Intensity and ring are 0."""
    path.write_bytes(np.pad(points[:, :3], ((0, 0), (0, 2))).astype("<f4").tobytes())


class TablesWriter:
    """Rows go to disk as they come, so a dataset's tables are never in memory at once."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self._counts: dict[str, int] = {}
        self._shared: set[tuple[str, str]] = set()

    def add(self, table: str, rows: Iterable[Row | msgspec.Raw]) -> None:
        with (self.folder / f"{table}.json").open("ab" if table in self._counts else "wb") as file:
            if table not in self._counts:
                self._counts[table] = 0
                file.write(b"[")
            for row in rows:
                if table in _SHARED and isinstance(row, dict):
                    if (table, row["token"]) in self._shared:
                        continue
                    self._shared.add((table, row["token"]))
                file.write((b",\n" if self._counts[table] else b"\n") + msgspec.json.encode(row))
                self._counts[table] += 1

    def add_blank_map(self, root: Path, log_tokens: Sequence[str]) -> None:
        (root / "maps").mkdir(exist_ok=True)
        Image.new("L", (8, 8)).save(root / "maps" / "blank.png")
        row = {"token": digest("map", ""), "category": "semantic_prior", "filename": "maps/blank.png"}
        self.add("map", [row | {"log_tokens": list(log_tokens)}])

    def finish(self) -> None:
        for table in {*TABLES, *self._counts}:
            self.add(table, [])
            with (self.folder / f"{table}.json").open("ab") as file:
                file.write(b"\n]\n")


class SceneRows:
    """One scene's rows. Add samples, and each sensor's files, in time order. Times are microseconds."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._tables: dict[str, dict[str, Row]] = defaultdict(dict)
        self._streams: dict[str, list[Row]] = defaultdict(list)
        self._tracks: dict[str, list[Row]] = defaultdict(list)
        self.samples: list[Row] = []
        self.log = self._row("log", name, logfile=name, vehicle="", date_captured="", location="")
        self._scene = self._row("scene", name, name=name, description="", log_token=self.log["token"])

    def _row(self, table: str, identity: object, /, **values: Any) -> Row:
        token = digest(table, identity)
        return self._tables[table].setdefault(token, {"token": token, **values})

    def add_sample(self, timestamp: int) -> Row:
        row = self._row("sample", (self.name, timestamp), timestamp=timestamp, scene_token=self._scene["token"])
        self.samples.append(row)
        return row

    def add_file(
        self,
        sample: Row,
        key: bool,
        channel: str,
        filename: str,
        timestamp: int,
        sensor_to_world: Pose,
        ego_to_world: Pose,
        camera: Cameras | None = None,
        lens: Lens | None = None,
    ) -> None:
        sensor = self._row("sensor", channel, channel=channel, modality="lidar" if camera is None else "camera")
        optics = {"camera_intrinsic": []} if camera is None else optics_fields(camera, lens)
        mounting = {"sensor_token": sensor["token"], **optics, **pose_fields(invert(ego_to_world) @ sensor_to_world, 7)}
        identity = (self.name, channel, timestamp)
        height, width = (0, 0) if camera is None else camera.size
        row = self._row(
            "sample_data",
            identity,
            sample_token=sample["token"],
            ego_pose_token=self._row("ego_pose", identity, timestamp=timestamp, **pose_fields(ego_to_world))["token"],
            calibrated_sensor_token=self._row("calibrated_sensor", mounting, **mounting)["token"],
            timestamp=timestamp,
            fileformat=filename.split(".")[1],
            is_key_frame=key,
            height=height,
            width=width,
            filename=filename,
        )
        self._streams[channel].append(row)

    def add_box(self, sample: Row, box: Box, returns: int) -> None:
        category = self._row("category", box.category, name=box.category, description="")
        instance = self._row("instance", (self.name, box.track), category_token=category["token"])
        length, width, height = box.size
        row = self._row(
            "sample_annotation",
            (sample["token"], box.track),
            sample_token=sample["token"],
            instance_token=instance["token"],
            visibility_token="",
            attribute_tokens=[],
            size=[float(width), float(length), float(height)],
            num_lidar_pts=returns,
            num_radar_pts=0,
            **pose_fields(box.box_to_world.double()),
        )
        self._tracks[instance["token"]].append(row)

    def write(self, tables: TablesWriter) -> None:
        for rows in (self.samples, *self._streams.values(), *self._tracks.values()):
            link(rows)
        first, last = self.samples[0]["token"], self.samples[-1]["token"]
        self._scene.update(nbr_samples=len(self.samples), first_sample_token=first, last_sample_token=last)
        for token, rows in self._tracks.items():
            ends = {"first_annotation_token": rows[0]["token"], "last_annotation_token": rows[-1]["token"]}
            self._tables["instance"][token].update(nbr_annotations=len(rows), **ends)
        for table, rows in self._tables.items():
            tables.add(table, rows.values())


@dataclass(frozen=True, eq=False)
class Photo:
    channel: str
    image: UInt8[np.ndarray, "height width 3"]
    camera: Cameras
    """One camera, in the world."""
    time: float
    """Seconds."""
    ego_to_world: Pose


@dataclass(frozen=True, eq=False)
class Cloud:
    points: Float[np.ndarray, "point 3"]
    """In the LiDAR's own frame."""
    lidar_to_world: Pose
    time: float
    ego_to_world: Pose


class DriveWriter:
    """A dataset from arrays. Add each scene's frames in time order, forward camera first, then call `finish`."""

    def __init__(self, root: Path, version: str = "v1.0-mini") -> None:
        if any((root / name).exists() for name in (version, "samples", "sweeps")):
            raise VggdError(f"{root} already holds a dataset. Choose a new folder.")
        self.root = root
        self.version = version
        self._scenes: dict[str, SceneRows] = {}

    def add_frame(self, scene: str, photos: Sequence[Photo], cloud: Cloud | None = None, key: bool = True) -> None:
        """A scene's first frame is always a key frame."""
        if scene not in self._scenes:
            self._scenes[scene] = SceneRows(scene)
        rows = self._scenes[scene]
        key = key or not rows.samples
        sample = rows.add_sample(round(photos[0].time * 1e6)) if key else rows.samples[-1]

        def add(channel: str, suffix: str, item: Photo | Cloud, pose: Pose, camera: Cameras | None = None) -> Path:
            timestamp = round(item.time * 1e6)
            filename = file_name(scene, channel, timestamp, key, suffix)
            rows.add_file(sample, key, channel, filename, timestamp, pose, item.ego_to_world, camera)
            (self.root / filename).parent.mkdir(parents=True, exist_ok=True)
            return self.root / filename

        for photo in photos:
            save_image(photo.image, add(photo.channel, "jpg", photo, photo.camera.camera_to_world[0], photo.camera))
        if cloud is not None:
            save_points(cloud.points, add(LIDAR, "pcd.bin", cloud, cloud.lidar_to_world))

    def finish(self, splits: dict[str, list[str]] | None = None) -> None:
        tables = TablesWriter(self.root / self.version)
        for rows in self._scenes.values():
            rows.write(tables)
        tables.add_blank_map(self.root, [rows.log["token"] for rows in self._scenes.values()])
        tables.finish()
        if splits is not None:
            write_json(self.root / self.version / "splits.json", splits)
