"""The two methods: two configurations of one network and one loss."""

from collections.abc import Callable
from dataclasses import dataclass, field

from vggd_ns.data.config import AugmentationConfig
from vggd_ns.geometry import Cuboid
from vggd_ns.network import NetworkConfig
from vggd_ns.network.backbones.loading import BackboneConfig
from vggd_ns.network.heads.pixel import PixelHeadConfig
from vggd_ns.network.heads.volume import VolumeHeadConfig
from vggd_ns.network.memory import MemoryConfig
from vggd_ns.network.neck import NeckConfig
from vggd_ns.training.learner import TrainingConfig
from vggd_ns.training.losses import LossConfig, ScaleWarmupConfig


@dataclass
class Recipe:
    """The defaults are the paper's."""

    network: NetworkConfig = field(default_factory=NetworkConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    training: TrainingConfig = field(default_factory=TrainingConfig)
    augmentation: AugmentationConfig = field(default_factory=AugmentationConfig)
    pixels: int = 224 * 400
    steps: int = 100_000


def lite() -> Recipe:
    """For two CPU cores. docs/results.md gives the reasons for its settings."""
    return Recipe(
        network=NetworkConfig(
            backbone=BackboneConfig("dinov2", "timm/vit_small_patch14_reg4_dinov2.lvd142m"),
            neck=NeckConfig(
                level_widths=(24, 32, 48, 48),
                fused_width=32,
                guided_geometry=True,
                street_depth=15,
                canonical_focal=170,
            ),
            pixel=PixelHeadConfig(widths=(16, 24, 32), key_strides=(0, 0, 4), heads=1),
            volume=VolumeHeadConfig(
                cuboid=Cuboid((-20, -20, -2.5), (20, 20, 3.5)),
                grid=(40, 40, 6),
                width=32,
                heads=2,
                layers=2,
                plane_anchors=2,
                image_anchors=(4, 8, 8),
                gaussians_per_voxel=1,
                dropout=0,
                lookup=True,
            ),
            memory=MemoryConfig(recompute=False),
            shell=2000,
        ),
        loss=LossConfig(
            lpips=0.05,
            lpips_crop=(48, 64),
            depth=0.04,
            depth_error="relative",
            volume_color=0.03,
            volume_depth=0.002,
            scale_warmup=ScaleWarmupConfig(weight=0.05, steps=None),
            views=6,
        ),
        training=TrainingConfig(bins_per_step=1, rate=2e-3, final_rate=2e-5, warmup_steps=50),
        augmentation=AugmentationConfig(mirror=True, color=0.15, zoom=1.25),
        pixels=112 * 200,
        steps=3_000,
    )


METHODS: dict[str, Callable[[], Recipe]] = {"vggd": Recipe, "vggd-lite": lite}
