"""Re-rendering a drive from a moved or different rig."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from PIL import Image
from torch import Tensor

from vggd_ns.data.frames import Frame
from vggd_ns.data.loading import read_ahead
from vggd_ns.data.reader import FrameReader
from vggd_ns.data.sensors.images import Window
from vggd_ns.data.sources.nuscenes.drives import Drives
from vggd_ns.data.sources.nuscenes.writer import Cloud, DriveWriter, Photo
from vggd_ns.geometry import Cameras, RigFrame, Views
from vggd_ns.geometry.sizes import checked_size, size_for
from vggd_ns.metrics import scores as metrics
from vggd_ns.pictures import sheets
from vggd_ns.pictures.video import video_writer
from vggd_ns.reconstruction.reconstructor import Reconstructor
from vggd_ns.rendering import Render, render
from vggd_ns.support.console import progress, say
from vggd_ns.support.errors import BadFileError, VggdError

OUTPUTS = ["v1.0-replay", "samples", "sweeps", "maps", "depth", "surround.mp4", "replay.json"]
DEPTH_UNITS = 256
"""Steps of a 16-bit depth image in a metre."""
_CLOUD_STRIDE = 2


@dataclass(frozen=True)
class Rig:
    channels: list[str]
    cameras: Cameras
    """In the rig's own frame."""

    @staticmethod
    def of(frame: Frame, pixels: int) -> "Rig":
        """Another rig's cameras, all with about so many pixels in the first one's shape."""
        first = frame.shots[0].camera
        size = checked_size(size_for(first.width / first.height, pixels))
        cameras, names = (
            Cameras.cat([shot.camera.resized(*size) for shot in frame.shots]),
            [s.channel for s in frame.shots],
        )
        channels = names if len(set(names)) == len(names) else [f"CAM_{number}" for number in range(len(names))]
        return Rig(channels, RigFrame.of(cameras).from_world(cameras))


def _surface_depth(drawn: Render) -> Float[Tensor, "view height width"]:
    """0 where little was drawn, or where it is too far for a depth image."""
    depth = drawn.depth / drawn.alpha.clamp(min=0.5)
    return (depth * ((drawn.alpha > 0.5) & (depth < 65_535 / DEPTH_UNITS))).cpu()


def _surround(rgb: Float[Tensor, "view 3 height width"], cameras: Cameras) -> sheets.Picture:
    """Forward cameras above and rear ones below, each row as one would see it when turning to the right."""
    bearing = -torch.atan2(cameras.rotations[:, 1, 2], cameras.rotations[:, 0, 2])
    front, tiles = bearing.abs() < torch.pi / 2, sheets.to_pixels(rgb)
    order = ((bearing + torch.pi / 2) % (2 * torch.pi)).argsort().tolist()
    rows = {
        name: [tiles[view] for view in order if front[view] == ahead]
        for name, ahead in (("front", True), ("rear", False))
    }
    return sheets.stack([(name, np.hstack(row)) for name, row in rows.items() if row])


def replay(
    reconstructor: Reconstructor,
    drives: Drives,
    scene: str,
    reader: FrameReader,
    output: Path,
    move: Float[Tensor, "4 4"],
    rig: Rig | None = None,
) -> dict[str, float]:
    """Write a dataset and a video, one frame at a time. `move` acts in each frame's rig frame."""
    numbers = drives.frames_of_scene(scene)
    window = Window(reconstructor.working_size([shot.camera for shot in drives.frame(numbers[0]).shots]))
    unmoved = rig is None and bool(move.equal(torch.eye(4).to(move)))

    def read(number: int) -> tuple[Frame, Views]:
        frame = drives.frame(number)
        return frame, reader.read(frame, window)

    writer, written, decibels, layout = DriveWriter(output, OUTPUTS[0], "png"), 0, 0.0, None
    with video_writer(output / "surround.mp4", drives.frame_rate(numbers)) as add_to_video:
        for _, loaded in progress(read_ahead(read, numbers, workers=2), "Replaying", len(numbers)):
            if isinstance(loaded, BadFileError):
                say(f"Skipping a frame. {loaded}")
                continue
            frame, views = loaded
            made = reconstructor.scene(frame, lidar=False, detail=False)
            place, gaussians = made.rig, made.gaussians
            mounted = place.from_world(views.cameras) if rig is None else rig.cameras
            layout, cameras = layout or mounted, mounted.transformed(move)
            drawn = render(gaussians, cameras)
            if unmoved:
                decibels += float(metrics.psnr(drawn.rgb.cpu().clamp(0, 1), views.images, views.kept()).mean())

            depth, ego = _surface_depth(drawn), place.rig_to_world @ move
            times = (
                [shot.timestamp / 1e6 for shot in frame.shots]
                if rig is None
                else [frame.shots[0].timestamp / 1e6] * len(cameras)
            )
            world = cameras.transformed(place.rig_to_world)
            photos = [
                Photo(channel, image, world[view], times[view])
                for view, (channel, image) in enumerate(zip((rig or drives).channels, sheets.to_pixels(drawn.rgb)))
            ]
            thinned = np.s_[:, ::_CLOUD_STRIDE, ::_CLOUD_STRIDE]
            points = mounted.unproject(depth)[thinned][
                (depth[thinned] > 0) & (depth[thinned] < metrics.MAX_LIDAR_DEPTH)
            ]
            cloud = Cloud(points.numpy(), ego, times[0]) if len(points) else None
            for path, metres in zip(writer.add_frame(scene, photos, cloud), depth):
                path = output / "depth" / path.parent.name / path.name
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray((metres * DEPTH_UNITS).round().numpy().astype(np.uint16)).save(path)
            add_to_video(_surround(drawn.rgb, layout))
            written += 1
        if not written:
            raise VggdError(f"No frame of {scene} could be read. Mend the files named above.")
    writer.finish()
    return {"frames": written, "frames_skipped": len(numbers) - written} | (
        {"psnr": decibels / written} if unmoved else {}
    )
