"""A generated street for tests and the demo. It is ray-cast, so its depth is exact and owes nothing to splatting."""

from vggd_ns.data.street.drive import Street, write_streets

__all__ = ["Street", "write_streets"]
