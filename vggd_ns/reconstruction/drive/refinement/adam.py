"""Sparse Adam: only what a view shows takes a step, and each keeps its own count of steps."""

import math

import torch
from jaxtyping import Float, Int64
from torch import Tensor

from vggd_ns.support.transfers import upload_like

BETAS = (0.9, 0.99)
EPSILON = 1e-15

Table = Float[Tensor, "row column lane"]
"""One item has a row and a lane, and its parameters in the columns."""


class SparseAdam:
    def __init__(self, values: Table, learning_rates: list[float], lower_bound: float = -math.inf) -> None:
        """One learning rate for each column."""
        self.values = values.contiguous()
        self.first, self.second = torch.zeros_like(self.values), torch.zeros_like(self.values)
        self.counts = values.new_zeros(len(values), 1, values.shape[2])
        self._rates = upload_like(torch.tensor(learning_rates), values)
        self._bound = lower_bound

    def leaf(self, rows: Int64[Tensor, " chosen"]) -> Table:
        return self.values.index_select(0, rows).requires_grad_()

    def step(self, rows: Int64[Tensor, " chosen"], gradients: Table | None, rate_factor: float) -> None:
        """The rows must differ. An item whose gradients are all zero stays as it is."""
        if gradients is None:
            return
        state = (self.values, self.first, self.second, self.counts, self._rates * rate_factor)
        if self.values.is_cuda:
            step_in_torch(*state, self._bound, rows, gradients)
            return

        from vggd_ns.reconstruction.drive.refinement.adam_cpu import step_on_cpu  # numba takes a second to import

        step_on_cpu(state, self._bound, rows, gradients)

    def gradient_size(self) -> Table:
        """The root mean square of each parameter's recent gradients."""
        return (self.second / (1 - BETAS[1] ** self.counts.clamp(min=1))).sqrt()


def step_in_torch(
    values: Table,
    first: Table,
    second: Table,
    counts: Table,
    rates: Tensor,
    bound: float,
    rows: Tensor,
    gradients: Table,
) -> None:
    gradients = gradients.nan_to_num(0, 0, 0)
    active = gradients.ne(0).any(1, keepdim=True).float()
    count = counts[rows] + active
    mean = first[rows].lerp(gradients, (1 - BETAS[0]) * active)
    square = second[rows].lerp(gradients.square(), (1 - BETAS[1]) * active)
    size = active * (1 - BETAS[1] ** count).sqrt() / (1 - BETAS[0] ** count).clamp(min=1 - BETAS[0])
    values[rows] = (values[rows] - size * rates[:, None] * mean / (square.sqrt() + EPSILON)).clamp(min=bound)
    counts[rows], first[rows], second[rows] = count, mean, square
