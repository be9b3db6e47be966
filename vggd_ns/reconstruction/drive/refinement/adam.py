"""Sparse Adam: only what a view shows takes a step, and each keeps its own count of steps."""

import math

import numpy as np
import torch
from jaxtyping import Float, Float32, Int64
from numba import njit
from torch import Tensor

from vggd_ns.rendering.cpu.rasterise import share
from vggd_ns.support.transfers import upload_like

BETAS = (0.9, 0.99)
_EPSILON = 1e-15
_ROWS_A_JOB = 512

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
        arrays = [tensor.numpy() for tensor in state]
        numbers, slopes = rows.numpy(), gradients.contiguous().numpy()
        share(
            lambda at: _step(
                *arrays, np.float32(self._bound), numbers[at : at + _ROWS_A_JOB], slopes[at : at + _ROWS_A_JOB]
            ),
            range(0, len(rows), _ROWS_A_JOB),
        )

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
    values[rows] = (values[rows] - size * rates[:, None] * mean / (square.sqrt() + _EPSILON)).clamp(min=bound)
    counts[rows], first[rows], second[rows] = count, mean, square


_Array = Float32[np.ndarray, "row column lane"]
_STEPS = np.arange(1, 1001)
_BIAS_CORRECTIONS = np.float32(np.sqrt(1 - BETAS[1] ** _STEPS) / (1 - BETAS[0] ** _STEPS))


@njit(nogil=True, cache=True, error_model="numpy")
def _step(
    values: _Array,
    first: _Array,
    second: _Array,
    counts: _Array,
    rates: np.ndarray,
    bound: float,
    rows: np.ndarray,
    gradients: _Array,
) -> None:
    """The same, in one pass over the memory."""
    _, columns, lanes = values.shape
    zero, epsilon = np.float32(0), np.float32(_EPSILON)
    first_rate, second_rate = np.float32(1 - BETAS[0]), np.float32(1 - BETAS[1])
    active, size = np.empty(lanes, np.float32), np.empty(lanes, np.float32)
    for n, row in enumerate(rows):
        active[:] = 0
        for column in range(columns):
            for lane in range(lanes):
                gradient = gradients[n, column, lane]
                gradient = gradient if abs(gradient) < np.inf else zero
                gradients[n, column, lane] = gradient
                active[lane] = max(active[lane], np.float32(gradient != 0))
        if not active.any():
            continue
        for lane in range(lanes):
            counts[row, 0, lane] += active[lane]
            size[lane] = active[lane] * _BIAS_CORRECTIONS[min(int(counts[row, 0, lane]), len(_BIAS_CORRECTIONS)) - 1]
        for column in range(columns):
            value, mean, square = values[row, column], first[row, column], second[row, column]
            slope, rate = gradients[n, column], rates[column]
            for lane in range(lanes):
                mean[lane] += first_rate * active[lane] * (slope[lane] - mean[lane])
                square[lane] += second_rate * active[lane] * (slope[lane] * slope[lane] - square[lane])
                value[lane] = max(
                    value[lane] - rate * size[lane] * mean[lane] / (np.sqrt(square[lane]) + epsilon), bound
                )
