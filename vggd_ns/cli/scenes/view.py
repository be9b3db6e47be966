"""vggd view"""

import threading
from pathlib import Path

from vggd_ns.cli.flags import NO_FLAGS, DataFlags, Unprefixed


def run(
    data: Path,
    model: str = "bundled",
    scene: str | None = None,
    frame: int = 0,
    no_lidar: bool = False,
    no_detail: bool = False,
    output: Path = Path("exports"),
    host: str = "127.0.0.1",
    port: int | None = None,
    device: str | None = None,
    source: Unprefixed[DataFlags] = NO_FLAGS,
    trust_code: bool = False,
) -> None:
    """Look at any data with any model, in a browser. Ctrl-C ends it.

    Args:
        data: A dataset's folder, or a transforms.json of one frame.
        model: A run, a model folder, a hub id or `bundled`.
        scene: The drive to open at. By default the first val scene.
        frame: The frame of it to open at, from 0.
        no_lidar: Open with the fit to LiDAR switched off.
        no_detail: Open with detail switched off, which is quicker.
        output: The folder that the Save buttons write into.
        host: The address to listen on. 0.0.0.0, which Docker needs, serves your data to anyone, with no password.
        port: By default 7007, or else a free one.
        device: cpu or cuda:N. By default a GPU, if there is one.
        trust_code: Let the model run a backbone, neck or head that it names by import path.
    """
    from vggd_ns.plugin.viewer.sequences import open_sequences
    from vggd_ns.plugin.viewer.state import DisplayOptions, ViewerState
    from vggd_ns.reconstruction.reconstructor import Reconstructor
    from vggd_ns.rendering import require_gsplat
    from vggd_ns.support.console import say

    sequences, first = open_sequences(source.config(data), scene, frame)
    reconstructor = Reconstructor.load(model, device, trust_code=trust_code)
    require_gsplat(reconstructor.network.device)
    state = ViewerState(reconstructor, sequences, DisplayOptions(lidar=not no_lidar, detail=not no_detail))
    state.select(first, frame)

    from vggd_ns.plugin.viewer.standalone import open_viewer  # nerfstudio takes ten seconds to import

    say(f"Open {open_viewer(state, output, host, port)} in a browser. Ctrl-C ends the viewer.")
    threading.Event().wait()
