"""The transformer block of DINOv2 and VGGT. Attribute names are those of the published checkpoints."""

import math

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

Heads = Float[Tensor, "batch head token channel"]

_FEW_TOKENS = 1024


class Rotary:
    """VGGT's 2D rotary code. Half of a head's channels turn with the row, half with the column."""

    def __init__(self, positions: Float[Tensor, "token 2"], head_width: int, dtype: torch.dtype) -> None:
        pairs = head_width // 4
        angles = positions[:, :, None] * torch.pow(100, -torch.arange(pairs, device=positions.device) / pairs)
        self.cos = angles.cos()[:, None, :, None].to(dtype)
        self.sin = torch.stack([-angles.sin(), angles.sin()], dim=-2)[:, None].to(dtype)

    def __call__(self, heads: Float[Tensor, "batch token head channel"]) -> Float[Tensor, "batch token head channel"]:
        """A sequence may hold several views, which all use the same positions."""
        pairs = heads.reshape(-1, len(self.cos), heads.shape[2], 2, 2, heads.shape[3] // 4)
        return torch.addcmul(pairs * self.cos, pairs.flip(-2), self.sin).reshape(heads.shape)


class _HeadNorm(nn.LayerNorm):
    """It keeps the heads' precision, which autocast would raise. The kernel sums in float32 either way."""

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            weight, bias = self.weight.to(input.dtype), self.bias.to(input.dtype)
            return F.layer_norm(input, self.normalized_shape, weight, bias, self.eps)


def _attend(query: Heads, key: Heads, value: Heads) -> Heads:
    """On a CPU in bfloat16, plain products are twice as fast as the fused kernel while the scores fit in its cache."""
    if query.device.type == "cpu" and query.dtype == torch.bfloat16 and query.shape[2] <= _FEW_TOKENS:
        return (query / math.sqrt(query.shape[3]) @ key.mT).softmax(-1) @ value
    return F.scaled_dot_product_attention(query, key, value)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, normalise: bool) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.q_norm = _HeadNorm(width // heads) if normalise else nn.Identity()
        self.k_norm = _HeadNorm(width // heads) if normalise else nn.Identity()
        self.proj = nn.Linear(width, width)

    def forward(
        self, tokens: Float[Tensor, "batch token channel"], rotary: Rotary | None
    ) -> Float[Tensor, "batch token channel"]:
        query, key, value = self.qkv(tokens).unflatten(-1, (3, self.heads, -1)).unbind(2)
        query, key = self.q_norm(query), self.k_norm(key)
        if rotary is not None:
            query, key = rotary(query), rotary(key)
        mixed = _attend(query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2))
        return self.proj(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, eps: float, normalise_queries_and_keys: bool = False) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)
        self.attn = Attention(width, heads, normalise_queries_and_keys)
        self.mlp = nn.ModuleDict({"fc1": nn.Linear(width, 4 * width), "fc2": nn.Linear(4 * width, width)})
        self.ls1, self.ls2 = (nn.ParameterDict({"gamma": nn.Parameter(torch.ones(width))}) for _ in range(2))

    def forward(
        self, tokens: Float[Tensor, "batch token channel"], rotary: Rotary | None = None
    ) -> Float[Tensor, "batch token channel"]:
        tokens = _add_scaled(tokens, self.ls1["gamma"], self.attn(self.norm1(tokens), rotary))
        hidden = F.gelu(self.mlp["fc1"](self.norm2(tokens)))
        return _add_scaled(tokens, self.ls2["gamma"], self.mlp["fc2"](hidden))


def low_precision_names(backbone: nn.Module) -> set[str]:
    """The weights that would be cast in every pass under autocast. A frozen backbone holds them cast."""
    return {
        f"{prefix}.{name}"
        for prefix, layer in backbone.named_modules()
        if isinstance(layer, nn.Linear | nn.Conv2d | _HeadNorm)
        for name, _ in layer.named_parameters()
    }


def _add_scaled(tokens: Tensor, scale: Tensor, change: Tensor) -> Tensor:
    """In one pass. Autocast would first copy `change` to float32."""
    with torch.autocast(tokens.device.type, enabled=False):
        return torch.addcmul(tokens, scale, change)
