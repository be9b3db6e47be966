"""A DPT head as VGGT has it. Attribute names are those of its checkpoint."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from vggd_ns.network.layers import Maps, resize
from vggd_ns.support.errors import VggdError


def _with_position(maps: Maps, aspect: float) -> Maps:
    channels, rows, columns = maps.shape[1:]
    quarter = math.ceil(channels / 4)
    diagonal = math.sqrt(aspect**2 + 1)
    frequencies = torch.logspace(0, 1 / quarter - 1, quarter, base=100, device=maps.device)

    def code(count: int, span: float) -> Float[Tensor, "count half"]:
        last = span * (1 - 1 / count)
        angles = torch.linspace(-last, last, count, device=maps.device)[:, None] * frequencies
        return (0.1 * torch.cat([angles.sin(), angles.cos()], dim=-1)).to(maps.dtype)

    across, down = code(columns, aspect / diagonal), code(rows, 1 / diagonal)
    both = torch.cat([across.expand(rows, -1, -1), down[:, None].expand(-1, columns, -1)], dim=-1)
    return maps + both[None, ..., :channels].permute(0, 3, 1, 2)


class _ResidualUnit(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(width, width, 3, padding=1)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, maps: Maps) -> Maps:
        maps = F.relu(maps)  # The shortcut carries this too: the published weights were trained so.
        return maps + self.conv2(F.relu(self.conv1(maps)))


class _Fusion(nn.Module):
    def __init__(self, width: int, coarsest: bool) -> None:
        super().__init__()
        self.resConfUnit1 = nn.Identity() if coarsest else _ResidualUnit(width)
        self.resConfUnit2 = _ResidualUnit(width)
        self.out_conv = nn.Conv2d(width, width, 1)

    def forward(self, level: Maps, coarser: Maps | None, size: tuple[int, ...]) -> Maps:
        maps = level if coarser is None else coarser + self.resConfUnit1(level)
        return resize(self.out_conv(self.resConfUnit2(maps)), size)  # The two commute, and this order is cheaper.


class Dpt(nn.Module):
    """Four levels of tokens to one map at the image's size."""

    def __init__(self, token_width: int, level_widths: Sequence[int], fused_width: int, channels: int) -> None:
        super().__init__()
        self.channels = channels
        finest, fine, _, coarsest = level_widths
        self.norm = nn.LayerNorm(token_width)
        self.projects = nn.ModuleList(nn.Conv2d(token_width, width, 1) for width in level_widths)
        self.resize_layers = nn.ModuleList(
            [
                nn.ConvTranspose2d(finest, finest, 4, stride=4),
                nn.ConvTranspose2d(fine, fine, 2, stride=2),
                nn.Identity(),
                nn.Conv2d(coarsest, coarsest, 3, stride=2, padding=1),
            ]
        )
        self.scratch = nn.ModuleDict({"output_conv1": nn.Conv2d(fused_width, channels, 3, padding=1)})
        for number, width in enumerate(level_widths, start=1):
            self.scratch[f"layer{number}_rn"] = nn.Conv2d(width, fused_width, 3, padding=1, bias=False)
            self.scratch[f"refinenet{number}"] = _Fusion(fused_width, coarsest=number == 4)

    def fuse(self, tokens: Sequence[Float[Tensor, "view row column channel"]], aspect: float) -> Maps:
        """The last fusion stage, at 8 times the tokens' grid."""
        levels = []
        for number, (level, project, enlarge) in enumerate(zip(tokens, self.projects, self.resize_layers), start=1):
            maps = _with_position(project(self.norm(level).permute(0, 3, 1, 2)), aspect)
            levels.append(self.scratch[f"layer{number}_rn"](enlarge(maps)))
        sizes = [tuple(2 * side for side in levels[0].shape[2:])] + [level.shape[2:] for level in levels[:3]]
        fused = self.scratch["refinenet4"](levels[3], None, sizes[3])
        for number in (3, 2, 1):
            fused = self.scratch[f"refinenet{number}"](levels[number - 1], fused, sizes[number - 1])
        return fused

    def forward(self, *tokens: Float[Tensor, "view row column channel"], size: tuple[int, int]) -> Maps:
        aspect = size[1] / size[0]
        return _with_position(resize(self.scratch["output_conv1"](self.fuse(tokens, aspect)), size), aspect)


class DepthDpt(Dpt):
    """A DPT with VGGT's two outputs."""

    def __init__(self, token_width: int, level_widths: Sequence[int], fused_width: int, hidden: int) -> None:
        super().__init__(token_width, level_widths, fused_width, fused_width // 2)
        self.output = nn.Sequential(nn.Conv2d(self.channels, hidden, 3, padding=1), nn.ReLU(), nn.Conv2d(hidden, 2, 1))

    @staticmethod
    def pretrained(state: dict[str, Tensor]) -> "DepthDpt":
        state = {name.replace("scratch.output_conv2", "output"): tensor for name, tensor in state.items()}
        try:
            head = DepthDpt(
                token_width=len(state["norm.weight"]),
                level_widths=[len(state[f"projects.{level}.weight"]) for level in range(4)],
                fused_width=len(state["scratch.layer1_rn.weight"]),
                hidden=len(state["output.0.weight"]),
            )
            head.load_state_dict(state)
        except (KeyError, RuntimeError) as error:
            cause = " ".join(str(error).split())[:200]
            raise VggdError(f"The backbone's depth head is not VGGT's ({cause}). Use the published weights.") from None
        return head

    def logs(self, features: Maps) -> Float[Tensor, "view 2 height width"]:
        """The logarithms of depth, in no fixed unit, and of confidence less one. In float32."""
        hidden = self.output[:2](features)
        with torch.autocast(features.device.type, enabled=False):
            return self.output[2](hidden.float())
