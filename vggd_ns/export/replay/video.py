"""surround.mp4, made from the files of a replayed scene, so that it shows what was written."""

import math
from collections.abc import Sequence
from pathlib import Path

from vggd_ns.data.records import Shot
from vggd_ns.data.sensors.images import Window, read_image
from vggd_ns.export.replay.plan import Plan
from vggd_ns.pictures.surround import surround, with_boxes
from vggd_ns.pictures.video import video_writer
from vggd_ns.reconstruction.motion import box_corners
from vggd_ns.support.console import progress

_TILE_HEIGHT = 360


def write_video(path: Path, root: Path, plan: Plan, scene: str, numbers: Sequence[int], boxes: bool) -> None:
    fps = plan.drive(scene).rate * len(plan.drawn(scene)) / len(plan.span(scene))
    first = plan.targets(scene, plan.frame(scene, numbers[0]))
    bearings = [-math.radians(target.bearing) for target in first]
    height = min(_TILE_HEIGHT, first[0].camera.height)
    sizes = [(height, max(round(height * target.camera.width / target.camera.height), 1)) for target in first]
    with video_writer(path, max(fps, 1)) as add:
        for number in progress(numbers, f"Writing {path.name}"):
            frame = plan.frame(scene, number)
            shown = frame.boxes if boxes else []
            corners, kinds = [box_corners(box) for box in shown], [box.category for box in shown]
            tiles = []
            for target, size in zip(plan.targets(scene, frame), sizes):
                picture = read_image(Shot(target.channel, root / target.filename, target.camera), Window(size))
                tiles.append(with_boxes(picture, target.camera.resized(*size), target.lens, corners, kinds))
            add(surround(tiles, bearings))
