import numpy as np
import pytest
import torch
from PIL import Image

from vggd_ns import Cameras
from vggd_ns.geometry.resizing import resized_image, resized_views


def camera(height, width):
    return Cameras([[100, 0, 0.45 * width], [0, 100, 0.55 * height], [0, 0, 1]], np.eye(4), height, width)


@pytest.mark.parametrize("as_floats", [False, True])
def test_tensors_are_resized_as_pillow_resizes_files(as_floats):
    pixels = np.random.default_rng(0).integers(40, 216, (90, 160, 3), np.uint8)
    expected = np.array(Image.fromarray(pixels).resize((56, 32), Image.Resampling.BICUBIC)) / 255
    image = torch.from_numpy(pixels).permute(2, 0, 1)
    resized = resized_image(image / 255 if as_floats else image, (32, 56))
    assert np.abs(resized.permute(1, 2, 0).numpy() - expected).max() < 1.6 / 255


@pytest.mark.parametrize("size", [(160, 120), (60, 200)])
def test_a_camera_of_another_shape_is_fitted_with_true_intrinsics(size):
    cameras = [camera(120, 160), camera(*size), camera(240, 320)]
    slopes = [(0.5 + own.rays()[0].permute(2, 0, 1) / 8) for own in cameras]
    views = resized_views(slopes, cameras, [None] * 3, (48, 64))
    kept = views.masks[1]
    expected = 0.5 + views.cameras.rays()[1].permute(2, 0, 1) / 8
    assert (views.images[1] - expected)[:, kept].abs().max() < 1e-3
    assert views.masks[::2].all() and kept.sum() in (48 * 36, 19 * 64) and not views.images[1][:, ~kept].any()
    assert float(views.cameras.focal[1, 0] / views.cameras.focal[1, 1]) == pytest.approx(1, abs=0.02)


def test_pixels_stay_on_their_device():
    cameras = [camera(120, 160), camera(160, 120), camera(120, 160)]
    images = [torch.empty(3, *own.size, dtype=torch.uint8, device="meta") for own in cameras]
    views = resized_views(images, cameras, [images[0][0].bool(), None, None], (48, 64))
    assert views.images.is_meta and views.masks.is_meta and views.images.shape == (3, 3, 48, 64)
