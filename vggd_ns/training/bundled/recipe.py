"""Every setting of the bundled model's training. The defaults suit one large GPU."""

from dataclasses import dataclass, field, replace

from vggd_ns.geometry.sizes import checked_size
from vggd_ns.support.errors import VggdError
from vggd_ns.synthetic.rigs import Heights
from vggd_ns.training.learner import TrainingConfig
from vggd_ns.training.losses import LossConfig, ScaleWarmupConfig
from vggd_ns.training.recipes import lite

Size = tuple[int, int]


@dataclass
class SkyConfig:
    """What counts as sky in the real drive, which is by day."""

    median: int = 5
    """Pixels along the side of the filter that removes wires."""
    contrast: float = 0.05
    """The most that a colour changes within 3 x 3 pixels."""
    area: float = 0.003
    """The least share of the picture."""
    returns: float = 0.003
    """The greatest share of its pixels that have a LiDAR return."""
    blue: float = 0.42
    """The least mean of the blue channel."""


@dataclass
class SamplesConfig:
    sizes: tuple[Size, ...] = ((224, 400), (224, 400), (192, 344), (208, 280), (160, 288), (128, 400), (96, 320))
    """Heights and widths, each drawn equally often."""
    real_share: float = 0.15
    """Of the samples, those from PandaSet."""
    real_zoom: tuple[float, float] = (0.7, 1.7)
    """The range of a real photo's zoom. Below 1 it is left as it is."""
    other_heights: tuple[Heights, ...] = ((0.4, 1.2, 0.6), (0.4, 1.2, 0.6), (2.5, 3.8, 2.5))
    """Of robots and lorries, each drawn equally often: the least, greatest and commonest metres above the road."""
    other_heights_share: float = 0.2
    """Of the depth phase's generated views, those from such a height. The rest are from a car's."""
    sky: SkyConfig = field(default_factory=SkyConfig)


@dataclass
class PhotometricConfig:
    """The first four are the largest change of a logarithm."""

    gamma: float = 0.3
    gain: float = 0.3
    tint: float = 0.08
    saturation: float = 0.35
    blur: float = 0.8
    """The largest share of a 3 x 3 mean in a pixel."""
    noise: float = 0.02
    """The largest standard deviation."""


@dataclass
class DepthLossConfig:
    """Weights beside the scale-invariant error of log depth."""

    scale: float = 0.5
    """Of the relative error in generated views."""
    real_scale: float = 0.25
    """The same in real views. At 0, the depth of whatever looks real drifts."""
    edges: float = 0.5
    edge_strides: tuple[int, ...] = (1, 4)
    sky: float = 0.4
    inlier: float = 0.15
    """Pixels whose log error is this near the median's set a view's scale."""
    max_log_error: float = 0.5
    """A pixel that is too far by more adds no more to the relative error."""


@dataclass
class DepthPhase:
    steps: int = 12_000
    views: int = 32
    """In a batch. Each is of another place."""
    uses: int = 9
    """Steps for each new batch, since generating one takes longer than a GPU's step."""
    pool: int = 40
    """The latest batches, from which the other steps draw. They stay on the device."""
    learning_rate: float = 8e-4
    final_learning_rate: float = 8e-6
    warmup_steps: int = 150
    betas: tuple[float, float] = (0.9, 0.98)
    weight_decay: float = 0.05
    max_gradient_norm: float = 1.0
    loss: DepthLossConfig = field(default_factory=DepthLossConfig)


@dataclass
class HeadsPhase:
    steps: int = 4_000
    learning_rate: float = 2e-3
    lpips: float = 0.01
    """It is taken on one small crop, so at a greater weight its noise outweighs the colour error's gradient."""
    depth: float = 0.025
    """The weight of the rendered depth's error."""
    cameras: tuple[tuple[int, float], ...] = ((1, 75), (2, 18), (3, 4), (6, 3))
    """A bin's number of cameras, and how often. Few cameras give more different places an hour."""
    rig_size: Size = (128, 224)
    """The size of bins with more than two cameras."""

    def training(self) -> TrainingConfig:
        return replace(lite().training, rate=self.learning_rate)

    def loss(self) -> LossConfig:
        """Without the terms on predicted depth, which is frozen."""
        warmup = ScaleWarmupConfig(steps=0)
        return replace(lite().loss, lpips=self.lpips, depth=self.depth, scale_warmup=warmup, sky=0)


@dataclass
class Recipe:
    depth: DepthPhase = field(default_factory=DepthPhase)
    heads: HeadsPhase = field(default_factory=HeadsPhase)
    samples: SamplesConfig = field(default_factory=SamplesConfig)
    photometric: PhotometricConfig = field(default_factory=PhotometricConfig)
    resolution: Size = (224, 400)
    """The size at which the model is to work."""
    seed: int = 0
    """Give another when training on from this recipe's own result, or it sees the same samples again."""

    def check(self) -> None:
        depth = self.depth
        if min(depth.steps, self.heads.steps) < 0 or min(depth.views, depth.uses, depth.pool) < 1:
            raise VggdError("A phase needs 0 or more steps, and --depth.views, .uses and .pool must be 1 or more.")
        if not 0 <= self.samples.real_share <= 1 or not self.samples.sizes:
            raise VggdError("--samples.real-share must be from 0 to 1, and --samples.sizes needs at least one size.")
        for size in (*self.samples.sizes, self.heads.rig_size, self.resolution):
            checked_size(size)
