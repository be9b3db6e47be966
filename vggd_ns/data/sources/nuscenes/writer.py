"""Writing drives in nuScenes' layout."""

from bisect import bisect_left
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
from vggd_ns.data.sensors.clouds import Returns, intensity_of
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
_SHARED = ("attribute", "calibrated_sensor", "category", "instance", "sensor")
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


def file_name(scene: str, channel: str, timestamp: int | str, key: bool, suffix: str) -> str:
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


def lidar_bytes(returns: Returns) -> bytes:
    """Rows of five float32: x, y, z, intensity and ring. What the returns lack is 0."""
    rows = np.zeros((len(returns), 5), "<f4")
    rows[:, : returns.shape[1]] = returns[:, :5]
    if (intensity := intensity_of(returns)) is not None:
        rows[:, 3] = intensity
    return rows.tobytes()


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
    """One scene's rows, new ones or another dataset's. Times are microseconds."""

    def __init__(self, name: str, scene: Row | None = None) -> None:
        self.name = name
        self.tables: dict[str, dict[str, Row]] = defaultdict(dict)
        """By token, but for the samples and their files."""
        self.samples: list[Row] = []
        self.streams: dict[str, list[Row]] = defaultdict(list)
        """Each sensor's files."""
        self._tracks: dict[str, str] = {}
        if scene is None:
            log = self._row("log", name, logfile=name, vehicle="", date_captured="", location="")
            scene = self._row("scene", name, name=name, description="", log_token=log["token"])
        self.scene = self.keep("scene", scene)

    def keep(self, table: str, row: Row) -> Row:
        """Returns the first row that had its token."""
        return self.tables[table].setdefault(row["token"], row)

    def _row(self, table: str, identity: object, /, **values: Any) -> Row:
        return self.keep(table, {"token": digest(table, identity), **values})

    def add_sample(self, timestamp: int) -> Row:
        token = digest("sample", (self.name, timestamp))
        self.samples.append({"token": token, "timestamp": timestamp, "scene_token": self.scene["token"]})
        return self.samples[-1]

    def keep_samples(self, samples: Sequence[Row]) -> None:
        """The others' boxes go, and their files become sweeps."""
        self.samples = list(samples)
        kept = {sample["token"] for sample in samples}
        annotations = self.tables["sample_annotation"]
        self.tables["sample_annotation"] = {key: row for key, row in annotations.items() if row["sample_token"] in kept}
        for stream in self.streams.values():
            for row in stream:
                row["is_key_frame"] = row["is_key_frame"] and row["sample_token"] in kept

    def track_of(self, annotation: Row) -> str:
        """As `Box.track` has it."""
        token: str = annotation["instance_token"]
        return self._tracks.get(token, token)

    def add_file(
        self,
        sample: Row | None,
        channel: str,
        filename: str,
        timestamp: int,
        sensor_to_world: Pose,
        ego_to_world: Pose,
        camera: Cameras | None = None,
        lens: Lens | None = None,
    ) -> Row:
        """A key frame's file, or without a `sample` a sweep."""
        sensor = self._row("sensor", channel, channel=channel, modality="lidar" if camera is None else "camera")
        optics = {"camera_intrinsic": []} if camera is None else optics_fields(camera, lens)
        mounting = {"sensor_token": sensor["token"], **optics, **pose_fields(invert(ego_to_world) @ sensor_to_world, 7)}
        identity = (self.name, channel, timestamp)
        height, width = (0, 0) if camera is None else camera.size
        row = {
            "token": digest("sample_data", identity),
            "sample_token": "" if sample is None else sample["token"],
            "ego_pose_token": self._row("ego_pose", identity, timestamp=timestamp, **pose_fields(ego_to_world))[
                "token"
            ],
            "calibrated_sensor_token": self._row("calibrated_sensor", mounting, **mounting)["token"],
            "timestamp": timestamp,
            "fileformat": filename.split(".")[1],
            "is_key_frame": sample is not None,
            "height": height,
            "width": width,
            "filename": filename,
        }
        self.streams[channel].append(row)
        return row

    def add_box(self, sample: Row, box: Box) -> None:
        category = self._row("category", box.category, name=box.category, description="")
        instance = self._row("instance", (self.name, box.track), category_token=category["token"])
        self._tracks[instance["token"]] = box.track
        length, width, height = box.size
        self._row(
            "sample_annotation",
            (sample["token"], box.track),
            sample_token=sample["token"],
            instance_token=instance["token"],
            visibility_token="",
            attribute_tokens=[],
            size=[float(width), float(length), float(height)],
            num_lidar_pts=0,
            num_radar_pts=0,
            **pose_fields(box.box_to_world.double()),
        )

    def write(self, tables: TablesWriter) -> None:
        self.samples.sort(key=_time)
        link(self.samples)
        first, last = self.samples[0]["token"], self.samples[-1]["token"]
        self.scene.update(nbr_samples=len(self.samples), first_sample_token=first, last_sample_token=last)
        tables.add("sample", self.samples)
        for stream in self.streams.values():
            stream.sort(key=_time)
            link(stream)
            self._give_sweeps_their_samples(stream)
            tables.add("sample_data", stream)
        self._link_tracks()
        for table, rows in self.tables.items():
            tables.add(table, rows.values())

    def _give_sweeps_their_samples(self, stream: Sequence[Row]) -> None:
        """A sweep belongs to the sample that follows it, toward which the devkit interpolates its boxes."""
        keys = [(row["timestamp"], row["sample_token"]) for row in stream if row["is_key_frame"]]
        times, tokens = zip(*(keys or [(sample["timestamp"], sample["token"]) for sample in self.samples]))
        for row in stream:
            if not row["is_key_frame"]:
                row["sample_token"] = tokens[min(bisect_left(times, row["timestamp"]), len(tokens) - 1)]

    def _link_tracks(self) -> None:
        """An instance that has no box left goes."""
        times = {sample["token"]: sample["timestamp"] for sample in self.samples}
        tracks = defaultdict(list)
        for row in sorted(self.tables["sample_annotation"].values(), key=lambda row: times[row["sample_token"]]):
            tracks[row["instance_token"]].append(row)
        self.tables["instance"] = {token: row for token, row in self.tables["instance"].items() if token in tracks}
        for token, rows in tracks.items():
            link(rows)
            ends = {"first_annotation_token": rows[0]["token"], "last_annotation_token": rows[-1]["token"]}
            self.tables["instance"][token].update(nbr_annotations=len(rows), **ends)


def _time(row: Row) -> float:
    return row["timestamp"]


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
        sample = rows.add_sample(round(photos[0].time * 1e6)) if key else None

        def add(channel: str, suffix: str, item: Photo | Cloud, pose: Pose, camera: Cameras | None = None) -> Path:
            timestamp = round(item.time * 1e6)
            filename = file_name(scene, channel, timestamp, key, suffix)
            rows.add_file(sample, channel, filename, timestamp, pose, item.ego_to_world, camera)
            (self.root / filename).parent.mkdir(parents=True, exist_ok=True)
            return self.root / filename

        for photo in photos:
            save_image(photo.image, add(photo.channel, "jpg", photo, photo.camera.camera_to_world[0], photo.camera))
        if cloud is not None:
            add(LIDAR, "pcd.bin", cloud, cloud.lidar_to_world).write_bytes(lidar_bytes(cloud.points))

    def finish(self, splits: dict[str, list[str]] | None = None) -> None:
        tables = TablesWriter(self.root / self.version)
        for rows in self._scenes.values():
            rows.write(tables)
        tables.add_blank_map(self.root, [rows.scene["log_token"] for rows in self._scenes.values()])
        tables.finish()
        if splits is not None:
            write_json(self.root / self.version / "splits.json", splits)
