"""vggd reconstruct"""

from collections.abc import Mapping
from pathlib import Path

from vggd_ns.cli.flags import NO_FLAGS, DataFlags, Unprefixed, parse_frames
from vggd_ns.cli.scenes.reconstruct_drives import DRIVE_OUTPUTS, reconstruct_drives, share_of
from vggd_ns.support.console import say
from vggd_ns.support.errors import VggdError
from vggd_ns.support.outputs import refuse_existing, replacing

OUTPUTS = ["scene.ply", "scene.spz", "scene.html", "preview.png", "flythrough.mp4"]
_BUDGET = 2_000_000


def run(
    data: Path,
    output: Path,
    model: str = "bundled",
    scene: str | None = None,
    frame: int = 0,
    frames: str | None = None,
    hold_out: int | None = None,
    steps: int | None = None,
    exact: bool = False,
    all_scenes: bool = False,
    no_lidar: bool = False,
    no_detail: bool = False,
    budget: int = _BUDGET,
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

    With --frames, turn a drive into scene.vggd, scene.html and drive.mp4. After a stop, the same command resumes.

    Args:
        data: A transforms.json, or a dataset in any layout.
        output: The folder to write into.
        model: A run, its config.yml, a model folder or a hub id.
        scene: The dataset's scene. By default its first val scene.
        frame: The frame's number within the scene.
        frames: Make one scene of the frames A:B, from A up to but without B. A colon alone takes the whole drive.
        hold_out: With --frames: leave out one frame in this many, and score the scene on those.
        steps: With --frames: of refinement. By default they suit the drive. 0 leaves it out.
        exact: With --frames: store float32 values, which takes about seven times the space.
        all_scenes: With --frames: every drive, each into a folder of its own. The ranks of torchrun share them.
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
    part = None if frames is None else parse_frames(frames)
    if part is None:
        given = {"hold-out": hold_out is not None, "steps": steps is not None, "exact": exact, "all-scenes": all_scenes}
        _refuse(given, "is for a drive. Add --frames A:B, or --frames : for all of it.")
    else:
        given = {"frame": frame, "no-detail": no_detail, "budget": budget != _BUDGET, "rig-frame": rig_frame}
        _refuse(given | {"up": up, "forward": forward}, "is for one frame. Leave out either it or --frames.")
        _refuse({"scene": all_scenes and scene}, "chooses one drive. Leave out either it or --all-scenes.")
        _refuse({"hold-out": hold_out is not None and hold_out < 2}, "must be 2 or more.")
        _refuse({"steps": steps is not None and steps < 0}, "must be 0 or more.")
    if not all_scenes:
        refuse_existing(output, OUTPUTS if part is None else DRIVE_OUTPUTS, overwrite)

    from vggd_ns.export.one_frame import write_scene
    from vggd_ns.export.whole_drive import DriveJob
    from vggd_ns.reconstruction.drive_check import check_drive_lidar
    from vggd_ns.reconstruction.reconstructor import Reconstructor
    from vggd_ns.rendering import require_gsplat
    from vggd_ns.support.torchrun import own_device

    def load_model() -> Reconstructor:
        for note in drives.notes:
            say(note)
        reconstructor = Reconstructor.load(model, own_device(device), trust_code=trust_code, depth_model=depth_model)
        require_gsplat(reconstructor.network.device)
        return reconstructor

    drives = source.open(data)
    drive = drives.choose(scene)
    if part is not None:
        parts = share_of(drives, part, output, overwrite) if all_scenes else {output: drive.part(part)}
        reconstruct_drives(DriveJob(steps, hold_out, not no_lidar, exact), load_model(), parts, overwrite)
        return

    if not 0 <= frame < len(drive):
        raise VggdError(f"{drive.name} has the frames 0 to {len(drive) - 1}. Give one as --frame.")
    chosen = drive[frame]
    try:
        chosen.check(up, forward)
    except VggdError as error:
        raise VggdError(f"{data}: {error}") from None
    say(f"Frame {frame} of {drive.name}")

    reconstructor = load_model()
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


def _refuse(flags: Mapping[str, object], problem: str) -> None:
    for flag, is_wrong in flags.items():
        if is_wrong:
            raise VggdError(f"--{flag} {problem}")
