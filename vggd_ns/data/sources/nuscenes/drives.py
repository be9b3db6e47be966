"""A dataset in nuScenes' layout, as frames and bins."""

from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float, Int64
from torch import Tensor

from vggd_ns.data.config import DataConfig
from vggd_ns.data.frames import Frame, Split
from vggd_ns.data.records import Shot, Sweep
from vggd_ns.data.sensors.images import open_image
from vggd_ns.data.sources.nuscenes.index import open_index
from vggd_ns.data.splits import choose_splits
from vggd_ns.data.timing import cut_bins
from vggd_ns.geometry import Cameras
from vggd_ns.geometry.rotations import quaternion_to_matrix, rigid
from vggd_ns.support.errors import BadFileError, VggdError, suggest
from vggd_ns.support.files import digest


def _matrices(poses: Float[np.ndarray, "sensor 7"]) -> Float[Tensor, "sensor 4 4"]:
    translations, quaternions = torch.from_numpy(poses).split((3, 4), dim=1)
    return rigid(quaternion_to_matrix(quaternions), translations)


class Drives:
    bin_source = "cut from nuScenes-layout tables"

    def __init__(self, root: Path, folder: Path, config: DataConfig) -> None:
        if not config.bin_length > 0:
            raise VggdError(f"The bin length must be above 0 metres, not {config.bin_length}.")
        self.root, self.folder = root, folder
        self._index = index = open_index(root, folder)
        names = index.summary.scene_names
        self.channels, self.notes = index.summary.channels, list(index.summary.notes)
        self.has_lidar = bool((index.filename[:, -1] != b"").any())
        bounds = np.searchsorted(index.scene, np.arange(len(names) + 1)).tolist()
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise VggdError(f"{folder / 'scene.json'} has two scenes named {twice!r}. Rename one.")
        self.scenes = {name: range(first, end) for name, first, end in zip(names, bounds, bounds[1:]) if end > first}
        """Each scene's frames."""

        own = next((path for path in (folder / "splits.json", root / "splits.json") if path.exists()), None)
        chosen, self.split_rule = choose_splits(names, config.splits or own, index.summary.official)
        self.fingerprint = digest(index.summary.stamps, chosen, config.bin_length)
        bins = {name: self._cut(frames, config.bin_length) for name, frames in self.scenes.items()}
        self.train, self.val = (self._split(set(chosen[name]), bins) for name in ("train", "val"))
        self._note_bins(bins, config.bin_length, {*chosen["train"], *chosen["val"]})

    def _cut(self, frames: range, length: float) -> Int64[np.ndarray, "bin 3"]:
        part = slice(frames.start, frames.stop)
        return frames.start + cut_bins(self._index.timestamp[part, 0], self._index.ego_pose[part, 0, :3], length)

    def _split(self, wanted: set[str], bins: dict[str, Int64[np.ndarray, "bin 3"]]) -> Split:
        scenes = [name for name in self.scenes if name in wanted]
        triples = np.concatenate([np.empty((0, 3), np.int64)] + [bins[name] for name in scenes])

        def frames_of(number: int) -> tuple[Frame, Frame, Frame]:
            start, centre, end = map(self.frame, triples[number])
            return start, centre, end

        return Split(
            scenes,
            frame_count=sum(len(self.scenes[name]) for name in scenes),
            bin_names=[f"{name}_bin{number:03d}" for name in scenes for number in range(len(bins[name]))],
            bin_scenes=[name for name in scenes for _ in range(len(bins[name]))],
            frames_of=frames_of,
        )

    def _note_bins(self, bins: dict[str, Int64[np.ndarray, "bin 3"]], length: float, used: set[str]) -> None:
        if unused := [name for name in self.scenes if name not in used]:
            self.notes.append(f"Left out {len(unused):,} scenes that are in neither split (the first: {unused[0]}).")
        if empty := [f"{name} ({len(self.scenes[name])} frames)" for name in bins if not len(bins[name])]:
            self.notes.append(
                f"No bin in {', '.join(empty[:3])}{f' and {len(empty) - 3} more' if len(empty) > 3 else ''}: a bin "
                "needs three usable frames, each within 1 s of the last. Add the sweeps, or longer drives."
            )
        if len(empty) < len(bins):
            start, _, end = self._index.ego_pose[np.concatenate(list(bins.values())).T, 0, :3]
            span = float(np.median(np.linalg.norm(end - start, axis=1)))
            sparse = (
                " Frames are far apart, as with key frames alone, so the task is harder." if span > 1.6 * length else ""
            )
            self.notes.append(f"The median bin spans {span:.1f} m; {length:g} m was asked for.{sparse}")

    def frames_of_scene(self, name: str | None) -> range:
        """By default the first val scene, or else the first scene."""
        if not self.scenes:
            raise VggdError(f"{self.folder} has no usable frame. {' '.join(self.notes)}")
        if name is not None and name not in self.scenes:
            raise VggdError(f"{self.folder} has no usable scene {name!r}. {suggest(name, self.scenes)}")
        return self.scenes[name or self.default_scene]

    @property
    def default_scene(self) -> str:
        return next(iter([*self.val.scenes, *self.scenes]), "")

    def frame_rate(self, frames: range) -> float:
        """Frames a second, from 1 to 60."""
        gaps = np.diff(self._index.timestamp[frames.start : frames.stop, 0])
        return float(np.clip(1e6 / np.median(gaps), 1, 60)) if len(gaps) else 1.0

    def frame(self, number: int) -> Frame:
        index = self._index
        calibration = index.calibration[number]
        poses = _matrices(index.ego_pose[number]) @ _matrices(index.sensor_poses[calibration])
        paths = [self.root / name.decode() for name in index.filename[number]]
        shots = []
        for column, channel in enumerate(self.channels):
            height, width = index.size[number, column].tolist()
            if not height or not width:
                with open_image(paths[column]) as image:
                    width, height = image.size
            try:
                camera = Cameras(index.intrinsics[calibration[column]], poses[column], height, width)
            except VggdError as error:
                raise BadFileError(f"The tables' calibration of {paths[column]} is wrong. {error}") from None
            shots.append(Shot(channel, paths[column], camera, int(index.timestamp[number, column])))
        return Frame(
            shots,
            Sweep(paths[-1], poses[-1]) if index.filename[number, -1] else None,
            _matrices(index.ego_pose[number])[0],
        )
