"""vggd view"""

import threading
from pathlib import Path
from typing import TYPE_CHECKING

from tyro.conf import Positional

from vggd_ns.cli.flags import NO_FLAGS, DataFlags, Unprefixed, parse_frames
from vggd_ns.support.errors import VggdError

if TYPE_CHECKING:
    from vggd_ns.plugin.viewer.drive.state import DriveState


def run(
    file: Positional[Path | None] = None,
    data: Path | None = None,
    model: str = "bundled",
    scene: str | None = None,
    frame: int | None = None,
    frames: str | None = None,
    edits: Path | None = None,
    no_lidar: bool = False,
    no_detail: bool = False,
    output: Path = Path("exports"),
    host: str = "127.0.0.1",
    port: int | None = None,
    device: str | None = None,
    source: Unprefixed[DataFlags] = NO_FLAGS,
    trust_code: bool = False,
) -> None:
    """Play and edit a drive's scene, or look at any data with any model, in a browser. Ctrl-C ends it.

    Args:
        file: A drive's scene, such as scene.vggd.
        data: In place of a scene: a dataset's folder, or a transforms.json of one frame.
        model: A run, a model folder, a hub id or `bundled`.
        scene: The drive to open at. By default the first val scene.
        frame: The frame of it to open at, from 0. By default the first.
        frames: Show only a part of that drive, A:B: from frame A up to, but without, frame B.
        edits: With a scene: a file of edits to start from.
        no_lidar: Open with the fit to LiDAR switched off.
        no_detail: Open with detail switched off, which is quicker.
        output: The folder that the Save buttons write into.
        host: The address to listen on. 0.0.0.0, which Docker needs, serves your data to anyone, with no password.
        port: By default 7007, or else a free one.
        device: cpu or cuda:N. By default a GPU, if there is one.
        trust_code: Let the model run a backbone, neck or head that it names by import path.
    """
    if file is not None:
        given = {"data": data, "model": model != "bundled", "scene": scene, "frame": frame is not None}
        given |= {"frames": frames, "no-lidar": no_lidar, "no-detail": no_detail, "trust-code": trust_code}
        given |= {name.replace("_", "-"): value for name, value in vars(source).items()}
        if flag := next((flag for flag, value in given.items() if value), None):
            raise VggdError(f"--{flag} is for a dataset, and {file} is given as a saved scene. Leave out one of them.")
        state = _saved_scene(file, edits, device)
    elif data is None or data.suffix.lower() == ".vggd":
        raise VggdError("Give a drive's scene as `vggd view scene.vggd`, or a dataset as `vggd view --data FOLDER`.")
    elif edits is not None:
        raise VggdError("--edits is for a drive's scene. Make one with `vggd reconstruct --frames :`, and view that.")
    else:
        part = None if frames is None else parse_frames(frames)

        from vggd_ns.plugin.viewer.sequences import open_sequences
        from vggd_ns.plugin.viewer.state import DisplayOptions, ViewerState
        from vggd_ns.reconstruction.reconstructor import Reconstructor
        from vggd_ns.rendering import require_gsplat

        sequences, first = open_sequences(source.config(data), scene, frame, part)
        reconstructor = Reconstructor.load(model, device, trust_code=trust_code)
        require_gsplat(reconstructor.network.device)
        state = ViewerState(reconstructor, sequences, DisplayOptions(lidar=not no_lidar, detail=not no_detail))
        state.select(first, first.position_of(frame))

    from vggd_ns.plugin.viewer.standalone import open_viewer  # nerfstudio takes ten seconds to import
    from vggd_ns.support.console import say

    say(f"Open {open_viewer(state, output, host, port)} in a browser. Ctrl-C ends the viewer.")
    threading.Event().wait()


def _saved_scene(file: Path, edits: Path | None, device: str | None) -> "DriveState":
    if file.is_dir() or file.suffix.lower() == ".json":
        raise VggdError(f"{file} is not a .vggd file. Name the scene's own file, or give a dataset as --data {file}.")

    from vggd_ns.plugin.viewer.drive.editor import Editor
    from vggd_ns.plugin.viewer.drive.state import DriveState
    from vggd_ns.reconstruction.drive.scene import DriveScene
    from vggd_ns.rendering import require_gsplat
    from vggd_ns.simulation.edits import Edits
    from vggd_ns.support.devices import choose_device

    given = Edits() if edits is None else Edits.read(edits)
    scene = DriveScene.load(file, choose_device(device))
    require_gsplat(scene.device)
    return DriveState(Editor(scene, given))
