"""Undoing lens distortion, with the models of nerfstudio's transforms.json."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float32

from vggd_ns.geometry import Cameras


@dataclass(frozen=True)
class Lens:
    fisheye: bool
    radial: tuple[float, ...]
    """k1 to k4, the coefficients of the radius squared (of the angle squared, for a fisheye) and its powers."""
    tangential: tuple[float, ...]
    """p1 and p2."""

    def sources(self, camera: Cameras) -> Float32[np.ndarray, "height width 2"]:
        """For each pixel of the pinhole camera, where the lens put it. As OpenCV counts, with centres on integers."""
        focal, centre = camera.focal[0].numpy(), camera.principal_point[0].numpy() - 0.5
        x, y = np.meshgrid(*((np.arange(side) - c) / f for side, c, f in zip(camera.size[::-1], centre, focal)))
        squared = x * x + y * y
        if self.fisheye:
            radius = np.sqrt(squared).clip(min=1e-12)
            angle = np.arctan(radius)
            factor = angle / radius * np.polyval([*self.radial[::-1], 1], angle**2)
            bent = (x * factor, y * factor)
        else:
            factor, (p1, p2) = np.polyval([*self.radial[::-1], 1], squared), self.tangential
            bent = (
                x * factor + 2 * p1 * x * y + p2 * (squared + 2 * x * x),
                y * factor + 2 * p2 * x * y + p1 * (squared + 2 * y * y),
            )
        return (np.stack(bent, axis=-1) * focal + centre).astype(np.float32)
