"""The bundled model's network, and the settings of its two phases."""

from dataclasses import dataclass, replace

from vggd_ns.network import NetworkConfig
from vggd_ns.network.road import RoadConfig
from vggd_ns.training.learner import TrainingConfig
from vggd_ns.training.losses import LossConfig, ScaleWarmupConfig
from vggd_ns.training.recipes import lite

RESOLUTION = (112, 200)
REAL_SCALE = 0.88
"""A model that learned its scale from generated roads takes real ones to be farther than they are."""


def network_config() -> NetworkConfig:
    """`vggd-lite`'s, with the road's plane, and a backbone that sees the images half as large again."""
    config = lite().network
    config.backbone.zoom = 1.5
    config.neck = replace(config.neck, level_widths=(32, 48, 64, 64), road=RoadConfig(width=128))
    return config


def for_real_roads(config: NetworkConfig) -> NetworkConfig:
    """The same network, with every depth times `REAL_SCALE`."""
    neck = config.neck
    road = replace(neck.road, usual_height=round(REAL_SCALE * neck.road.usual_height, 4))
    return replace(config, neck=replace(neck, road=road, street_depth=round(REAL_SCALE * neck.street_depth, 4)))


@dataclass
class DepthPhase:
    steps: int = 7_000
    learning_rate: float = 1.2e-3
    uses: int = 4
    """Steps for each new batch."""
    real_share: float = 0.12
    """Of the views, those from PandaSet."""


@dataclass
class HeadsPhase:
    steps: int = 2_200
    learning_rate: float = 2e-3
    lpips: float = 0.02
    real_share: float = 0.15
    """Of the bins, those from PandaSet."""

    def training(self) -> TrainingConfig:
        return replace(lite().training, rate=self.learning_rate)

    def loss(self) -> LossConfig:
        return replace(
            lite().loss, lpips=self.lpips, lpips_crop=(32, 48), scale_warmup=ScaleWarmupConfig(steps=0), sky=0
        )
