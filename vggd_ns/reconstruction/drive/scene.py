"""A drive's scene, as users hold it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from numbers import Real
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float64
from scipy.spatial import KDTree
from torch import Tensor

from vggd_ns.data.records import Box
from vggd_ns.geometry import Cameras, Gaussians
from vggd_ns.geometry.rotations import rigid
from vggd_ns.reconstruction.drive.actor import Actor
from vggd_ns.reconstruction.drive.node import Node
from vggd_ns.reconstruction.drive.recording import Recording
from vggd_ns.reconstruction.drive.stretch import Stretch, blend
from vggd_ns.reconstruction.drive.track import Track
from vggd_ns.reconstruction.drive.view import DriveView, PlacedActor, StretchView
from vggd_ns.reconstruction.editing.insertion import Insertion
from vggd_ns.reconstruction.editing.removal import Removal
from vggd_ns.rendering import joined_cameras
from vggd_ns.support.errors import VggdError, suggest

TIME_MARGIN = 1.0
"""Seconds before and after the recording at which the scene can still be drawn."""


@dataclass(frozen=True, eq=False, repr=False)
class DriveScene:
    """In the drive's world. Times are in seconds, as `frame.time` is. Edits return a new scene."""

    stretches: tuple[Stretch, ...]
    actors: Mapping[str, Actor]
    recording: Recording
    name: str = "drive"

    @property
    def device(self) -> torch.device:
        return self.stretches[0].background.gaussians.device

    @property
    def span(self) -> tuple[float, float]:
        """The first and the last frame's times."""
        times = self.recording.path.times
        return float(times[0]), float(times[-1])

    def to(self, device: torch.device | str) -> "DriveScene":
        stretches = tuple(stretch.to(device) for stretch in self.stretches)
        return replace(self, stretches=stretches, actors={name: a.to(device) for name, a in self.actors.items()})

    def check_time(self, time: float) -> None:
        first, last = self.span
        if not isinstance(time, Real) or not first - TIME_MARGIN <= time <= last + TIME_MARGIN:
            raise VggdError(
                f"The time {time!r} is outside {self.name}, which runs from {first:.2f} to {last:.2f} s. "
                "Give seconds on the drive's own clock, as `frame.time` is."
            )

    @torch.no_grad()
    def render(self, cameras: Cameras | Sequence[Cameras], time: float | Sequence[float]) -> DriveView:
        """Any cameras of one size, at one time or each at its own."""
        cameras = joined_cameras(cameras).to("cpu")
        times = torch.as_tensor(time, dtype=torch.float64).flatten().tolist()
        if len(times) not in (1, len(cameras)):
            raise VggdError(f"Got {len(times)} times for {len(cameras)} cameras. Give one, or one for each.")
        times *= len(cameras) // len(times)
        placed = [self.placed_actors(moment, cameras[view]) for view, moment in enumerate(times)]
        blends = [
            [
                (StretchView(stretch, placed[view], cameras[view]), weight)
                for stretch, weight in blend(self.stretches, cameras[view], moment)
            ]
            for view, moment in enumerate(times)
        ]
        return DriveView(blends, list(self.actors))

    def placed_actors(self, time: float, camera: Cameras | None = None) -> list[PlacedActor]:
        """Those that are there at that time, and that the camera may see."""
        self.check_time(time)
        present = [(number, actor) for number, actor in enumerate(self.actors.values()) if actor.track.covers(time)]
        if camera is not None and present:
            centres = torch.stack([actor.track.position(time) for _, actor in present])
            shown = _in_frustum(camera, centres, centres.new_tensor([actor.radius for _, actor in present]))
            present = list(compress(present, shown.tolist()))
        return [PlacedActor(number, actor.at(time), actor.is_body) for number, actor in present]

    def boxes(self, time: float) -> list[Box]:
        self.check_time(time)
        return [actor.box(time, name) for name, actor in self.actors.items() if actor.track.covers(time)]

    def stretch_at(self, time: float) -> Stretch:
        """The one that the recorded car was in."""
        return blend(self.stretches, self.recording.cameras(time)[0], time)[0][0]

    @cached_property
    def background(self) -> Node:
        """The whole street. Each place is taken from the stretch that passed nearest to it."""
        if len(self.stretches) == 1:
            return self.stretches[0].background
        path = KDTree(torch.cat([stretch.views.positions for stretch in self.stretches]).numpy())
        owners = torch.cat([torch.full((len(stretch.views),), n) for n, stretch in enumerate(self.stretches)])
        parts = []
        for number, stretch in enumerate(self.stretches):
            gaussians = stretch.background.gaussians
            _, nearest = path.query((gaussians.means.cpu() + gaussians.origin).numpy())
            parts.append(stretch.background.select((owners[nearest] == number).to(self.device)))
        return Node.cat(parts)

    def at(self, time: float) -> Gaussians:
        """All of it at one moment, with the sky around the recorded car, and that car's cameras and exposures."""
        actors = [actor.node.gaussians for actor in self.placed_actors(time)]
        stretch, cameras = self.stretch_at(time), self.recording.cameras(time)
        around_car = rigid(torch.eye(3, dtype=torch.float64), self.recording.path.pose(time)[:3, 3])
        joined = Gaussians.cat([self.background.gaussians, *actors, stretch.sky.gaussians.transformed(around_car)])
        exposure = stretch.calibration.exposure.at(cameras)
        return replace(joined, exposure=exposure).seen_by(cameras, self.recording.names)

    def without(self, *tracks: str) -> "DriveScene":
        for track in tracks:
            if track not in self.actors:
                known = suggest(str(track), self.actors) if self.actors else "It has none."
                raise VggdError(f"{self.name} has no actor {track!r}. {known}")
        kept = {name: actor for name, actor in self.actors.items() if name not in tracks}
        removed, stretches = [self.actors[track] for track in tracks], self.stretches
        if not all(actor.moves for actor in removed):
            everyone = list(self.actors.values())
            stretches = tuple(replace(s, background=Removal()(s.background, removed, everyone)) for s in stretches)
        return replace(self, stretches=stretches, actors=kept)

    def with_actor(self, track: str, actor: Actor, poses: Mapping[float, Any], on_road: bool = True) -> "DriveScene":
        """Add an actor, or replace the one of that name. `poses` are its box-to-world matrices, by time.

        It takes this scene's light, a contact shadow, and its unseen side from the other. With `on_road`, its height
        and tilt are the road's.
        """
        path = Track.of(poses)
        if path.span[1] < self.span[0] or path.span[0] > self.span[1]:
            self.check_time(float(path.times[0]))
        backgrounds = [stretch.background.gaussians for stretch in self.stretches]
        placed = Insertion()(actor.to(self.device), path, backgrounds, self.recording, on_road)
        cleared = self.without(track) if track in self.actors else self
        return replace(cleared, actors={**self.actors, track: placed})

    def save(self, path: str | Path, exact: bool = False) -> None:
        """Write a .vggd file, which is quantised unless `exact`, or an .html page that plays the drive."""
        from vggd_ns.reconstruction.drive.page import save_page
        from vggd_ns.reconstruction.drive.storage import save_scene

        path = Path(path)
        if path.suffix.lower() == ".html":
            return save_page(self, path)
        if path.suffix.lower() != ".vggd":
            raise VggdError(
                f"Cannot tell what to write to {path}. End its name in .vggd or .html, "
                "or save one moment as PLY or SPZ with `at(time).save`."
            )
        save_scene(self, path, exact)

    @staticmethod
    def load(path: str | Path, device: torch.device | str = "cpu") -> "DriveScene":
        from vggd_ns.reconstruction.drive.storage import load_scene

        return load_scene(Path(path)).to(device)

    def __repr__(self) -> str:
        nodes = [*(stretch.background for stretch in self.stretches), *self.actors.values()]
        count, seconds = sum(len(node.gaussians) for node in nodes), self.span[1] - self.span[0]
        return (
            f"DriveScene({self.name}: {seconds:.1f} s, {len(self.actors)} actors, {count:,} Gaussians on {self.device})"
        )


def _in_frustum(
    camera: Cameras, centres: Float64[Tensor, "sphere 3"], radii: Float64[Tensor, " sphere"]
) -> Bool[Tensor, " sphere"]:
    """False where a sphere lies wholly beyond one of the image's four sides."""
    (fx, fy), (cx, cy) = camera.focal[0].tolist(), camera.principal_point[0].tolist()
    sides = centres.new_tensor([[fx, 0, cx], [-fx, 0, camera.width - cx], [0, fy, cy], [0, -fy, camera.height - cy]])
    return ((centres - camera.positions) @ camera.rotations[0] @ F.normalize(sides).T).amin(1) > -radii
