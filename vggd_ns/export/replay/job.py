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
from vggd_ns.export.replay.drive import frame_threads
from vggd_ns.export.replay.frames import Written, files_of, pictures_of, write_frame
from vggd_ns.export.replay.method import Draw, Method
from vggd_ns.export.replay.new_tables import write_new_tables
from vggd_ns.export.replay.plan import Plan
from vggd_ns.export.replay.source_tables import SourceTables
from vggd_ns.export.replay.tables import DetectorTables
from vggd_ns.export.replay.video import write_video
from vggd_ns.export.replay.workspace import VIDEO, Workspace
from vggd_ns.runs.model_folder import checksum
from vggd_ns.support import ranks
from vggd_ns.support.console import progress, say
from vggd_ns.support.errors import BadFileError, VggdError
from vggd_ns.support.files import digest, release
from vggd_ns.support.journal import Journal
from vggd_ns.support.outputs import exclusive

_MANY_SCENES = 20


def replay(method: Method, output: Path, boxes: bool, overwrite: bool) -> dict[str, Any] | None:
    """Returns, on the first rank, what replay.json holds."""
    if output.resolve() == method.plan.drives.root.resolve():
        raise VggdError(f"{output} is the dataset that is being read. Choose another output.")
    workspace = Workspace(output, method.plan.version)
    job = _identity(method)
    leads = ranks.rank() == 0
    with ExitStack() as stack:
        if leads:
            workspace.check(job, overwrite)
        resumes = ranks.gather(workspace.resumes(job))[0]
        with frame_threads() as (pool, threads):
            method.try_out(pool, threads, output, resumes)
        finished = None
        if leads:
            stack.enter_context(exclusive(output))
            workspace.check(job, overwrite)
            finished = workspace.begin(job, _planned_pictures(method.plan))
        if ranks.gather(finished)[0] is not None:
            return finished

        own_inputs = _inputs_of_own_scenes(method.plan, workspace)
        inputs = {scene: found for share in ranks.gather(own_inputs) for scene, found in share.items()}
        method.prepare(list(own_inputs), {scene: workspace.scratch(scene, inputs[scene]) for scene in inputs})
        ranks.gather(None)
        journals = {scene: workspace.journal(scene, inputs[scene]) for scene in inputs}
        with frame_threads() as (pool, threads):
            _write_frames(method, workspace, journals, pool, threads)
        ranks.gather(None)
        return _finish(method.plan, workspace, journals, job, boxes) if leads else None


def _identity(method: Method) -> dict[str, Any]:
    """All that the files depend on, beside each scene's frames. A stopped replay resumes only if it is the same."""
    reconstructor, plan = method.reconstructor, method.plan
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
    return json.loads(json.dumps(job | method.identity()))


def _readable_frames(plan: Plan, scene: str, numbers: Iterable[int]) -> Iterator[Frame]:
    for number in numbers:
        with suppress(BadFileError):
            yield plan.frame(scene, number)


def _planned_pictures(plan: Plan) -> Iterator[str]:
    for scene in plan.scenes:
        for frame in _readable_frames(plan, scene, plan.drawn(scene)):
            for target in plan.targets(scene, frame):
                yield from pictures_of(target)


def _inputs_of_own_scenes(plan: Plan, workspace: Workspace) -> dict[str, str]:
    """A digest of each. A frame depends on its neighbours, so a scene that has changed starts anew."""
    inputs = {}
    scenes = plan.scenes[ranks.rank() :: ranks.count()]
    for scene in progress(scenes, "Reading the scenes' poses", show=len(scenes) > _MANY_SCENES):
        frames = list(_readable_frames(plan, scene, range(len(plan.drive(scene)))))
        inputs[scene] = digest(frames_identity(frames), boxes_identity(frames), plan.height)
        if workspace.journal(scene, inputs[scene]).drop_stale():
            say(
                f"The poses, lenses, masks, boxes or files of {scene} have changed since the stop. It is replayed anew."
            )
    return inputs


def _done(journal: Journal[Written], root: Path) -> dict[int, Written]:
    """The frames whose files are all there, in order."""
    entries = sorted(journal.read(), key=lambda entry: entry.number)
    return {entry.number: entry for entry in entries if all(os.path.lexists(root / name) for name in entry.files)}


def _write_frames(
    method: Method, workspace: Workspace, journals: dict[str, Journal[Written]], pool: ThreadPoolExecutor, threads: int
) -> None:
    plan, root, own, left = method.plan, workspace.frames_root, method.own_frames(), {}
    for scene, numbers in own.items():
        done = _done(journals[scene], root)
        left[scene] = [number for number in numbers if number not in done]
    total = sum(map(len, left.values()))
    if earlier := sum(map(len, own.values())) - total:
        say(f"Going on after {earlier:,} frames.")

    def write(scene: str, number: int, draw: Draw | None) -> tuple[str, Written]:
        frame = plan.frame(scene, number)
        workspace.note_started(files_of(plan, scene, number, frame))
        return scene, write_frame(root, plan, scene, number, frame, () if draw is None else draw(frame))

    def queued() -> Iterator[Future]:
        for scene, numbers in left.items():
            if numbers:
                prepare, drawn = method.drawer(scene, pool), set(plan.drawn(scene))
                for number in numbers:
                    yield pool.submit(write, scene, number, prepare(number) if number in drawn else None)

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
