"""The training loss of one bin, with Scale Warmup."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from vggd_ns.geometry import Bin, Cuboid, Reconstruction, Views
from vggd_ns.metrics.perceptual import MIN_SIDE, Lpips
from vggd_ns.rendering import Render, render
from vggd_ns.support.errors import VggdError
from vggd_ns.support.imports import import_named
from vggd_ns.training.schedule import Progress

Terms = dict[str, Float[Tensor, ""]]
"""Weighted terms, by the names under which they are logged."""
Pixels = Float[Tensor, "view height width"]

SKY_DEPTH = 150.0
_OWN_TERMS = ("color", "depth", "lpips", "volume_color", "volume_depth", "scale_warmup", "sky")
_CPU_PIXELS_AT_ONCE = 200_000
"""A CPU holds LPIPS's activations in float32, and gains nothing from more."""


@dataclass
class ScaleWarmupConfig:
    weight: float = 0.01
    """Of the error between the geometry path's depth and the reference."""
    steps: int | None = 2_000
    """Steps during which predicted depth is tied to the reference. 0 turns it off, and None keeps it on throughout."""
    max_share: float = 0.2
    """A number of steps is cut to this share of the run."""


@dataclass
class LossConfig:
    """The defaults are the paper's."""

    color: float = 1.0
    """Weight of the colour error."""
    color_error: Literal["squared", "l1"] = "squared"
    """Omni-Scene's is squared."""
    lpips: float = 0.05
    """Weight of LPIPS-VGG."""
    lpips_crop: tuple[int, int] | None = None
    """Take LPIPS on one random crop of this size a bin, instead of on every whole view."""
    depth: float = 0.01
    """Weight of the rendered depth's error."""
    depth_error: Literal["metres", "relative"] = "metres"
    """`relative` compares logarithms, in every depth term."""
    volume_color: float = 1.0
    """Weight of the colour error of the volume alone, inside the cuboid."""
    volume_depth: float = 0.01
    """Weight of its depth error."""
    closing_steps: int = 1_000
    """The last steps, at most a tenth of the run, leave the volume terms out."""
    scale_warmup: ScaleWarmupConfig = field(default_factory=ScaleWarmupConfig)
    sky: float = 0.01
    """Weight of the pull that sends open sky far away. It acts only with LiDAR as the reference."""
    views: int | None = None
    """Supervise this many random target views of a bin, instead of all."""
    views_at_once: int = 6
    """Views rendered and scored at a time. Fewer need less memory and give the same result."""
    extra: tuple[str, ...] = ()
    """Terms of your own, each as module:function or module:function=weight."""


def open_sky(views: Views, lidar: Pixels) -> Bool[Tensor, "view height width"]:
    """Pixels above the horizon, in columns where LiDAR saw the ground but nothing that rises above the cameras."""
    slope = views.cameras.rays()[..., 2]
    hit = lidar > 0
    reach = 2 * (views.cameras.width // 100) + 3
    rising, any_return = (
        F.max_pool1d(columns.any(1, keepdim=True).float(), reach, stride=1, padding=reach // 2) > 0
        for columns in (hit & (slope > 0) & (lidar < 60), hit)
    )
    return (slope > 0.03) & any_return & ~rising & ~hit & views.valid()


@dataclass(frozen=True)
class ExtraTerm:
    name: str
    function: Callable[[Reconstruction, Bin, Progress], object]
    weight: float

    def __call__(self, scene: Reconstruction, bin: Bin, progress: Progress) -> Float[Tensor, ""]:
        value = self.function(scene, bin, progress)
        if not isinstance(value, Tensor) or value.ndim:
            found = f"the shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
            raise VggdError(f"The loss term {self.name} must return a tensor of one number, not {found}.")
        return self.weight * value.float()


def extra_terms(config: LossConfig) -> list[ExtraTerm]:
    """Import the user's terms. Each is logged under its function's name."""
    terms = []
    for setting in config.extra:
        path, equals, number = setting.partition("=")
        try:
            weight = float(number) if equals else 1.0
        except ValueError:
            weight = math.nan
        function = import_named(path)
        if not math.isfinite(weight) or not callable(function):
            raise VggdError(f"The loss term {setting!r} must be module:function or module:function=weight.")
        name = path.split(":")[1]
        if name in (*_OWN_TERMS, *(term.name for term in terms)):
            raise VggdError(f"Two loss terms are named {name}. Rename the function of {path}.")
        terms.append(ExtraTerm(name, function, weight))
    return terms


class Loss:
    def __init__(self, config: LossConfig, cuboid: Cuboid, lpips: Lpips | None, lpips_dtype: torch.dtype) -> None:
        self.config = config
        self.cuboid = cuboid
        self.lpips = lpips
        self.lpips_dtype = lpips_dtype
        self.extra = extra_terms(config)

    def backward(self, scene: Reconstruction, bin: Bin, progress: Progress, share: float = 1.0) -> Terms:
        """Add `share` of the loss's gradient to the network's.

        A few views at a time are differentiated as far as the Gaussians; the network's own backward pass runs once.
        """
        pairs: list[tuple[Tensor, Tensor]] = []

        def cut(tensor: Tensor) -> Tensor:
            pairs.append((tensor, tensor.detach().requires_grad_(tensor.requires_grad)))
            return pairs[-1][1]

        totals: Terms = {}
        for terms in self.pieces(scene.map(cut), bin, progress):
            if any(value.requires_grad for value in terms.values()):
                (share * torch.stack(list(terms.values())).sum()).backward()
            for name, value in terms.items():
                totals[name] = totals.get(name, 0) + value.detach()
        reached = [(tensor, leaf.grad) for tensor, leaf in pairs if leaf.grad is not None]
        torch.autograd.backward([tensor for tensor, _ in reached], [gradient for _, gradient in reached])
        return totals

    def pieces(self, scene: Reconstruction, bin: Bin, progress: Progress) -> Iterator[Terms]:
        """Parts of the loss that add up to it, and share no graph beyond `scene`."""
        config = self.config
        yield self._predicted_depth_terms(scene.depth, bin, progress)
        for term in self.extra:
            yield {term.name: term(scene, bin, progress)}

        target = _in_benchmark_order(bin)
        if config.views is not None and config.views < len(target):
            target = target[torch.randperm(len(target))[: config.views].tolist()]
        pixels = target.valid().sum().clamp(min=1)
        measured = _measured(target).sum().clamp(min=1)
        cropped_view = int(torch.randint(len(target), ()))
        closing = progress.in_last(config.closing_steps, 0.1)
        count = self._views_at_once(target)
        for first in range(0, len(target), count):
            views = target[first : first + count]
            drawn = render(scene.gaussians(), views.cameras)
            terms = {"color": config.color * (self._color_error(drawn.rgb, views) * views.valid()).sum() / pixels}
            if views.depth is not None:
                terms["depth"] = config.depth * self._depth_error(drawn.depth, views).sum() / measured
            if self.lpips is not None and config.lpips_crop is None:
                terms["lpips"] = config.lpips * self._lpips(drawn.rgb, views).sum() / len(target)
            elif self.lpips is not None and 0 <= cropped_view - first < len(views):
                one = slice(cropped_view - first, cropped_view - first + 1)
                terms["lpips"] = config.lpips * self._lpips(drawn.rgb[one], views[one]).sum()
            yield terms

            wanted = (config.volume_color or config.volume_depth) and not closing
            if wanted and scene.volume is not None and views.depth is not None:
                yield self._volume_terms(render(scene.volume, views.cameras), views, measured)

    def _views_at_once(self, target: Views) -> int:
        if target.images.device.type != "cpu":
            return self.config.views_at_once
        fitting = _CPU_PIXELS_AT_ONCE // target.images[0, 0].numel()
        return min(self.config.views_at_once, max(fitting, 1))

    def _volume_terms(self, drawn: Render, views: Views, measured: Tensor) -> Terms:
        """Where the reference lies inside the cuboid."""
        assert views.depth is not None
        inside = self.cuboid.inside(views.cameras.unproject(views.depth)) & _measured(views)
        color = (self._color_error(drawn.rgb, views) * inside).sum()
        depth = (self._depth_error(drawn.depth, views) * inside).sum()
        return {
            "volume_color": self.config.volume_color * color / measured,
            "volume_depth": self.config.volume_depth * depth / measured,
        }

    def _predicted_depth_terms(self, depth: Pixels, bin: Bin, progress: Progress) -> Terms:
        context = bin.context
        warmup = self.config.scale_warmup
        terms = {}
        if context.depth is not None and progress.in_first(warmup.steps, warmup.max_share):
            error = self._depth_error(depth, context).sum() / _measured(context).sum().clamp(min=1)
            terms["scale_warmup"] = warmup.weight * error
        if context.depth is not None and bin.sparse_depth and self.config.sky:
            sky = open_sky(context, context.depth)
            terms["sky"] = self.config.sky * ((SKY_DEPTH / depth).log().relu() * sky).sum() / sky.sum().clamp(min=100)
        return terms

    def _color_error(self, rgb: Float[Tensor, "view 3 height width"], views: Views) -> Pixels:
        difference = rgb - views.images
        return (difference.square() if self.config.color_error == "squared" else difference.abs()).mean(1)

    def _depth_error(self, depth: Pixels, views: Views) -> Pixels:
        """Zero where the reference has no value."""
        assert views.depth is not None
        if self.config.depth_error == "relative":
            difference = ((depth + 0.5) / (views.depth + 0.5)).log()
        else:
            difference = depth - views.depth
        error = difference.abs() * _measured(views)
        return error if views.confidence is None else error * views.confidence

    def _lpips(self, rgb: Float[Tensor, "view 3 height width"], views: Views) -> Float[Tensor, " view"]:
        assert self.lpips is not None
        pair = [part * views.valid()[:, None] for part in (rgb, views.images)]
        for axis, side in zip((2, 3), self.config.lpips_crop or ()):
            side = min(max(side, MIN_SIDE), rgb.shape[axis])
            start = int(torch.randint(rgb.shape[axis] - side + 1, ()))
            pair = [part.narrow(axis, start, side) for part in pair]
        with torch.autocast(rgb.device.type, torch.bfloat16, enabled=self.lpips_dtype == torch.bfloat16):
            return self.lpips(*pair).float()


def _in_benchmark_order(bin: Bin) -> Views:
    """Each camera's start and end views in turn, then the inputs. Seeded choices of views count in this order."""
    pairs = [frame[camera : camera + 1] for camera in range(len(bin.context)) for frame in (bin.start, bin.end)]
    return Views.cat([*pairs, bin.context])


def _measured(views: Views) -> Bool[Tensor, "view height width"]:
    return views.valid() & (False if views.depth is None else views.depth > 0)
