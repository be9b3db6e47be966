"""Generated streets, for tests, the demo and the bundled model. They are ray-cast, so their depth is exact."""

from vggd_ns.synthetic.drive import Street, write_streets
from vggd_ns.synthetic.rigs import SyntheticSample
from vggd_ns.synthetic.traffic import TrafficStreet

__all__ = ["Street", "SyntheticSample", "TrafficStreet", "write_streets"]
