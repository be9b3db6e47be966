"""The outline of the car's body: the best closed path around an image's middle, by dynamic programming."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int

from vggd_ns.data.labels.parallax import Map

Mask = Bool[np.ndarray, "height width"]

_RAYS, _STEPS = 360, 96
_NO_BODY = _STEPS - 1


@dataclass(frozen=True)
class OutlineConfig:
    evidence_range: tuple[float, float] = (-0.125, 0.25)
    """A pixel's evidence counts within this range, since its window spreads that of a strong edge."""
    area_cost: float = 0.06
    """The evidence from which a changing pixel is better counted as body."""
    edge_reach: int = 4
    edge_evidence: float = 0.3
    """A still edge counts fully if so many steps behind it have this evidence. A lane marking has none."""
    edge_gain: float = 1.5
    gap_cost: float = 0.3
    """What the outline earns on each ray where it lies on such an edge, and what it always pays."""
    bend_cost: float = 0.3
    """Of a step in or out."""
    min_support: float = 0.45
    """The share of a region's outline that must lie on still edges."""
    min_area: float = 0.015
    """As a share of the image."""


def segment_body(evidence: Map, edges: Map, changing: Map, config: OutlineConfig) -> Mask:
    """True between the outline and the image's border. `changing` is 0 where a pixel has one value all along."""
    height, width = edges.shape
    radii = np.linspace(0, 1, _STEPS)
    polar = ((0.5 + _border()[:, None] * radii[:, None]) * [width, height] - 0.5).astype(np.float32)
    evidence, edges, changing = (
        cv2.remap(
            values.astype(np.float32), polar[..., 0], polar[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )
        for values in (evidence, edges, changing)
    )
    behind = cv2.blur(evidence, (config.edge_reach, 1), None, (0, 0), cv2.BORDER_REPLICATE)
    support = edges * (behind / config.edge_evidence).clip(0, 1)
    outside = ((evidence.clip(*config.evidence_range) - config.area_cost * changing) * radii)[:, ::-1].cumsum(1)[
        :, ::-1
    ]
    gains = outside + radii * (config.edge_gain * support - config.gap_cost)
    gains[:, _NO_BODY] = 0
    path = _best_path(gains, config.bend_cost)

    for rays in np.split(np.arange(_RAYS), np.flatnonzero(np.diff(path == _NO_BODY)) + 1):
        area = (1 - radii[path[rays]] ** 2).sum() / _RAYS
        # Where the outline jumps along a ray, it lies on no edge.
        length = np.maximum(np.abs(np.diff(path[rays], prepend=_NO_BODY, append=_NO_BODY)) / 3, 1).sum()
        share = edges[rays, path[rays]].clip(max=1).sum() / length
        if area < config.min_area or share < config.min_support:
            path[rays] = _NO_BODY
    # A step further in covers the edge's blur.
    reach = np.where(path < _NO_BODY, radii[(path - 1).clip(min=0)], 1.5)
    corners = (0.5 + _border() * reach[:, None]) * [width, height] - 0.5
    return cv2.fillPoly(np.zeros((height, width), np.uint8), [corners.round().astype(np.int32)], (1,)) == 0


def _border() -> Float[np.ndarray, "ray 2"]:
    """Points around the image's border, from its middle, in shares of its sides. The first is at the top."""
    angles = np.linspace(0, 2 * np.pi, _RAYS, endpoint=False) - np.pi / 2
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return directions / (2 * np.abs(directions).max(1, keepdims=True))


def _best_path(gains: Float[np.ndarray, "ray step"], bend_cost: float) -> Int[np.ndarray, " ray"]:
    """The step on each ray that gives the most gain less the cost of bends."""
    bends = bend_cost * np.abs(np.subtract.outer(np.arange(_STEPS), np.arange(_STEPS)))
    best = gains[0] - bends[-1] / 2
    choices = []
    for gain in gains[1:]:
        options = best - bends
        choices.append(options.argmax(1))
        best = options.max(1) + gain
    steps = [int((best - bends[-1] / 2).argmax())]
    for choice in reversed(choices):
        steps.append(int(choice[steps[-1]]))
    return np.array(steps[::-1])
