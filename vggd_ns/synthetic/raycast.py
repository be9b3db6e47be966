"""Compiled ray casting: the nearest surface, its shadow, its reflection and the haze."""

import math
from dataclasses import asdict

import numpy as np
from jaxtyping import Bool, Float, Float32, Float64, Int64

from vggd_ns.geometry import Cameras
from vggd_ns.synthetic import optics
from vggd_ns.synthetic.kernels import Vector, along, dot, inner, kernel, mix, solid_noise, times, unit
from vggd_ns.synthetic.layout import Layout
from vggd_ns.synthetic.lighting import glass_mirror, sheen, sky, skylight_share, vector, water_mirror
from vggd_ns.synthetic.materials import ground, surface
from vggd_ns.synthetic.plan import Road
from vggd_ns.synthetic.shapes import CLUMP, LEAF, Solid, enter_solid, local, normal_of
from vggd_ns.synthetic.solids import CROWN, GLASS, SHADE

Profile = Float64[np.ndarray, "knot 2"]
"""The ground's height at some values of x."""

HORIZON = 1500.0
"""Metres beyond which there is only sky."""
_STACK = 128


@inner
def _trace(
    solids: np.ndarray,
    nodes: np.ndarray,
    stack: Int64[np.ndarray, " depth"],
    origin: Vector,
    ray: Vector,
    best: float,
    any_will_do: np.bool_,
) -> tuple[float, int]:
    """The distance to the nearest solid before `best`, and its number or -1."""
    inverse = (1 / (ray[0] + 1e-15), 1 / (ray[1] + 1e-15), 1 / (ray[2] + 1e-15))
    hit = -1
    pending = 1
    stack[0] = 0
    while pending:
        pending -= 1
        node = nodes[stack[pending]]
        low, high = node.low, node.high
        x0, x1 = (low[0] - origin[0]) * inverse[0], (high[0] - origin[0]) * inverse[0]
        y0, y1 = (low[1] - origin[1]) * inverse[1], (high[1] - origin[1]) * inverse[1]
        z0, z1 = (low[2] - origin[2]) * inverse[2], (high[2] - origin[2]) * inverse[2]
        if max(min(x0, x1), min(y0, y1), min(z0, z1), 0.0) > min(max(x0, x1), max(y0, y1), max(z0, z1), best):
            continue
        if node.count == 0:
            backwards = int(ray[node.axis] < 0)
            stack[pending], stack[pending + 1] = node.first + 1 - backwards, node.first + backwards
            pending += 2
        for number in range(node.first, node.first + node.count):
            distance = enter_solid(solids[number], origin, ray, best)
            if distance < best:
                best, hit = distance, number
                if any_will_do:
                    return best, hit
    return best, hit


@inner
def _enter_ground(profile: Profile, origin: Vector, ray: Vector) -> float:
    best = HORIZON
    for knot in range(len(profile) - 1):
        start = profile[knot, 0]
        end = profile[knot + 1, 0]
        grade = (profile[knot + 1, 1] - profile[knot, 1]) / (end - start)
        distance = (profile[knot, 1] + grade * (origin[0] - start) - origin[2]) / (ray[2] - grade * ray[0] + 1e-15)
        if 0 < distance < best and start <= origin[0] + distance * ray[0] <= end:
            best = distance
    return best


@inner
def _world_normal(solid: Solid, point: Vector, normal: Vector) -> Vector:
    axes = solid.axes
    x, y, z = (
        axes[0, 0] * normal[0] + axes[1, 0] * normal[1] + axes[2, 0] * normal[2],
        axes[0, 1] * normal[0] + axes[1, 1] * normal[1] + axes[2, 1] * normal[2],
        axes[0, 2] * normal[0] + axes[1, 2] * normal[1] + axes[2, 2] * normal[2],
    )
    if solid.shape == CROWN:
        leaves, clumps = 0.5 / solid.style[LEAF], 1.7 / solid.style[CLUMP]
        return unit((x + solid_noise(point, leaves), y, z + 0.3 + 1.5 * solid_noise(point, clumps)))
    return x, y, z


@inner
def _added(total: Vector, color: Vector, weight: Vector) -> Vector:
    return total[0] + weight[0] * color[0], total[1] + weight[1] * color[1], total[2] + weight[2] * color[2]


@kernel
def cast(
    solids: np.ndarray,
    nodes: np.ndarray,
    profile: Profile,
    roads: np.ndarray,
    lights: np.ndarray,
    origin: Vector,
    rays: Float64[np.ndarray, "ray 3"],
    spread: float,
    radiance: Float32[np.ndarray, "ray 3"],
    distances: Float64[np.ndarray, " ray"],
    hits: Int64[np.ndarray, " ray"],
) -> None:
    """Fill in each ray's radiance, how many of its own lengths it travels (infinity for the sky), and its solid or -1.

    Glass fronts and wet roads reflect a ray once. That changes only its radiance.
    `roads` and `lights` hold one record each. `spread` is a pixel's angle; at 0, nothing is shaded.
    """
    road = roads[0]
    light = lights[0]
    stack = np.empty(_STACK, np.int64)
    sun, sunlight, ambient = vector(light.sun), vector(light.sunlight), vector(light.ambient)
    for number in range(len(rays)):
        given = (rays[number, 0], rays[number, 1], rays[number, 2])
        source, ray = origin, unit(given)
        total, weight = (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)
        travelled = 0.0
        for bounce in range(2):
            metres, hit = _trace(
                solids, nodes, stack, source, ray, _enter_ground(profile, source, ray), np.bool_(False)
            )
            if bounce == 0:
                distances[number] = metres / dot(given, ray) if metres < HORIZON else math.inf
                hits[number] = hit
            if spread == 0:
                break
            if metres >= HORIZON:
                total = _added(total, sky(light, ray), weight)
                break

            point = local_point = along(source, ray, metres)
            travelled += metres
            footprint = travelled * spread + 1e-4
            clearance = 0.03
            solid = solids[max(hit, 0)]
            if hit < 0:
                normal = (0.0, 0.0, 1.0)
                color, gloss, glow = ground(road, point[0], point[1], footprint)
            else:
                local_point = local(solid, point)
                local_normal = normal_of(solid, local_point)
                normal = _world_normal(solid, point, local_normal)
                color, gloss, glow = surface(solid, road, point, local_point, local_normal, footprint)
                if solid.shape == CROWN:
                    clearance = 3 * solid.style[LEAF]

            skylight = (0.65 + 0.35 * normal[2]) * skylight_share(road, point)
            lit = along(times(ambient, skylight), sunlight, 0.04 * (1 - normal[2]))
            facing = dot(normal, sun)
            source = along(point, normal, 0.02)
            if facing > 0 and sunlight[0] > 0:
                start = along(source, sun, clearance)
                if _trace(solids, nodes, stack, start, sun, 120.0, np.bool_(True))[1] < 0:
                    lit = along(lit, sunlight, facing)
            glow *= light.lamps
            seen = (color[0] * (lit[0] + glow), color[1] * (lit[1] + glow), color[2] * (lit[2] + 0.7 * glow))

            mirrored = (0.0, 0.0, 0.0)
            if gloss > 0:
                if bounce == 0 and hit >= 0 and solid.material == GLASS:
                    ray, mirrored = glass_mirror(solid, local_point, ray, normal, gloss)
                elif bounce == 0 and road.soaked and (hit < 0 or solid.material == SHADE):
                    ray, mirrored = water_mirror(point, ray, gloss)
                else:
                    fresnel = 0.07 + 0.7 * (1 - abs(dot(ray, normal))) ** 4
                    seen = mix(seen, sheen(light, point, ray, normal), gloss * fresnel)
            clearness = math.exp(-metres / light.visibility)
            total = _added(total, mix(vector(light.horizon), times(seen, 1 - mirrored[1]), clearness), weight)
            weight = times(mirrored, clearness)
            if weight[1] == 0:
                break
        radiance[number, 0], radiance[number, 1], radiance[number, 2] = total


def _record(settings: Road | optics.Light) -> np.ndarray:
    """A dataclass of numbers and vectors, as numba can read it."""
    values = asdict(settings)
    return np.array([tuple(values.values())], [(name, "f8", np.shape(value)) for name, value in values.items()])


def _pixel_rays(camera: Cameras, corners: bool) -> Float[np.ndarray, "row column 3"]:
    """Of unit depth, through the pixels' middles or their corners."""
    (fx, fy), (cx, cy) = camera.focal[0].tolist(), camera.principal_point[0].tolist()
    columns, rows = (
        np.arange(side + 1) if corners else np.arange(side) + 0.5 for side in (camera.width, camera.height)
    )
    x, y = np.meshgrid((columns - cx) / fx, (rows - cy) / fy)
    return np.stack([x, y, np.ones_like(x)], axis=-1)


class World:
    """A layout under a light, ready for rays."""

    def __init__(self, layout: Layout, light: optics.Light) -> None:
        self._arrays = (layout.solids, layout.nodes, layout.profile, _record(layout.road), _record(light))

    def cast(
        self, pose: Float[np.ndarray, "4 4"], rays: Float[np.ndarray, "*batch 3"], spread: float = 0.0
    ) -> tuple[Float32[np.ndarray, "*batch 3"], Float[np.ndarray, "*batch"], Int64[np.ndarray, "*batch"]]:
        """The radiance, length and solid of rays in a sensor's axes. The ground and the sky are the solid -1.

        `spread` is a pixel's angle; at 0, nothing is shaded.
        """
        turned = np.ascontiguousarray(rays.reshape(-1, 3) @ pose[:3, :3].T)
        radiance = np.zeros(turned.shape, np.float32)
        distances = np.empty(len(turned))
        hits = np.empty(len(turned), np.int64)
        x, y, z = pose[:3, 3].tolist()
        cast(*self._arrays, (x, y, z), turned, spread, radiance, distances, hits)
        return radiance.reshape(rays.shape), distances.reshape(rays.shape[:-1]), hits.reshape(rays.shape[:-1])

    def poles_and_signs(self, camera: Cameras) -> Bool[np.ndarray, "height width"]:
        """Whether the ray through each pixel's middle meets one."""
        hits = self.cast(camera.camera_to_world[0].numpy(), _pixel_rays(camera, corners=False))[2]
        return (hits >= 0) & (self._arrays[0]["pole_or_sign"][hits] > 0)

    def expose(self, camera: Cameras) -> tuple[optics.Picture, Float[np.ndarray, "height width"]]:
        """One camera's radiance, from rays through each pixel's middle and corners, and the depth at its middle."""
        pose, spread = camera.camera_to_world[0].numpy(), 0.7 / camera.focal[0, 0].item()
        middles, depth, _ = self.cast(pose, _pixel_rays(camera, corners=False), spread)
        corners = np.sqrt(self.cast(pose, _pixel_rays(camera, corners=True), spread)[0])
        # Photos are shrunk after their tone curve, which the roots stand for.
        around = corners[1:, 1:] + corners[1:, :-1] + corners[:-1, 1:] + corners[:-1, :-1]
        return (np.sqrt(middles) / 2 + around / 8) ** 2, depth
