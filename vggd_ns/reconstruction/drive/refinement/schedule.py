"""Refinement from start to end: rounds of steps, in an order that a resumed run repeats."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Int64

from vggd_ns.reconstruction.drive.actor import Actor
from vggd_ns.reconstruction.drive.observations import Observation
from vggd_ns.reconstruction.drive.refinement.round import Refinement, Round
from vggd_ns.reconstruction.drive.stretch import Stretch
from vggd_ns.support.console import progress

_STANDING = 0.05
"""Metres from a camera's last view, within which it stood still."""


def refined(
    config: Refinement,
    stretch: Stretch,
    actors: list[Actor],
    views: Sequence[Observation],
    budget: int,
    remaining: range,
    title: str,
) -> Iterator[tuple[int, Stretch, list[Actor]]]:
    """The number of steps taken and the scene after each round. `remaining` starts at such a number, or at 0."""
    done, steps = remaining.start, remaining.stop
    order = view_order(views, steps, config.standing_weight)
    rounds = min(max(steps // (2 * len(views)), 1), config.rounds)
    ends = {steps * (number + 1) // rounds for number in range(rounds)}
    current = None
    for step in progress(remaining, f"{title}: refining"):
        current = current or Round(config, stretch, actors, views)
        current.step(int(order[step]), step / steps, config.densification.opacity_decay[done > 0])
        if step + 1 in ends:
            stretch, actors = current.result(budget, (step + 1) / steps, len(set(order[done : step + 1])) == len(views))
            current, done = None, step + 1
            yield done, stretch, actors


def view_order(views: Sequence[Observation], steps: int, standing_weight: float) -> Int64[np.ndarray, " step"]:
    """Stratified sampling: each view comes at a random place in each of its intervals."""
    last, weights = {}, []
    for view in views:
        before, position = last.get(view.channel), view.camera.positions[0]
        weights.append(standing_weight if before is not None and (position - before).norm() < _STANDING else 1)
        last[view.channel] = position
    intervals = sum(weights) / np.array(weights)
    turns = np.arange(int(steps / intervals.min()) + 2)
    due = intervals[:, None] * (turns + np.random.default_rng(0).random((len(views), len(turns))))
    return np.argsort(due, axis=None)[:steps] // len(turns)
