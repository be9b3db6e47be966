"""How the step count drives a run. Each phase lasts the lesser of its usual length and a share of the run."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    step: int
    """From 0."""
    total: int

    def _length(self, steps: int, share: float) -> int:
        return min(steps, round(share * self.total))

    def in_first(self, steps: int | None, share: float) -> bool:
        """None stands for the whole run."""
        return steps is None or self.step < self._length(steps, share)

    def in_last(self, steps: int, share: float) -> bool:
        return self.step >= self.total - self._length(steps, share)

    def learning_rate(self, peak: float, final: float, warmup_steps: int) -> float:
        """A linear rise over at most a tenth of the run, then a cosine that reaches `final` at the last step."""
        warmup = self._length(warmup_steps, 0.1)
        if self.step < warmup:
            return peak * (self.step + 1) / warmup
        share = (self.step - warmup) / max(self.total - 1 - warmup, 1)
        return final + (peak - final) * (1 + math.cos(math.pi * share)) / 2
