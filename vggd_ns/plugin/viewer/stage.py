"""The former names of state.py."""

from vggd_ns.plugin.viewer.state import DisplayOptions as Look
from vggd_ns.plugin.viewer.state import ViewerState as Stage

__all__ = ["Look", "Stage"]
