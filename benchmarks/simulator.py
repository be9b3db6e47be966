"""The simulator's figures.

    python -m benchmarks.simulator DATA WORK [MEASURE ...]

DATA holds pandaset/ and native/kitti-raw/. Scenes are made with the defaults, without the frames of `--hold-out 8`, and
kept in WORK, where a later run finds them. `tick` wants an idle machine.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vggd_ns import Cameras, DriveScene, Lidar, Reconstructor, Simulator, open_drives
from vggd_ns.data.frames import Frame
from vggd_ns.data.sources.own.rig import Mountings
from vggd_ns.geometry.paths import motion
from vggd_ns.geometry.projection import Projection
from vggd_ns.geometry.rotations import invert, transformed_points
from vggd_ns.metrics.scores import psnr
from vggd_ns.reconstruction.drive.planning import held_out_frames
from vggd_ns.reconstruction.lidar.sweeps import RecordedRays
from vggd_ns.reconstruction.maps import dilate
from vggd_ns.reconstruction.motion import in_box
from vggd_ns.simulation.boxes import box_depth
from vggd_ns.simulation.lidar.tracing import RayTracer
from vggd_ns.support.devices import choose_device
from vggd_ns.synthetic import TrafficStreet

MEASURES = ("held_out", "stereo", "standing", "lidar", "lane_change", "removal", "tick")
_LANE = 3.5
_BODY = torch.cartesian_prod(torch.linspace(-1, 3.6, 6), torch.linspace(-0.9, 0.9, 3), torch.tensor([0.7])).double()
"""Points of the car. A lane change is not scored where it would put one into another car."""


@dataclass(frozen=True)
class Made:
    scene: DriveScene
    used: list[Frame]
    held_out: list[Frame]

    def both_ways(self, **options: Any) -> dict[str, Simulator]:
        return {
            "Gaussians": Simulator(self.scene, photos=False, **options),
            "photos": Simulator(self.scene, photos=self.used, **options),
        }


def mean_psnr(images: Iterable[Tensor], truths: Iterable[Tensor], masks: Iterable[Tensor | None]) -> float:
    return statistics.fmean(
        float(psnr(image[None].cpu(), truth[None], (truth[0] >= 0 if mask is None else mask)[None]))
        for image, truth, mask in zip(images, truths, masks)
    )


def against_photos(images: Iterable[Tensor], frames: Sequence[Frame]) -> float:
    photos = [image / 255 for frame in frames for image in frame.images]
    return mean_psnr(images, photos, [mask for frame in frames for mask in frame.masks])


def rig_of(names: list[str], cameras: list[Cameras]) -> Mountings:
    return Mountings(names, cameras, [None] * len(names), has_heights=True, in_cars_frame=True, notes=[])


@dataclass(frozen=True)
class Benchmark:
    data: Path
    work: Path
    seeds: Sequence[int]
    steps: int | None

    def made(self, name: str, frames: Sequence[Frame], hold_out: bool = True) -> Made:
        left_out = held_out_frames(len(frames), 8) if hold_out else []
        used, path = [frame for n, frame in enumerate(frames) if n not in left_out], self.work / f"{name}.vggd"
        if not path.exists():
            Reconstructor.load().drive(used, self.steps, name=name).save(path)
        return Made(DriveScene.load(path, choose_device(None)), used, [frames[n] for n in left_out])

    @cached_property
    def pandaset(self) -> Made:
        return self.made("pandaset", open_drives(self.data / "pandaset").choose(None))

    def held_out(self) -> None:
        """PSNR at the recorded poses."""
        scene, frames = self.pandaset.scene, self.pandaset.held_out
        drawn = (scene.render(shot.camera, shot.timestamp / 1e6).rgb[0] for frame in frames for shot in frame.shots)
        print(f"held out, scene.render: {against_photos(drawn, frames):.2f} dB")
        for name, simulator in self.pandaset.both_ways().items():
            drawn = (
                image / 255 for frame in frames for image in simulator.observe(frame.time, frame.ego_to_world).images
            )
            print(f"held out, observe with {name}: {against_photos(drawn, frames):.2f} dB")

    def stereo(self) -> None:
        """The right camera, from a scene of the left one's frames."""
        root = self.data / "native" / "kitti-raw"
        both = open_drives(root).choose(None)
        made = self.made("kitti-left", open_drives(root, cameras=both[0].names[0]).choose(None), hold_out=False)
        rights = [replace(frame, shots=frame.shots[1:]) for frame in both]
        mounted = both[0].mounted_cameras()[1].transformed(invert(both[0].ego_to_world))
        for name, simulator in made.both_ways(rig=rig_of(["right"], [mounted])).items():
            drawn = (simulator.observe(frame.time, frame.shots[0].ego_to_world).images[0] / 255 for frame in rights)
            print(f"KITTI's right camera, with {name}: {against_photos(drawn, rights):.2f} dB")

    def standing(self) -> None:
        """From one pose at two ticks: the pixels over 12 from any moving box, and all pixels without what moves."""
        whole, frame = self.pandaset.scene, self.pandaset.held_out[1]
        moving = [track for track, actor in whole.actors.items() if actor.moves]
        for name, scene in (("in traffic", whole), ("without it", whole.without(*moving))):
            simulator, changes = Simulator(scene, photos=self.pandaset.used), []
            ticks = [simulator.observe(frame.time + later, frame.ego_to_world) for later in (0, 0.1)]
            for view, camera in enumerate(ticks[0].cameras):
                boxes = [box for tick in ticks for box in scene.boxes(tick.shots[view].timestamp / 1e6)]
                near = dilate(box_depth(camera, [box for box in boxes if box.track in moving], 1.0) < 1e6, 12)
                changes.append((ticks[0].images[view].int() - ticks[1].images[view]).abs().amax(0)[~near])
            levels = torch.cat(changes)
            shares = [float((levels > least).float().mean()) for least in (0, 2)]
            print(f"standing, {name}: {shares[0]:.3%} of static pixels change, {shares[1]:.3%} by over 2 of 255")

    def lidar(self) -> None:
        """Along the recorded rays. One that meets nothing counts as off."""
        scene = self.pandaset.scene
        stretches = tuple(replace(stretch, surfels=None) for stretch in scene.stretches)
        bare = replace(
            scene, stretches=stretches, actors={k: replace(a, surfels=None) for k, a in scene.actors.items()}
        )
        sweeps = list(filter(None, map(RecordedRays.of, self.pandaset.held_out)))
        for name, tracer in (("Gaussians", RayTracer(bare)), ("surfels", RayTracer(scene))):
            errors = np.abs(
                np.concatenate([tracer.cast(*rays.as_cast()).ranges - rays.ranges.numpy() for rays in sweeps])
            )
            print(f"LiDAR through {name}: median {100 * np.median(errors):.1f} cm, {(errors > 1).mean():.1%} over 1 m")

    def lane_change(self) -> None:
        self._on_streets(_lane_change)

    def removal(self) -> None:
        self._on_streets(_removal)

    def _on_streets(self, measure: Callable[[TrafficStreet, Made], dict[str, float]]) -> None:
        """Against the truth, at the held-out frames' times."""
        rows = []
        for seed in self.seeds:
            street = TrafficStreet(seed)
            folder = self.work / street.name
            drive = open_drives(folder, find_masks=False)[street.name] if folder.exists() else street.write(folder)
            made = self.made(street.name, drive)
            rows.append(measure(street, made))
            print(street.name, ", ".join(f"{name} {value:.2f}" for name, value in rows[-1].items()), flush=True)
        for name in dict.fromkeys(name for row in rows for name in row):
            values = [row[name] for row in rows if name in row]
            print(f"{name}: {statistics.fmean(values):.2f} dB over {len(values)} streets")

    def tick(self) -> None:
        """Twenty ticks at 10 Hz, 1 m beside the recorded path, so that photos are read as they come."""
        scene, lidar, rig = self.pandaset.scene, Lidar.preset("pandar64"), None
        if scene.device.type == "cuda":
            lidar, rig = None, rig_of(list(scene.recording.names), [c.resized(900, 1600) for c in scene.recording.rig])
        for name, simulator in self.pandaset.both_ways(rig=rig, lidar=lidar).items():
            for fields in (("images", "points"), ("images", "points", "depth", "unseen", "instances")):
                clocks = []
                for moment in scene.span[0] + (5 if len(fields) == 2 else 3) + np.arange(21) / 10:
                    frame = simulator.observe(moment, simulator.route.pose(moment) @ motion(left=1))
                    _ = [getattr(frame, field) for field in fields]
                    clocks.append((time.perf_counter(), time.process_time()))
                wall, cpu = np.diff(clocks, axis=0).mean(0)
                print(f"tick with {name}, {', '.join(fields)}: {wall:.3f} s, and {cpu:.3f} s of CPU")


def _lane_change(street: TrafficStreet, made: Made) -> dict[str, float]:
    simulators, scores = made.both_ways(synchronous=True), {}
    for frame in made.held_out:
        pose = street.pose(frame.time) @ motion(left=_LANE)
        if not any(in_box(transformed_points(pose, _BODY), box).any() for box in street.boxes(frame.time)):
            seen = {name: simulator.observe(frame.time, pose) for name, simulator in simulators.items()}
            truth = street.truth(Cameras.cat(seen["photos"].cameras), frame.time).rgb
            for name, found in seen.items():
                score = mean_psnr([image / 255 for image in found.images], truth, found.masks)
                scores.setdefault(f"lane change with {name}", []).append(score)
    return {name: statistics.fmean(values) for name, values in scores.items()}


def _removal(street: TrafficStreet, made: Made) -> dict[str, float]:
    """All moving cars go, or all parked ones. Their pixels count where a used photo shows the point behind them."""
    shots = [shot for frame in made.used for shot in frame.shots]
    photos = [(shot.camera, street.truth(shot.camera, shot.timestamp / 1e6).depth) for shot in shots]
    scores = {}
    for kind, moves in (("moving", True), ("parked", False)):
        tracks = [track for track in made.scene.actors if (track in street.moving) == moves]
        numbers = torch.tensor([street.tracks.index(track) for track in tracks])
        simulator, errors = Simulator(made.scene.without(*tracks), photos=made.used, synchronous=True), []
        for frame in made.held_out:
            found = simulator.observe(frame.time, frame.ego_to_world)
            cameras = Cameras.cat(found.cameras)
            truth, was_car = (
                street.truth(cameras, frame.time, tracks),
                torch.isin(street.truth(cameras, frame.time).instances, numbers),
            )
            points, seen = cameras.unproject(truth.depth.double().clamp(max=4000))[was_car], torch.tensor(False)
            for camera, depth in photos:
                there = Projection.of(points[None], camera)
                seen = seen | there.inside & (
                    (there.sample(depth.clamp(max=4000), "nearest") / there.depth - 1).abs() < 0.03
                )
            errors.append((torch.stack(found.images) / 255 - truth.rgb).square().mean(1)[was_car][seen[0]])
        scores[f"{kind} cars removed"] = float(-10 * torch.cat(errors).mean().log10())
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("measures", nargs="*", help=f"Of {', '.join(MEASURES)}. By default all.")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5, 15), help="Of the generated streets.")
    parser.add_argument("--steps", type=int, help="Of refinement, for the scenes that are made anew.")
    arguments = parser.parse_args()
    if unknown := set(arguments.measures) - set(MEASURES):
        parser.error(f"There is no measure {unknown.pop()}.")
    benchmark = Benchmark(arguments.data, arguments.work, arguments.seeds, arguments.steps)
    for measure in arguments.measures or MEASURES:
        getattr(benchmark, measure)()


if __name__ == "__main__":
    main()
