"""Generated streets, for tests, the demo and the bundled model. They are ray-cast, so their depth is exact."""

from vggd_ns.data.street.drive import Street, write_streets
from vggd_ns.data.street.rigs import Outing

__all__ = ["Outing", "Street", "write_streets"]
