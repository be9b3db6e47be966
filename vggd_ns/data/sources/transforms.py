"""Moved to own/."""

from vggd_ns.data.sources.own.rig import Mountings, read_rig
from vggd_ns.data.sources.own.transforms import read_transforms

__all__ = ["Mountings", "read_rig", "read_transforms"]
