"""Sparse Adam's step as a compiled kernel."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float32
from numba import njit
from torch import Tensor

from vggd_ns.reconstruction.drive.refinement.adam import BETAS, EPSILON
from vggd_ns.rendering.cpu.rasterise import share

_ROWS_A_JOB = 512
_Array = Float32[np.ndarray, "row column lane"]
_STEPS = np.arange(1, 1001)
_BIAS_CORRECTIONS = (np.sqrt(1 - BETAS[1] ** _STEPS) / (1 - BETAS[0] ** _STEPS)).astype(np.float32)


def step_on_cpu(state: Sequence[Tensor], bound: float, rows: Tensor, gradients: Tensor) -> None:
    values, first, second, counts, rates = (tensor.numpy() for tensor in state)
    numbers, slopes = rows.numpy(), gradients.contiguous().numpy()

    def job(start: int) -> None:
        part = slice(start, start + _ROWS_A_JOB)
        _step(values, first, second, counts, rates, np.float32(bound), numbers[part], slopes[part])

    share(job, range(0, len(rows), _ROWS_A_JOB))


@njit(nogil=True, cache=True, error_model="numpy")
def _step(
    values: _Array,
    first: _Array,
    second: _Array,
    counts: _Array,
    rates: np.ndarray,
    bound: np.float32,
    rows: np.ndarray,
    gradients: _Array,
) -> None:
    """In one pass over the memory."""
    _, columns, lanes = values.shape
    zero, epsilon = np.float32(0), np.float32(EPSILON)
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
