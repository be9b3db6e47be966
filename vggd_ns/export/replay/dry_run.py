"""Trying a few frames before a replay starts: is the move sound, and what will the whole job take?"""

import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from pathlib import Path

from vggd_ns.data.frames import Frame
from vggd_ns.export.replay.drive import Replayer
from vggd_ns.export.replay.frames import write_frame
from vggd_ns.export.replay.plan import Plan
from vggd_ns.reconstruction.ground import find_ground
from vggd_ns.reconstruction.reconstructor import Reconstructor
from vggd_ns.support import ranks
from vggd_ns.support.console import duration, say
from vggd_ns.support.errors import BadFileError, VggdError

MOST_UNSEEN = 0.5
_PLACES = (0.5, 0.25, 0.75, 0.1, 0.9)
"""Along the longest drive. One frame may have a lorry right beside it, so a move is refused only if it fails in all."""


@dataclass(frozen=True)
class DryRun:
    plan: Plan
    """With the cameras' height, where the data has no pose of the car."""
    frame: Frame
    unseen: dict[str, float]
    """Each new camera's share."""
    seconds: float
    size: int


def try_frames(reconstructor: Reconstructor, plan: Plan, pool: ThreadPoolExecutor) -> DryRun:
    """Refuse a move that leaves most of a view unseen."""
    drive = max((plan.drives[name] for name in plan.scenes), key=lambda drive: len(plan.numbers(drive)))
    numbers = plan.numbers(drive)
    replayer = Replayer(reconstructor, plan, drive, pool)
    least: dict[str, float] = {}
    failure = None
    for number in dict.fromkeys(numbers[int(place * len(numbers))] for place in _PLACES):
        try:
            dry_run = _try(replayer, number, pool)
        except BadFileError as error:
            failure = error
            continue
        least = {name: min(share, least.get(name, 1)) for name, share in dry_run.unseen.items()}
        if max(least.values()) <= MOST_UNSEEN:
            return dry_run
    if not least:
        raise VggdError(f"None of the frames of {drive.name} that were tried can be read. {failure}")
    channel = max(least, key=least.__getitem__)
    raise VggdError(
        f"{least[channel]:.0%} or more of what {channel} would show in {drive.name} was seen by no recorded camera. "
        "Choose a smaller move, or a rig that looks where the recorded one did."
    )


def _try(replayer: Replayer, number: int, pool: ThreadPoolExecutor) -> DryRun:
    plan, scene = replayer.plan, replayer.drive.name
    current, neighbours = replayer.ask_for(number)
    wait(neighbours)
    frame, rgbd = replayer.drive[number], current.result().frame
    ground = find_ground(rgbd.points, rgbd.valid)
    if frame.ego_to_world is None and ground is not None:
        plan = replace(plan, height=round(ground.clearance, 2))
        replayer.plan = plan
    elif frame.ego_to_world is None and plan.rig is not None and plan.rig.has_heights:
        raise VggdError(f"{scene} has no pose of the car and shows no road, so the rig's heights cannot be placed.")

    with tempfile.TemporaryDirectory() as scratch:
        started = time.perf_counter()
        novel_views = replayer.novel_views(frame, current, neighbours)
        written = pool.submit(write_frame, Path(scratch), plan, scene, number, frame, novel_views).result()
        seconds = time.perf_counter() - started + current.result().seconds
        size = sum((Path(scratch) / name).stat().st_size for name in written.files)
    if plan.keeps_tables and frame.sweep is not None:
        size += frame.sweep.path.stat().st_size
    channels = [target.channel for target in plan.targets(scene, frame)]
    return DryRun(plan, frame, dict(zip(channels, written.unseen)), seconds, size)


def forecast(dry_run: DryRun, threads: int, output: Path) -> None:
    plan = dry_run.plan
    fitting = plan.settings.lidar and dry_run.frame.points is not None
    say("Fitting the depth to each frame's LiDAR." if fitting else "The depth is the network's alone, without LiDAR.")
    counts = [len(plan.numbers(plan.drives[name])) for name in plan.scenes]
    longest_share = max(sum(counts[rank :: ranks.count()]) for rank in range(ranks.count()))
    free = shutil.disk_usage(next(path for path in (output, *output.absolute().parents) if path.exists())).free
    say(
        f"{sum(counts):,} frames of {len(counts):,} scenes will take about "
        f"{duration(dry_run.seconds * longest_share / threads)} and {dry_run.size * sum(counts) / 1e9:.3g} GB of disk; "
        f"{free / 1e9:.3g} GB is free."
    )
