"""The two depth teachers, with their makers' resizing. They need the `label` extra."""

import hashlib
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float32, UInt8

from vggd_ns.geometry.resizing import Placement
from vggd_ns.support.errors import VggdError
from vggd_ns.support.hub import fetch

Photo = UInt8[np.ndarray, "height width 3"]
Map = Float32[np.ndarray, "row column"]

_REMEDY = "Or download it elsewhere, and give its path as --model."
_HALF_EXPORT = "onnx/model_fp16.onnx"
_MEAN = np.array([0.485, 0.456, 0.406])
_DEVIATION = np.array([0.229, 0.224, 0.225])


def _need(package: str) -> Any:
    try:
        return import_module(package)
    except ImportError:
        raise VggdError(f"Labelling needs {package}. Install the extra: pip install 'vggd_ns[label]'") from None


def _revision(path: Path) -> str:
    """The weights' SHA-256, which names them wherever they came from."""
    checksum = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 24):
            checksum.update(block)
    return checksum.hexdigest()


class Metric3d:
    """Metric3D-v2 as ONNX. The graph takes RGB in 0..255 and gives depth for a focal length of 1,000 pixels."""

    default_model = "onnx-community/metric3d-vit-large"
    _CANVAS = (616, 1064)

    def __init__(self, model: str, device: torch.device, half: bool = False) -> None:
        """`half` takes the float16 export, where the model has one."""
        runtime = _need("onnxruntime")
        self.half = half and (model == self.default_model or (Path(model).expanduser() / _HALF_EXPORT).is_file())
        remedy = f"{_REMEDY} --float32 takes the other export." if self.half else _REMEDY
        path = fetch(model, _HALF_EXPORT if self.half else "onnx/model.onnx", remedy)
        provider = ("CUDAExecutionProvider", {"device_id": device.index or 0})
        try:
            self._session = runtime.InferenceSession(
                str(path), providers=[provider if device.type == "cuda" else "CPUExecutionProvider"]
            )
        except Exception as error:  # onnxruntime's errors share no base class.
            raise VggdError(f"{path} is not a whole ONNX model ({type(error).__name__}). Download it again.") from None
        if device.type == "cuda" and provider[0] not in self._session.get_providers():
            raise VggdError(
                "onnxruntime cannot use the GPU. Install onnxruntime-gpu in its place, or pass --device cpu."
            )
        self.revision = _revision(path)

    def __call__(self, photos: Sequence[Photo], focals: Sequence[float], size: tuple[int, int]) -> list[Map]:
        """Metres."""
        batch = np.empty((len(photos), *self._CANVAS, 3), np.float32)
        batch[:] = 255 * _MEAN
        scales = [min(self._CANVAS[0] / photo.shape[0], self._CANVAS[1] / photo.shape[1]) for photo in photos]
        regions = []
        for canvas, photo, scale in zip(batch, photos, scales):
            height, width = (int(side * scale) for side in photo.shape[:2])
            top, left = Placement(self._CANVAS, (height, width)).corner
            regions.append(np.s_[top : top + height, left : left + width])
            canvas[regions[-1]] = cv2.resize(photo, (width, height), interpolation=cv2.INTER_LINEAR)
        pixels = self._session.get_inputs()[0]
        kind = np.float16 if pixels.type == "tensor(float16)" else np.float32
        outputs = self._session.run(None, {pixels.name: np.ascontiguousarray(batch.transpose(0, 3, 1, 2), kind)})
        depths = outputs[0].astype(np.float32).reshape(len(photos), *self._CANVAS)
        maps = []
        for depth, region, focal, scale in zip(depths, regions, focals, scales):
            resized = cv2.resize(depth[region], size[::-1], interpolation=cv2.INTER_LINEAR)
            maps.append((resized * (focal * scale / 1000)).clip(0, 300))
        return maps


class DepthAnything:
    """Depth Anything V2 through transformers, without its image processor, which resizes otherwise than the makers."""

    default_model = "depth-anything/Depth-Anything-V2-Large-hf"
    half = False
    """Its makers run it in float32."""

    def __init__(self, model: str, device: torch.device) -> None:
        transformers = _need("transformers")
        fetch(model, "config.json", _REMEDY)
        path = fetch(model, "model.safetensors", _REMEDY)
        network, report = transformers.DepthAnythingForDepthEstimation.from_pretrained(
            path.parent, use_safetensors=True, output_loading_info=True
        )
        if report["missing_keys"] or network.config.depth_estimation_type != "relative":
            raise VggdError(f"{path} is not a whole Depth Anything model of relative depth. Use {self.default_model}.")
        self._network = network.to(device).eval()
        self._device = device
        self.revision = _revision(path)

    @torch.no_grad()
    def __call__(self, photos: Sequence[Photo], focals: Sequence[float], size: tuple[int, int]) -> list[Map]:
        """Relative disparity."""
        if len({photo.shape for photo in photos}) > 1:
            return [self([photo], [focal], size)[0] for photo, focal in zip(photos, focals)]
        scale = 518 / min(photos[0].shape[:2])
        height, width = (14 * round(side * scale / 14) for side in photos[0].shape[:2])
        batch = np.stack(
            [cv2.resize(photo / 255.0, (width, height), interpolation=cv2.INTER_CUBIC) for photo in photos]
        )
        pixels = torch.from_numpy((batch - _MEAN) / _DEVIATION).permute(0, 3, 1, 2).to(self._device, torch.float32)
        disparity = self._network(pixel_values=pixels).predicted_depth
        return list(F.interpolate(disparity[:, None], size, mode="bilinear", align_corners=True)[:, 0].cpu().numpy())
