"""One reconstructed frame to files."""

from concurrent.futures import ThreadPoolExecutor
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

    def write_preview() -> None:
        photos = frame.reduced(TILE_SIDES[1]).images
        sheets.save(preview_sheet(gaussians, scene.cameras, frame.names, photos), folder / "preview.png")

    # Compressing keeps only one core busy, so the PLY and the preview are written meanwhile.
    with ThreadPoolExecutor(1) as pool:
        beside = [pool.submit(saved.save, folder / "scene.ply"), pool.submit(write_preview)]
        gaussians.in_viewer_axes().save(folder / "scene.spz")
        gaussians.save(folder / "scene.html", scene.cameras, frame.names, title)
        for job in beside:
            job.result()
    write_fly_through(gaussians, scene.cameras, folder / "flythrough.mp4")
    return saved
