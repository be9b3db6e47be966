"""A nuScenes source's own tables, carried over to its replay. Tokens stay; poses, mountings and image files change."""

import filecmp
import math
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import msgspec
import torch

from vggd_ns.data.sensors.clouds import around, check_length
from vggd_ns.data.sensors.damage import check_cloud
from vggd_ns.data.sources.nuscenes.drives import NuScenes
from vggd_ns.data.sources.nuscenes.rows import read_rows
from vggd_ns.data.sources.nuscenes.tables import best_first
from vggd_ns.data.sources.nuscenes.writer import (
    LIDAR,
    Pose,
    Row,
    SceneRows,
    file_name,
    lidar_bytes,
    optics_fields,
    pose_fields,
)
from vggd_ns.data.timing import MICROSECONDS_IN
from vggd_ns.export.replay.contents import KNOWN_TABLES, POINT_LABELS
from vggd_ns.export.replay.frames import Written
from vggd_ns.export.replay.lidar import is_identity, remounted, with_y_forward
from vggd_ns.export.replay.plan import Plan, Target, is_in_the_layout
from vggd_ns.export.replay.tables import DetectorTables
from vggd_ns.geometry.rotations import invert, quaternion_to_matrix, rigid
from vggd_ns.support.console import progress, say
from vggd_ns.support.errors import BadFileError
from vggd_ns.support.files import atomic, digest

_MARGIN = 100_000
"""Microseconds around a part of a drive, within which LiDAR and radar files belong to it."""
_UNLABELLED = {"attribute_tokens": [], "visibility_token": "", "num_lidar_pts": 0, "num_radar_pts": 0}
"""Fields that tools read, and that a converter may have left out."""


class _Keys(msgspec.Struct, gc=False):
    token: str
    sample_token: str = ""


_decode = msgspec.json.decode
_keys = msgspec.json.Decoder(_Keys).decode


def _matrix(row: Row) -> Pose:
    rotation, translation = (torch.tensor(row[name], dtype=torch.float64) for name in ("rotation", "translation"))
    return rigid(quaternion_to_matrix(rotation), translation)


def _placed(calibration: Row, mounting: Pose) -> Row:
    """A sensor that has not moved keeps its numbers."""
    return (
        calibration if is_identity(invert(mounting) @ _matrix(calibration)) else calibration | pose_fields(mounting, 9)
    )


class SourceTables:
    def __init__(self, tables: DetectorTables, plan: Plan) -> None:
        assert isinstance(plan.drives.source, NuScenes)
        self.tables = tables
        self.plan = plan
        self.source = plan.drives.source
        self._sensors = {row["token"]: row for row in self._rows("sensor")}
        self._calibrations = {row["token"]: row for row in self._rows("calibrated_sensor")}
        self._ego_poses = {_keys(text).token: text for text in self._texts("ego_pose")}
        self._instances = {_keys(text).token: text for text in self._texts("instance")}
        self._copies: dict[str, Path] = {}
        """The source's files, by their names in the replay."""
        self._listed: set[str] = set()
        self._absent = 0

    def _texts(self, table: str) -> Iterable[msgspec.Raw]:
        folder = self.source.folder
        return read_rows(folder, table, msgspec.Raw) if (folder / f"{table}.json").exists() else []

    def _rows(self, table: str) -> list[Row]:
        return [_decode(text) for text in self._texts(table)]

    def _timed(self, text: msgspec.Raw) -> Row:
        """With its timestamp in microseconds, as the schema has it."""
        row = _decode(text)
        return row | {"timestamp": round(float(row.get("timestamp", 0)) * MICROSECONDS_IN[self.source.time_unit])}

    def _by_scene(self, table: str, samples: Mapping[str, Row]) -> dict[str, list[msgspec.Raw]]:
        texts = defaultdict(list)
        for text in self._texts(table):
            if (sample := samples.get(_keys(text).sample_token)) is not None:
                texts[sample["scene_token"]].append(text)
        return texts

    def write(self, done: Callable[[str], dict[int, Written]]) -> None:
        wanted = {scene for scene in self.plan.scenes if done(scene)}
        scenes = {row["token"]: row for row in self._rows("scene") if row["name"] in wanted}
        samples = {row["token"]: row for row in self._rows("sample") if row["scene_token"] in scenes}
        files, annotations = self._by_scene("sample_data", samples), self._by_scene("sample_annotation", samples)
        for token, scene in progress(scenes.items(), "Writing tables and LiDAR"):
            rows, written = SceneRows(scene["name"], scene), done(scene["name"])
            rows.samples = [sample for sample in samples.values() if sample["scene_token"] == token]
            self._add_files(rows, [self._timed(text) for text in files.pop(token)], written)
            self._add_boxes(rows, annotations.pop(token, []))
            self.tables.add_scene(rows, written)

        self.tables.writer.add("log", self._texts("log"))
        self._keep_maps()
        self._keep_point_labels()
        self._copy_files()
        if others := sorted(path.name for path in self.source.folder.glob("*.json") if path.stem not in KNOWN_TABLES):
            say(f"Left out {', '.join(others)}: what they say of the old images or poses may not hold for the new.")
        if self._absent:
            say(f"Left out {self._absent:,} LiDAR and radar files that the tables list but that are not on disk.")

    def _add_boxes(self, rows: SceneRows, annotations: Iterable[msgspec.Raw]) -> None:
        for table in ("attribute", "category"):
            for row in self._rows(table):
                rows.keep(table, row)
        for row in map(_decode, annotations):
            if (instance := self._instances.get(row["instance_token"])) is not None:
                rows.keep("instance", _decode(instance))
                rows.keep("sample_annotation", _UNLABELLED | row)

    def _add_files(self, rows: SceneRows, files: list[Row], written: dict[int, Written]) -> None:
        settings = self.plan.settings
        by_path = {self.source.root / row["filename"].replace("\\", "/"): row for row in files if not row.get("blank")}
        targets = [target for number in written for target in self.plan.listed_targets(rows.name, number)]
        # The tables' ego frame need not have the car's axes, so the move is put in its terms.
        first = targets[0]
        car_to_ego = invert(self._ego_pose(by_path[first.shot.path])) @ first.car_to_world @ invert(settings.move)
        move = car_to_ego @ settings.move @ invert(car_to_ego)

        for target in targets:
            self._add_image(rows, by_path[target.shot.path], target, move)
        times = [target.shot.timestamp for target in targets]
        span = self.plan.span(rows.name)
        start = min(times) - _MARGIN if span.start > 0 else -math.inf
        end = max(times) + _MARGIN if span.stop < len(self.plan.drive(rows.name)) else math.inf
        streams = self._ranging_files({path: row for path, row in by_path.items() if start <= row["timestamp"] <= end})
        lidars = [sensor["channel"] for sensor, _ in streams if sensor["modality"] == "lidar"]
        top = LIDAR if LIDAR in lidars or not lidars else best_first(lidars)[0]
        for sensor, paths in streams:
            for number, path in enumerate(paths):
                try:
                    if sensor["channel"] == top:
                        self._add_top_sweep(rows, by_path[path], paths, number, move, car_to_ego)
                    elif by_path[path]["is_key_frame"] or not settings.key_frames:
                        self._add_other_sweep(rows, by_path[path], paths, number, move)
                except BadFileError as error:
                    say(f"Leaving out a sweep. {error}")
        for token in (row["ego_pose_token"] for stream in rows.streams.values() for row in stream):
            pose = self._timed(self._ego_poses[token])
            rows.keep("ego_pose", pose if is_identity(move) else pose | pose_fields(_matrix(pose) @ move))

    def _ranging_files(self, by_path: dict[Path, Row]) -> list[tuple[Row, list[Path]]]:
        """Each LiDAR and radar, with those of its files that are on disk, in time order."""
        files = defaultdict(list)
        for path, row in sorted(by_path.items(), key=lambda item: item[1]["timestamp"]):
            sensor = self._sensors.get(self._calibrations.get(row["calibrated_sensor_token"], {}).get("sensor_token"))
            if sensor is None or sensor["modality"] == "camera":
                continue
            if path.is_file() and row["ego_pose_token"] in self._ego_poses:
                files[sensor["token"]].append(path)
            elif row["is_key_frame"] or not self.plan.settings.key_frames:
                self._absent += 1
        return [(self._sensors[token], paths) for token, paths in files.items()]

    def _ego_pose(self, row: Row) -> Pose:
        return _matrix(_decode(self._ego_poses[row["ego_pose_token"]]))

    def _calibration_of(self, row: Row) -> tuple[Row, Row]:
        """With its sensor."""
        calibration = self._calibrations[row["calibrated_sensor_token"]]
        return calibration, dict(self._sensors[calibration["sensor_token"]])

    def _add_image(self, rows: SceneRows, row: Row, target: Target, move: Pose) -> None:
        calibration, sensor = self._calibration_of(row)
        token, calibration_token = row["token"], calibration["token"]
        if target.channel != target.shot.channel:
            sensor = {"token": digest("sensor", target.channel), "channel": target.channel, "modality": "camera"}
            token = digest(token, target.channel)
            calibration_token = digest(calibration_token, target.channel)
        if calibration_token not in rows.tables["calibrated_sensor"]:
            rows.keep("sensor", sensor)
            mounting = invert(self._ego_pose(row) @ move) @ target.camera.camera_to_world[0]
            place = _placed({key: calibration[key] for key in ("translation", "rotation")}, mounting)
            no_lens = {"camera_distortion": [0.0] * 5} if "camera_distortion" in calibration else {}
            names = {"token": calibration_token, "sensor_token": sensor["token"]}
            rows.keep("calibrated_sensor", names | place | no_lens | optics_fields(target.camera, target.lens))
        changes = {
            "token": token,
            "calibrated_sensor_token": calibration_token,
            "filename": target.filename,
            "fileformat": target.filename.rpartition(".")[2],
            "height": target.camera.height,
            "width": target.camera.width,
        }
        rows.streams[target.channel].append(row | changes)

    def _add_top_sweep(
        self, rows: SceneRows, row: Row, paths: Sequence[Path], number: int, move: Pose, car_to_ego: Pose
    ) -> None:
        """The top LiDAR moves with the car, so its returns are written anew."""
        check_length(paths[number], around(paths, number))
        recorded = _matrix(self._calibration_of(row)[0])
        mounting = car_to_ego @ with_y_forward(invert(car_to_ego) @ recorded)
        content = lidar_bytes(remounted(self.source.read_sweep(paths[number]), invert(move @ mounting) @ recorded))
        written = self.tables.root / self._list_sweep(rows, row, LIDAR, mounting, ".pcd.bin")
        if not written.exists() or written.read_bytes() != content:
            with atomic(written) as temporary:
                temporary.write_bytes(content)

    def _add_other_sweep(self, rows: SceneRows, row: Row, paths: Sequence[Path], number: int, move: Pose) -> None:
        """A radar or a further LiDAR stays where it was in the world, so its mounting takes the move back."""
        calibration, sensor = self._calibration_of(row)
        path = paths[number]
        # A format that we cannot read, such as a radar's own, is taken as it is.
        if path.suffix == ".pcd" or (path.suffix == ".bin" and sensor["modality"] == "lidar"):
            check_cloud(paths, number)
        suffix = ".pcd.bin" if path.name.endswith(".pcd.bin") else path.suffix
        self._copies[self._list_sweep(rows, row, sensor["channel"], invert(move) @ _matrix(calibration), suffix)] = path

    def _list_sweep(self, rows: SceneRows, row: Row, channel: str, mounting: Pose, suffix: str) -> str:
        """Returns its file's name."""
        calibration, sensor = self._calibration_of(row)
        rows.keep("sensor", sensor)
        rows.keep("calibrated_sensor", _placed(calibration, mounting))
        filename = row["filename"].replace("\\", "/")
        if not is_in_the_layout(Path(filename), channel) or not filename.endswith(suffix):
            filename = file_name(rows.name, channel, row["timestamp"], row["is_key_frame"], suffix[1:])
        rows.streams[channel].append(row | {"filename": filename})
        self._listed.add(row["token"])
        return filename

    def _is_inside(self, filename: str, folder: str) -> bool:
        listed = Path(filename)
        return listed.parts[:1] == (folder,) and ".." not in listed.parts and (self.plan.drives.root / listed).is_file()

    def _keep_maps(self) -> None:
        maps = self._rows("map")
        if not maps or not all(self._is_inside(row["filename"], "maps") for row in maps):
            self.tables.writer.add_blank_map(self.tables.root, [row["token"] for row in self._rows("log")])
            return
        self.tables.writer.add("map", maps)
        source = self.plan.drives.root
        for path in sorted((source / "maps").rglob("*")):
            if path.is_file():
                self._copies[path.relative_to(source).as_posix()] = path

    def _keep_point_labels(self) -> None:
        for table in POINT_LABELS:
            rows = [row for row in self._rows(table) if row["sample_data_token"] in self._listed]
            if rows := [row for row in rows if self._is_inside(row["filename"], table)]:
                self.tables.writer.add(table, rows)
                self._copies |= {row["filename"]: self.plan.drives.root / row["filename"] for row in rows}

    def _copy_files(self) -> None:
        """Copies, not links: a tool that edits the replay's files must not reach the source's."""
        for name, source in progress(self._copies.items(), "Copying radar and maps"):
            copy = self.tables.root / name
            if not copy.exists() or not filecmp.cmp(source, copy):
                with atomic(copy) as temporary:
                    shutil.copyfile(source, temporary)
                status = source.stat()
                os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))  # So that a resume need not read both.
