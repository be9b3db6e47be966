"""Replaying the recorded drive from a moved or different rig, by image-based rendering."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vggd_ns.export.replay.drive import Replayer
from vggd_ns.export.replay.dry_run import check_other_drives, forecast, try_frames
from vggd_ns.export.replay.method import Draw
from vggd_ns.export.replay.plan import Plan
from vggd_ns.reconstruction.reconstructor import Reconstructor
from vggd_ns.support import ranks


@dataclass
class ImageBased:
    """A `Method`. A frame needs its neighbours' depth, so the ranks share whole scenes."""

    reconstructor: Reconstructor
    plan: Plan

    def identity(self) -> dict[str, Any]:
        return {}

    def try_out(self, pool: ThreadPoolExecutor, threads: int, output: Path, resumes: bool) -> None:
        dry_run = try_frames(self.reconstructor, self.plan, pool)
        if not resumes:
            check_other_drives(self.reconstructor, dry_run, pool)
        if ranks.rank() == 0:
            forecast(dry_run, threads, output)
        self.plan = dry_run.plan

    def prepare(self, own_scenes: Sequence[str], folders: Mapping[str, Path]) -> None:
        pass

    def own_frames(self) -> Mapping[str, Sequence[int]]:
        return {scene: self.plan.numbers(scene) for scene in self.plan.scenes[ranks.rank() :: ranks.count()]}

    def drawer(self, scene: str, pool: ThreadPoolExecutor) -> Callable[[int], Draw]:
        return Replayer(self.reconstructor, self.plan, scene, pool).prepare
