"""The two phases. Each yields its loss after every step."""

from collections.abc import Iterator
from contextlib import contextmanager
from random import Random

import torch
from torch import nn

from vggd_ns.network import Vggd
from vggd_ns.network.backbones.base import Backbone, Images, Tokens
from vggd_ns.training.bundled.depth import Batches, depth_loss
from vggd_ns.training.bundled.recipe import DepthPhase, HeadsPhase
from vggd_ns.training.bundled.samples import Samples, random_size
from vggd_ns.training.learner import Learner
from vggd_ns.training.schedule import Progress

_CAMERAS = {1: 75, 2: 18, 3: 4, 6: 3}
"""How often a bin has each number of cameras. Few cameras give more different places an hour."""


class Bfloat16Backbone(Backbone):
    """A backbone that takes less than half the time on a CPU with bfloat16 instructions."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.fingerprint = backbone.fingerprint
        self.inner = backbone
        for layer in backbone.modules():
            if isinstance(layer, nn.Linear):
                layer.weight.data = layer.weight.data.bfloat16()

    def forward(self, images: Images, zoom: float) -> Tokens:
        with torch.autocast("cpu", torch.bfloat16):
            tokens = self.inner(images, zoom)
        return Tokens([level.float() for level in tokens.geometry], [level.float() for level in tokens.appearance])


@contextmanager
def _plain_attention() -> Iterator[None]:
    """The CPU's flash attention, which this switch also governs, has a slow backward pass in bfloat16."""
    torch.backends.cuda.enable_flash_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_flash_sdp(True)


def learn_depth(network: Vggd, samples: Samples, phase: DepthPhase) -> Iterator[float]:
    """The geometry path alone. `network` has no appearance path."""
    batches = Batches(network, samples, phase.uses, Random(0))
    parameters = list(network.neck.parameters())
    optimizer = torch.optim.AdamW(parameters, betas=(0.9, 0.98), weight_decay=0.05, fused=True)
    for step in range(phase.steps):
        batch = batches.draw(step)
        with torch.autocast("cpu", torch.bfloat16), _plain_attention():
            depth, _ = network.neck(batch.tokens, batch.views.images, batch.views.cameras)
        loss = depth_loss(depth, batch.views)
        loss.backward()
        if torch.nn.utils.clip_grad_norm_(parameters, 1.0).isfinite():
            peak = phase.learning_rate
            optimizer.param_groups[0]["lr"] = Progress(step, phase.steps).learning_rate(peak, peak / 100, 150)
            optimizer.step()
        optimizer.zero_grad()
        yield loss.item()


def learn_heads(network: Vggd, samples: Samples, phase: HeadsPhase) -> Iterator[float]:
    """The appearance path and the heads, by rendering. Depth stays as it is, so moving cars cannot bend it."""
    neck = network.neck
    for part in (neck.geometry, neck.guide, neck.road):
        assert part is not None
        part.requires_grad_(False)
    learner = Learner(network, phase.training(), phase.loss(), phase.steps)
    random = Random(1)
    for step in range(phase.steps):
        cameras = random.choices(list(_CAMERAS), list(_CAMERAS.values()))[0]
        size = random_size(random) if cameras < 3 else (72, 128)
        yield sum(learner.step(step, [samples.bin(random, size, cameras)]).terms.values())
