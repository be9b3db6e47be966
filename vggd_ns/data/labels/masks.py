"""Masks of the car's body for a whole dataset."""

from pathlib import Path

from PIL import Image

from vggd_ns.data.labels.body import driving_pairs, find_body
from vggd_ns.data.labels.found import FoundBodies
from vggd_ns.data.sources.table import Source
from vggd_ns.support.errors import VggdError
from vggd_ns.support.outputs import replacing

_DRIVES_FOR_A_HINT = 2


def write_masks(source: Source, folder: Path, overwrite: bool) -> dict[str, float]:
    """One PNG for each camera, black on the body. Returns the share that each hides; none if the car stands still."""
    if not source.drives:
        raise VggdError(f"{source.root} is {source.title}, which holds no whole drive. Paint its masks.")
    if unnameable := [name for name in source.channels if Path(name).name != name or name.startswith(".")]:
        raise VggdError(f"No file can be named after the camera {unnameable[0]!r}. Rename it.")
    shares = {}
    with replacing(folder, [f"{name}.png" for name in source.channels], overwrite) as staging:
        pairs = driving_pairs(list(source.drives.values()))
        frame = pairs[0][0] if pairs else next(iter(source.drives.values()))[0]
        for view, (name, camera) in enumerate(zip(source.channels, frame.cameras)):
            mask = Image.new("L", (camera.width, camera.height), 255)
            if pairs:
                body = find_body(pairs, view)
                shares[name] = float(body.mean())
                mask = Image.fromarray(~body).convert("L").resize(mask.size, Image.Resampling.NEAREST)
            mask.save(staging / f"{name}.png")
    return shares


def cameras_without_masks(source: Source) -> list[str]:
    """Those that see the car's body in one of a few drives, and have no mask file."""
    bodies = FoundBodies(source.drives)
    scenes = list(source.drives)[:: len(source.drives) // (_DRIVES_FOR_A_HINT + 1) + 1]
    return [name for name in source.channels if any(bodies.of(scene, name) is not None for scene in scenes)]
