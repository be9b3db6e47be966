"""Compiled ray casting: the nearest surface, its shadow, the sky and the haze."""

import math
from dataclasses import asdict

import numpy as np
from jaxtyping import Float, Float32, Float64, Int64

from vggd_ns.geometry import Cameras
from vggd_ns.synthetic import optics
from vggd_ns.synthetic.kernels import (
    Record,
    Vector,
    along,
    dot,
    grain,
    inner,
    kernel,
    mix,
    noise,
    ramp,
    solid_noise,
    times,
    unit,
)
from vggd_ns.synthetic.layout import Layout
from vggd_ns.synthetic.materials import ground, surface
from vggd_ns.synthetic.plan import Road
from vggd_ns.synthetic.shapes import CLUMP, LEAF, Solid, enter_solid, local, normal_of
from vggd_ns.synthetic.solids import CROWN

Light = Record
"""A record with the fields of `optics.Light`."""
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
    waiting = 1
    stack[0] = 0
    while waiting:
        waiting -= 1
        node = nodes[stack[waiting]]
        low, high = node.low, node.high
        x0, x1 = (low[0] - origin[0]) * inverse[0], (high[0] - origin[0]) * inverse[0]
        y0, y1 = (low[1] - origin[1]) * inverse[1], (high[1] - origin[1]) * inverse[1]
        z0, z1 = (low[2] - origin[2]) * inverse[2], (high[2] - origin[2]) * inverse[2]
        if max(min(x0, x1), min(y0, y1), min(z0, z1), 0.0) > min(max(x0, x1), max(y0, y1), max(z0, z1), best):
            continue
        if node.count == 0:
            backwards = int(ray[node.axis] < 0)
            stack[waiting], stack[waiting + 1] = node.first + 1 - backwards, node.first + backwards
            waiting += 2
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
def _vector(values: Float64[np.ndarray, "3"]) -> Vector:
    return values[0], values[1], values[2]


@inner
def _clear_sky(light: Light, ray: Vector) -> Vector:
    color = mix(_vector(light.horizon), _vector(light.zenith), 1 - (1 - ramp(ray[2])) ** 5)
    towards_sun = max(dot(ray, _vector(light.sun)), 0.0)
    return along(color, _vector(light.sunlight), 0.12 * towards_sun**6 + 0.8 * towards_sun**200)


@inner
def _sky(light: Light, ray: Vector) -> Vector:
    reach = 1 / (max(ray[2], 0.0) + 0.12)
    u, v = ray[0] * reach + light.drift, ray[1] * reach
    thickness = grain(u, v, 1.6, 0.01 * reach) + light.cloud
    cloud = times(_vector(light.cloud_color), 1.2 - 0.55 * ramp(thickness) + 0.15 * noise(3 * u, 3 * v, 1.0))
    return mix(_clear_sky(light, ray), cloud, 3 * thickness * ramp(12 * ray[2]))


@inner
def _mirrored(light: Light, point: Vector, ray: Vector, normal: Vector) -> Vector:
    """What a glossy surface shows: the sky, over a made-up skyline."""
    out = along(ray, normal, -2 * dot(ray, normal))
    pattern = noise(5 * out[0] + 0.5 * point[0], 5 * out[1] + 0.5 * point[1], 2.0)
    street = times(_vector(light.ambient), 0.3 + 0.2 * pattern)
    return mix(street, _clear_sky(light, out), 12 * (out[2] - 0.12 - 0.2 * pattern))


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
) -> None:
    """Fill in each ray's radiance, and how many of its own lengths it travels: infinity for the sky.

    `roads` and `lights` hold one record each. `spread` is a pixel's angle; at 0, nothing is shaded.
    """
    road = roads[0]
    light = lights[0]
    stack = np.empty(_STACK, np.int64)
    sun, sunlight, ambient = _vector(light.sun), _vector(light.sunlight), _vector(light.ambient)
    for number in range(len(rays)):
        given = (rays[number, 0], rays[number, 1], rays[number, 2])
        ray = unit(given)
        metres, hit = _trace(solids, nodes, stack, origin, ray, _enter_ground(profile, origin, ray), np.bool_(False))
        distances[number] = metres / dot(given, ray) if metres < HORIZON else math.inf
        if spread == 0:
            continue
        if metres >= HORIZON:
            radiance[number, 0], radiance[number, 1], radiance[number, 2] = _sky(light, ray)
            continue

        point = along(origin, ray, metres)
        footprint = metres * spread + 1e-4
        clearance = 0.03
        if hit < 0:
            normal = (0.0, 0.0, 1.0)
            color, gloss, glow = ground(road, point[0], point[1], footprint)
        else:
            solid = solids[hit]
            own_point = local(solid, point)
            own_normal = normal_of(solid, own_point)
            normal = _world_normal(solid, point, own_normal)
            color, gloss, glow = surface(solid, road, point, own_point, own_normal, footprint)
            if solid.shape == CROWN:
                clearance = 3 * solid.style[LEAF]

        lit = along(times(ambient, 0.65 + 0.35 * normal[2]), sunlight, 0.04 * (1 - normal[2]))
        facing = dot(normal, sun)
        if facing > 0 and sunlight[0] > 0:
            start = along(along(point, normal, 0.02), sun, clearance)
            if _trace(solids, nodes, stack, start, sun, 120.0, np.bool_(True))[1] < 0:
                lit = along(lit, sunlight, facing)
        glow *= light.lamps
        seen = (color[0] * (lit[0] + glow), color[1] * (lit[1] + glow), color[2] * (lit[2] + 0.7 * glow))
        if gloss > 0:
            fresnel = 0.07 + 0.7 * (1 - abs(dot(ray, normal))) ** 4
            seen = mix(seen, _mirrored(light, point, ray, normal), gloss * fresnel)
        seen = mix(_vector(light.horizon), seen, math.exp(-metres / light.visibility))
        radiance[number, 0], radiance[number, 1], radiance[number, 2] = seen


def _record(settings: Road | optics.Light) -> np.ndarray:
    """A dataclass of numbers and vectors, as numba can read it."""
    values = asdict(settings)
    return np.array([tuple(values.values())], [(name, "f8", np.shape(value)) for name, value in values.items()])


class World:
    """A layout under a light, ready for rays."""

    def __init__(self, layout: Layout, light: optics.Light) -> None:
        self._arrays = (layout.solids, layout.nodes, layout.profile, _record(layout.road), _record(light))

    def cast(
        self, pose: Float[np.ndarray, "4 4"], rays: Float[np.ndarray, "*batch 3"], spread: float = 0.0
    ) -> tuple[Float32[np.ndarray, "*batch 3"], Float[np.ndarray, "*batch"]]:
        """The radiance and length of rays in a sensor's axes. `spread` is a pixel's angle; at 0, nothing is shaded."""
        turned = np.ascontiguousarray(rays.reshape(-1, 3) @ pose[:3, :3].T)
        radiance = np.zeros(turned.shape, np.float32)
        distances = np.empty(len(turned))
        x, y, z = pose[:3, 3].tolist()
        cast(*self._arrays, (x, y, z), turned, spread, radiance, distances)
        return radiance.reshape(rays.shape), distances.reshape(rays.shape[:-1])

    def expose(self, camera: Cameras) -> tuple[optics.Picture, Float[np.ndarray, "height width"]]:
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
