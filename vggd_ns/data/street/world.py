"""A layout under a light, ready for rays."""

from dataclasses import asdict

import numpy as np
from jaxtyping import Float, Float32

from vggd_ns.data.street import raycast
from vggd_ns.data.street.layout import Layout, Road
from vggd_ns.data.street.optics import Light, Picture
from vggd_ns.geometry import Cameras


def _record(settings: Road | Light) -> np.ndarray:
    """A dataclass of numbers and vectors, as numba can read it."""
    values = asdict(settings)
    return np.array([tuple(values.values())], [(name, "f8", np.shape(value)) for name, value in values.items()])


class World:
    def __init__(self, layout: Layout, light: Light) -> None:
        self._arrays = (layout.solids, layout.nodes, layout.profile, _record(layout.road), _record(light))

    def cast(
        self, pose: Float[np.ndarray, "4 4"], rays: Float[np.ndarray, "*batch 3"], spread: float = 0.0
    ) -> tuple[Float32[np.ndarray, "*batch 3"], Float[np.ndarray, "*batch"]]:
        """The radiance and length of rays in a sensor's axes. `spread` is a pixel's angle; at 0, nothing is shaded."""
        turned = np.ascontiguousarray(rays.reshape(-1, 3) @ pose[:3, :3].T)
        radiance, distances = np.zeros(turned.shape, np.float32), np.empty(len(turned))
        x, y, z = pose[:3, 3].tolist()
        raycast.cast(*self._arrays, (x, y, z), turned, spread, radiance, distances)
        return radiance.reshape(rays.shape), distances.reshape(rays.shape[:-1])

    def expose(self, camera: Cameras) -> tuple[Picture, Float[np.ndarray, "height width"]]:
        """One camera's radiance, from rays through each pixel's middle and corners, and the depth at its middle."""
        (fx, fy), (cx, cy) = camera.focal[0].tolist(), camera.principal_point[0].tolist()

        def through(columns: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            x, y = np.meshgrid((columns - cx) / fx, (rows - cy) / fy)
            return self.cast(camera.camera_to_world[0].numpy(), np.stack([x, y, np.ones_like(x)], axis=-1), 0.7 / fx)

        middles, depth = through(np.arange(camera.width) + 0.5, np.arange(camera.height) + 0.5)
        corners = np.sqrt(through(np.arange(camera.width + 1), np.arange(camera.height + 1))[0])
        # Photos are shrunk after their tone curve, which the roots stand for.
        around = corners[1:, 1:] + corners[1:, :-1] + corners[:-1, 1:] + corners[:-1, :-1]
        return (np.sqrt(middles) / 2 + around / 8) ** 2, depth
