"""Trying a few frames before a replay starts: is the move sound, and what will the whole job take?"""

import math
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from jaxtyping import Bool
from torch import Tensor

from vggd_ns.data.frames import Frame
from vggd_ns.export.replay.drive import Replayer
from vggd_ns.export.replay.frames import write_frame
from vggd_ns.export.replay.plan import Plan, Target
from vggd_ns.reconstruction.ground import find_ground
from vggd_ns.reconstruction.reconstructor import Reconstructor
from vggd_ns.support import ranks
from vggd_ns.support.console import duration, progress, say
from vggd_ns.support.errors import BadFileError, VggdError

MOST_UNSEEN = 0.5
_HORIZON = math.sin(math.radians(20))
_PLACES = (0.5, 0.25, 0.75, 0.1, 0.9)
"""Along a drive. One frame may have a lorry right beside it, so a move is refused only if it fails in all."""


@dataclass(frozen=True)
class DryRun:
    plan: Plan
    """With the cameras' height, where the data has no pose of the car."""
    scene: str
    frame: Frame
    unseen: dict[str, float]
    """Each new camera's share."""
    seconds: float
    size: int


def try_frames(reconstructor: Reconstructor, plan: Plan, pool: ThreadPoolExecutor) -> DryRun:
    """In the longest drive. Refuse a move that leaves most of a view unseen."""
    scene = max(plan.scenes, key=lambda scene: len(plan.drawn(scene)))
    try:
        return _try_places(Replayer(reconstructor, plan, scene, pool), pool)
    except BadFileError as error:
        raise VggdError(f"None of the frames of {scene} that were tried can be read. {error}") from None


def check_other_drives(reconstructor: Reconstructor, dry_run: DryRun, pool: ThreadPoolExecutor) -> None:
    """The same refusal for each other drive. The ranks share them."""
    plan = dry_run.plan
    scenes = [] if plan.unmoved else [scene for scene in plan.scenes if scene != dry_run.scene]
    scenes = scenes[ranks.rank() :: ranks.count()]
    # Neighbours only add to what is seen, so a frame that passes alone spares their reconstruction.
    alone = replace(plan, settings=replace(plan.settings, neighbours=False))
    refusal = None
    for scene in progress(scenes, "Trying the move in each scene", show=len(scenes) > 1):
        try:
            middle = _try(Replayer(reconstructor, alone, scene, pool), _places(plan, scene)[0], pool)
            if max(middle.unseen.values()) > MOST_UNSEEN:
                _try_places(Replayer(reconstructor, plan, scene, pool), pool)
        except BadFileError:  # It is named when its turn comes.
            continue
        except VggdError as error:
            refusal = f"{error} Or leave that scene out, by naming the others with --scene."
            break
    if refusal := next(filter(None, ranks.gather(refusal)), None):
        raise VggdError(refusal)


def _places(plan: Plan, scene: str) -> list[int]:
    numbers = plan.drawn(scene)
    return list(dict.fromkeys(numbers[int(place * len(numbers))] for place in _PLACES))


def _try_places(replayer: Replayer, pool: ThreadPoolExecutor) -> DryRun:
    """Raises BadFileError if no frame can be read."""
    scene = replayer.drive.name
    least: dict[str, float] = {}
    failures = []
    for number in _places(replayer.plan, scene):
        try:
            dry_run = _try(replayer, number, pool)
        except BadFileError as error:
            failures.append(error)
            continue
        least = {name: min(share, least.get(name, 1)) for name, share in dry_run.unseen.items()}
        if max(least.values()) <= MOST_UNSEEN:
            return dry_run
    if not least:
        raise failures[-1]
    channel = max(least, key=least.__getitem__)
    raise VggdError(
        f"{least[channel]:.0%} or more of what {channel} would show in {scene} was seen by no recorded camera. "
        "Choose a smaller move, or a rig that looks where the recorded one did."
    )


def _try(replayer: Replayer, number: int, pool: ThreadPoolExecutor) -> DryRun:
    plan, scene = replayer.plan, replayer.drive.name
    current, neighbours = replayer.ask_for(number)
    wait(neighbours)
    frame, rgbd = plan.frame(scene, number), current.result().frame
    if frame.ego_to_world is None and not plan.height:
        if (ground := find_ground(rgbd.points, rgbd.valid)) is not None:
            replayer.plan = plan = replace(plan, height=round(ground.clearance, 2))
        elif plan.rig is not None and plan.rig.has_heights:
            raise VggdError(f"{scene} has no pose of the car and shows no road, so the rig's heights cannot be placed.")

    with tempfile.TemporaryDirectory() as scratch:
        started = time.perf_counter()
        novel_views = pool.submit(list, replayer.novel_views(frame, current, neighbours)).result()
        written = pool.submit(write_frame, Path(scratch), plan, scene, number, frame, novel_views).result()
        seconds = time.perf_counter() - started + current.result().seconds
        size = sum((Path(scratch) / name).stat().st_size for name in written.files)
    if plan.keeps_tables and frame.sweep is not None:
        size += frame.sweep.path.stat().st_size
    unseen = {target.channel: _unseen_share(target, view.unseen.cpu()) for target, view in novel_views}
    return DryRun(plan, scene, frame, unseen, seconds, size)


def _unseen_share(target: Target, unseen: Bool[Tensor, "height width"]) -> float:
    """A fisheye takes in more sky and road than ordinary cameras do, so it is judged around the horizon."""
    if target.lens is not None and target.lens.fisheye:
        rise = torch.from_numpy(target.lens.directions(target.camera)) @ target.mounting[2, :3].float()
        if (level := rise.abs() < _HORIZON).any():
            unseen = unseen[level]
    return float(unseen.float().mean())


def forecast(dry_run: DryRun, threads: int, output: Path) -> None:
    plan = dry_run.plan
    fitting = plan.settings.lidar and dry_run.frame.points is not None
    say("Fitting the depth to each frame's LiDAR." if fitting else "The depth is the network's alone, without LiDAR.")
    counts = [len(plan.drawn(name)) for name in plan.scenes]
    longest_share = max(sum(counts[rank :: ranks.count()]) for rank in range(ranks.count()))
    free = shutil.disk_usage(next(path for path in (output, *output.absolute().parents) if path.exists())).free
    say(
        f"{sum(counts):,} frames of {len(counts):,} scenes will take about "
        f"{duration(dry_run.seconds * longest_share / threads)} and {dry_run.size * sum(counts) / 1e9:.3g} GB of disk; "
        f"{free / 1e9:.3g} GB is free."
    )
