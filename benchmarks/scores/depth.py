"""Score depth from cameras alone, after the depth stages. docs/scenes.md has the figures.

python benchmarks/scores/depth.py streets                  # poles and signs, and cameras at other heights
python benchmarks/scores/depth.py lidar --data nuscenes    # against the LiDAR, which the model is not given
"""

import statistics
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch
import tyro
from jaxtyping import Float
from torch import Tensor

from vggd_ns import Cameras, Reconstructor, open_drives, render
from vggd_ns.geometry.lidar import visible_returns
from vggd_ns.geometry.paths import motion
from vggd_ns.metrics.scores import depth_errors
from vggd_ns.reconstruction.inputs import FrameInputs
from vggd_ns.reconstruction.maps import resize
from vggd_ns.synthetic import Street

SIZE = (225, 400)
MAX_DEPTH = 60.0


def depth_ratios(
    reconstructor: Reconstructor, street: Street, cameras: list[Cameras]
) -> Float[Tensor, "view height width"]:
    """Our depth over the true one, which is NaN where that is beyond `MAX_DEPTH`."""
    images, depth = (torch.from_numpy(np.stack(maps)) for maps in zip(*map(street.see, cameras)))
    size, count = reconstructor.working_size(cameras), len(cameras)
    inputs = FrameInputs.of_arrays(list(images.permute(0, 3, 1, 2)), cameras, [None] * count, size, [SIZE] * count)
    frame = reconstructor.rgbd(replace(inputs, ego_to_world=street.ego_pose(0)))
    return (1 / (resize(frame.disparity.cpu(), SIZE, "nearest-exact") * depth)).where(depth < MAX_DEPTH, torch.nan)


def streets(reconstructor: Reconstructor, seeds: tuple[int, ...], heights: tuple[float, ...]) -> None:
    poles, medians = [], {height: [] for height in heights}
    for street in map(Street, seeds):
        cameras = [photo.camera.resized(*SIZE) for photo in street.record(0, (9, 16))[0][::2]]
        on_pole = torch.from_numpy(np.stack([street.poles_and_signs(camera) for camera in cameras]))
        poles.append(depth_ratios(reconstructor, street, cameras)[on_pole])
        for height in heights:
            raised = [camera.transformed(motion(up=height - float(camera.positions[0, 2]))) for camera in cameras]
            medians[height].append(float(depth_ratios(reconstructor, street, raised).nanmedian()))
    ratios = torch.cat(poles)
    print(f"Pixels of poles and signs within 10%: {((ratios - 1).abs() < 0.1).sum() / ratios.isfinite().sum():.1%}")
    for height, values in medians.items():
        print(f"Cameras {height} m high, median depth over the truth:", *(f"{value:.3f}" for value in values))


def lidar(reconstructor: Reconstructor, data: Path) -> None:
    for drive in open_drives(data).values():
        errors = []
        for frame in drive:
            if frame.points is None:
                continue
            gaussians, views = reconstructor(frame, lidar=False), frame.read((224, 400))
            depth = render(gaussians, views.cameras).depth.cpu()
            errors += (depth_errors(depth, visible_returns(frame.points, views.cameras)[0], views.valid()) or ())[:1]
        if errors:
            print(f"{drive.name}: AbsRel {statistics.fmean(errors):.3f} over {len(errors)} frames")


def main(
    what: tyro.conf.Positional[Literal["streets", "lidar"]],
    data: Path = Path(),
    model: str = "bundled",
    seeds: tuple[int, ...] = tuple(range(5, 15)),
    heights: tuple[float, ...] = (0.6, 3.2),
) -> None:
    reconstructor = Reconstructor.load(model)
    if what == "streets":
        streets(reconstructor, seeds, heights)
    else:
        lidar(reconstructor, data)


if __name__ == "__main__":
    tyro.cli(main)
