"""One bin's scores, and the means of many."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch

from vggd_ns.geometry import Bin
from vggd_ns.geometry.gaussians import Part
from vggd_ns.metrics import scores as metrics
from vggd_ns.metrics.perceptual import Lpips
from vggd_ns.network import Vggd
from vggd_ns.rendering import Render, render
from vggd_ns.support.errors import VggdError

PCC_POOL = 4
"""The benchmark takes one coefficient over this many consecutive bins."""
_VIEWS_AT_ONCE = 6


@dataclass(frozen=True)
class BinScore:
    values: dict[str, float]
    pcc_moments: list[float] | None


@torch.no_grad()
def predict(network: Vggd, bin: Bin, part: Part = "all") -> Render:
    """A bin's target views from its centre frame."""
    gaussians, cameras = network.eval()(bin.context).gaussians(part), bin.target.cameras
    drawn = [
        render(gaussians, cameras[first : first + _VIEWS_AT_ONCE]) for first in range(0, len(cameras), _VIEWS_AT_ONCE)
    ]
    rgb, depth, alpha = (torch.cat(maps) for maps in zip(*((own.rgb, own.depth, own.alpha) for own in drawn)))
    return Render(rgb.clamp(0, 1), depth, alpha)


@torch.no_grad()
def score(bin: Bin, drawn: Render, lpips: Lpips) -> BinScore:
    target, novel, masks = bin.target, len(bin.novel), bin.target.kept()
    rgb, truth = drawn.rgb * masks[:, None], target.images * masks[:, None]
    pairs = zip(rgb.split(_VIEWS_AT_ONCE), truth.split(_VIEWS_AT_ONCE))
    by_view = {
        "psnr": metrics.psnr(rgb, truth, masks),
        "ssim": metrics.ssim(rgb, truth, masks),
        "lpips": torch.cat([lpips(*pair) for pair in pairs]),
    }
    by_view |= {f"{name}_novel": values[:novel] for name, values in by_view.items()}
    by_view["psnr_start"], by_view["psnr_end"] = by_view["psnr_novel"].chunk(2)
    by_view["psnr_novel_copy"] = metrics.psnr(truth[novel:].repeat(2, 1, 1, 1), truth[:novel], masks[:novel])
    values = {name: float(values.mean()) for name, values in by_view.items()}

    if target.lidar is not None and (
        errors := metrics.depth_errors(drawn.depth[novel:], target.lidar[novel:], masks[novel:])
    ):
        values["depth_absrel"], values["depth_delta1"] = errors
    if not torch.tensor(list(values.values())).isfinite().all():
        raise VggdError(f"The scores of {bin.name} are not finite. The model has diverged; evaluate an earlier one.")
    if target.disparity is None:
        return BinScore(values, None)
    return BinScore(values, metrics.moments(drawn.depth[masks], metrics.relative_depth(target.disparity)[masks]))


def summarise(numbers: Sequence[int], scores: Mapping[int, BinScore]) -> dict[str, float]:
    """Means over the bins of `numbers` that were scored, with the count behind each. Absent references give no key."""
    columns, pools = defaultdict(list), defaultdict(list)
    for position, number in enumerate(numbers):
        if (own := scores.get(number)) is not None:
            for name, value in own.values.items():
                columns[name].append(value)
            if own.pcc_moments is not None:
                pools[position // PCC_POOL].append(own.pcc_moments)
    results = {name: statistics.fmean(values) for name, values in columns.items()}
    if pools:
        results["pcc"] = statistics.fmean(map(metrics.correlation, pools.values()))
        results["bins_with_disparity"] = sum(map(len, pools.values()))
    if "depth_absrel" in columns:
        results["bins_with_lidar"] = len(columns["depth_absrel"])
    return results | {"bins": len(columns["psnr"]), "bins_skipped": len(numbers) - len(columns["psnr"])}
