"""Writing drives in nuScenes' layout."""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, UInt8
from PIL import Image
from torch import Tensor

from vggd_ns.data.sensors.images import open_image
from vggd_ns.geometry import Cameras
from vggd_ns.geometry.rotations import invert, matrix_to_quaternion
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import digest, safe_name, write_json

_EMPTY_TABLES = ("category", "attribute", "visibility", "instance", "sample_annotation")


@dataclass(frozen=True, eq=False)
class Photo:
    channel: str
    image: Path | UInt8[np.ndarray, "height width 3"]
    """A file is copied as it is."""
    camera: Cameras
    """One camera, in the world."""
    time: float
    """Seconds."""
    ego_to_world: Float[Tensor, "4 4"] | None = None
    """Without it, the sensor's own pose stands for the car's."""


@dataclass(frozen=True, eq=False)
class Cloud:
    points: Float[np.ndarray, "point 3"]
    """In the LiDAR's own frame."""
    lidar_to_world: Float[Tensor, "4 4"]
    time: float
    ego_to_world: Float[Tensor, "4 4"] | None = None


def _pose(matrix: Float[Tensor, "4 4"], digits: int) -> dict[str, list[float]]:
    parts = {"translation": matrix[:3, 3], "rotation": matrix_to_quaternion(matrix[:3, :3])}
    return {name: [round(value, digits) + 0.0 for value in part.tolist()] for name, part in parts.items()}


class DriveWriter:
    """Add each scene's frames in time order, forward camera first, then call `finish`."""

    def __init__(self, root: Path, version: str = "v1.0-mini", image_format: str = "jpg") -> None:
        if any((root / name).exists() for name in (version, "samples", "sweeps")):
            raise VggdError(f"{root} already holds a dataset. Choose a new folder.")
        self.root, self.version, self.image_format = root, version, image_format
        self._tables: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)
        self._latest: dict[tuple[str, str], dict[str, Any]] = {}

    def _row(self, table: str, identity: object, **values: Any) -> dict[str, Any]:
        token = digest(table, identity)
        return self._tables[table].setdefault(token, {"token": token, **values})

    def _chain(self, stream: tuple[str, str], row: dict[str, Any]) -> None:
        before = self._latest.get(stream)
        if before is not None and before["timestamp"] >= row["timestamp"]:
            raise VggdError(
                f"In the scene {stream[0]!r}, times do not rise. Give each frame once, in order, in seconds."
            )
        row.update(prev=before["token"] if before else "", next="")
        if before is not None:
            before["next"] = row["token"]
        self._latest[stream] = row

    def add_frame(
        self, scene: str, photos: Sequence[Photo], cloud: Cloud | None = None, key: bool = True
    ) -> list[Path]:
        """Returns the images' paths. A scene's first frame is always a key frame."""
        log = self._row("log", scene, logfile=scene, vehicle="", date_captured="", location="")
        record = self._row("scene", scene, name=scene, description="", log_token=log["token"], nbr_samples=0)
        key = key or not record["nbr_samples"]
        if key:
            timestamp = round(photos[0].time * 1e6)
            sample = self._row("sample", (scene, timestamp), timestamp=timestamp, scene_token=record["token"])
            self._chain((scene, ""), sample)
            record.setdefault("first_sample_token", sample["token"])
            record.update(last_sample_token=sample["token"], nbr_samples=record["nbr_samples"] + 1)

        paths = []
        for photo in photos:
            suffix = photo.image.suffix.lstrip(".") if isinstance(photo.image, Path) else self.image_format
            paths.append(self._add_file(scene, key, photo.channel, suffix, photo, photo.camera.camera_to_world[0]))
            if isinstance(photo.image, Path):
                with open_image(photo.image):
                    shutil.copyfile(photo.image, paths[-1])
            else:
                Image.fromarray(photo.image).save(paths[-1], quality=95, subsampling=0)
        if cloud is not None:
            path = self._add_file(scene, key, "LIDAR_TOP", "pcd.bin", cloud, cloud.lidar_to_world)
            np.pad(cloud.points[:, :3], ((0, 0), (0, 2))).astype("<f4").tofile(path)
        return paths

    def _add_file(self, scene: str, key: bool, channel: str, suffix: str, item: Photo | Cloud, pose: Tensor) -> Path:
        timestamp, intrinsics, size = round(item.time * 1e6), [], (0, 0)
        if isinstance(item, Photo):
            centres_on_integers = item.camera.intrinsics[0] - torch.tensor([[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]])
            intrinsics, size = centres_on_integers.tolist(), item.camera.size
        pose = torch.as_tensor(pose, dtype=torch.float64)
        ego = pose if item.ego_to_world is None else item.ego_to_world
        sensor = self._row("sensor", channel, channel=channel, modality="camera" if intrinsics else "lidar")
        mounting = {"sensor_token": sensor["token"], "camera_intrinsic": intrinsics, **_pose(invert(ego) @ pose, 7)}
        identity, name = (scene, channel, timestamp), safe_name(channel)
        filename = f"{'samples' if key else 'sweeps'}/{name}/{safe_name(scene)}__{name}__{timestamp}.{suffix}"
        row = self._row(
            "sample_data",
            identity,
            sample_token=self._latest[scene, ""]["token"],
            ego_pose_token=self._row("ego_pose", identity, timestamp=timestamp, **_pose(ego, 12))["token"],
            calibrated_sensor_token=self._row("calibrated_sensor", mounting, **mounting)["token"],
            timestamp=timestamp,
            fileformat=suffix.split(".")[0],
            is_key_frame=key,
            height=size[0],
            width=size[1],
            filename=filename,
        )
        self._chain((scene, channel), row)
        (self.root / filename).parent.mkdir(parents=True, exist_ok=True)
        return self.root / filename

    def finish(self, splits: dict[str, list[str]] | None = None) -> None:
        """Write the tables, with the empty ones and the blank map that the devkit insists on."""
        (self.root / "maps").mkdir(exist_ok=True)
        Image.new("L", (8, 8)).save(self.root / "maps" / "blank.png")
        self._row("map", "", category="semantic_prior", filename="maps/blank.png", log_tokens=list(self._tables["log"]))
        for name in (*self._tables, *_EMPTY_TABLES):
            write_json(self.root / self.version / f"{name}.json", list(self._tables[name].values()))
        if splits is not None:
            write_json(self.root / self.version / "splits.json", splits)
