"""One optimiser step, on one process or many."""

import gc
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.geometry import Bin
from vggd_ns.metrics.perceptual import Lpips
from vggd_ns.network import Vggd
from vggd_ns.network.attention import Attention, attention_kernel, require_attention
from vggd_ns.support import ranks
from vggd_ns.support.console import say
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import digest
from vggd_ns.training.losses import Loss, LossConfig, Terms
from vggd_ns.training.schedule import Progress

MAX_NON_FINITE_IN_A_ROW = 10


@dataclass
class TrainingConfig:
    """The defaults are the paper's."""

    bins_per_step: int = 4
    """Over all GPUs together. With more GPUs than this, each takes one bin."""
    rate: float = 1e-4
    """AdamW's peak learning rate."""
    final_rate: float = 1e-6
    """Where the cosine ends."""
    warmup_steps: int = 1_000
    """The learning rate rises for this long, and for at most a tenth of the run."""
    weight_decay: float = 0.01
    """On every trained parameter."""
    max_gradient_norm: float = 1.0
    """The gradient is clipped as a whole."""
    compile: bool = False
    """Run the network through torch.compile, which fuses its norms. The first step then takes minutes."""
    attention: Attention = "auto"
    """A GPU's attention kernel. `python benchmarks/gpu.py` times each."""

    def total_bins(self) -> int:
        return max(self.bins_per_step, ranks.count())

    def own_draws(self, step: int) -> range:
        """This rank's places in the run's one sequence of bins, which is the same however many ranks share it."""
        return range(step * self.total_bins() + ranks.rank(), (step + 1) * self.total_bins(), ranks.count())


@dataclass(frozen=True)
class StepReport:
    terms: dict[str, float]
    """Weighted loss terms, averaged over this rank's bins."""
    learning_rate: float
    gradient_norm: float
    depth_ratio: float | None
    """The median of predicted over reference depth. Far from 1, the scene has the wrong scale."""


class Learner:
    def __init__(
        self,
        network: Vggd,
        config: TrainingConfig,
        loss: LossConfig,
        steps: int,
        seed: int = 0,
        lpips: Lpips | None = None,
    ) -> None:
        self.network = network
        self.config = config
        self.steps = steps
        self.seed = seed
        device = network.device
        require_attention(config.attention, device, network.config.dtype(device))
        if config.compile:
            network.compile_stages()
        lpips = (lpips or Lpips(device)) if loss.lpips else None
        self.loss = Loss(loss, network.config.volume.cuboid, lpips, network.config.dtype(device))
        self.parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        on_gpu = device.type == "cuda"
        self.optimizer = torch.optim.AdamW(
            self.parameters, config.rate, weight_decay=config.weight_decay, fused=on_gpu, foreach=not on_gpu
        )
        self.non_finite = self.non_finite_in_a_row = 0
        if on_gpu and torch.cuda.mem_get_info(device)[0] >= 1e9 * network.config.memory.roomy_gigabytes:
            network.memory.recompute = False

    def step(self, step: int, bins: Sequence[Bin]) -> StepReport:
        """Learn from this rank's bins, one for each of its draws. A non-finite loss or gradient changes nothing."""
        progress = Progress(step, self.steps)
        learning_rate = progress.learning_rate(self.config.rate, self.config.final_rate, self.config.warmup_steps)
        with attention_kernel(self.config.attention):
            terms, ratio = self._differentiate_within_memory(bins, progress)
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        total = torch.stack(list(terms.values())).sum()
        ranks.add_up([total, *gradients])
        norm = torch.nn.utils.clip_grad_norm_(self.parameters, self.config.max_gradient_norm)

        # Read together, in one host sync.
        total, norm, ratio, *values = torch.stack([total, norm, ratio, *terms.values()]).tolist()
        if math.isfinite(norm) and math.isfinite(total):
            self.optimizer.param_groups[0]["lr"] = learning_rate
            self.optimizer.step()
            self.non_finite_in_a_row = 0
        else:
            self.non_finite += 1
            self.non_finite_in_a_row += 1
        if self.non_finite_in_a_row >= MAX_NON_FINITE_IN_A_ROW:
            raise VggdError(
                f"The loss or its gradient was not finite for {self.non_finite_in_a_row} steps in a row, up to step "
                f"{step}. Checkpoints are untouched. Lower --training.rate, and look at the data with `vggd inspect`."
            )
        return StepReport(dict(zip(terms, values)), learning_rate, norm, ratio if math.isfinite(ratio) else None)

    def zero_gradients(self) -> None:
        """Ranks must exchange the same tensors, and torch 2.1's fused AdamW needs each parameter's very strides."""
        self.optimizer.zero_grad(set_to_none=False)
        for parameter in self.parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)

    def _differentiate_within_memory(self, bins: Sequence[Bin], progress: Progress) -> tuple[Terms, Float[Tensor, ""]]:
        """A roomy GPU keeps its activations until it first runs out of memory. That step then starts again."""
        network = self.network
        if network.config.memory.recompute and not network.memory.recompute:
            with suppress(torch.cuda.OutOfMemoryError):
                return self._differentiate(bins, progress)
            network.memory.recompute = True
            gc.collect()  # The failed pass's frames hold its activations.
            torch.cuda.empty_cache()
            say("The GPU has no room for all activations. Some are recomputed from now on, for the same result.")
        return network.within_memory(lambda: self._differentiate(bins, progress))

    def _differentiate(self, bins: Sequence[Bin], progress: Progress) -> tuple[Terms, Float[Tensor, ""]]:
        """The mean terms, and the last bin's depth ratio, which is NaN without a reference."""
        device = self.network.device
        self.network.train()
        self.zero_gradients()
        terms: Terms = {}
        ratios = torch.full((1,), torch.nan, device=device)
        encodings = self.network.encode([bin.context for bin in bins])
        for draw, bin, encoding in zip(self.config.own_draws(progress.step), bins, encodings, strict=True):
            torch.manual_seed(int(digest(self.seed, draw)[:15], 16))  # so that resuming or more ranks change nothing
            bin = bin.to(device)
            scene = self.network(bin.context, encoding=encoding)
            for name, value in self.loss.backward(scene, bin, progress, 1 / self.config.total_bins()).items():
                terms[name] = terms.get(name, 0) + value / len(bins)
            if (reference := bin.context.depth) is not None:
                ratios = (scene.depth.detach() / reference).masked_fill(reference <= 0, torch.nan)
            del scene
        return terms, ratios.nanmedian()

    def state_dict(self) -> dict[str, Any]:
        return {
            "adamw": self.optimizer.state_dict()["state"],
            "non_finite": [self.non_finite, self.non_finite_in_a_row],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The moments are restored; the settings stay this run's own."""
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state["adamw"]})
        self.non_finite, self.non_finite_in_a_row = state["non_finite"]
