"""Omni-Scene's released data, the only route to the published bins."""

import codecs
import pickle
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from jaxtyping import Float32

from vggd_ns.data.config import DataConfig
from vggd_ns.data.frames import Frame, Split
from vggd_ns.data.records import NUSCENES_CAMERAS, Shot
from vggd_ns.data.sensors.images import open_image
from vggd_ns.geometry import Cameras
from vggd_ns.support.errors import BadFileError, VggdError
from vggd_ns.support.files import digest, read_json, stamp

_ALLOWED = {
    ("numpy", "ndarray"): np.ndarray,
    ("numpy", "dtype"): np.dtype,
    ("multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
    ("multiarray", "scalar"): np.float64(0).__reduce__()[0],
    ("numeric", "_frombuffer"): np.empty(1).__reduce_ex__(5)[0],
    ("_codecs", "encode"): lambda text, _: codecs.encode(text, "latin1"),
}


class _ArrayUnpickler(pickle.Unpickler):
    """Builds plain containers and numpy arrays, and calls nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        key = (module.removeprefix("numpy.core.").removeprefix("numpy._core."), name)
        if key not in _ALLOWED:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not allowed")
        return _ALLOWED[key]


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
    bin_source = "Omni-Scene's released lists"
    split_rule = "Omni-Scene's lists"
    has_lidar = False
    depth, confidence = ReleaseMaps("dptm", "_dpt.npy"), ReleaseMaps("dptm", "_conf.npy")
    disparity = ReleaseMaps("dpt", ".npy")

    def __init__(self, root: Path, folder: Path, config: DataConfig) -> None:
        if config.splits is not None or config.bin_length != 3.2:
            raise VggdError(
                f"{root} is Omni-Scene's release, whose bins and splits are fixed. Leave those options out."
            )
        self.root, self.folder = root, folder
        self.channels: list[str] = list(NUSCENES_CAMERAS)
        self.notes: list[str] = []
        self.train, self.val = self._split("train"), self._split("val")
        if both := set(self.train.scenes) & set(self.val.scenes):
            raise VggdError(f"The bin lists in {folder} put {min(both)} in both train and val. Unpack them again.")
        self.fingerprint = digest(root, self.val.bin_names, stamp(folder / "bin_infos_3.2m"))

    def _split(self, name: str) -> Split:
        path = self.folder / f"bins_{name}_3.2m.json"
        tokens = read_json(path).get("bins") if path.exists() else []
        if not isinstance(tokens, list) or not all(isinstance(token, str) for token in tokens):
            raise VggdError(f'{path} must hold a list of bin names under "bins". Unpack it again.')
        scenes = [token.rpartition("_bin")[0] for token in tokens]
        return Split(list(dict.fromkeys(scenes)), None, tokens, scenes, lambda number: self._frames(tokens[number]))

    def _frames(self, token: str) -> tuple[Frame, Frame, Frame]:
        path = self.folder / "bin_infos_3.2m" / f"{token}.pkl"
        try:
            with path.open("rb") as file:
                sensors = _ArrayUnpickler(file).load()["sensor_info"]
            centre, start, end = (
                Frame([self._shot(name, sensors[name][i]) for name in self.channels]) for i in range(3)
            )
        except Exception as error:  # A damaged pickle can raise almost anything.
            raise BadFileError(
                f"Cannot read the bin {path}: {str(error).rstrip('.')}. Unpack the release again."
            ) from None
        return start, centre, end

    def _shot(self, channel: str, record: dict[str, Any]) -> Shot:
        kind, camera, name = PurePosixPath(record["data_path"]).parts[-3:]
        path = self.root / f"{kind}_small" / camera / name
        with open_image(path) as image:
            width, height = image.size
        # The benchmark casts its rays through pixel centres at +0.5 with these, so they need no shift.
        intrinsics = read_json(_sibling(path, "param", ".json"))["camera_intrinsic"]
        return Shot(channel, path, Cameras(intrinsics, record["sensor2lidar_transform"], height, width))
