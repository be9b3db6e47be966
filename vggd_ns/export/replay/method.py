"""What a replay job needs of a way to draw its frames."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol

from vggd_ns.data.frames import Frame
from vggd_ns.export.replay.plan import Plan, Target
from vggd_ns.reconstruction.ibr.renderer import NovelView
from vggd_ns.reconstruction.reconstructor import Reconstructor

Draw = Callable[[Frame], Iterator[tuple[Target, NovelView]]]
"""It is called in one of the pool's threads."""


class Method(Protocol):
    """Every rank calls these in their order."""

    reconstructor: Reconstructor
    plan: Plan
    """`try_out` and `prepare` may replace it."""

    def identity(self) -> dict[str, Any]:
        """What the files depend on, beside the plan and the model."""
        ...

    def try_out(self, pool: ThreadPoolExecutor, threads: int, output: Path, resumes: bool) -> None:
        """Refuse what cannot work, before anything is written."""
        ...

    def prepare(self, own_scenes: Sequence[str], folders: Mapping[str, Path]) -> None:
        """Work before the frames. A scene's folder outlives a stop, but not a change of its data."""
        ...

    def own_frames(self) -> Mapping[str, Sequence[int]]:
        """This rank's, by scene."""
        ...

    def drawer(self, scene: str, pool: ThreadPoolExecutor) -> Callable[[int], Draw]:
        """What it returns is called with the frames' numbers, in their order."""
        ...
