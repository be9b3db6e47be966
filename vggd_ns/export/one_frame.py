"""One reconstructed frame to files."""

from pathlib import Path

from vggd_ns.data.frames import Frame
from vggd_ns.geometry import Gaussians
from vggd_ns.pictures import sheets
from vggd_ns.pictures.preview import TILE_SIDES, preview_sheet, write_fly_through
from vggd_ns.reconstruction.scene import Scene


def write_scene(scene: Scene, frame: Frame, folder: Path, rig_frame: bool, title: str = "scene") -> Gaussians:
    """Write scene.ply, scene.spz, scene.html, preview.png and flythrough.mp4. Returns the Gaussians of the PLY."""
    gaussians = scene.gaussians[scene.gaussians.can_show()]
    saved = gaussians.in_viewer_axes() if rig_frame else gaussians.transformed(scene.rig.rig_to_world)
    saved.save(folder / "scene.ply")
    gaussians.save(folder / "scene.html", scene.cameras, frame.names, title)
    gaussians.in_viewer_axes().save(folder / "scene.spz")
    photos = frame.reduced(TILE_SIDES[1]).images
    sheets.save(preview_sheet(gaussians, scene.cameras, frame.names, photos), folder / "preview.png")
    write_fly_through(gaussians, scene.cameras, folder / "flythrough.mp4")
    return saved
