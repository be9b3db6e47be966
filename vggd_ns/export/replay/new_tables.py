"""Tables for a replay whose source has none in nuScenes' layout."""

from collections.abc import Callable

from vggd_ns.data.sources.nuscenes.writer import LIDAR, SceneRows
from vggd_ns.export.replay.frames import Written
from vggd_ns.export.replay.plan import Plan
from vggd_ns.export.replay.tables import DetectorTables


def write_new_tables(tables: DetectorTables, plan: Plan, done: Callable[[str], dict[int, Written]]) -> None:
    logs = []
    for scene in plan.scenes:
        rows = _rows_of(plan, scene, written := done(scene))
        tables.add_scene(rows, written)
        logs.append(rows.scene["log_token"])
    tables.writer.add_blank_map(tables.root, logs)


def _rows_of(plan: Plan, scene: str, written: dict[int, Written]) -> SceneRows:
    rows = SceneRows(scene)
    for number, entry in written.items():
        frame = plan.frame(scene, number)
        sample = rows.add_sample(frame.shots[0].timestamp) if frame.key else None
        for target in plan.targets(scene, frame) if entry.is_drawn else []:
            place = (target.shot.timestamp, target.camera.camera_to_world[0], target.car_to_world)
            rows.add_file(sample, target.channel, target.filename, *place, target.camera, target.lens)
        scan = plan.scan(scene, number, frame)
        if scan is not None and scan.filename in entry.files:
            rows.add_file(sample, LIDAR, scan.filename, scan.timestamp, scan.lidar_to_world, scan.car_to_world)
        if sample is not None:
            for box in frame.boxes:
                rows.add_box(sample, box)
    if (values := plan.mask_values(scene)) is not None:
        for annotation in rows.tables["sample_annotation"].values():
            track = rows.track_of(annotation)
            rows.tables["instance"][annotation["instance_token"]].update(track=track, mask_value=values[track])
    return rows
