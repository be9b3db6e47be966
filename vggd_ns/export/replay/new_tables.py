"""Tables for a replay whose source has none in nuScenes' layout."""

from collections.abc import Callable
from pathlib import Path

from vggd_ns.data.sources.nuscenes.writer import LIDAR, SceneRows, TablesWriter
from vggd_ns.export.replay.frames import Written
from vggd_ns.export.replay.plan import Plan


def write_new_tables(tables: TablesWriter, root: Path, plan: Plan, done: Callable[[str], dict[int, Written]]) -> None:
    logs = []
    for scene in plan.scenes:
        if written := done(scene):
            rows = _rows_of(plan, scene, written)
            rows.write(tables)
            logs.append(rows.log["token"])
    tables.add_blank_map(root, logs)


def _rows_of(plan: Plan, scene: str, written: dict[int, Written]) -> SceneRows:
    drive, rows = plan.drives[scene], SceneRows(scene)
    keys = [number for number in drive.keys if number in written] or [min(written)]
    samples = {number: rows.add_sample(int(drive.times[number])) for number in keys}
    # Where cameras are faster than the LiDAR, frames share a sweep. It is listed once, by choice with a key frame.
    listed = {sweep.timestamp for number in keys if (sweep := drive[number].sweep) is not None}
    sample = samples[keys[0]]
    for number, entry in written.items():
        frame, key = drive[number], number in samples
        sample = samples.get(number, sample)
        for target in plan.targets(scene, frame):
            place = (target.shot.timestamp, target.camera.camera_to_world[0], target.car_to_world)
            rows.add_file(sample, key, target.channel, target.filename, *place, target.camera, target.lens)
        sweep = frame.sweep
        is_written = sweep is not None and plan.sweep_name(scene, frame) in entry.files
        if sweep is not None and is_written and (key or sweep.timestamp not in listed):
            listed.add(sweep.timestamp)
            car = plan.car(frame, sweep.ego_to_world) @ plan.settings.move
            rows.add_file(sample, key, LIDAR, plan.sweep_name(scene, frame), sweep.timestamp, sweep.lidar_to_world, car)
        for box, returns in zip(frame.boxes if key else [], entry.returns):
            rows.add_box(sample, box, returns)
    return rows
