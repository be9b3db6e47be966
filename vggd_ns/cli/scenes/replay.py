"""vggd replay"""

from pathlib import Path

from vggd_ns.cli.flags import NO_FLAGS, DataFlags, Unprefixed, parse_frames
from vggd_ns.support.console import say
from vggd_ns.support.errors import VggdError


def run(
    data: Path,
    output: Path,
    model: str = "bundled",
    scene: tuple[str, ...] = (),
    left: float = 0.0,
    forward: float = 0.0,
    yaw: float = 0.0,
    up: float = 0.0,
    rig: Path | None = None,
    key_frames: bool = False,
    boxes: bool = False,
    scale: float = 1.0,
    pinhole: bool = False,
    png: bool = False,
    no_lidar: bool = False,
    no_detail: bool = False,
    no_neighbours: bool = False,
    depth_model: str | None = None,
    source: Unprefixed[DataFlags] = NO_FLAGS,
    device: str | None = None,
    trust_code: bool = False,
    overwrite: bool = False,
    frames: str | None = None,
    keep_names: bool = False,
    trajectory: Path | None = None,
    edits: Path | None = None,
    from_scene: Path | None = None,
    beams: str | None = None,
    steps: int | None = None,
) -> None:
    """Draw a dataset again in nuScenes' layout: with another rig, path or traffic. Run it again to resume.

    Args:
        data: A dataset in any layout.
        output: The folder to write into.
        model: A run, its config.yml, a model folder or a hub id.
        scene: One or more scenes. By default all.
        left: A distance: metres to move the car to its left. Negative is right.
        forward: A distance: metres to move the car ahead.
        yaw: Degrees to turn the car to the left.
        up: A distance: metres to raise the cameras on the car.
        rig: The transforms.json of other cameras to mount. Poses in the car's frame are kept as given.
        key_frames: Draw only the key frames. The LiDAR's sweeps between them are kept.
        boxes: Draw the boxes into surround.mp4.
        scale: The images' size, as a share of each camera's own.
        pinhole: Write images without their lenses' distortion.
        png: Write PNG instead of JPEG.
        no_lidar: Do not fit the depth to the LiDAR.
        no_detail: Draw the network's own Gaussians instead of the photos' pixels.
        no_neighbours: Draw each frame from its own photos alone, without the frames before and after it.
        depth_model: Take depth from another model: vggt, or the hub id or folder of one for transformers.
        device: cpu or cuda:N. By default a GPU, if there is one, and under torchrun each rank's own.
        trust_code: Let the model run a backbone, neck or head that it names by import path.
        overwrite: Replace an earlier replay of this version, once the new one is whole. All other files are kept.
        frames: A part of each scene, A:B: from frame A up to, but without, frame B.
        keep_names: Keep the source's names for its scenes, cameras and categories, which detectors' tools do not know.
        trajectory: A YAML file of another path for the car. The drive's scene is then built, and all is simulated.
        edits: A YAML file of actors to remove, move or add. The drive is then simulated too.
        from_scene: Simulate in this .vggd file of the drive, instead of building its scene.
        beams: The simulated LiDAR: nuscenes (the default), kitti, pandaset, or a CSV file of its angles.
        steps: For a simulated drive: steps of its scene's refinement. By default they suit the drive.
    """
    part = parse_frames(frames)
    simulates = any(file is not None for file in (trajectory, edits, from_scene))
    if not simulates and (beams is not None or steps is not None):
        raise VggdError("--beams and --steps are for a simulated drive. Give --trajectory or --edits too.")

    from vggd_ns.data.sources.own.rig import read_rig
    from vggd_ns.export.replay.image_based import ImageBased
    from vggd_ns.export.replay.job import replay
    from vggd_ns.export.replay.plan import Settings
    from vggd_ns.export.replay.planning import plan_for
    from vggd_ns.export.replay.scenario import Scenario
    from vggd_ns.export.replay.simulated import Simulated, check_scenario
    from vggd_ns.reconstruction.drive_check import check_drive_lidar
    from vggd_ns.reconstruction.reconstructor import Reconstructor
    from vggd_ns.rendering import require_gsplat
    from vggd_ns.support.torchrun import joined, own_device

    settings = Settings(
        left=left,
        forward=forward,
        yaw=yaw,
        up=up,
        scale=scale,
        pinhole=pinhole,
        png=png,
        key_frames=key_frames,
        lidar=not no_lidar,
        detail=not no_detail,
        neighbours=not no_neighbours,
        keep_names=keep_names,
        frame_range=(part.start, part.stop),
    )
    scenario = Scenario.read(trajectory, edits, beams or "nuscenes", steps, from_scene, settings) if simulates else None
    drives = source.open(data)
    mountings = None if rig is None else read_rig(rig, source.odd_rig)
    plan = plan_for(drives, scene, settings, mountings, new_tables=simulates)
    if scenario is not None:
        check_scenario(scenario, plan)
    for note in [*drives.notes, *(mountings.notes if mountings else []), *plan.names.notes]:
        say(note)
    reconstructor = Reconstructor.load(model, own_device(device), trust_code=trust_code, depth_model=depth_model)
    if no_detail or simulates:
        require_gsplat(reconstructor.network.device)
    longest = max((drives[name] for name in plan.scenes), key=len)
    if not no_lidar and from_scene is None and (note := check_drive_lidar(reconstructor, longest)):
        say(note)
    method = ImageBased(reconstructor, plan) if scenario is None else Simulated(reconstructor, plan, scenario)
    with joined():
        record = replay(method, output, boxes, overwrite)
    if record is not None:
        say(
            f"Wrote {record['frames']:,} frames to {output}, and skipped {record['frames_skipped']:,}. "
            f"{record['unseen']:.1%} of the pixels are unseen or damaged; {output / 'unseen'} shows which."
        )
