"""The sky, the light that it sheds, and what glossy surfaces mirror."""

import math

import numpy as np
from jaxtyping import Float64

from vggd_ns.synthetic.cladding import PANE_HEIGHT, PANE_WIDTH, REFLECTANCE
from vggd_ns.synthetic.kernels import Record, Vector, along, cell, dot, grain, inner, mix, noise, ramp, times, unit
from vggd_ns.synthetic.materials import Road
from vggd_ns.synthetic.shapes import Solid

Light = Record
"""A record with the fields of `optics.Light`."""
Mirror = tuple[Vector, Vector]
"""The direction of a reflected ray, and the share of each colour that comes from there."""

_WATER_REFLECTANCE = 0.02


@inner
def vector(values: Float64[np.ndarray, "3"]) -> Vector:
    return values[0], values[1], values[2]


@inner
def _clear_sky(light: Light, ray: Vector) -> Vector:
    color = mix(vector(light.horizon), vector(light.zenith), 1 - (1 - ramp(ray[2])) ** 5)
    towards_sun = max(dot(ray, vector(light.sun)), 0.0)
    return along(color, vector(light.sunlight), 0.12 * towards_sun**6 + 0.8 * towards_sun**200)


@inner
def sky(light: Light, ray: Vector) -> Vector:
    reach = 1 / (max(ray[2], 0.0) + 0.12)
    u, v = ray[0] * reach + light.drift, ray[1] * reach
    thickness = grain(u, v, 1.6, 0.01 * reach) + light.cloud
    cloud = times(vector(light.cloud_color), 1.2 - 0.55 * ramp(thickness) + 0.15 * noise(3 * u, 3 * v, 1.0))
    return mix(_clear_sky(light, ray), cloud, 3 * thickness * ramp(12 * ray[2]))


@inner
def sheen(light: Light, point: Vector, ray: Vector, normal: Vector) -> Vector:
    """What paint and small windows mirror, without a second ray: the sky, over a made-up skyline."""
    out = along(ray, normal, -2 * dot(ray, normal))
    pattern = noise(5 * out[0] + 0.5 * point[0], 5 * out[1] + 0.5 * point[1], 2.0)
    street = times(vector(light.ambient), 0.3 + 0.2 * pattern)
    return mix(street, _clear_sky(light, out), 12 * (out[2] - 0.12 - 0.2 * pattern))


@inner
def skylight_share(road: Road, point: Vector) -> float:
    """What the overpass leaves of the sky's light, by the view factor of an endless strip."""
    rise = road.overpass_level - point[2]
    if road.overpass_width == 0 or rise <= 0:
        return 1.0
    near = road.overpass + road.overpass_skew * point[1] - road.overpass_width / 2 - point[0]
    far = near + road.overpass_width
    return 1 - 0.45 * (far / math.sqrt(far**2 + rise**2) - near / math.sqrt(near**2 + rise**2))


@inner
def _fresnel(head_on: float, cosine: float) -> float:
    """Schlick's approximation."""
    return head_on + (1 - head_on) * (1 - abs(cosine)) ** 5


@inner
def glass_mirror(solid: Solid, point: Vector, ray: Vector, normal: Vector, gloss: float) -> Mirror:
    """Each pane is a little out of true, and bulges. `point` is in the solid's axes."""
    column = (point[0] + solid.half[0] + point[1] + solid.half[1]) / solid.style[PANE_WIDTH]
    row = (point[2] + solid.half[2]) / solid.style[PANE_HEIGHT]
    sideways = cell(column, row, 1.0) + noise(1.5 * column, 1.5 * row, 2.0)
    upwards = cell(column, row, 3.0) + noise(1.5 * column, 1.5 * row, 4.0)
    bent = unit(along(normal, (-normal[1] * sideways, normal[0] * sideways, upwards), 0.006))
    cosine = dot(ray, bent)
    return along(ray, bent, -2 * cosine), times(vector(solid.color), gloss * _fresnel(solid.style[REFLECTANCE], cosine))


@inner
def water_mirror(point: Vector, ray: Vector, gloss: float) -> Mirror:
    """A puddle has a gloss of 1. Rough asphalt scatters rays up and down, which draws things out into streaks."""
    scatter = (1 - gloss) * cell(173 * point[0], 211 * point[1], 0.0)
    share = gloss * _fresnel(3 * _WATER_REFLECTANCE, ray[2])
    return unit((ray[0], ray[1], abs(ray[2]) * (1 + 0.6 * scatter) + 0.08 * (1 - gloss))), (share, share, share)
