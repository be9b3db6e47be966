"""The .vggd file: a NumPy archive of arrays and one JSON header. Nothing in it is unpickled."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
import torch
from numpy.lib.npyio import NpzFile
from torch import Tensor

from vggd_ns.data.sensors.lens import Lens
from vggd_ns.geometry import Cameras, Gaussians
from vggd_ns.geometry.exposure import Exposure
from vggd_ns.reconstruction.drive import quantisation
from vggd_ns.reconstruction.drive.actor import Actor
from vggd_ns.reconstruction.drive.calibration import Calibration
from vggd_ns.reconstruction.drive.node import Node
from vggd_ns.reconstruction.drive.recording import Recording
from vggd_ns.reconstruction.drive.scene import DriveScene
from vggd_ns.reconstruction.drive.stretch import Stretch
from vggd_ns.reconstruction.drive.track import Track, are_rigid
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import atomic

FORMAT = 1
_EXACT_COLUMNS = [3, 4, 3, 1, 3, 1, 1]
"""Means, quaternions, scales, opacity, colour, whether it is guessed, and intensity."""
_SURFEL_STEP = 0.1
"""Of a LiDAR surfel's position, in its scale. On the road, a centimetre of height is a decimetre of range."""
_DAMAGE = (
    zipfile.BadZipFile,
    lzma.LZMAError,
    zlib.error,
    msgspec.DecodeError,
    ValueError,
    KeyError,
    EOFError,
    MemoryError,
)

_Side = Annotated[float, msgspec.Meta(ge=0)]
_Light = Annotated[float, msgspec.Meta(gt=0)]


class _Version(msgspec.Struct):
    format: int


class _ActorHeader(msgspec.Struct):
    category: str
    size: tuple[_Side, _Side, _Side]
    light: tuple[_Light, _Light, _Light] | None = None


class _DriveHeader(msgspec.Struct):
    name: str
    on_road: bool
    cameras: Annotated[list[str], msgspec.Meta(min_length=1)]
    spans: Annotated[list[tuple[float, float]], msgspec.Meta(min_length=1)]
    """Each stretch's."""
    delays: dict[str, float] = msgspec.field(default_factory=dict)
    lenses: dict[str, Lens] = msgspec.field(default_factory=dict)


class _Header(_Version):
    actors: dict[str, _ActorHeader]
    drive: _DriveHeader | None = None
    """None in the file of one actor."""


class _Writer:
    def __init__(self, exact: bool) -> None:
        self.arrays: dict[str, Any] = {}
        self._exact = exact

    def add(self, key: str, **values: Tensor) -> None:
        self.arrays |= {f"{key}/{name}": value.detach().cpu().numpy() for name, value in values.items()}

    def node(self, key: str, node: Node, **precision: float) -> None:
        self.add(key, origin=node.gaussians.origin)
        if self._exact:
            self.add(key, exact=torch.column_stack([*node.gaussians.tensors, node.guessed, node.intensity]))
        else:
            self.arrays[f"{key}/quantised"] = quantisation.encoded(node.select(node.gaussians.can_show()), **precision)

    def surfels(self, key: str, surfels: Node | None) -> None:
        if surfels is not None:
            self.node(f"{key}/surfels", surfels, position_step=_SURFEL_STEP)

    def cameras(self, key: str, cameras: Cameras) -> None:
        self.add(key, intrinsics=cameras.intrinsics, poses=cameras.camera_to_world, size=torch.tensor(cameras.size))

    def write(self, path: Path, actors: dict[str, Actor], drive: _DriveHeader | None) -> None:
        for number, actor in enumerate(actors.values()):
            self.node(f"actors/{number}", actor)
            self.surfels(f"actors/{number}", actor.surfels)
            self.add(f"actors/{number}", times=actor.track.times, poses=actor.track.poses)
        entries = {
            name: _ActorHeader(actor.category, tuple(map(float, actor.size)), actor.light)  # pyright: ignore
            for name, actor in actors.items()
        }
        header = np.frombuffer(msgspec.json.encode(_Header(FORMAT, entries, drive)), np.uint8)
        compression = zipfile.ZIP_STORED if self._exact else zipfile.ZIP_LZMA
        with atomic(path) as temporary, zipfile.ZipFile(temporary, "w", compression) as archive:
            for name, array in {"header": header, **self.arrays}.items():
                with archive.open(f"{name}.npy", "w") as member:
                    np.save(member, array, allow_pickle=False)


class _Reader:
    """It raises ValueError or KeyError for whatever is not as written."""

    def __init__(self, archive: Any, header: _Header) -> None:
        self._archive, self.header = archive, header

    def array(self, key: str, dtype: Any, *shape: int | None) -> np.ndarray:
        array = self._archive[key]
        fits = array.ndim == len(shape) and all(wanted in (None, side) for wanted, side in zip(shape, array.shape))
        if array.dtype != dtype or not fits or not np.isfinite(array).all():
            raise ValueError(f"{key} has the wrong type, shape or values")
        return array

    def tensor(self, key: str, dtype: Any, *shape: int | None) -> Tensor:
        return torch.from_numpy(self.array(key, dtype, *shape))

    def node(self, key: str) -> Node:
        origin = self.tensor(f"{key}/origin", np.float64, 3)
        if f"{key}/exact" not in self._archive:
            return quantisation.decoded(self.array(f"{key}/quantised", np.uint8, 4, quantisation.COLUMNS, None), origin)
        table = self.tensor(f"{key}/exact", np.float32, None, sum(_EXACT_COLUMNS))
        means, quats, scales, opacities, colors, guessed, intensity = (
            part.squeeze(1).contiguous() for part in table.split(_EXACT_COLUMNS, dim=1)
        )
        return Node(Gaussians(means, quats, scales, opacities, colors, origin), guessed > 0, intensity)

    def surfels(self, key: str) -> Node | None:
        return self.node(f"{key}/surfels") if f"{key}/surfels/origin" in self._archive else None

    def cameras(self, key: str) -> Cameras:
        poses = self.tensor(f"{key}/poses", np.float64, None, 4, 4)
        intrinsics = self.tensor(f"{key}/intrinsics", np.float64, len(poses), 3, 3)
        checked = Cameras(intrinsics, poses, *self.array(f"{key}/size", np.int64, 2).tolist())
        return checked.with_(camera_to_world=poses)

    def track(self, key: str) -> Track:
        times = self.tensor(f"{key}/times", np.float64, None)
        poses = self.tensor(f"{key}/poses", np.float64, len(times), 4, 4)
        if not len(times) or (times.diff() <= 0).any() or not are_rigid(poses):
            raise ValueError(f"{key} is no track of rigid poses at rising times")
        return Track(times, poses)

    def actors(self) -> dict[str, Actor]:
        actors = {}
        for number, (name, entry) in enumerate(self.header.actors.items()):
            node, track = self.node(f"actors/{number}"), self.track(f"actors/{number}")
            header = (entry.category, entry.size, track, entry.light, self.surfels(f"actors/{number}"))
            actors[name] = Actor(node.gaussians, node.guessed, node.intensity, *header)
        return actors

    def stretch(self, key: str, span: tuple[float, float]) -> Stretch:
        knots = self.cameras(f"{key}/knots")
        exposure = Exposure(knots, self.tensor(f"{key}/gains", np.float32, len(knots), 3))
        calibration = Calibration(exposure, self.tensor(f"{key}/pose_errors", np.float32, len(knots), 6))
        background, sky = self.node(f"{key}/background"), self.node(f"{key}/sky")
        return Stretch(background, sky, calibration, self.cameras(f"{key}/views"), span, self.surfels(key))

    def recording(self, drive: _DriveHeader) -> Recording:
        rig = tuple(self.cameras(f"rig/{number}") for number in range(len(drive.cameras)))
        lidar = self.tensor("lidar/pose", np.float64, 4, 4) if "lidar/pose" in self._archive else None
        return Recording(
            self.track("path"), drive.on_road, tuple(drive.cameras), rig, lidar, drive.delays, drive.lenses
        )


@contextmanager
def _reading(path: Path) -> Iterator[_Reader]:
    try:
        with path.open("rb") as file, NpzFile(file, allow_pickle=False) as archive:  # pyright: ignore
            header = archive["header"].tobytes()
            version = msgspec.json.decode(header, type=_Version).format
            if version == FORMAT:
                yield _Reader(archive, msgspec.json.decode(header, type=_Header))
                return
    except OSError as error:
        raise VggdError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from None
    except _DAMAGE as error:
        raise VggdError(f"{path} is not a whole .vggd file ({error}). Copy it again, or make it anew.") from None
    raise VggdError(f"{path} has the format {version}; this release reads {FORMAT}. Upgrade vggd_ns.")


def save_scene(scene: DriveScene, path: Path, exact: bool) -> None:
    writer, recording = _Writer(exact), scene.recording
    for number, stretch in enumerate(scene.stretches):
        key, calibration = f"stretches/{number}", stretch.calibration
        writer.node(f"{key}/background", stretch.background)
        writer.node(f"{key}/sky", stretch.sky)
        writer.surfels(key, stretch.surfels)
        writer.cameras(f"{key}/views", stretch.views)
        writer.cameras(f"{key}/knots", calibration.exposure.cameras)
        writer.add(key, gains=calibration.exposure.gains.float(), pose_errors=calibration.pose_errors.float())
    writer.add("path", times=recording.path.times, poses=recording.path.poses)
    for number, camera in enumerate(recording.rig):
        writer.cameras(f"rig/{number}", camera)
    if recording.lidar_to_ego is not None:
        writer.add("lidar", pose=recording.lidar_to_ego.double())
    spans = [stretch.span for stretch in scene.stretches]
    header = _DriveHeader(
        scene.name, recording.on_road, list(recording.names), spans, recording.delays, recording.lenses
    )
    writer.write(path, dict(scene.actors), header)


def load_scene(path: Path) -> DriveScene:
    with _reading(path) as reader:
        if (drive := reader.header.drive) is not None:
            stretches = tuple(reader.stretch(f"stretches/{number}", span) for number, span in enumerate(drive.spans))
            return DriveScene(stretches, reader.actors(), reader.recording(drive), drive.name)
    raise VggdError(f"{path} holds one actor, not a drive. Open it with Actor.load.")


def save_actor(actor: Actor, path: Path, exact: bool) -> None:
    _Writer(exact).write(path, {"actor": actor}, None)


def load_actor(path: Path) -> Actor:
    with _reading(path) as reader:
        if reader.header.drive is None:
            return reader.actors()["actor"]
    raise VggdError(f"{path} holds a drive, not one actor. Open it with DriveScene.load, and take one of its `actors`.")
