"""The light that falls on a street, and how a camera turns it into a photo."""

import math
from dataclasses import dataclass
from random import Random

import cv2
import numpy as np
from jaxtyping import Float32

from vggd_ns.synthetic.kernels import Vector

Picture = Float32[np.ndarray, "height width 3"]


@dataclass(frozen=True)
class Light:
    """Colours are linear. White ground under the open sky has a radiance of about 1."""

    sun: Vector
    """The direction towards it."""
    sunlight: Vector
    ambient: Vector
    horizon: Vector
    zenith: Vector
    cloud_color: Vector
    cloud: float
    """From -1, a clear sky, to 1."""
    drift: float
    visibility: float
    """Metres."""
    lamps: float

    @staticmethod
    def random(random: Random, fair: bool = False) -> "Light":
        """Sun, cloud, fog, dusk or night. A `fair` day has a soft sun."""
        between = random.uniform
        weather = "fair" if fair else random.choices(["sun", "fair", "cloud", "fog", "dusk", "night"], _CHANCES)[0]
        low = weather in ("dusk", "night")
        rise = math.radians(between(3, 14) if low else between(15, 58))
        bearing = between(0, 2 * math.pi)
        direct = {"sun": between(3, 9), "fair": between(0.8, 2), "dusk": between(0, 3)}.get(weather, 0.0)
        scale = 1 / (1 + direct * math.sin(rise))
        sky = scale * (between(0.1, 0.5) if weather == "night" else between(0.9, 1.3) if fair else between(1, 2.8))
        blue = between(0, 0.2) if weather in ("cloud", "fog") else between(0.5, 1)

        def scaled(color: Vector, factor: float) -> Vector:
            return color[0] * factor, color[1] * factor, color[2] * factor

        return Light(
            sun=(math.cos(rise) * math.cos(bearing), math.cos(rise) * math.sin(bearing), math.sin(rise)),
            sunlight=scaled((1.2, 0.75, 0.4) if low else (1.05, 1.0, 0.88), direct * scale),
            ambient=scaled((1 - 0.2 * blue, 1, 1 + 0.3 * blue), scale),
            horizon=scaled((1.15, between(0.7, 1), between(0.5, 1)) if low else (1 - 0.15 * blue, 1, 1.1), sky),
            zenith=scaled((1 - 0.78 * blue, 1 - 0.55 * blue, 1.05), sky),
            cloud_color=scaled((1, 0.8, 0.75) if low else (1, 1, 1.03), sky * between(0.8, 1.3)),
            cloud=between(0.2, 1) if weather in ("cloud", "fog") else between(-0.9, 0.25),
            drift=between(0, 100),
            visibility=between(70, 400) if weather == "fog" else math.exp(between(6.8, 9)),
            lamps={"night": 1.0, "dusk": 0.1}.get(weather, 0.0),
        )


_CHANCES = (46, 16, 20, 4, 10, 4)


@dataclass(frozen=True)
class Film:
    """A camera's response. The defaults are a clean one's."""

    gain: Vector = (1.1, 1.1, 1.1)
    gamma: float = 2.2
    shoulder: float = 0.4
    """How gently highlights reach white. At 0 they are cut off."""
    black: float = 0.0
    saturation: float = 1.0
    vignette: float = 0.0
    bloom: float = 0.0
    sharpness: float = 0.0
    """Below 0 it blurs."""
    noise: float = 0.0
    jpeg_quality: int | None = None
    """None leaves the photo uncompressed."""

    @staticmethod
    def random(random: Random, radiance: Picture) -> "Film":
        """From harsh to washed out, and exposed for `radiance`."""
        between = random.uniform
        gamma = between(1.0, 2.3)
        exposure = between(0.25, 0.48) ** gamma / float((radiance[::4, ::4] ** 0.5).mean() ** 2)
        red, green, blue = (exposure * math.exp(random.gauss(0, 0.045)) for _ in range(3))
        return Film(
            gain=(red, green, blue),
            gamma=gamma,
            shoulder=max(between(-0.5, 1), 0),
            black=between(-0.03, 0.05),
            saturation=between(0.6, 1.2) * (gamma / 2.2) ** 0.6,
            vignette=between(0, 0.35),
            bloom=between(0, 0.08),
            sharpness=between(-0.7, 0.2) if random.random() < 0.15 else between(0.3, 1.3),
            noise=0.02 * random.random() ** 3,
            jpeg_quality=round(random.triangular(25, 95, 80)) if random.random() < 0.4 else None,
        )

    def develop(self, radiance: Picture, seed: int = 0) -> Picture:
        """Values in 0..1."""
        height, width = radiance.shape[:2]
        light = radiance * np.array(self.gain, np.float32)
        if self.vignette:
            y, x = (np.linspace(-1, 1, side, dtype=np.float32) ** 2 for side in (height, width))
            light *= 1 - self.vignette / 2 * (y[:, None] + x)[..., None]
        if self.bloom:
            light += self.bloom * (cv2.blur(light, (7, 7)) - light)
        picture = (light / (1 + self.shoulder * light / 2)).clip(1e-6, 1) ** (1 / self.gamma)
        grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)[..., None]
        picture = self.black + (1 - self.black) * (grey + self.saturation * (picture - grey))
        if self.sharpness:
            picture += self.sharpness * (picture - cv2.GaussianBlur(picture, (3, 3), 0.7))
        if self.noise:
            picture += self.noise * np.random.default_rng(seed).standard_normal(picture.shape, np.float32)
        picture = picture.clip(0, 1)
        return picture if self.jpeg_quality is None else _compressed(picture, self.jpeg_quality)


def _compressed(picture: Picture, quality: int) -> Picture:
    pixels = (255 * picture[..., ::-1]).round().astype(np.uint8)
    file = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return np.asarray(cv2.imdecode(file, cv2.IMREAD_COLOR))[..., ::-1].astype(np.float32) / 255
