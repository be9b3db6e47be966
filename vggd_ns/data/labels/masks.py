"""Masks of the car's body for a whole dataset."""

from pathlib import Path

from PIL import Image

from vggd_ns.data.labels.body import driving_frames, find_body
from vggd_ns.data.sources.table import Source
from vggd_ns.support.errors import VggdError
from vggd_ns.support.outputs import replacing

_FRAMES, _FRAMES_FOR_A_HINT = 32, 12


def write_masks(source: Source, folder: Path, overwrite: bool) -> dict[str, float]:
    """One PNG for each camera, black on the body. Returns the share that each hides; none if the car stands still."""
    if not source.drives:
        raise VggdError(f"{source.root} is {source.title}, which holds no whole drive. Paint its masks.")
    if unnameable := [name for name in source.channels if Path(name).name != name or name.startswith(".")]:
        raise VggdError(f"No file can be named after the camera {unnameable[0]!r}. Rename it.")
    shares = {}
    with replacing(folder, [f"{name}.png" for name in source.channels], overwrite) as staging:
        frames = driving_frames(list(source.drives.values()), _FRAMES)
        for view, name in enumerate(source.channels):
            if frames:
                body = find_body(frames, view)
                shares[name] = float(body.mean())
                mask = Image.fromarray(~body).convert("L")
            else:
                camera = next(iter(source.drives.values()))[0].cameras[view]
                mask = Image.new("L", (camera.width, camera.height), 255)
            mask.save(staging / f"{name}.png")
    return shares


def cameras_without_masks(source: Source) -> list[str]:
    """Those that seem to see the car's body, and have no mask."""
    frames = driving_frames(list(source.drives.values()), _FRAMES_FOR_A_HINT)
    unmasked = [view for view, shot in enumerate(frames[0].shots) if shot.mask_path is None] if frames else []
    return [source.channels[view] for view in unmasked if find_body(frames, view).any()]
