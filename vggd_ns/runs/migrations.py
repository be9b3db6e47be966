"""Older formats, brought up to today's. A migration is a function from one format's plain data to the next one's.

To change a format, append a migration. Never edit one that was released: its numbers are what stored models used.
"""

from collections.abc import Callable
from dataclasses import dataclass

from vggd_ns.runs.plain import Plain
from vggd_ns.support.errors import VggdError


@dataclass(frozen=True)
class Format:
    migrations: tuple[Callable[[Plain], Plain], ...]
    """The first leads from format 1 to format 2."""

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def stamped(self, content: Plain) -> Plain:
        return {"format": self.version, **content}

    def upgraded(self, stored: Plain, source: object) -> Plain:
        """Stored data in today's format, without its stamp. `source` names it in errors."""
        content = dict(stored)
        version = content.pop("format", None)
        if not isinstance(version, int) or version < 1:
            raise VggdError(f"{source} was not written by vggd_ns: it names no format. Check the path.")
        if version > self.version:
            raise VggdError(
                f"{source} has format {version}, from a later release; this one reads up to format {self.version}. "
                "Upgrade vggd_ns."
            )
        try:
            for migrate in self.migrations[version - 1 :]:
                content = migrate(content)
        except (KeyError, TypeError) as error:
            raise VggdError(f"{source} is damaged at {error}. Copy it again from the run.") from None
        return content


def _merged(base: Plain, changes: Plain) -> Plain:
    """`base` with `changes` laid over it, at every depth."""
    merged = dict(base)
    for name, value in changes.items():
        both_nest = isinstance(value, dict) and isinstance(base.get(name), dict)
        merged[name] = _merged(base[name], value) if both_nest else value
    return merged


_NETWORK_CONSTANTS_OF_1: Plain = {
    "bounds": {
        "depth": [0.5, 200.0],
        "pixel_shift": 4.0,
        "pixel_slide": 0.25,
        "pixel_sizes": [0.03, 0.45, 16.0],
        "pixel_opacity_logit": 4.0,
        "voxel_offset": 2.0,
        "voxel_sizes": [0.005, 0.08, 2.0],
        "voxel_opacity": 0.01,
        "shell_distance": 400.0,
        "shell_size": 0.7,
        "shell_opacity": 0.95,
        "color_margin": 0.01,
    },
    "neck": {
        "road": {
            "width": 0,
            "layers": 2,
            "usual_height": 1.7,
            "least_slope": 0.01,
            "most_tilt": 0.3,
            "rig_reach": 10.0,
        }
    },
    "pixel": {"depth_unit": 20.0},
    "volume": {"image_stride": 4},
}
"""What format 1 kept in code."""
_DATA_OF_1: Plain = {"lone_scene": "both"}
"""A stored run keeps its split."""


def _network_to_2(network: Plain) -> Plain:
    return _merged(_NETWORK_CONSTANTS_OF_1, network)


def _model_config_to_2(config: Plain) -> Plain:
    return config | {"network": _network_to_2(config["network"]), "trained_on": None}


def _record_to_2(record: Plain) -> Plain:
    return record | {"data": record["data"] | _DATA_OF_1, "scenes": None, "folder": None}


def _checkpoint_to_2(state: Plain) -> Plain:
    return state | {"trained_on": None}


def _settings_to_2(settings: Plain) -> Plain:
    model = _merged(settings["model"], {"network": _network_to_2(settings["model"]["network"])})
    if model["loss"]["scale_warmup"]["steps"] == 10**9:  # It stood for the whole run.
        model = _merged(model, {"loss": {"scale_warmup": {"steps": None}}})
    return settings | {"model": model, "datamanager": settings["datamanager"] | _DATA_OF_1}


_NETWORK_OF_2: Plain = {
    "neck": {"kind": "dual-path"},
    "pixel": {"kind": "unet", "head_width": 64},
    "volume": {"kind": "triplane"},
    "memory": {"roomy_gigabytes": 30.0, "cuda_graphs": True},
    "cpu_bfloat16": False,
    "depth_from": "pixel-head",
}
"""What format 2 kept in code."""
_DATA_OF_2: Plain = {"rig_axes": "cameras", "find_masks": False}
"""A stored run keeps its rig frames, and the pixels that it scores."""


def _training_scenes_to_3(stored: Plain) -> Plain:
    segments = stored["trained_on"]
    return stored | {
        "trained_on": None if segments is None else {"segments": segments, "encrypted": [], "complete": True}
    }


def _model_config_to_3(config: Plain) -> Plain:
    return _training_scenes_to_3(config) | {"network": _merged(_NETWORK_OF_2, config["network"])}


def _record_to_3(record: Plain) -> Plain:
    return record | {"data": record["data"] | _DATA_OF_2, "backbone": None}


def _settings_to_3(settings: Plain) -> Plain:
    model = settings["model"] | {"network": _merged(_NETWORK_OF_2, settings["model"]["network"])}
    return settings | {"model": model, "datamanager": settings["datamanager"] | _DATA_OF_2}


MODEL_CONFIG = Format((_model_config_to_2, _model_config_to_3))
"""A model folder's config.json."""
RECORD = Format((_record_to_2, _record_to_3))
"""run.json."""
SETTINGS = Format((_settings_to_2, _settings_to_3))
"""config.yml, as the fields of its `trainer`, `pipeline`, `datamanager` and `model`."""
CHECKPOINT = Format((_checkpoint_to_2, _training_scenes_to_3))
"""A checkpoint's `pipeline` entry."""

CLASSES_IN_SETTINGS_1 = (
    "vggd_ns.data.config.AugmentationConfig",
    "vggd_ns.geometry.cuboid.Cuboid",
    "vggd_ns.losses.LossConfig",
    "vggd_ns.losses.ScaleWarmupConfig",
    "vggd_ns.network.backbone.BackboneConfig",
    "vggd_ns.network.memory.MemoryConfig",
    "vggd_ns.network.model.NetworkConfig",
    "vggd_ns.network.neck.NeckConfig",
    "vggd_ns.network.pixel_head.PixelHeadConfig",
    "vggd_ns.network.volume_head.VolumeHeadConfig",
    "vggd_ns.training.TrainingConfig",
)
"""The YAML tags that format 1 wrote where there is plain data now. They are read as plain data."""
