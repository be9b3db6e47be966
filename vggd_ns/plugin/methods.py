"""The entry points. Every nerfstudio command imports this, so it must stay quick and never fail."""

from nerfstudio.plugins.types import MethodSpecification

from vggd_ns.plugin.config import VggdTrainerConfig
from vggd_ns.rendering.cuda.kernels import offer_builds

offer_builds()  # For splatfacto and every other method.

vggd = MethodSpecification(
    VggdTrainerConfig.of_method("vggd"),
    "VGGD: a car's cameras to 3D Gaussians in one pass, on VGGT at the paper's size.",
)
vggd_lite = MethodSpecification(
    VggdTrainerConfig.of_method("vggd-lite"), "VGGD on DINOv2-S with small heads, for a laptop."
)
