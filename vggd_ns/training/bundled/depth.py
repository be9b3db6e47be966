"""The first phase: the geometry path learns depth and sky alone, so nothing is rendered."""

from collections import deque
from dataclasses import dataclass, replace
from random import Random

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.geometry import Views
from vggd_ns.network import Vggd
from vggd_ns.network.backbones.base import Tokens
from vggd_ns.synthetic.rigs import FARTHEST
from vggd_ns.training.bundled.samples import Samples, random_size

Pixels = Float[Tensor, "view height width"]

VIEWS = 4
"""In a batch. Each is of another place."""
_APART = 1000.0
"""Metres between a batch's cameras, so that the network takes them for no rig."""
_KEPT_BATCHES = 400
_SCALE_WEIGHT = 0.5
_EDGE_WEIGHT = 0.5
_SKY_WEIGHT = 0.4


@dataclass(frozen=True)
class Batch:
    views: Views
    tokens: Tokens


class Batches:
    """Ray casting and the backbone cost four times a step, so each batch serves about `uses` steps."""

    def __init__(self, network: Vggd, samples: Samples, uses: int, random: Random) -> None:
        self.network = network
        self.samples = samples
        self.uses = uses
        self.random = random
        self._kept: deque[Batch] = deque(maxlen=_KEPT_BATCHES)

    def draw(self, step: int) -> Batch:
        filling = step < _KEPT_BATCHES // 8
        if self._kept and not filling and step % self.uses:
            return self.random.choice(self._kept)
        self._kept.append(self._new())
        return self._kept[-1]

    @torch.no_grad()
    def _new(self) -> Batch:
        size = random_size(self.random)
        frames = [self.samples.frame(self.random, size) for _ in range(VIEWS)]
        views = Views.cat(frames)
        offsets = _APART * torch.arange(VIEWS)[:, None] * torch.tensor([1.0, 0, 0])
        images = views.images.masked_fill(~views.valid()[:, None], 0.5)
        tokens = self.network.backbone(images, self.network.config.backbone.zoom)
        views = replace(views, images=images, cameras=views.cameras.shifted(offsets))
        return Batch(views, Tokens([level.bfloat16() for level in tokens.geometry], []))


def _mean(values: Pixels, where: Bool[Tensor, "view height width"]) -> Float[Tensor, " view"]:
    return (values * where).sum((1, 2)) / where.sum((1, 2)).clamp(min=100)


def depth_loss(depth: Pixels, views: Views) -> Float[Tensor, ""]:
    """The error of log depth, mostly after a view's scale is put right, since one picture leaves that in doubt.

    Only generated views teach scale. The real drive has one height, which would be learned for all that looks real.
    """
    assert views.depth is not None
    known = views.valid() & (views.depth > 0)
    sky = known & (views.depth >= FARTHEST)
    solid = known & ~sky
    error = depth.log() - views.depth.clamp(min=0.5).log()
    error = torch.where(sky, error.clamp(max=0), error)

    middle = error.detach().masked_fill(~solid, torch.nan)[:, ::2, ::2].flatten(1).nanmedian(1).values.nan_to_num()
    typical = solid & ((error.detach() - middle[:, None, None]).abs() < 0.15)
    shape = error - _mean(error, typical)[:, None, None]
    generated = (views.depth > 0).flatten(1).all(1)
    relative = error.clamp(max=0.5).expm1().abs()
    loss = _mean(shape.abs(), solid) + _SCALE_WEIGHT * generated * _mean(relative, solid)
    loss = loss + _SKY_WEIGHT * (error.abs() * sky).sum((1, 2)) / known.sum((1, 2)).clamp(min=100)
    for stride in (1, 4):
        strided, valid = error[:, ::stride, ::stride], known[:, ::stride, ::stride]
        loss = loss + _EDGE_WEIGHT * _mean(strided.diff(dim=1).abs(), valid[:, 1:] & valid[:, :-1])
        loss = loss + _EDGE_WEIGHT * _mean(strided.diff(dim=2).abs(), valid[:, :, 1:] & valid[:, :, :-1])
    return loss.mean()
