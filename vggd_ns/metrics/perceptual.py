"""LPIPS on VGG-16, with its trunk from the hub and loaded strictly."""

import os
import warnings
from importlib.resources import as_file, files

import torch
from jaxtyping import Float
from torch import Tensor

from vggd_ns.support.errors import VggdError
from vggd_ns.support.hub import fetch, open_weights

TRUNK = "timm/vgg16.tv_in1k"
MIN_SIDE = 16


class Lpips:
    """Not a torch module, so that no checkpoint holds it and no `train()` wakes its dropout."""

    def __init__(self, device: torch.device) -> None:
        import lpips

        remedy = "Or download it elsewhere, and set VGGD_VGG16 to the file's path."
        path = fetch(os.environ.get("VGGD_VGG16") or TRUNK, "model.safetensors", remedy)
        with warnings.catch_warnings(), torch.device("meta"):  # It would fill VGG's unused classifier with noise.
            warnings.simplefilter("ignore")
            network = lpips.LPIPS(net="vgg", pretrained=False, pnet_rand=True, verbose=False)
        with as_file(files("lpips") / "weights" / "v0.1" / "vgg.pth") as heads:
            state = torch.load(heads, map_location="cpu", weights_only=True)
        state |= {name.replace("lin", "lins.", 1): value for name, value in state.items()}
        state |= lpips.ScalingLayer().state_dict(prefix="scaling_layer.")
        with open_weights(path) as file:
            for name, empty in network.net.state_dict().items():
                stored = "features." + name.split(".", 1)[1]
                if stored not in file.keys() or file.get_slice(stored).get_shape() != list(empty.shape):  # noqa: SIM118
                    raise VggdError(f"{path} is not VGG-16: it has no fitting {stored}. Use the weights of {TRUNK}.")
                state[f"net.{name}"] = file.get_tensor(stored).float().clone()
        network.load_state_dict(state, assign=True)
        self._network = network.requires_grad_(False).eval().to(device, memory_format=torch.channels_last)  # pyright: ignore

    def __call__(
        self, images: Float[Tensor, "view 3 height width"], truth: Float[Tensor, "view 3 height width"]
    ) -> Float[Tensor, " view"]:
        images, truth = (part.contiguous(memory_format=torch.channels_last) for part in (images, truth))
        return self._network(images, truth, normalize=True).flatten()
