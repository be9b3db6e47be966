"""A whole replay, on one process or on the ranks of torchrun."""

import json
import statistics
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from vggd_ns.data.drives import Drives
from vggd_ns.data.loading import in_order
from vggd_ns.data.sources.nuscenes.writer import TablesWriter
from vggd_ns.data.sources.own.rig import Mountings
from vggd_ns.export.replay.drive import Replayer, frame_threads
from vggd_ns.export.replay.frames import Written, write_frame
from vggd_ns.export.replay.kept_tables import KeptTables
from vggd_ns.export.replay.new_tables import write_new_tables
from vggd_ns.export.replay.painting.moments import Moment
from vggd_ns.export.replay.plan import Plan, Settings
from vggd_ns.export.replay.trial import forecast, try_frames
from vggd_ns.export.replay.video import write_video
from vggd_ns.export.replay.workspace import VIDEO, Workspace
from vggd_ns.reconstruction.reconstructor import Reconstructor
from vggd_ns.runs.model_folder import checksum
from vggd_ns.support import ranks
from vggd_ns.support.console import progress, say
from vggd_ns.support.errors import BadFileError, VggdError
from vggd_ns.support.files import digest, write_json
from vggd_ns.support.outputs import exclusive


def plan_for(drives: Drives, scenes: Sequence[str], settings: Settings, rig: Mountings | None) -> Plan:
    """By default of every scene."""
    settings.check()
    chosen = {drives[name].name for name in scenes}
    plan = Plan(drives, [name for name in drives if name in chosen or not chosen], settings, rig, keeps_tables=False)
    if not any(plan.numbers(drives[name]) for name in plan.scenes):
        raise VggdError(f"{drives.root} has no usable key frame in those scenes. Leave out --key-frames.")
    has_car = all(_first_frame_has_car(drives, name) for name in plan.scenes)
    return replace(plan, keeps_tables=drives.source.version is not None and has_car)


def _first_frame_has_car(drives: Drives, scene: str) -> bool:
    for number in range(len(drives[scene])):
        try:
            return drives[scene][number].ego_to_world is not None
        except BadFileError:
            continue
    return True


def replay(
    reconstructor: Reconstructor, plan: Plan, output: Path, boxes: bool, overwrite: bool
) -> dict[str, Any] | None:
    """Returns, on the first rank, what replay.json holds."""
    if output.resolve() == plan.drives.root.resolve():
        raise VggdError(f"{output} is the dataset that is being read. Choose another output.")
    workspace = Workspace(output, plan.version)
    job = _identity(reconstructor, plan)
    leads = ranks.own() == 0
    with ExitStack() as stack:
        pool, threads = stack.enter_context(frame_threads())
        if leads:
            workspace.check(job, overwrite)
        trial = try_frames(reconstructor, plan, pool)
        plan = trial.plan
        if leads:
            forecast(trial, threads, output)
            stack.enter_context(exclusive(output))
            workspace.check(job, overwrite)
            workspace.begin(job)
        ranks.gather(None)
        _write_frames(reconstructor, plan, workspace, pool, threads)
        ranks.gather(None)
        return _finish(plan, workspace, job, boxes) if leads else None


def _identity(reconstructor: Reconstructor, plan: Plan) -> dict[str, Any]:
    """All that the files depend on. A stopped replay goes on only if it is the same."""
    rig = plan.rig and [
        (name, camera.size, camera.intrinsics.tolist(), camera.camera_to_world.tolist(), lens)
        for name, camera, lens in zip(plan.rig.names, plan.rig.cameras, plan.rig.lenses)
    ]
    drives = plan.drives
    frames = [(name, drives[name].times.tolist()) for name in plan.scenes]
    masks = {name: zlib.crc32(path.read_bytes()) for name, path in drives.masks.items()}
    job = asdict(plan.settings) | {
        "version": plan.version,
        "scenes": list(plan.scenes),
        "rig": rig and digest(rig)[:8],
        "data": digest(drives.root.resolve().name, frames, drives.channels, masks)[:8],
        "model": checksum(reconstructor.network.trained_state()),
    }
    return json.loads(json.dumps(job))


def _write_frames(
    reconstructor: Reconstructor, plan: Plan, workspace: Workspace, pool: ThreadPoolExecutor, threads: int
) -> None:
    scenes = plan.scenes[ranks.own() :: ranks.count()]
    left = {}
    for scene in scenes:
        done = workspace.journal(scene).read()
        left[scene] = [number for number in plan.numbers(plan.drives[scene]) if number not in done]
    total = sum(map(len, left.values()))
    if earlier := sum(len(plan.numbers(plan.drives[scene])) for scene in scenes) - total:
        say(f"Going on after {earlier:,} frames.")

    def write(
        replayer: Replayer, number: int, own: Future[Moment], others: list[Future[Moment]]
    ) -> tuple[str, Written]:
        scene, frame = replayer.drive.name, replayer.drive[number]
        return scene, write_frame(workspace.root, plan, scene, number, frame, replayer.paintings(frame, own, others))

    def queued() -> Iterator[Future]:
        for scene, numbers in left.items():
            if numbers:
                replayer = Replayer(reconstructor, plan, plan.drives[scene], pool)
                for number in numbers:
                    yield pool.submit(write, replayer, number, *replayer.ask_for(number))

    name = "Replaying" if ranks.count() == 1 else f"Replaying on rank {ranks.own()}"
    for future in progress(in_order(queued(), ahead=threads + 1), name, total):
        try:
            scene, written = future.result()
        except BadFileError as error:
            say(f"Skipping a frame. {error}")
        else:
            workspace.journal(scene).add(written)


def _finish(plan: Plan, workspace: Workspace, job: dict[str, Any], boxes: bool) -> dict[str, Any]:
    def done(scene: str) -> dict[int, Written]:
        return workspace.journal(scene).read()

    unseen, decibels, listed, written_scenes = [], [], 0, []
    for scene in plan.scenes:
        drive, written = plan.drives[scene], done(scene)
        listed += len(plan.numbers(drive)) + (0 if plan.settings.key_frames else drive.left_out)
        unseen += [statistics.fmean(own.unseen) for own in written.values()]
        decibels += [own.psnr for own in written.values() if own.psnr is not None]
        written_scenes += [scene] * bool(written)

    tables = TablesWriter(workspace.new_tables())
    if plan.keeps_tables:
        KeptTables(tables, workspace.root, plan).write(done)
    else:
        write_new_tables(tables, workspace.root, plan, done)
    tables.finish()
    source = plan.drives.source
    splits = {"train": source.train.scenes, "val": source.val.scenes}
    splits = {split: [name for name in names if name in written_scenes] for split, names in splits.items()}
    if not set(splits["train"]) & set(splits["val"]) and any(splits.values()):
        write_json(tables.folder / "splits.json", splits)
    write_video(workspace.root / VIDEO, workspace.root, plan, written_scenes[0], list(done(written_scenes[0])), boxes)

    record = job | {"frames": len(unseen), "frames_skipped": listed - len(unseen), "unseen": statistics.fmean(unseen)}
    if decibels:
        record["psnr"] = statistics.fmean(decibels)
    workspace.finish(tables.folder, record)
    return record
