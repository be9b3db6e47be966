"""Others' depth models, used as they are: VGGT's own depth head, and those of transformers."""

from collections.abc import Callable, Sequence
from importlib import import_module

import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from vggd_ns.geometry.resizing import resized_image
from vggd_ns.network.backbones.loading import BackboneConfig, default_weights, load_backbone
from vggd_ns.network.dpt import DepthDpt
from vggd_ns.support.errors import VggdError
from vggd_ns.support.hub import fetch

Photos = Sequence[UInt8[Tensor, "3 _ _"]]
DepthMaps = list[Float[Tensor, "_ _"]]
DepthModel = Callable[[Photos], DepthMaps]
"""From one frame's photos to a map for each: depth or disparity, in any unit and at any size."""

_VGGT_WIDTH, _VGGT_PATCH = 518, 14
_REMEDY = "Give --depth-model a depth model of transformers, as a hub id or a folder; or vggt, or vggt:WEIGHTS."


def load_depth_model(name: str, device: torch.device) -> DepthModel:
    """`vggt`, `vggt:WEIGHTS`, or the hub id or folder of a depth model of transformers."""
    kind, _, weights = name.partition(":")
    if kind == "vggt":
        return _vggt(weights or default_weights(BackboneConfig()), device)
    return _transformers(name, device)


def _vggt(weights: str, device: torch.device) -> DepthModel:
    pretrained = load_backbone(BackboneConfig("vggt", weights))
    backbone, head = pretrained.backbone.to(device), DepthDpt.pretrained(pretrained.depth_head).to(device)

    @torch.no_grad()
    def predict(photos: Photos) -> DepthMaps:
        height, width = photos[0].shape[1:]
        size = (_VGGT_PATCH * max(round(_VGGT_WIDTH * height / width / _VGGT_PATCH), 1), _VGGT_WIDTH)
        images = torch.stack([resized_image(photo.to(device), size) for photo in photos])
        return list(head.logs(head(*backbone(images, 1).geometry, size=size))[:, 0].exp())

    return predict


def _transformers(name: str, device: torch.device) -> DepthModel:
    try:
        transformers = import_module("transformers")
    except ImportError:
        raise VggdError(f"{name} needs transformers. Install the extra: pip install 'vggd_ns[label]'") from None
    for file in ("config.json", "preprocessor_config.json"):
        fetch(name, file, _REMEDY)
    folder = fetch(name, "model.safetensors", _REMEDY).parent
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        model, report = transformers.AutoModelForDepthEstimation.from_pretrained(
            folder, use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
    except ValueError as error:
        raise VggdError(f"{name} is not a depth model: {str(error).splitlines()[0]} {_REMEDY}") from None
    if missing := sorted(report["missing_keys"]):
        raise VggdError(f"{name} lacks {len(missing)} of its model's tensors, such as {missing[0]}. {_REMEDY}")
    model = model.to(device).eval()

    @torch.no_grad()
    def predict(photos: Photos) -> DepthMaps:
        maps = []
        for photo in photos:
            pixels = processor(images=photo.permute(1, 2, 0).cpu().numpy(), return_tensors="pt").to(device)
            (result,) = processor.post_process_depth_estimation(model(**pixels), [tuple(photo.shape[1:])])
            maps.append(result["predicted_depth"].float())
        return maps

    return predict
