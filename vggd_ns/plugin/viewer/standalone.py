"""nerfstudio's viewer with no training run behind it. It is served from threads of its own."""

import threading
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from nerfstudio.configs.base_config import LocalWriterConfig, LoggingConfig, ViewerConfig
from nerfstudio.utils import writer
from nerfstudio.viewer.viewer import Viewer

from vggd_ns.plugin.model import VggdModel, VggdModelConfig
from vggd_ns.plugin.viewer import stock_controls
from vggd_ns.plugin.viewer.drive.model import DriveModel
from vggd_ns.plugin.viewer.drive.state import DriveState
from vggd_ns.plugin.viewer.state import ViewerState


def open_viewer(state: ViewerState | DriveState, exports: Path, host: str, port: int | None) -> str:
    """Returns its address."""
    if isinstance(state, DriveState):
        model = DriveModel(state, exports)
    else:
        model = VggdModel(VggdModelConfig(), state, exports)
    pipeline: Any = SimpleNamespace(model=model, datamanager=SimpleNamespace(includes_time=False))
    # Its render thread keeps its speed in the writer's buffer.
    writer.setup_local_writer(LoggingConfig(local_writer=LocalWriterConfig(enable=False)), max_iter=1)
    config = ViewerConfig(websocket_host=host, websocket_port=port)
    viewer = Viewer(config, Path(config.relative_log_filename), Path(), pipeline, train_lock=threading.Lock())
    stock_controls.remove_command_tabs(viewer)
    return f"http://{host}:{viewer.viser_server.get_port()}"
