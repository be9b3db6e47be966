"""The entry points. Every nerfstudio command imports this, so it must stay quick and never fail."""

import torch
from nerfstudio.configs.base_config import MachineConfig, ViewerConfig
from nerfstudio.plugins.types import MethodSpecification

from vggd_ns.plugin.config import VggdTrainerConfig
from vggd_ns.plugin.datamanager import VggdDataManagerConfig
from vggd_ns.plugin.model import VggdModelConfig
from vggd_ns.plugin.pipeline import VggdPipelineConfig
from vggd_ns.training.recipes import Recipe, lite


def _method(name: str, recipe: Recipe, steps_per_save: int, description: str) -> MethodSpecification:
    config = VggdTrainerConfig(
        method_name=name,
        max_num_iterations=recipe.steps,
        steps_per_save=steps_per_save,
        steps_per_eval_image=500,
        steps_per_eval_all_images=1000,
        training=recipe.training,
        pipeline=VggdPipelineConfig(
            datamanager=VggdDataManagerConfig(default_pixels=recipe.pixels, augmentation=recipe.augmentation),
            model=VggdModelConfig(network=recipe.network, loss=recipe.loss),
        ),
        # Counting devices does not start CUDA, as is_available would.
        machine=MachineConfig(device_type="cuda" if torch.cuda.device_count() else "cpu"),
        viewer=ViewerConfig(websocket_host="127.0.0.1", quit_on_train_completion=True),
        vis="tensorboard",
    )
    return MethodSpecification(config, description)


vggd = _method("vggd", Recipe(), 500, "VGGD: a car's cameras to 3D Gaussians in one pass, on VGGT at the paper's size.")
vggd_lite = _method("vggd-lite", lite(), 250, "VGGD on DINOv2-S with small heads, for a laptop.")
