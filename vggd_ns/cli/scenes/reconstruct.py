"""vggd reconstruct"""

from pathlib import Path

from vggd_ns.cli.flags import NO_FLAGS, DataFlags, Unprefixed
from vggd_ns.support.console import say
from vggd_ns.support.errors import VggdError
from vggd_ns.support.outputs import refuse_existing, replacing

OUTPUTS = ["scene.ply", "scene.spz", "scene.html", "preview.png", "flythrough.mp4"]


def run(
    data: Path,
    output: Path,
    model: str = "bundled",
    scene: str | None = None,
    frame: int = 0,
    no_lidar: bool = False,
    no_detail: bool = False,
    budget: int = 2_000_000,
    rig_frame: bool = False,
    up: tuple[float, float, float] | None = None,
    forward: tuple[float, float, float] | None = None,
    depth_model: str | None = None,
    source: Unprefixed[DataFlags] = NO_FLAGS,
    device: str | None = None,
    trust_code: bool = False,
    overwrite: bool = False,
) -> None:
    """Turn one frame into scene.ply, scene.spz, scene.html, preview.png and flythrough.mp4.

    Args:
        data: A transforms.json, or a dataset in any layout.
        output: The folder to write into.
        model: A run, its config.yml, a model folder or a hub id.
        scene: The dataset's scene. By default its first val scene.
        frame: The frame's number within the scene.
        no_lidar: Do not fit the depth to the frame's LiDAR.
        no_detail: Give the network's own Gaussians, at its working size.
        budget: The most Gaussians that detail may give.
        rig_frame: Write the PLY around the cameras, upright for web viewers, and not in the cameras' world.
        up: A direction X Y Z, not a distance: which way is up in the world, for a rig whose cameras are all pitched.
        forward: A direction X Y Z, not a distance: the car's heading in the world, if no camera or pose gives it.
        depth_model: Take depth from another model: vggt, or the hub id or folder of one for transformers.
        device: cpu or cuda:N. By default a GPU, if there is one.
        trust_code: Let the model run a backbone, neck or head that it names by import path.
        overwrite: Replace earlier output.
    """
    refuse_existing(output, OUTPUTS, overwrite)

    from vggd_ns.export.one_frame import write_scene
    from vggd_ns.reconstruction.drive_check import check_drive_lidar
    from vggd_ns.reconstruction.reconstructor import Reconstructor
    from vggd_ns.rendering import require_gsplat

    drives = source.open(data)
    drive = drives.choose(scene)
    if not 0 <= frame < len(drive):
        raise VggdError(f"{drive.name} has the frames 0 to {len(drive) - 1}. Give one as --frame.")
    chosen = drive[frame]
    try:
        chosen.check(up, forward)
    except VggdError as error:
        raise VggdError(f"{data}: {error}") from None
    for note in drives.notes:
        say(note)
    say(f"Frame {frame} of {drive.name}")

    reconstructor = Reconstructor.load(model, device, trust_code=trust_code, depth_model=depth_model)
    require_gsplat(reconstructor.network.device)
    if not no_lidar:
        if up is None and forward is None and (note := check_drive_lidar(reconstructor, drive)):
            say(note)
        has_lidar = chosen.points is not None
        say("Fitting the depth to the frame's LiDAR." if has_lidar else "No LiDAR: the depth is the network's alone.")
    made = reconstructor.scene(chosen, lidar=not no_lidar, detail=not no_detail, budget=budget, up=up, forward=forward)
    with replacing(output, OUTPUTS, overwrite) as folder:
        saved = write_scene(made, chosen, folder, rig_frame, title=f"{drive.name}, frame {frame}")
    say(f"Wrote {len(saved):,} Gaussians to {output / OUTPUTS[0]}, with {', '.join(OUTPUTS[1:])}.")
    if rig_frame or saved.origin.any():
        origin = made.rig.rig_to_world[:3, 3] if rig_frame else saved.origin
        offset = ", ".join(f"{value:.3f}" for value in origin.tolist())
        axes = "has x to the right, y down and z ahead, from the origin" if rig_frame else "is relative to the offset"
        say(f"The PLY {axes} ({offset}) in the cameras' world.")
    say(f"Open {output / 'scene.html'} in a browser.")
