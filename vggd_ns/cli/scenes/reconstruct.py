"""vggd reconstruct"""

from pathlib import Path

from vggd_ns.data.config import DataConfig
from vggd_ns.data.dataset import open_tables
from vggd_ns.data.frames import Frame
from vggd_ns.data.reader import FrameReader, find_masks
from vggd_ns.data.sensors.images import Window
from vggd_ns.data.sources.transforms import read_transforms
from vggd_ns.geometry import Views
from vggd_ns.geometry.paths import fly_through
from vggd_ns.pictures import sheets
from vggd_ns.pictures.video import video_writer
from vggd_ns.reconstruction.reconstructor import Reconstructor
from vggd_ns.rendering import render, require_gsplat
from vggd_ns.support.console import progress, say
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import claim_output, refuse_existing

OUTPUTS = ["scene.ply", "preview.png", "flythrough.mp4"]
_VIDEO_FRAMES, _VIDEO_RATE, _VIDEO_WIDTH = 96, 24, 480


def _find_frame(config: DataConfig, scene: str | None, number: int) -> tuple[Frame, Path | None]:
    """The frame, and its dataset's root if it has one."""
    assert config.data is not None
    for path in (config.data, config.data / "transforms.json"):
        if path.is_file():
            if scene is not None or number:
                raise VggdError(f"{path} is one frame. Leave out --scene and --frame.")
            return read_transforms(path), None
    if config.data.suffix == ".json":
        raise VggdError(f"There is no file {config.data}. Check the path.")
    drives = open_tables(config)
    frames = drives.frames_of_scene(scene)
    if not 0 <= number < len(frames):
        raise VggdError(f"{scene or drives.default_scene} has the frames 0 to {len(frames) - 1}. Give one as --frame.")
    say(f"Frame {number} of {scene or drives.default_scene}")
    return drives.frame(frames[number]), drives.root


def run(
    model: str,
    data: Path,
    output: Path,
    scene: str | None = None,
    frame: int = 0,
    version: str | None = None,
    masks: Path | None = None,
    up: tuple[float, float, float] | None = None,
    forward: tuple[float, float, float] | None = None,
    rig_frame: bool = False,
    device: str | None = None,
    overwrite: bool = False,
) -> None:
    """Turn one frame into scene.ply, preview.png and flythrough.mp4.

    Args:
        model: A run, its config.yml, a model folder or a hub id.
        data: A transforms.json whose first camera faces forward, or a dataset in nuScenes' layout.
        output: The folder to write into.
        scene: The dataset's scene. By default its first val scene.
        frame: The frame's number within the scene.
        version: The dataset's folder of tables, if it has several.
        masks: A folder of CHANNEL.png masks of the car's body. For a transforms.json, an image's name is its channel.
        up: The world's up direction, for a rig whose cameras are all pitched.
        forward: The car's heading in the world, for a rig whose first camera does not face forward.
        rig_frame: Write the PLY around the cameras (x forward, z up), where viewers find it, and not in their world.
        device: cpu or cuda:N. By default a GPU, if there is one.
        overwrite: Replace earlier output.
    """
    refuse_existing(output, OUTPUTS, overwrite)
    found, root = _find_frame(DataConfig(data, version), scene, frame)
    reader = FrameReader(find_masks(root, masks, [shot.channel for shot in found.shots]))
    reconstructor = Reconstructor.load(model, device)
    require_gsplat(reconstructor.network.device)
    views = reader.read(found, Window(reconstructor.working_size([shot.camera for shot in found.shots])))
    rig, gaussians = reconstructor.in_rig_frame(views, up, forward)
    gaussians, cameras = gaussians[gaussians.can_show()], rig.from_world(views.cameras)

    claim_output(output, OUTPUTS, overwrite)
    ply, preview, video = (output / name for name in OUTPUTS)
    (gaussians if rig_frame else rig.to_world(gaussians)).save_ply(ply)
    sheets.save(sheets.preview_sheet(Views(views.images, cameras), gaussians), preview)
    zoom = max(_VIDEO_WIDTH / cameras.width, 1)
    path = fly_through(cameras, _VIDEO_FRAMES).resized(*(round(zoom * side) for side in cameras.size))
    with video_writer(video, _VIDEO_RATE) as add:
        for number in progress(range(len(path)), "Flying through"):
            add(sheets.to_pixels(render(gaussians, path[number]).rgb)[0])
    say(f"Wrote {len(gaussians):,} Gaussians to {ply}, with {preview.name} and {video.name}")
