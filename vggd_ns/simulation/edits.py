"""Changes to a scene's traffic, as a file."""

import math
from collections.abc import Collection
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from vggd_ns.reconstruction.drive.actor import Actor
from vggd_ns.reconstruction.drive.scene import DriveScene
from vggd_ns.simulation.documents import Document, read_document, write_document
from vggd_ns.simulation.route import Route
from vggd_ns.simulation.trajectory import Trajectory
from vggd_ns.support.errors import VggdError, suggest

_KNOT_SPACING = 0.1
"""Seconds."""
_OVERHANG = 0.2
"""Seconds before and after the drive, so that every sensor of its first and last frames shows a placed actor."""
_EXAMPLE = """remove: [car-3]
place:
  - track: cut-in
    copy: car-7
    waypoints: [{time: 0, x: 6, y: 3.5}, {time: 3, x: 10, y: 0}]"""


class Placement(Trajectory, frozen=True, kw_only=True):
    """An actor on a trajectory. With neither `copy` nor `file`, it is the track's own actor."""

    track: str | int
    """A new name, or that of the actor to replace."""
    copy: str | int | None = None
    """The track of an actor of the recorded scene."""
    file: str | None = None
    """What `Actor.save` wrote. In an edits file, the path is relative to that file."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.copy is not None and self.file is not None:
            raise VggdError("Give `copy` or `file`, not both")

    @property
    def source(self) -> str | None:
        """The recorded track whose Gaussians it takes."""
        return None if self.file is not None else str(self.track if self.copy is None else self.copy)


class Edits(Document, frozen=True):
    remove: tuple[str | int, ...] = ()
    place: tuple[Placement, ...] = ()

    def __post_init__(self) -> None:
        tracks = [str(track) for track in (*self.remove, *(placement.track for placement in self.place))]
        if repeated := [track for track in tracks if tracks.count(track) > 1]:
            raise VggdError(f"The track {repeated[0]!r} has two edits. Keep one")

    @staticmethod
    def read(path: str | Path) -> "Edits":
        edits = read_document(path, Edits, _EXAMPLE)
        folder = Path(path).absolute().parent
        place = [item if item.file is None else replace(item, file=str(folder / item.file)) for item in edits.place]
        for placement in place:
            if placement.file is not None and not Path(placement.file).is_file():
                raise VggdError(f"{path} names the actor {placement.file}, which does not exist. Check the path.")
        return replace(edits, place=tuple(place))

    def write(self, path: str | Path) -> None:
        """An actor's file that lies in the same folder or below it is named from there, so that they move together."""
        folder = Path(path).absolute().parent

        def relative(file: str) -> str:
            full = Path(file).absolute()
            return (full.relative_to(folder) if full.is_relative_to(folder) else full).as_posix()

        place = [item if item.file is None else replace(item, file=relative(item.file)) for item in self.place]
        write_document(path, replace(self, place=tuple(place)))

    def check(self, tracks: Collection[str], duration: float) -> None:
        """Refuse edits that do not fit a drive with these tracks, which lasts so many seconds."""
        needed = [str(track) for track in self.remove]
        for placement in self.place:
            placement.check_times(duration)
            needed += [] if placement.source is None else [placement.source]
            if placement.frame == "own" and placement.source is None:
                needed.append(str(placement.track))
        for track in needed:
            if track not in tracks:
                remedy = (
                    suggest(track, tracks) if tracks else "It has no boxes, so only an actor's `file` can be placed."
                )
                raise VggdError(f"The edits name the track {track!r}, which the drive does not have. {remedy}")

    def apply(self, scene: DriveScene) -> DriveScene:
        """Every edit refers to the scene as it was, so an actor may be both copied and removed."""
        first, last = scene.span
        self.check(scene.actors, last - first)
        route, edited = Route.of(scene.recording.path), scene.without(*map(str, self.remove))
        for placement in self.place:
            track = str(placement.track)
            actor = Actor.load(placement.file or "") if placement.source is None else scene.actors[placement.source]
            start, end, own = first - _OVERHANG, last + _OVERHANG, None
            if placement.frame == "own":
                recorded = scene.actors[placement.source or track].track
                start, end, own = max(start, recorded.span[0]), min(end, recorded.span[1]), Route.of(recorded)
            course = placement.course(route, own)
            times = np.linspace(start, end, math.ceil((end - start) / _KNOT_SPACING) + 1).tolist()
            edited = edited.with_actor(track, actor, {time: course(time) for time in times})
        return edited
