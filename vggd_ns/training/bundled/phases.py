"""The two phases. Each has an optimizer, and yields its loss after every step."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from random import Random

import torch
from jaxtyping import Float
from torch import Tensor, nn

from vggd_ns.geometry import Views
from vggd_ns.network import Vggd
from vggd_ns.network.neck import DualPathNeck
from vggd_ns.support.errors import VggdError
from vggd_ns.training.bundled.augmentation import augmented_bin, augmented_views
from vggd_ns.training.bundled.depth_loss import depth_loss
from vggd_ns.training.bundled.samples import Samples, prefetched
from vggd_ns.training.learner import MAX_NON_FINITE_IN_A_ROW, Learner
from vggd_ns.training.schedule import Progress


def _depth_parameters(network: Vggd) -> list[nn.Parameter]:
    neck = network.neck
    assert isinstance(neck, DualPathNeck)
    parts = [part for part in (neck.geometry, neck.guide, neck.road) if part is not None]
    return [parameter for part in parts for parameter in part.parameters()]


class DepthTrainer:
    """The geometry path learns depth and sky alone, so nothing is rendered."""

    def __init__(self, network: Vggd, samples: Samples) -> None:
        self.network = network
        self.samples = samples
        self.phase = samples.recipe.depth
        self.parameters = _depth_parameters(network)
        self.optimizer = torch.optim.AdamW(
            self.parameters, betas=self.phase.betas, weight_decay=self.phase.weight_decay
        )

    def run(self, first: int, workers: int) -> Iterator[float]:
        phase = self.phase
        non_finite = 0
        self.network.train()
        for step, views in enumerate(self._batches(first, workers), first):
            loss = self._differentiate(views)
            if torch.nn.utils.clip_grad_norm_(self.parameters, phase.max_gradient_norm).isfinite():
                self.optimizer.param_groups[0]["lr"] = Progress(step, phase.steps).learning_rate(
                    phase.learning_rate, phase.final_learning_rate, phase.warmup_steps
                )
                self.optimizer.step()
                non_finite = 0
            elif (non_finite := non_finite + 1) >= MAX_NON_FINITE_IN_A_ROW:
                raise VggdError(f"The gradient was not finite for {non_finite} steps. Lower --depth.learning-rate.")
            self.optimizer.zero_grad()
            yield loss.item()

    def _batches(self, first: int, workers: int) -> Iterator[Views]:
        """One for each step, augmented. A resumed run first generates its pool again."""
        phase, recipe = self.phase, self.samples.recipe
        made = max(first // phase.uses + 1 - phase.pool, 0)
        fresh = prefetched(self.samples.batch, range(made, math.ceil(phase.steps / phase.uses)), workers)
        pool: deque[Views] = deque(maxlen=phase.pool)
        for step in range(first, phase.steps):
            while made <= step // phase.uses:
                pool.append(next(fresh).to(self.network.device))
                made += 1
            random = Random(f"depth {recipe.seed} {step}")
            yield augmented_views(random.choice(pool) if step % phase.uses else pool[-1], recipe.photometric, random)

    def _differentiate(self, views: Views) -> Float[Tensor, ""]:
        """A CPU gains nothing from a batch, and takes one view at a time to save memory."""
        count = 1 if self.network.device.type == "cpu" else len(views)
        shares = []
        for start in range(0, len(views), count):
            part = views[start : start + count]
            share = depth_loss(self._depth(part), part, self.phase.loss).sum() / len(views)
            share.backward()
            shares.append(share.detach())
        return torch.stack(shares).sum()

    def _depth(self, views: Views) -> Float[Tensor, "view height width"]:
        network = self.network
        images = views.images.masked_fill(~views.valid()[:, None], 0.5)
        with torch.no_grad(), network.autocast():
            tokens = network.backbone(images, network.config.backbone.zoom, len(images))
        with network.autocast():
            return network.neck(replace(tokens, appearance=[]), images, views.cameras)[0]


class HeadsTrainer:
    """The appearance path and the heads learn by rendering. Depth is frozen, so moving cars cannot bend it."""

    def __init__(self, network: Vggd, samples: Samples) -> None:
        self.samples = samples
        self.phase = samples.recipe.heads
        for parameter in _depth_parameters(network):
            parameter.requires_grad_(False)
        self.learner = Learner(network, self.phase.training(), self.phase.loss(), self.phase.steps, samples.recipe.seed)
        self.optimizer = self.learner.optimizer

    def run(self, first: int, workers: int) -> Iterator[float]:
        recipe = self.samples.recipe
        for step, bin in enumerate(prefetched(self.samples.bin, range(first, self.phase.steps), workers), first):
            random = Random(f"heads {recipe.seed} {step}")
            bin = augmented_bin(bin.to(self.learner.network.device), recipe.photometric, random)
            yield sum(self.learner.step(step, [bin]).terms.values())
