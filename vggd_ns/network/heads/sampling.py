"""The weighted bilinear sampling at the heart of deformable attention."""

from importlib.util import find_spec

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from vggd_ns.network.memory import MemoryConfig

_HAS_TRITON = find_spec("triton") is not None
"""torch brings it on Linux. Elsewhere the plain version below gives the same result."""


def sample_and_mix(
    values: Float[Tensor, "row column head channel"],
    places: Float[Tensor, "query head point 2"],
    weights: Float[Tensor, "query head point"],
    memory: MemoryConfig,
) -> Float[Tensor, "query head channel"]:
    """The weighted sum of each head's samples. A place is (row, column), with centres at +0.5 and zeros outside."""
    if values.is_cuda and _HAS_TRITON and len(weights):
        from vggd_ns.network.heads.fused_sampling import FusedSampling

        return FusedSampling.apply(values.contiguous(), places.float().contiguous(), weights.float().contiguous())  # pyright: ignore

    maps = values.float().permute(2, 3, 0, 1).contiguous()
    scale = places.new_tensor([2 / side for side in values.shape[:2]])

    def mix(places: Tensor, weights: Tensor) -> Tensor:
        grid = (places * scale - 1).flip(-1).transpose(0, 1)
        samples = F.grid_sample(maps, grid, align_corners=False)
        return (samples * weights.transpose(0, 1)[:, None]).sum(-1).permute(2, 0, 1)

    with torch.autocast(values.device.type, enabled=False):
        size = memory.samples_at_once // (weights.shape[1] * weights.shape[2])
        return memory.in_pieces(mix, places.float(), weights.float(), size=size)
