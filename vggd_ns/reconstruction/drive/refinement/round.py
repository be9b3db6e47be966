"""One round of refinement: Adam on one view a step, with a fixed set of Gaussians."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.geometry import Gaussians
from vggd_ns.geometry.rotations import invert
from vggd_ns.reconstruction.drive.actor import Actor
from vggd_ns.reconstruction.drive.node import Node
from vggd_ns.reconstruction.drive.observations import Observation
from vggd_ns.reconstruction.drive.refinement.adam import SparseAdam
from vggd_ns.reconstruction.drive.refinement.chunks import MAX_DISTANCE, Chunks, Parameters
from vggd_ns.reconstruction.drive.refinement.densification import Densification, split
from vggd_ns.reconstruction.drive.refinement.losses import Losses
from vggd_ns.reconstruction.drive.refinement.poses import CameraParameters, PoseRates, TrackParameters
from vggd_ns.reconstruction.drive.stretch import Stretch
from vggd_ns.reconstruction.drive.view import render_sky
from vggd_ns.rendering import render
from vggd_ns.support.transfers import upload, upload_like

_STRAY = 0.6
"""Metres outside its box up to which a Gaussian stays its actor's."""


@dataclass(frozen=True)
class Refinement:
    """Learning rates are those of the first step."""

    position: float = 0.25
    """Pixels."""
    inverse_distance: float = 0.05
    """Pixels of disparity between views that are a metre apart."""
    rotation: float = 0.012
    scale: float = 0.04
    thickness: float = 0.01
    """Of the third scale, which keeps Gaussians flat if it is small."""
    opacity: float = 0.12
    color: float = 0.012
    sky: float = 0.003
    poses: PoseRates = PoseRates()
    decay: float = 0.15
    """The learning rates' last values, as a share of their first."""
    losses: Losses = Losses()
    densification: Densification = Densification()
    rounds: int = 10
    standing_weight: float = 0.5
    """How often a view is drawn if the car stood still, against one on the move."""


class Round:
    def __init__(
        self, config: Refinement, stretch: Stretch, actors: Sequence[Actor], views: Sequence[Observation]
    ) -> None:
        self.config, self.stretch, self.actors, self.views = config, stretch, actors, views
        self.cameras = CameraParameters(stretch.calibration, views, config.poses)
        self.tracks = TrackParameters(actors, views, config.poses)
        nodes = [stretch.background.gaussians, *(actor.gaussians for actor in actors)]
        self.chunks, tables = Chunks.of(nodes, invert(self.tracks.node_to_camera)[..., :3, 3].unbind(1))

        self.focal = float(torch.cat([view.camera.focal for view in views]).mean())
        self.gaussians = [
            SparseAdam(tables.direction, [config.position / self.focal] * 3),
            SparseAdam(tables.inverse_distance, [config.inverse_distance / self.focal], 1 / MAX_DISTANCE),
            SparseAdam(tables.quats, [config.rotation] * 4),
            SparseAdam(tables.log_scales, [config.scale, config.scale, config.thickness]),
            SparseAdam(tables.logit_opacity, [config.opacity]),
            SparseAdam(tables.colors, [config.color] * 3, 0.0),
        ]
        self.sky = SparseAdam(stretch.sky.gaussians.colors.T[None].clone(), [config.sky] * 3, 0.0)
        self._sky_rows = torch.zeros(1, dtype=torch.long, device=tables.colors.device)

    @torch.enable_grad()
    def step(self, number: int, progress: float, opacity_decay: float) -> None:
        view, device = self.views[number], self._sky_rows.device
        present = self.tracks.present[number, self.chunks.nodes]
        rows = (self.chunks.in_view(view.camera, self.tracks.node_to_camera[number]) & present).nonzero()[:, 0]
        optimisers = (*self.gaussians, self.sky, self.cameras.adam, self.tracks.adam)
        chosen = (
            *[upload(rows, device)] * len(self.gaussians),
            self._sky_rows,
            self.cameras.rows(number),
            self.tracks.rows(number),
        )
        leaves = *tables, sky_colors, camera_values, track_values = [a.leaf(at) for a, at in zip(optimisers, chosen)]

        values = Parameters(*tables)

        # Everything is moved into the camera's frame, so that poses get their gradients through the means.
        pose_error, gain = self.cameras.pose_error_and_gain(camera_values)
        poses = pose_error @ self.tracks.poses(number, track_values)
        at_origin = view.camera.with_(camera_to_world=torch.eye(4, dtype=torch.float64)[None])
        drawn = render(self.chunks.gaussians(values, rows, poses[self.chunks.nodes[rows]]), at_origin)
        sky = render_sky(replace(self.stretch.sky.gaussians, colors=sky_colors[0].T), view.camera)
        image = upload(gain, device)[:, None, None] * torch.addcmul(drawn.rgb[0], 1 - drawn.alpha, sky)
        self.config.losses(image, drawn, view).backward()

        with torch.no_grad():
            _decay_opacities(values.logit_opacity, opacity_decay / drawn.alpha.numel())
            for adam, at, leaf in zip(optimisers, chosen, leaves):
                adam.step(at, leaf.grad, self.config.decay**progress)

    @torch.no_grad()
    def result(self, budget: int, progress: float, saw_all_views: bool) -> tuple[Stretch, list[Actor]]:
        """Pruned and densified."""
        chunks, densification, values = (
            self.chunks,
            self.config.densification,
            Parameters(*(adam.values for adam in self.gaussians)),
        )
        rows = torch.arange(len(chunks.nodes))
        gaussians = chunks.gaussians(values, rows, torch.eye(4).expand(len(rows), 4, 4))
        was_shown = self.gaussians[0].counts[:, 0] > 0 if saw_all_views else chunks.is_real
        kept = was_shown.flatten() & (gaussians.opacities > densification.min_opacity)
        nodes = upload(chunks.nodes, kept.device)[:, None].expand_as(was_shown).flatten()[kept]
        gradients = self.gaussians[0].gradient_size().square().sum(1).flatten()[kept]
        pixels = self.focal * values.log_scales.amax(1).exp().flatten()[kept]
        chosen = densification.to_split(gradients, pixels, budget, progress)

        sizes = nodes.bincount(minlength=1 + len(self.actors)).tolist()
        parts = zip(*(tensor.split(sizes) for tensor in gaussians[kept].tensors))
        background, *bodies = (Node.of(split(Gaussians(*part), mask)) for part, mask in zip(parts, chosen.split(sizes)))
        actors = [
            _trimmed(replace(a.with_node(body), track=t))
            for a, body, t in zip(self.actors, bodies, self.tracks.tracks())
        ]
        dome = replace(self.stretch.sky.gaussians, colors=self.sky.values[0].T.contiguous())
        sky = replace(self.stretch.sky, gaussians=dome)
        return replace(self.stretch, background=background, sky=sky, calibration=self.cameras.calibration()), actors


def _trimmed(actor: Actor) -> Actor:
    """Without the Gaussians that have left its box."""
    reach = upload_like(torch.tensor(actor.size) / 2 + _STRAY, actor.gaussians.means)
    return actor.select((actor.gaussians.means.abs() < reach).all(1))


def _decay_opacities(logits: Float[Tensor, "row 1 lane"], weight: float) -> None:
    """Adds the gradient of a cost on the opacity of each Gaussian that shows."""
    assert logits.grad is not None
    opacities = logits.sigmoid()
    logits.grad += weight * opacities * (1 - opacities) * logits.grad.sign().abs()
