"""An independent PLY reader."""

import math

import numpy as np
import torch
from plyfile import PlyData

from vggd_ns import Gaussians


def read_ply(path):
    """By plyfile and the 3DGS conventions, with none of our code."""
    ply = PlyData.read(path)

    def columns(*names):
        return torch.from_numpy(np.stack([ply["vertex"][name] for name in names], axis=1))

    return Gaussians(
        columns("x", "y", "z"),
        columns("rot_0", "rot_1", "rot_2", "rot_3"),
        columns("scale_0", "scale_1", "scale_2").exp(),
        columns("opacity")[:, 0].sigmoid(),
        0.5 + columns("f_dc_0", "f_dc_1", "f_dc_2") / (2 * math.sqrt(math.pi)),
        torch.tensor(
            next(([*map(float, c.split()[1:])] for c in ply.comments if c.startswith("origin")), [0] * 3),
            dtype=torch.float64,
        ),
    )
