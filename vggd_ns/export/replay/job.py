"""A whole replay, on one process or on the ranks of torchrun."""

import json
import os
import statistics
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from vggd_ns.data.frames import Frame
from vggd_ns.data.identity import boxes_identity, frames_identity
from vggd_ns.data.loading import in_order
from vggd_ns.export.replay.drive import Draw, Replayer, frame_threads
from vggd_ns.export.replay.dry_run import check_other_drives, forecast, try_frames
from vggd_ns.export.replay.frames import Written, files_of, pictures_of, write_frame
from vggd_ns.export.replay.new_tables import write_new_tables
from vggd_ns.export.replay.plan import Plan
from vggd_ns.export.replay.source_tables import SourceTables
from vggd_ns.export.replay.tables import DetectorTables
from vggd_ns.export.replay.video import write_video
from vggd_ns.export.replay.workspace import VIDEO, Workspace
from vggd_ns.reconstruction.reconstructor import Reconstructor
from vggd_ns.runs.model_folder import checksum
from vggd_ns.support import ranks
from vggd_ns.support.console import progress, say
from vggd_ns.support.errors import BadFileError, VggdError
from vggd_ns.support.files import digest, release
from vggd_ns.support.journal import Journal
from vggd_ns.support.outputs import exclusive

_MANY_SCENES = 20


def replay(
    reconstructor: Reconstructor, plan: Plan, output: Path, boxes: bool, overwrite: bool
) -> dict[str, Any] | None:
    """Returns, on the first rank, what replay.json holds."""
    if output.resolve() == plan.drives.root.resolve():
        raise VggdError(f"{output} is the dataset that is being read. Choose another output.")
    workspace = Workspace(output, plan.version)
    job = _identity(reconstructor, plan)
    leads = ranks.rank() == 0
    with ExitStack() as stack:
        pool, threads = stack.enter_context(frame_threads())
        if leads:
            workspace.check(job, overwrite)
        dry_run = try_frames(reconstructor, plan, pool)
        if not workspace.resumes(job):
            check_other_drives(reconstructor, dry_run, pool)
        plan = dry_run.plan
        finished = None
        if leads:
            forecast(dry_run, threads, output)
            stack.enter_context(exclusive(output))
            workspace.check(job, overwrite)
            finished = workspace.begin(job, _planned_pictures(plan))
        if ranks.gather(finished)[0] is not None:
            return finished
        journals = _open_journals(plan, workspace)
        _write_frames(reconstructor, plan, workspace, journals, pool, threads)
        everyones = {scene: journal for share in ranks.gather(journals) for scene, journal in share.items()}
        return _finish(plan, workspace, everyones, job, boxes) if leads else None


def _identity(reconstructor: Reconstructor, plan: Plan) -> dict[str, Any]:
    """All that the files depend on, beside each scene's frames. A stopped replay resumes only if it is the same."""
    rig = plan.rig and [
        (name, camera.size, camera.intrinsics.tolist(), camera.camera_to_world.tolist(), lens)
        for name, camera, lens in zip(plan.rig.names, plan.rig.cameras, plan.rig.lenses)
    ]
    drives = plan.drives
    job = asdict(plan.settings) | {
        "version": plan.version,
        "scenes": list(plan.scenes),
        "rig": rig and digest(rig)[:8],
        "data": digest(drives.root.resolve().name, drives.channels, drives.finds_masks)[:8],
        "model": checksum(reconstructor.network.trained_state()),
        "reconstruction": asdict(reconstructor.config),
        "release": release(),
    }
    return json.loads(json.dumps(job))


def _readable_frames(plan: Plan, scene: str, numbers: Iterable[int]) -> Iterator[Frame]:
    for number in numbers:
        with suppress(BadFileError):
            yield plan.frame(scene, number)


def _planned_pictures(plan: Plan) -> Iterator[str]:
    for scene in plan.scenes:
        for frame in _readable_frames(plan, scene, plan.drawn(scene)):
            for target in plan.targets(scene, frame):
                yield from pictures_of(target)


def _open_journals(plan: Plan, workspace: Workspace) -> dict[str, Journal[Written]]:
    """Those of this rank's scenes. A frame depends on its neighbours, so a scene that has changed starts anew."""
    journals = {}
    scenes = plan.scenes[ranks.rank() :: ranks.count()]
    for scene in progress(scenes, "Reading the scenes' poses", show=len(scenes) > _MANY_SCENES):
        frames = list(_readable_frames(plan, scene, range(len(plan.drive(scene)))))
        journals[scene] = workspace.journal(scene, [frames_identity(frames), boxes_identity(frames), plan.height])
        if journals[scene].drop_stale():
            say(
                f"The poses, lenses, masks, boxes or files of {scene} have changed since the stop. It is replayed anew."
            )
    return journals


def _done(journal: Journal[Written], root: Path) -> dict[int, Written]:
    """The frames whose files are all there, in order."""
    entries = sorted(journal.read(), key=lambda entry: entry.number)
    return {entry.number: entry for entry in entries if all(os.path.lexists(root / name) for name in entry.files)}


def _write_frames(
    reconstructor: Reconstructor,
    plan: Plan,
    workspace: Workspace,
    journals: dict[str, Journal[Written]],
    pool: ThreadPoolExecutor,
    threads: int,
) -> None:
    root, left = workspace.frames_root, {}
    for scene, journal in journals.items():
        done = _done(journal, root)
        left[scene] = [number for number in plan.numbers(scene) if number not in done]
    total = sum(map(len, left.values()))
    if earlier := sum(len(plan.numbers(scene)) for scene in journals) - total:
        say(f"Going on after {earlier:,} frames.")

    def write(scene: str, number: int, draw: Draw | None) -> tuple[str, Written]:
        frame = plan.frame(scene, number)
        workspace.note_started(files_of(plan, scene, number, frame))
        return scene, write_frame(root, plan, scene, number, frame, () if draw is None else draw(frame))

    def queued() -> Iterator[Future]:
        for scene, numbers in left.items():
            if numbers:
                replayer, drawn = Replayer(reconstructor, plan, scene, pool), set(plan.drawn(scene))
                for number in numbers:
                    yield pool.submit(write, scene, number, replayer.prepare(number) if number in drawn else None)

    name = "Replaying" if ranks.count() == 1 else f"Replaying on rank {ranks.rank()}"
    for future in progress(in_order(queued(), ahead=threads + 1), name, total):
        try:
            scene, written = future.result()
        except BadFileError as error:
            say(f"Skipping a frame. {error}")
        else:
            journals[scene].add(written)


def _finish(
    plan: Plan, workspace: Workspace, journals: dict[str, Journal[Written]], job: dict[str, Any], boxes: bool
) -> dict[str, Any]:
    def done(scene: str) -> dict[int, Written]:
        return _done(journals[scene], workspace.frames_root)

    unseen, decibels, listed, drawn, files = [], [], 0, {}, set()
    for scene in plan.scenes:
        drive, written = plan.drive(scene), done(scene).values()
        is_whole = len(plan.drawn(scene)) == len(drive) and not plan.settings.key_frames
        listed += len(plan.drawn(scene)) + (drive.left_out if is_whole else 0)
        unseen += [statistics.fmean(entry.unseen) for entry in written if entry.is_drawn]
        decibels += [entry.psnr for entry in written if entry.psnr is not None]
        files.update(name for entry in written for name in entry.files)
        drawn[scene] = [entry.number for entry in written if entry.is_drawn]
    if not unseen:
        raise VggdError("No frame could be read. Mend the files named above, and run the same command again.")

    tables = DetectorTables(workspace.staging, plan)
    if plan.keeps_tables:
        SourceTables(tables, plan).write(done)
    else:
        write_new_tables(tables, plan, done)
    tables.finish()
    shown = next(scene for scene in drawn if drawn[scene])
    write_video(workspace.staging / workspace.name_of(VIDEO), workspace.frames_root, plan, shown, drawn[shown], boxes)

    record = job | {"frames": len(unseen), "frames_skipped": listed - len(unseen), "unseen": statistics.fmean(unseen)}
    if decibels:
        record["psnr"] = statistics.fmean(decibels)
    record["unmatched_categories"] = dict(tables.unmatched)
    workspace.finish(files, record)
    return record
