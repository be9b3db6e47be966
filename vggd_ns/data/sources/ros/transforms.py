"""Poses at any time, from tf or from Odometry."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from vggd_ns.data.recordings.poses import Poses, Rows, interpolated, matrices
from vggd_ns.data.sources.ros.index import Index, Link, frame_name
from vggd_ns.data.timing import Times
from vggd_ns.support.errors import BadFileError

_WORLDS = ("map", "odom", "world", "earth", "utm")
_FLAG = "--pose-source"


@dataclass(frozen=True, eq=False)
class _Motion:
    parent: str
    times: Times
    rows: Rows
    """Only one for a frame that is fixed to its parent."""
    moves: bool

    @staticmethod
    def of(link: Link) -> "_Motion":
        rows = np.frombuffer(link.rows).reshape(-1, 7)
        times, order = np.unique(np.array(link.times, np.int64), return_index=True)
        moves = not link.is_static and bool((rows != rows[0]).any())
        return _Motion(link.parent, times, rows[order] if moves else rows[-1:], moves)

    def at(self, times: Times) -> Poses:
        return interpolated(self.times, self.rows, times) if self.moves else matrices(self.rows)


class Tree:
    """tf's frames."""

    def __init__(self, links: Iterable[Link]) -> None:
        by_count = sorted(links, key=lambda link: len(link.times))  # Of two parents, the more frequent one holds.
        self.motions = {link.child: _Motion.of(link) for link in by_count}

    def ancestors(self, frame: str) -> list[str]:
        """From the frame itself to its root."""
        chain = [frame]
        while chain[-1] in self.motions and self.motions[chain[-1]].parent not in chain:
            chain.append(self.motions[chain[-1]].parent)
        return chain

    def connects(self, frame: str, other: str) -> bool:
        return self.ancestors(frame)[-1] == self.ancestors(other)[-1]

    def relative(self, frame: str, name: str) -> str | None:
        """The frame of this name, in any namespace, that is connected to `frame`."""
        known = (*self.ancestors(frame), *self.motions)
        return next((other for other in known if _last_part(other) == name and self.connects(frame, other)), None)

    def poses(self, frame: str, reference: str, times: Times) -> Poses:
        """Of one frame in another that is connected to it. Only the links between them count."""
        chains = self.ancestors(frame), self.ancestors(reference)
        to_common = []
        for chain, other in (chains, chains[::-1]):
            poses = np.tile(np.eye(4), (len(times), 1, 1))
            for child in chain:
                if child not in other:
                    poses = self.motions[child].at(times) @ poses
            to_common.append(poses)
        return np.linalg.inv(to_common[1]) @ to_common[0]


class World:
    """Where each frame is. tf gives that if it moves the cameras, and otherwise the one Odometry topic."""

    def __init__(self, index: Index, tree: Tree, camera: str, chosen: str | None) -> None:
        """`camera` is any camera's frame. `chosen` is a frame above it, or an Odometry topic."""
        self.tree = tree
        self.notes: list[str] = []
        chain = tree.ancestors(tree.relative(camera, "base_link") or camera)
        moving = [parent for child, parent in pairwise(chain) if tree.motions[child].moves]
        frames = chain[chain.index(moving[0]) :] if moving else [name for name in chain if _last_part(name) in _WORLDS]
        topics = list(index.odometry)
        options = ", ".join([*topics, *frames])

        if chosen is None:
            if not moving and len(topics) > 1:
                raise BadFileError(f"It has several sources of poses: {options}. Choose one with {_FLAG}.")
            if not options:
                raise BadFileError(
                    f"It has no poses: nothing in tf moves {chain[-1]}, and no topic is a nav_msgs/Odometry. Record "
                    "/tf with a localisation running, or give each camera's poses in a drives.json."
                )
            chosen = topics[0] if topics and not moving else frames[-1]
            if len(moving) > 1 or (moving and topics):
                self.notes.append(f"The poses are tf's, in {chosen}. {_FLAG} chooses from {options}.")

        self._odometry = None
        self.name = self.anchor = frame_name(chosen)
        """The world's frame, and the one that sensors must be connected to."""
        if self.name not in frames:
            if (link := index.odometry.get(f"/{self.name}")) is None:
                raise BadFileError(f"It has no poses named {chosen!r}. {_FLAG} takes {options or 'none here'}.")
            self._odometry = _Motion.of(link)
            self.name, self.anchor = link.parent, link.child

    def holds(self, frame: str) -> bool:
        return frame == self.name or self.tree.connects(frame, self.anchor)

    def poses(self, frame: str, times: Times) -> Poses:
        """NaN where they are unknown."""
        if frame == self.name:
            return np.tile(np.eye(4), (len(times), 1, 1))
        poses = self.tree.poses(frame, self.anchor, times)
        return poses if self._odometry is None else self._odometry.at(times) @ poses


def _last_part(frame: str) -> str:
    return frame.rpartition("/")[2]
