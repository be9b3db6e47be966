"""The PLY layout that 3DGS viewers read."""

import torch
from jaxtyping import Float
from torch import Tensor


def encode_ply(
    means: Float[Tensor, "gaussian 3"],
    quats: Float[Tensor, "gaussian 4"],
    log_scales: Float[Tensor, "gaussian 3"],
    logit_opacities: Float[Tensor, " gaussian"],
    harmonics: Float[Tensor, "gaussian 3"],
    origin: list[float],
) -> bytes:
    columns = {
        "x y z": means,
        "nx ny nz": torch.zeros_like(means),
        "f_dc_0 f_dc_1 f_dc_2": harmonics,
        "opacity": logit_opacities[:, None],
        "scale_0 scale_1 scale_2": log_scales,
        "rot_0 rot_1 rot_2 rot_3": quats,
    }
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"comment origin {' '.join(map(repr, origin))}",
        f"element vertex {len(means)}",
        *(f"property float {name}" for names in columns for name in names.split()),
        "end_header\n",
    ]
    return "\n".join(header).encode() + torch.cat(list(columns.values()), dim=1).numpy().astype("<f4").tobytes()
