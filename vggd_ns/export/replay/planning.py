"""From a command's flags to its plan."""

from collections.abc import Sequence
from dataclasses import replace

from vggd_ns.data.drives import Drives
from vggd_ns.data.frames import Frame
from vggd_ns.data.records import NUSCENES_CAMERAS
from vggd_ns.data.sources.nuscenes.drives import NuScenes
from vggd_ns.data.sources.own.rig import Mountings
from vggd_ns.export.replay.names import MINI, Names, nuscenes_names
from vggd_ns.export.replay.plan import Plan, Settings
from vggd_ns.support.console import say
from vggd_ns.support.errors import BadFileError, VggdError


def plan_for(
    drives: Drives, scenes: Sequence[str], settings: Settings, rig: Mountings | None, new_tables: bool = False
) -> Plan:
    """By default of every scene. With `new_tables`, a source's own are never kept."""
    settings.check()
    chosen = {drives[name].name for name in scenes}
    plan = Plan(drives, [name for name in drives if name in chosen or not chosen], settings, rig, keeps_tables=False)
    longest = max((drives[name] for name in plan.scenes), key=len)
    longest.part(slice(*settings.frame_range))  # Refuses frames that no scene has.
    with_keys = [scene for scene in plan.scenes if plan.keys(scene)]
    if settings.key_frames and not with_keys:
        raise VggdError(f"{drives.root} has no usable key frame among those frames. Leave out --key-frames.")
    frames = [frame for scene in with_keys if (frame := _first_frame(plan, scene)) is not None]
    has_car = bool(frames) and all(frame.ego_to_world is not None for frame in frames)
    keeps_tables = isinstance(drives.source, NuScenes) and has_car and not new_tables
    usable = with_keys if keeps_tables or settings.key_frames else [scene for scene in plan.scenes if plan.span(scene)]
    if lost := [scene for scene in plan.scenes if scene not in usable]:
        say(f"Left out {len(lost):,} scenes that have no usable key frame among those frames (the first: {lost[0]}).")
    return _named(replace(plan, scenes=usable, keeps_tables=keeps_tables))


def _named(plan: Plan) -> Plan:
    """Cameras that the user chose are never added to. A rig of fewer than six also keeps its own names."""
    version = plan.drives.source.version
    if plan.settings.keep_names:
        return replace(plan, names=Names(version if version and plan.keeps_tables else MINI))
    bearings = _bearings(plan)
    if plan.rig is not None and len(bearings) < len(NUSCENES_CAMERAS):
        bearings = {name: bearing for name, bearing in bearings.items() if name in NUSCENES_CAMERAS}
    add_blanks = plan.rig is None and not plan.drives.chosen_cameras
    return replace(plan, names=nuscenes_names(version, plan.scenes, plan.splits, bearings, add_blanks))


def _bearings(plan: Plan) -> dict[str, float]:
    for scene in plan.scenes:
        if (frame := _first_frame(plan, scene)) is not None:
            return {target.channel: target.bearing for target in plan.targets(scene, frame)}
    raise VggdError(f"No frame of {plan.drives.root} can be read. `vggd inspect` names the damaged files.")


def _first_frame(plan: Plan, scene: str) -> Frame | None:
    for number in plan.span(scene):
        try:
            return plan.frame(scene, number)
        except BadFileError:
            continue
    return None
