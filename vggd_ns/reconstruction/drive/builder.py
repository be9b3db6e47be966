"""From a drive's frames to its scene, stretch by stretch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path

import torch
from jaxtyping import Float64
from torch import Tensor

from vggd_ns.data.frames import Frame
from vggd_ns.data.identity import frames_identity
from vggd_ns.geometry.rotations import invert
from vggd_ns.reconstruction.drive.actor import Actor
from vggd_ns.reconstruction.drive.checkpoints import Checkpoints
from vggd_ns.reconstruction.drive.frames import checked, first_camera_positions, reduced
from vggd_ns.reconstruction.drive.node import Node
from vggd_ns.reconstruction.drive.ownership import cut_out, joined_actors
from vggd_ns.reconstruction.drive.planning import Part
from vggd_ns.reconstruction.drive.preparation import Preparation
from vggd_ns.reconstruction.drive.recording import Recording
from vggd_ns.reconstruction.drive.refinement.schedule import refined
from vggd_ns.reconstruction.drive.scene import DriveScene
from vggd_ns.reconstruction.editing.light import illumination
from vggd_ns.reconstruction.motion import MotionMasks
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import digest, release

_PARKED_RANGE = 150.0
"""Metres from a stretch's path within which parked actors are cut out of its background."""


@dataclass(frozen=True, eq=False)
class DriveBuilder:
    prepare: Preparation
    motion: MotionMasks
    model: object
    """What tells the model and its settings from others, whose checkpoints are not resumed."""

    def __call__(
        self, frames: Sequence[Frame], name: str, steps: int | None, lidar: bool, checkpoints: Path | None
    ) -> DriveScene:
        config = self.prepare.config
        effort = config.gpu if self.prepare.device.type == "cuda" else config.cpu
        frames = checked(frames, lidar)
        if steps is None:
            steps = len(frames) * (effort.steps_per_frame + len(frames[0].shots) * effort.steps_per_image)
        if not isinstance(steps, Integral) or steps < 0:
            raise VggdError(f"The steps must be a whole number, 0 or more, not {steps!r}.")
        recording, tracked = Recording.of(frames), config.tracking(frames, self.motion)
        frames = [reduced(frame, effort.pixels, lidar) for frame in frames]
        tracks = [(track, actor.size, actor.track.poses.tolist()) for track, actor in tracked.items()]
        key = digest(release(), self.model, steps, frames_identity(frames), tracks)

        parts, stretches, actors = config.planning.parts(first_camera_positions(frames)), [], {}
        for number, part in enumerate(parts):
            title = name if len(parts) == 1 else f"{name}, stretch {number + 1} of {len(parts)}"
            store = Checkpoints(checkpoints, f"{key}-{number}", recording)
            scene = self._stretch(frames, part, tracked, round(steps * len(part.core) / len(frames)), store, title)
            stretches += scene.stretches
            actors = joined_actors(actors, scene.actors, since=frames[part.core[0]].time)
        light = illumination([stretch.background.gaussians for stretch in stretches], recording)
        seen = {track: replace(actor, light=light) for track, actor in actors.items() if len(actor.gaussians)}
        return DriveScene(tuple(stretches), seen, recording, name).to(self.prepare.device)

    def _stretch(
        self,
        frames: Sequence[Frame],
        part: Part,
        tracked: Mapping[str, Actor],
        steps: int,
        store: Checkpoints,
        title: str,
    ) -> DriveScene:
        """In the world, and on the CPU."""
        if (finished := store.finished()) is not None:
            return finished
        config, chosen = self.prepare.config, frames[part.frames.start : part.frames.stop]
        core = range(part.core.start - part.frames.start, part.core.stop - part.frames.start)
        moving, parked = _present(tracked, chosen)
        prepared = self.prepare(chosen, core, moving, bool(tracked), title)

        done, stretch, actors = 0, prepared.stretch, prepared.actors
        budget = config.refinement.densification.budget(stretch, actors)
        if (latest := store.latest()) is not None:
            done, scene = latest[0], latest[1].to(self.prepare.device)
            stretch, actors = scene.stretches[0], list(scene.actors.values())
        rounds = refined(config.refinement, stretch, actors, prepared.views, budget, range(done, steps), title)
        for done, stretch, actors in rounds:
            store.save(done, stretch, dict(zip(moving, actors)))

        to_world = prepared.rig.rig_to_world
        standing = [_moved(actor, invert(to_world)) for actor in parked.values()]
        guess = config.ground(stretch.background.gaussians, standing, prepared.views)
        street, standing = cut_out(stretch.background.gaussians, standing, config.fusion.segmentation.margin)
        stretch = replace(stretch, background=Node.cat([Node.of(street), guess])).transformed(to_world)
        actors = [_moved(actor, to_world) for actor in actors + standing]
        surfels, actors = config.surfels(stretch.background, actors, chosen)
        return store.finish(replace(stretch, surfels=surfels), dict(zip(moving | parked, actors))).to("cpu")


def _moved(actor: Actor, old_to_new: Float64[Tensor, "4 4"]) -> Actor:
    return replace(actor, track=actor.track.transformed(old_to_new))


def _present(actors: Mapping[str, Actor], frames: Sequence[Frame]) -> tuple[dict[str, Actor], dict[str, Actor]]:
    """The moving and the parked ones that these frames may show."""
    path, moving, parked = torch.from_numpy(first_camera_positions(frames)), {}, {}
    for name, actor in actors.items():
        first, last = actor.track.span
        if actor.moves and first <= frames[-1].time and frames[0].time <= last:
            moving[name] = actor
        if not actor.moves and (path - actor.track.poses[0, :3, 3]).norm(dim=1).min() < _PARKED_RANGE:
            parked[name] = actor
    return moving, parked
