"""Score detail and replay on real drives. docs/scenes.md and docs/replay.md have the figures.

python benchmarks/scores/stages.py inputs --data nuscenes          # how well the photos come back
python benchmarks/scores/stages.py boxes --data shifted            # on a replay: do the boxes hold rendered depth?
python benchmarks/scores/stages.py stereo --data kitti_raw         # the left camera, replayed at the right one's place
python benchmarks/scores/stages.py lane                            # what neighbouring frames gain on generated streets
"""

import statistics
import tempfile
from pathlib import Path
from typing import Literal

import numpy as np
import torch
import tyro
from PIL import Image

from vggd_ns import Reconstructor, open_drives, render
from vggd_ns.cli.flags import DataFlags
from vggd_ns.cli.scenes import replay
from vggd_ns.geometry.resizing import resized_image
from vggd_ns.geometry.rotations import invert
from vggd_ns.metrics.scores import psnr
from vggd_ns.synthetic import Street, write_streets


def decibels(image: torch.Tensor, truth: torch.Tensor, mask: torch.Tensor | None = None) -> float:
    valid = torch.ones_like(truth[0], dtype=torch.bool) if mask is None else mask
    return float(psnr(image[None].cpu().clamp(0, 1), truth[None], valid[None]))


def inputs(data: Path, every: int) -> None:
    reconstructor, scores = Reconstructor.load(), []
    for drive in open_drives(data).values():
        for frame in drive[::every]:
            scene = reconstructor.scene(frame, lidar=True)
            for camera, photo, mask in zip(scene.cameras, frame.images, frame.masks):
                scores.append(decibels(render(scene.gaussians, camera).rgb[0], photo / 255, mask))
    print(f"{len(scores)} input views: {statistics.fmean(scores):.1f} dB, the worst {min(scores):.1f} dB")


def boxes(data: Path) -> None:
    counted = held = 0
    for drive in open_drives(data).values():
        for frame in (drive[number] for number in drive.keys):
            if frame.points is None:
                continue
            drawn = []
            for shot in frame.shots:
                path = data / "depth" / shot.path.parent.name / shot.path.with_suffix(".png").name
                depth = torch.from_numpy(np.array(Image.open(path)) / 256)[None]
                drawn.append(shot.camera.unproject(depth)[depth > 0])
            for box in frame.boxes:
                to_box, half = invert(box.box_to_world), torch.tensor(box.size) / 2
                real, rendered = (
                    int(((points @ to_box[:3, :3].T + to_box[:3, 3]).abs() <= half).all(1).sum())
                    for points in (frame.points, torch.cat(drawn))
                )
                seen = [camera.project(box.box_to_world[None, :3, 3]) for camera in frame.cameras]
                in_view = any(
                    z > 0 and 0 <= xy[0, 0, 0] < camera.width and 0 <= xy[0, 0, 1] < camera.height
                    for (xy, z), camera in zip(seen, frame.cameras)
                )
                if real >= 20 and in_view:
                    counted += 1
                    held += rendered > 0
    print(f"{held} of {counted} boxes in view with 20 or more returns hold rendered depth: {held / counted:.0%}")


def stereo(data: Path, scratch: Path) -> tuple[float, float]:
    drives = open_drives(data)
    drive = drives.choose(None)
    left, right = drive[0].mounted_cameras()
    shift = ((right.positions - left.positions)[0] @ drive[0].ego_to_world[:3, :3]).tolist()
    chosen = {"scene": (drive.name,), "source": DataFlags(cameras=(drives.channels[0],)), "scale": 0.5}
    replay.run(data, scratch, forward=shift[0], left=shift[1], up=shift[2], **chosen)
    scores = []
    for ours, recorded in zip(open_drives(scratch).choose(None), drive):
        unchanged, truth = (resized_image(image, ours.cameras[0].size) for image in recorded.images)
        scores.append((decibels(ours.images[0] / 255, truth), decibels(unchanged, truth)))
    replayed, unchanged = np.mean(scores, axis=0)
    print(f"Replayed: {replayed:.2f} dB. The unchanged left image: {unchanged:.2f} dB")
    return replayed, unchanged


def lane(scratch: Path, seeds: tuple[int, ...]) -> None:
    scores = []
    for seed in seeds:
        data = scratch / f"street-{seed}"
        write_streets(data, scenes=1, frames=25, seed=seed)
        scores.append([lane_change(data, seed, alone) for alone in (True, False)])
        print("Street {}: {:.2f} dB alone, and {:.2f} dB with neighbouring frames".format(seed, *scores[-1]))
    alone, helped = np.mean(scores, axis=0)
    print(f"Mean: {alone:.2f} dB alone, and {helped:.2f} dB with them, a gain of {helped - alone:.2f} dB")


def lane_change(data: Path, seed: int, alone: bool) -> float:
    output = data.with_name(f"{data.name}-alone-{alone}")
    replay.run(data, output, left=3.5, key_frames=True, no_neighbours=alone)
    street, scores = Street(seed), []
    for frame in open_drives(output).choose(None):
        for image, camera in zip(frame.images, frame.cameras):
            scores.append(decibels(image / 255, torch.from_numpy(street.see(camera)[0]).permute(2, 0, 1) / 255))
    return statistics.fmean(scores)


def main(
    what: tyro.conf.Positional[Literal["inputs", "boxes", "stereo", "lane"]],
    data: Path = Path(),
    every: int = 1,
    seeds: tuple[int, ...] = tuple(range(5, 15)),
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        jobs = {
            "inputs": lambda: inputs(data, every),
            "boxes": lambda: boxes(data),
            "stereo": lambda: stereo(data, Path(folder)),
            "lane": lambda: lane(Path(folder), seeds),
        }
        jobs[what]()


if __name__ == "__main__":
    tyro.cli(main)
