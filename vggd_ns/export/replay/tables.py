"""From any source's rows to the tables that detectors' tools take: whole samples, nuScenes' names, and new labels."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from nuscenes.eval.detection.constants import ATTRIBUTE_NAMES

from vggd_ns.data.sources.nuscenes.originals import ORIGINALS
from vggd_ns.data.sources.nuscenes.writer import LIDAR, Row, SceneRows, TablesWriter, file_name, save_image
from vggd_ns.export.replay.can_bus import pose_messages
from vggd_ns.export.replay.categories import nuscenes_category
from vggd_ns.export.replay.contents import IMAGE_BOXES
from vggd_ns.export.replay.frames import Written
from vggd_ns.export.replay.labels import Label
from vggd_ns.export.replay.lidar import NUSCENES_MOUNTING
from vggd_ns.export.replay.names import BEARINGS
from vggd_ns.export.replay.plan import Plan, Target
from vggd_ns.geometry.paths import FACING_FORWARD, motion
from vggd_ns.support.console import say
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import atomic, write_json

_VISIBILITY = (0, 40, 60, 80, 100)
"""The bounds of nuScenes' four levels, in percent. Their tokens are 1 to 4."""
_OF_ANNOTATION = ("attribute_tokens", "instance_token", "next", "num_lidar_pts", "num_radar_pts", "prev")
"""What the devkit's 2D boxes repeat of the 3D ones, beside their visibility."""


@dataclass(frozen=True)
class _KeyFrame:
    sample: Row
    targets: Sequence[Target]
    images: Sequence[Row]
    labels: Sequence[Label]


class DetectorTables:
    """Add each scene, and then `finish`."""

    def __init__(self, root: Path, plan: Plan) -> None:
        self.root = root
        self.plan = plan
        self.writer = TablesWriter(root / plan.version)
        self.unmatched: Counter[str] = Counter()
        """The boxes of each category that nuScenes does not have."""
        self._scenes: list[str] = []
        self._originals: dict[tuple[str, str], Row] = {}
        self._odd_attributes: set[str] = set()
        self._lost_samples = 0
        self._scenes_without_lidar = 0

    def add_scene(self, rows: SceneRows, written: Mapping[int, Written]) -> None:
        """`rows` have the source's names, and list the top LiDAR's files under `LIDAR`."""
        keys = self._key_frames(rows, written)
        if not keys:
            say(f"Left out {rows.name}: none of its key frames could be read.")
            return
        keys = self._whole_samples(rows, keys)
        self._add_blank_cameras(rows, keys)
        labelled = _set_labels(rows, keys)
        if not self.plan.settings.keep_names:
            self._use_nuscenes_names(rows)
        rows.write(self.writer)
        self.writer.add(IMAGE_BOXES, [box for parts in labelled for box in _image_boxes(rows, *parts)])
        if rows.scene["name"] != rows.name:  # nuScenes' own messages under this name are another drive's.
            poses = [rows.tables["ego_pose"][row["ego_pose_token"]] for row in rows.streams[LIDAR]]
            write_json(self.root / "can_bus" / f"{rows.scene['name']}_pose.json", pose_messages(poses))
        self._scenes.append(rows.name)

    def finish(self) -> None:
        if not self._scenes:
            raise VggdError("No key frame could be read. Mend the files named above, and run the same command again.")
        levels = [f"v{low}-{high}" for low, high in pairwise(_VISIBILITY)]
        visibility = [{"token": str(rank), "level": level, "description": ""} for rank, level in enumerate(levels, 1)]
        self.writer.add("visibility", visibility)
        self.writer.add(ORIGINALS, self._originals.values())
        self.writer.add(IMAGE_BOXES, [])
        self.writer.finish()
        self._write_splits()
        if self._lost_samples:
            say(f"{self._lost_samples:,} key frames lack their LiDAR, and are listed as sweeps, without boxes.")
        if self._scenes_without_lidar:
            say(
                f"{self._scenes_without_lidar:,} scenes have no LiDAR at any key frame. Their {LIDAR} files are empty, "
                "and a box that a camera shows counts one return."
            )
        if self.unmatched:
            listed = ", ".join(f"{name} ({count:,})" for name, count in self.unmatched.most_common())
            say(f"No category of nuScenes' matches {listed}. Those boxes keep the name, and detectors ignore them.")
        if self._odd_attributes:
            say(f"Left out attributes that nuScenes does not have: {', '.join(sorted(self._odd_attributes))}.")

    def _write_splits(self) -> None:
        names = self.plan.names.scenes
        splits = {
            split: [names.get(scene, scene) for scene in scenes if scene in self._scenes]
            for split, scenes in self.plan.splits.items()
        }
        if set(splits["train"]).isdisjoint(splits["val"]) and any(splits.values()):
            write_json(self.writer.folder / "splits.json", splits)

    def _key_frames(self, rows: SceneRows, written: Mapping[int, Written]) -> list[_KeyFrame]:
        by_file = {row["filename"]: row for stream in rows.streams.values() for row in stream}
        samples = {sample["token"]: sample for sample in rows.samples}
        keys = []
        for number, entry in written.items():
            if entry.labels is not None:
                targets = self.plan.listed_targets(rows.name, number)
                images = [by_file[target.filename] for target in targets]
                keys.append(_KeyFrame(samples[images[0]["sample_token"]], targets, images, entry.labels))
        return keys

    def _whole_samples(self, rows: SceneRows, keys: list[_KeyFrame]) -> list[_KeyFrame]:
        """Those with every camera and the LiDAR, whose time they take. The others' files become sweeps."""
        if not any(key.sample["token"] in _key_sweeps(rows) for key in keys):
            self._add_blank_lidar(rows, keys)
        sweeps = _key_sweeps(rows)
        whole = [key for key in keys if key.sample["token"] in sweeps]
        self._lost_samples += len(keys) - len(whole)
        for key in whole:
            key.sample["timestamp"] = sweeps[key.sample["token"]]["timestamp"]
        rows.keep_samples([key.sample for key in whole])
        return whole

    def _add_blank_lidar(self, rows: SceneRows, keys: Sequence[_KeyFrame]) -> None:
        self._scenes_without_lidar += 1
        filename = file_name(rows.name, LIDAR, "blank", True, "pcd.bin")
        with atomic(self.root / filename) as path:
            path.touch()
        for key in keys:
            car, time = key.targets[0].car_to_world, key.targets[0].shot.timestamp
            rows.add_file(key.sample, LIDAR, filename, time, car @ NUSCENES_MOUNTING, car)["blank"] = True

    def _add_blank_cameras(self, rows: SceneRows, keys: Sequence[_KeyFrame]) -> None:
        """Each is the first camera, turned the way that nuScenes' looks."""
        first = keys[0].targets[0]
        for channel in self.plan.names.blank_cameras:
            filename = file_name(rows.name, channel, "blank", True, "png" if self.plan.settings.png else "jpg")
            with atomic(self.root / filename) as path:
                save_image(np.zeros((*first.camera.size, 3), np.uint8), path)
            mounting = motion(*first.mounting[:3, 3].tolist(), yaw=BEARINGS[channel]) @ FACING_FORWARD
            for key in keys:
                car, time = key.targets[0].car_to_world, key.targets[0].shot.timestamp
                row = rows.add_file(key.sample, channel, filename, time, car @ mounting, car, first.camera)
                row["blank"] = True

    def _use_nuscenes_names(self, rows: SceneRows) -> None:
        tables, names = rows.tables, self.plan.names
        self._rename("scene", rows.scene, "name", names.scenes.get(rows.name))
        top = tables["calibrated_sensor"][rows.streams[LIDAR][0]["calibrated_sensor_token"]]["sensor_token"]
        for sensor in tables["sensor"].values():
            self._rename(
                "sensor", sensor, "channel", LIDAR if sensor["token"] == top else names.cameras.get(sensor["channel"])
            )
        attribute_names = {token: row["name"] for token, row in tables["attribute"].items()}
        for annotation in tables["sample_annotation"].values():
            if nuscenes_category(category := _category_of(rows, annotation)) is None:
                self.unmatched[category] += 1
            # The devkit's scoring takes one of nuScenes' attributes at most.
            attributes = {token: attribute_names.get(token, token) for token in annotation["attribute_tokens"]}
            annotation["attribute_tokens"] = [token for token in attributes if attributes[token] in ATTRIBUTE_NAMES][:1]
            self._odd_attributes.update(name for name in attributes.values() if name not in ATTRIBUTE_NAMES)
        for category in tables["category"].values():
            self._rename("category", category, "name", nuscenes_category(category["name"]))

    def _rename(self, table: str, row: Row, field: str, name: str | None) -> None:
        if name not in (None, row[field]):
            original = {"table": table, "token": row["token"], "name": name, "original": row[field]}
            self._originals[table, row["token"]] = original
            row[field] = name


def _key_sweeps(rows: SceneRows) -> dict[str, Row]:
    """By sample."""
    return {row["sample_token"]: row for row in rows.streams[LIDAR] if row["is_key_frame"]}


def _category_of(rows: SceneRows, annotation: Row) -> str:
    instance = rows.tables["instance"][annotation["instance_token"]]
    return rows.tables["category"].get(instance["category_token"], {}).get("name", "")


def _set_labels(rows: SceneRows, keys: Sequence[_KeyFrame]) -> list[tuple[Row, Label, _KeyFrame]]:
    """The source's counts of returns are kept, if it has any."""
    annotations = rows.tables["sample_annotation"].values()
    is_counted = any(row["num_lidar_pts"] > 0 for row in annotations)
    labels = {(key.sample["token"], label.track): (label, key) for key in keys for label in key.labels}
    labelled = []
    for row in annotations:
        if found := labels.get((row["sample_token"], rows.track_of(row))):
            row["visibility_token"] = str(bisect_right(_VISIBILITY[:-1], 100 * found[0].visible))
            row["num_lidar_pts"] = row["num_lidar_pts"] if is_counted else found[0].returns
            labelled.append((row, *found))
    return labelled


def _image_boxes(rows: SceneRows, annotation: Row, label: Label, key: _KeyFrame) -> list[Row]:
    """As the devkit's export_2d_annotations_as_json.py writes them, with the share that each image shows."""
    shared = {name: annotation[name] for name in (*_OF_ANNOTATION, "visibility_token")}
    shared |= {"sample_annotation_token": annotation["token"], "category_name": _category_of(rows, annotation)}
    return [
        shared
        | {"sample_data_token": image["token"], "filename": image["filename"]}
        | {"bbox_corners": box.corners, "visible": box.visible}
        for target, image in zip(key.targets, key.images)
        if (box := label.images.get(target.channel)) is not None
    ]
