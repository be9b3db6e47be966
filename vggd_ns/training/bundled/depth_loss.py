"""The loss of the depth phase."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.geometry import Views
from vggd_ns.synthetic.rigs import FARTHEST
from vggd_ns.training.bundled.recipe import DepthLossConfig

Pixels = Float[Tensor, "view height width"]

_LEAST_PIXELS = 100
"""A mean over fewer pixels counts for less."""


def _mean(values: Pixels, where: Bool[Tensor, "view height width"]) -> Float[Tensor, " view"]:
    return (values * where).sum((1, 2)) / where.sum((1, 2)).clamp(min=_LEAST_PIXELS)


def depth_loss(depth: Pixels, views: Views, config: DepthLossConfig) -> Float[Tensor, " view"]:
    """The error of log depth, mostly after a view's scale is put right, since one picture leaves that in doubt.

    A view whose depth is known at every pixel counts as generated.
    """
    assert views.depth is not None
    known = views.valid() & (views.depth > 0)
    sky = known & (views.depth >= FARTHEST)
    solid = known & ~sky
    error = depth.log() - views.depth.clamp(min=0.5).log()
    error = torch.where(sky, error.clamp(max=0), error)

    median = error.detach().masked_fill(~solid, torch.nan)[:, ::2, ::2].flatten(1).nanmedian(1).values.nan_to_num()
    inliers = solid & ((error.detach() - median[:, None, None]).abs() < config.inlier)
    shape = error - _mean(error, inliers)[:, None, None]
    generated = (views.depth > 0).flatten(1).all(1)
    relative = error.clamp(max=config.max_log_error).expm1().abs()
    loss = _mean(shape.abs(), solid) + torch.where(generated, config.scale, config.real_scale) * _mean(relative, solid)
    loss = loss + config.sky * _mean(error.abs() * sky, known)
    for stride in config.edge_strides:
        strided, valid = error[:, ::stride, ::stride], known[:, ::stride, ::stride]
        loss = loss + config.edges * _mean(strided.diff(dim=1).abs(), valid[:, 1:] & valid[:, :-1])
        loss = loss + config.edges * _mean(strided.diff(dim=2).abs(), valid[:, :, 1:] & valid[:, :, :-1])
    return loss
