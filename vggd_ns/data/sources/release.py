"""Omni-Scene's released data, the only route to the published bins."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar

import numpy as np
import torch
from jaxtyping import Float32

from vggd_ns.data.config import DataConfig
from vggd_ns.data.frames import Drive, Frame, Split
from vggd_ns.data.labels.store import Maps
from vggd_ns.data.recordings.folders import parsing
from vggd_ns.data.records import NUSCENES_CAMERAS, Shot
from vggd_ns.data.segments import DriveSegment
from vggd_ns.data.sensors.decoding import image_size
from vggd_ns.data.sensors.masks import find_masks
from vggd_ns.data.sensors.pickles import read_pickle
from vggd_ns.data.sources.locate import RELEASE_BINS, RELEASE_LIST, find_tables
from vggd_ns.geometry import Cameras
from vggd_ns.support.errors import BadFileError, VggdError, suggest
from vggd_ns.support.files import digest, read_json, stamp


def _scene_of(token: str) -> str:
    return token.rpartition("_bin")[0]


def _sibling(image: Path, kind: str, ending: str) -> Path:
    """samples_small/CAM/x.jpg has its siblings at samples_KIND_small/CAM/x + ending."""
    folder = image.parents[1]
    return (
        folder.with_name(f"{folder.name.removesuffix('_small')}_{kind}_small")
        / image.parent.name
        / (image.stem + ending)
    )


@dataclass(frozen=True)
class ReleaseMaps:
    """One kind of the release's per-image arrays."""

    kind: str
    ending: str
    description: str = "Omni-Scene's release"

    def read(self, shot: Shot) -> Float32[np.ndarray, "row column"] | None:
        path = _sibling(shot.path, self.kind, self.ending)
        try:
            values = np.load(path).astype(np.float32).squeeze()
            if values.ndim != 2:
                raise ValueError(f"its shape is {values.shape}")
        except FileNotFoundError:
            return None
        except (OSError, ValueError, EOFError) as error:
            raise BadFileError(f"Cannot read {path}: {error}. Unpack it again.") from None
        return values


class Release:
    title = "Omni-Scene's release"
    homes: ClassVar[tuple[str, ...]] = ("", "*")
    needs: ClassVar[tuple[str, ...]] = (RELEASE_BINS,)
    bin_source = "Omni-Scene's released lists"
    split_rule = "Omni-Scene's lists"
    has_lidar = False
    is_fit = False

    @classmethod
    def claims(cls, path: Path, config: DataConfig) -> bool:
        found = find_tables(path, config.version)
        return found is not None and any((found[1] / name).exists() for name in (RELEASE_LIST, RELEASE_BINS))

    def __init__(self, path: Path, config: DataConfig) -> None:
        self.root, self.folder = find_tables(path, config.version) or (path, path)
        if config.splits is not None or config.bin_length != 3.2:
            raise VggdError(f"{path} is {self.title}, whose bins and splits are fixed. Leave those options out.")
        for name in config.cameras:
            if name not in NUSCENES_CAMERAS:
                raise VggdError(f"{path} has no camera {name!r}. {suggest(name, NUSCENES_CAMERAS)}")
        self.location = self.root
        self.version: str | None = self.folder.name
        self.channels = [name for name in NUSCENES_CAMERAS if name in (config.cameras or NUSCENES_CAMERAS)]
        self.masks = find_masks(self.root, config.masks, NUSCENES_CAMERAS)
        self.labels: Mapping[str, Maps] = {
            "metric3d": ReleaseMaps("dptm", "_dpt.npy"),
            "confidence": ReleaseMaps("dptm", "_conf.npy"),
            "disparity": ReleaseMaps("dpt", ".npy"),
        }
        self.notes: list[str] = []
        self.frame_notes: list[str] = []
        self.drives: Mapping[str, Drive] = {}
        self._odd_rig = config.odd_rig
        train, val = self._listed("train"), self._listed("val")
        if not (self.folder / RELEASE_LIST).exists():  # As in the small subset for its demo.
            trained = {_scene_of(token) for token in train}
            on_disk = sorted(path.stem for path in (self.folder / RELEASE_BINS).glob("[!.]*.pkl"))
            val = [token for token in on_disk if _scene_of(token) not in trained]
            self.bin_source = "Omni-Scene's bins on disk, without its val list"
            self.split_rule = f"without {RELEASE_LIST}, every bin on disk that does not train is val"
        self.train = self._split(train)
        self.val = self._split(val)
        if both := set(self.train.scenes) & set(self.val.scenes):
            raise VggdError(f"The bin lists in {self.folder} put {min(both)} in both train and val. Unpack them again.")
        self.fingerprint = digest(self.root, self.channels, self.val.bin_names, stamp(self.folder / RELEASE_BINS))

    def _listed(self, name: str) -> list[str]:
        path = self.folder / f"bins_{name}_3.2m.json"
        tokens = read_json(path).get("bins") if path.exists() else []
        if not isinstance(tokens, list) or not all(isinstance(token, str) for token in tokens):
            raise VggdError(f'{path} must hold a list of bin names under "bins". Unpack it again.')
        return tokens

    def _split(self, tokens: list[str]) -> Split:
        bin_scenes = [_scene_of(token) for token in tokens]
        scenes = list(dict.fromkeys(bin_scenes))
        segments = [DriveSegment(scene, digest(self.title, scene), 0, 0) for scene in scenes]
        return Split(scenes, None, tokens, bin_scenes, lambda number: self._frames(tokens[number]), segments)

    def _frames(self, token: str) -> tuple[Frame, Frame, Frame]:
        path = self.folder / RELEASE_BINS / f"{token}.pkl"
        with parsing(path):
            sensors = read_pickle(path)["sensor_info"]
            centre, start, end = (self._frame(sensors, number) for number in range(3))
        return start, centre, end

    def _frame(self, sensors: dict[str, Any], number: int) -> Frame:
        shots = [self._shot(name, sensors[name][number]) for name in self.channels]
        front = np.array(sensors[NUSCENES_CAMERAS[0]][number]["sensor2lidar_transform"], float)
        return Frame(shots, heading=torch.from_numpy(front[:3, 2]), odd_rig=self._odd_rig)

    def _shot(self, channel: str, record: dict[str, Any]) -> Shot:
        kind, camera, name = PurePosixPath(record["data_path"]).parts[-3:]
        path = self.root / f"{kind}_small" / camera / name
        size = image_size(path)
        # The benchmark casts its rays through pixel centres at +0.5 with these, so they need no shift.
        intrinsics = read_json(_sibling(path, "param", ".json"))["camera_intrinsic"]
        camera = Cameras(intrinsics, record["sensor2lidar_transform"], *size)
        return Shot(channel, path, camera, mask_path=self.masks.get(channel))
