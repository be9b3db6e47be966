"""A nuScenes source's own tables, carried over to its replay. Tokens stay; poses, mountings and image files change."""

import filecmp
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec
import torch

from vggd_ns.data.sensors.damage import check_cloud
from vggd_ns.data.sources.nuscenes.rows import read_rows
from vggd_ns.data.sources.nuscenes.writer import (
    TABLES,
    Pose,
    Row,
    TablesWriter,
    file_name,
    link,
    optics_fields,
    pose_fields,
)
from vggd_ns.export.replay.contents import POINT_LABELS
from vggd_ns.export.replay.frames import Written
from vggd_ns.export.replay.plan import Plan, Target, is_in_the_layout
from vggd_ns.geometry.rotations import invert, quaternion_to_matrix, rigid
from vggd_ns.support.console import progress, say
from vggd_ns.support.errors import BadFileError
from vggd_ns.support.files import atomic, digest


class _Keys(msgspec.Struct, gc=False):
    token: str
    sample_token: str = ""
    instance_token: str = ""


_decode = msgspec.json.decode
_keys = msgspec.json.Decoder(_Keys).decode


def _matrix(row: Row) -> Pose:
    rotation, translation = (torch.tensor(row[name], dtype=torch.float64) for name in ("rotation", "translation"))
    return rigid(quaternion_to_matrix(rotation), translation)


def _is_sound(paths: list[Path], number: int, modality: str) -> bool:
    """A damaged file is named. One in a format that we cannot read, such as a radar's own, is taken as it is."""
    try:
        if paths[number].suffix == ".pcd" or (paths[number].suffix == ".bin" and modality == "lidar"):
            check_cloud(paths, number)
    except BadFileError as error:
        say(f"Leaving out a sweep. {error}")
        return False
    return True


class SourceTables:
    def __init__(self, tables: TablesWriter, root: Path, plan: Plan) -> None:
        self.tables = tables
        self.root = root
        self.plan = plan
        self.source = plan.drives.source.folder
        self._sensors = {row["token"]: row for row in self._rows("sensor")}
        self._calibrations = {row["token"]: row for row in self._rows("calibrated_sensor")}
        self._ego_poses = {_keys(text).token: text for text in self._texts("ego_pose")}
        self._copies: dict[str, Path] = {}
        """The source's files, by their names in the replay."""
        self._listed: set[str] = set()
        self._absent = 0

    def _texts(self, table: str) -> Iterable[msgspec.Raw]:
        return read_rows(self.source, table, msgspec.Raw) if (self.source / f"{table}.json").exists() else []

    def _rows(self, table: str) -> list[Row]:
        return [_decode(text) for text in self._texts(table)]

    def write(self, done: Callable[[str], dict[int, Written]]) -> None:
        wanted = {scene for scene in self.plan.scenes if done(scene)}
        scenes = {row["token"]: row for row in self._rows("scene") if row["name"] in wanted}
        samples = {row["token"]: row for row in self._rows("sample") if row["scene_token"] in scenes}
        self.tables.add("scene", scenes.values())
        self.tables.add("sample", samples.values())
        files = defaultdict(list)
        for text in self._texts("sample_data"):
            if (sample := samples.get(_keys(text).sample_token)) is not None:
                files[sample["scene_token"]].append(text)
        for token, scene in progress(scenes.items(), "Writing tables"):
            self._write_files(scene["name"], [_decode(text) for text in files.pop(token)], done(scene["name"]))

        annotations = [text for text in self._texts("sample_annotation") if _keys(text).sample_token in samples]
        instances = {_keys(text).instance_token for text in annotations}
        self.tables.add("sample_annotation", annotations)
        self.tables.add("instance", (text for text in self._texts("instance") if _keys(text).token in instances))
        for table in ("attribute", "category", "visibility", "log"):
            self.tables.add(table, self._texts(table))
        self._keep_maps()
        self._keep_point_labels()
        self._copy_files()
        known = {*TABLES, *POINT_LABELS, "splits"}
        if others := sorted(path.name for path in self.source.glob("*.json") if path.stem not in known):
            say(f"Left out {', '.join(others)}: what they say of the old images or poses may not hold for the new.")
        if self._absent:
            say(f"Left out {self._absent:,} LiDAR and radar files that the tables list but that are not on disk.")

    def _write_files(self, scene: str, rows: list[Row], written: dict[int, Written]) -> None:
        drive, root = self.plan.drives[scene], self.plan.drives.root
        by_path = {root / row["filename"].replace("\\", "/"): row for row in rows}
        targets = [target for number in written for target in self.plan.targets(scene, drive[number].as_recorded())]
        # The tables' ego frame need not have the car's axes, so the move is put in its terms.
        first = targets[0]
        car_to_ego = (
            invert(self._ego_pose(by_path[first.shot.path])) @ first.car_to_world @ invert(self.plan.settings.move)
        )
        move = car_to_ego @ self.plan.settings.move @ invert(car_to_ego)

        streams, mountings = defaultdict(list), {}
        for target in targets:
            streams[target.channel].append(self._image_row(by_path[target.shot.path], target, move, mountings))
        for sensor, files in self._ranging_files(by_path):
            paths = [path for path, _ in files]
            for number, (path, row) in enumerate(files):
                is_wanted = row["is_key_frame"] or not self.plan.settings.key_frames
                if is_wanted and _is_sound(paths, number, sensor["modality"]):
                    streams[sensor["channel"]].append(self._ranging_row(scene, row, path, sensor, move, mountings))

        self.tables.add("calibrated_sensor", mountings.values())
        poses = {}
        for stream in streams.values():
            stream.sort(key=lambda row: row["timestamp"])
            link(stream)
            self.tables.add("sample_data", stream)
            for row in stream:
                poses[row["ego_pose_token"]] = _decode(self._ego_poses[row["ego_pose_token"]])
        moved = not self.plan.settings.move.equal(torch.eye(4, dtype=torch.float64))
        self.tables.add(
            "ego_pose", (row | pose_fields(_matrix(row) @ move) if moved else row for row in poses.values())
        )

    def _ranging_files(self, by_path: dict[Path, Row]) -> list[tuple[Row, list[tuple[Path, Row]]]]:
        """Each LiDAR and radar, with those of its files that are on disk, in time order."""
        files = defaultdict(list)
        for path, row in sorted(by_path.items(), key=lambda item: item[1]["timestamp"]):
            sensor = self._sensors.get(self._calibrations.get(row["calibrated_sensor_token"], {}).get("sensor_token"))
            if sensor is None or sensor["modality"] == "camera":
                continue
            if path.is_file() and row["ego_pose_token"] in self._ego_poses:
                files[sensor["token"]].append((path, row))
            elif row["is_key_frame"] or not self.plan.settings.key_frames:
                self._absent += 1
        return [(self._sensors[token], listed) for token, listed in files.items()]

    def _ego_pose(self, row: Row) -> Pose:
        return _matrix(_decode(self._ego_poses[row["ego_pose_token"]]))

    def _image_row(self, row: Row, target: Target, move: Pose, mountings: dict[str, Row]) -> Row:
        calibration = self._calibrations[row["calibrated_sensor_token"]]
        sensor = self._sensors[calibration["sensor_token"]]
        token, calibration_token = row["token"], calibration["token"]
        if target.channel != target.shot.channel:
            sensor = {"token": digest("sensor", target.channel), "channel": target.channel, "modality": "camera"}
            token = digest(token, target.channel)
            calibration_token = digest(calibration_token, target.channel)
        if calibration_token not in mountings:
            self.tables.add("sensor", [sensor])
            mounting = invert(self._ego_pose(row) @ move) @ target.camera.camera_to_world[0]
            same_place = torch.allclose(mounting, _matrix(calibration), atol=1e-7, rtol=0)
            place = (
                {key: calibration[key] for key in ("translation", "rotation")}
                if same_place
                else pose_fields(mounting, 9)
            )
            no_lens = {"camera_distortion": [0.0] * 5} if "camera_distortion" in calibration else {}
            names = {"token": calibration_token, "sensor_token": sensor["token"]}
            mountings[calibration_token] = names | place | no_lens | optics_fields(target.camera, target.lens)
        return row | {
            "token": token,
            "calibrated_sensor_token": calibration_token,
            "filename": target.filename,
            "fileformat": target.filename.rpartition(".")[2],
            "height": target.camera.height,
            "width": target.camera.width,
        }

    def _ranging_row(self, scene: str, row: Row, path: Path, sensor: Row, move: Pose, mountings: dict[str, Row]) -> Row:
        """A LiDAR or radar stays where it was in the world, so its mounting takes the move back."""
        calibration = self._calibrations[row["calibrated_sensor_token"]]
        if calibration["token"] not in mountings:
            self.tables.add("sensor", [sensor])
            still = torch.allclose(move, torch.eye(4).to(move), atol=1e-9, rtol=0)
            mountings[calibration["token"]] = calibration | (
                {} if still else pose_fields(invert(move) @ _matrix(calibration))
            )
        listed = Path(row["filename"].replace("\\", "/"))
        filename = listed.as_posix()
        if not is_in_the_layout(listed):
            suffix = "pcd.bin" if path.name.endswith(".pcd.bin") else path.suffix[1:]
            filename = file_name(scene, sensor["channel"], round(row["timestamp"]), row["is_key_frame"], suffix)
        self._copies[filename] = path
        self._listed.add(row["token"])
        return row | {"filename": filename}

    def _is_inside(self, filename: str, folder: str) -> bool:
        listed = Path(filename)
        return listed.parts[:1] == (folder,) and ".." not in listed.parts and (self.plan.drives.root / listed).is_file()

    def _keep_maps(self) -> None:
        maps = self._rows("map")
        if not maps or not all(self._is_inside(row["filename"], "maps") for row in maps):
            self.tables.add_blank_map(self.root, [row["token"] for row in self._rows("log")])
            return
        self.tables.add("map", maps)
        source = self.plan.drives.root
        for path in sorted((source / "maps").rglob("*")):
            if path.is_file():
                self._copies[path.relative_to(source).as_posix()] = path

    def _keep_point_labels(self) -> None:
        for table in POINT_LABELS:
            rows = [row for row in self._rows(table) if row["sample_data_token"] in self._listed]
            if rows := [row for row in rows if self._is_inside(row["filename"], table)]:
                self.tables.add(table, rows)
                self._copies |= {row["filename"]: self.plan.drives.root / row["filename"] for row in rows}

    def _copy_files(self) -> None:
        """Copies, not links: a tool that edits the replay's files must not reach the source's."""
        for name, source in progress(self._copies.items(), "Copying LiDAR, radar and maps"):
            copy = self.root / name
            if not copy.exists() or not filecmp.cmp(source, copy):
                with atomic(copy) as temporary:
                    shutil.copyfile(source, temporary)
                status = source.stat()
                os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))  # So that a resume need not read both.
