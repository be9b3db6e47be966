"""vggd reconstruct --frames: one scene for each chosen drive."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from vggd_ns.support.console import say
from vggd_ns.support.files import safe_name

if TYPE_CHECKING:
    from vggd_ns.data.drives import Drives
    from vggd_ns.data.frames import Drive
    from vggd_ns.export.whole_drive import DriveJob
    from vggd_ns.reconstruction.reconstructor import Reconstructor

DRIVE_OUTPUTS = ["scene.vggd", "scene.html", "drive.mp4", "scores.json", "comparison.png"]


def share_of(drives: "Drives", frames: slice, output: Path, overwrite: bool) -> dict[Path, "Drive"]:
    """This rank's drives by their folders, without those that are finished."""
    from vggd_ns.support.torchrun import rank_and_count

    rank, count = rank_and_count()
    parts = {output / safe_name(name): drive.part(frames) for name, drive in drives.items()}
    longest_first = sorted(parts, key=lambda folder: -len(parts[folder]))
    share = longest_first[rank::count]
    finished = [] if overwrite else [folder for folder in share if (folder / DRIVE_OUTPUTS[0]).exists()]
    if finished:
        say(f"Leaving {len(finished):,} finished drives as they are (the first: {finished[0]}).")
    return {folder: parts[folder] for folder in share if folder not in finished}


def reconstruct_drives(
    job: "DriveJob", reconstructor: "Reconstructor", drives: Mapping[Path, "Drive"], overwrite: bool
) -> None:
    from vggd_ns.reconstruction.drive_check import check_drive_lidar

    for folder, drive in drives.items():
        say(f"Frames {drive.start} to {drive.start + len(drive) - 1} of {drive.name}")
        if job.lidar and (note := check_drive_lidar(reconstructor, drive)):
            say(note)
        scene, scores = job(reconstructor, drive, folder, DRIVE_OUTPUTS, overwrite)
        if scores:
            width = max(map(len, [*scores, drive.name]))
            print(f"{drive.name:<{width}}   PSNR   SSIM  LPIPS")
            for name, row in scores.items():
                print(f"{name:<{width}} {row['psnr']:6.2f} {row['ssim']:6.3f} {row['lpips']:6.3f}")
        first, *others = (name for name in DRIVE_OUTPUTS if (folder / name).exists())
        say(f"Wrote {scene} to {folder / first}, with {', '.join(others)}.")
        say(f"Open {folder / 'scene.html'} in a browser.")
