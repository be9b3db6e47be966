"""One bin's scores, and the means of many."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.data.dataset import Bins
from vggd_ns.data.loading import read_ahead
from vggd_ns.evaluation.stages import Stages, predict_with_stages
from vggd_ns.geometry import Bin, Views
from vggd_ns.geometry.gaussians import Part
from vggd_ns.metrics import scores as metrics
from vggd_ns.metrics.perceptual import Lpips
from vggd_ns.network import Vggd
from vggd_ns.reconstruction.reconstructor import Reconstructor
from vggd_ns.rendering import Render, render
from vggd_ns.support.console import say
from vggd_ns.support.errors import BadFileError, VggdError

PCC_POOL = 4
"""The benchmark takes one coefficient over this many consecutive bins."""
NETWORK_ALONE = Stages(lidar=False, detail=False)
_VIEWS_AT_ONCE = 6
_PIXELS_AT_ONCE = 6 * 224 * 400


@dataclass(frozen=True)
class BinScore:
    values: dict[str, float]
    pcc_moments: list[float] | None


@torch.no_grad()
def predict(network: Vggd, bin: Bin, part: Part = "all") -> Render:
    """A bin's target views from its centre frame."""
    gaussians = network.eval()(bin.context).gaussians(part)
    cameras = bin.target.cameras
    firsts = range(0, len(cameras), _VIEWS_AT_ONCE)
    drawn = [render(gaussians, cameras[first : first + _VIEWS_AT_ONCE]) for first in firsts]
    return Render(
        rgb=torch.cat([view.rgb for view in drawn]).clamp(0, 1),
        depth=torch.cat([view.depth for view in drawn]),
        alpha=torch.cat([view.alpha for view in drawn]),
    )


def draw_bins(
    reconstructor: Reconstructor,
    bins: Bins,
    numbers: Iterable[int],
    workers: int = 0,
    part: Part = "all",
    stages: Stages = NETWORK_ALONE,
) -> Iterator[tuple[int, Bin, Render]]:
    """Each bin that can be read, with its target views as the model draws them. The others are named and left out."""

    def skip(number: int, error: BadFileError) -> None:
        say(f"Skipping {bins.split.bin_names[number]}. {error}")

    if stages != NETWORK_ALONE:
        for number in numbers:
            try:
                yield number, *predict_with_stages(reconstructor, bins, number, stages)
            except BadFileError as error:
                skip(number, error)
        return
    for number, bin in read_ahead(bins.load, numbers, workers):
        if isinstance(bin, BadFileError):
            skip(number, bin)
        else:
            bin = bin.to(reconstructor.network.device)
            yield number, bin, predict(reconstructor.network, bin, part)


def _compare(
    images: Float[Tensor, "view 3 height width"], truth: Views, lpips: Lpips | None, ssim: bool = True
) -> dict[str, float]:
    """Means over one frame's views. Large views go one at a time."""
    count = max(_PIXELS_AT_ONCE // (truth.cameras.height * truth.cameras.width), 1)
    by_view = defaultdict(list)
    for ours, theirs, masks in zip(images.split(count), truth.images.split(count), truth.valid().split(count)):
        ours, theirs = ours * masks[:, None], theirs * masks[:, None]
        by_view["psnr"].append(metrics.psnr(ours, theirs, masks))
        if ssim:
            by_view["ssim"].append(metrics.ssim(ours, theirs, masks))
        if lpips is not None:
            by_view["lpips"].append(lpips(ours, theirs))
    return {name: float(torch.cat(values).mean()) for name, values in by_view.items()}


def _mean_of(frames: Sequence[dict[str, float]], suffix: str = "") -> dict[str, float]:
    return {name + suffix: statistics.fmean(frame[name] for frame in frames) for name in frames[0]}


@torch.no_grad()
def score(bin: Bin, drawn: Render, lpips: Lpips | None) -> BinScore:
    """`drawn` holds the views of `bin.target`. Without `lpips`, its scores are left out."""
    frames = (bin.start, bin.end, bin.context)
    start, end, context = (_compare(rgb, views, lpips) for rgb, views in zip(drawn.rgb.chunk(3), frames))
    unchanged = bin.context.images * bin.context.valid()[:, None]
    copies = [_compare(unchanged, views, lpips, ssim=False) for views in (bin.start, bin.end)]
    values = _mean_of([start, end, context]) | _mean_of([start, end], "_novel")
    values |= {"psnr_start": start["psnr"], "psnr_end": end["psnr"], "psnr_input": context["psnr"]}
    values |= _mean_of(copies, "_novel_copy")

    if bin.context.lidar is not None:
        *_, context_depth = drawn.depth.chunk(3)
        if errors := metrics.depth_errors(context_depth, bin.context.lidar, bin.context.valid()):
            values["depth_absrel"], values["depth_delta1"] = errors
    if not all(map(math.isfinite, values.values())):
        raise VggdError(f"The scores of {bin.name} are not finite. The model has diverged; evaluate an earlier one.")

    disparities = [views.disparity for views in frames if views.disparity is not None]
    if len(disparities) < len(frames):
        return BinScore(values, None)
    masks = torch.cat([views.valid() for views in frames])
    reference = metrics.relative_depth(torch.cat(disparities))
    return BinScore(values, metrics.moments(drawn.depth[masks], reference[masks]))


def summarise(numbers: Sequence[int], scores: Mapping[int, BinScore]) -> dict[str, float]:
    """Means over the bins of `numbers` that were scored, with the count behind each. Absent references give no key."""
    columns = defaultdict(list)
    pools = defaultdict(list)
    for position, number in enumerate(numbers):
        if (bin_score := scores.get(number)) is not None:
            for name, value in bin_score.values.items():
                columns[name].append(value)
            if bin_score.pcc_moments is not None:
                pools[position // PCC_POOL].append(bin_score.pcc_moments)
    scored = len(columns.get("psnr", ()))
    results = {name: statistics.fmean(values) for name, values in columns.items()}
    if pools:
        results["pcc"] = statistics.fmean(map(metrics.correlation, pools.values()))
        results["bins_with_disparity"] = sum(map(len, pools.values()))
    if "depth_absrel" in columns:
        results["bins_with_lidar"] = len(columns["depth_absrel"])
    return results | {"bins": scored, "bins_skipped": len(numbers) - scored}
