"""Gaussians as files hold them."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float32, Float64

SH_DC = 0.28209479177387814
"""A colour is 0.5 plus this times its constant harmonic."""


@dataclass(frozen=True, eq=False)
class Splats:
    means: Float32[np.ndarray, "gaussian 3"]
    """Relative to `origin`."""
    quats: Float32[np.ndarray, "gaussian 4"]
    """wxyz."""
    log_scales: Float32[np.ndarray, "gaussian 3"]
    logit_opacities: Float32[np.ndarray, " gaussian"]
    harmonics: Float32[np.ndarray, "gaussian 3"]
    origin: Float64[np.ndarray, "3"]

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return self.means, self.quats, self.log_scales, self.logit_opacities, self.harmonics

    def __len__(self) -> int:
        return len(self.means)

    def __getitem__(self, index: np.ndarray) -> "Splats":
        means, quats, log_scales, logit_opacities, harmonics = (array[index] for array in self.arrays)
        return Splats(means, quats, log_scales, logit_opacities, harmonics, self.origin)


def origin_comment(origin: Float64[np.ndarray, "3"]) -> str:
    return f"origin {' '.join(map(repr, origin.tolist()))}"


def origin_in(comments: list[str]) -> Float64[np.ndarray, "3"]:
    """Zero if none of them is an `origin_comment`."""
    for comment in comments:
        words = comment.split()
        if len(words) == 4 and words[0] == "origin":
            return np.array(words[1:], np.float64)
    return np.zeros(3)
