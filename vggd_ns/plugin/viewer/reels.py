"""The former names of sequences.py."""

from vggd_ns.plugin.viewer.sequences import SPLITS
from vggd_ns.plugin.viewer.sequences import sequences_of_bins as reels_of_bins

__all__ = ["SPLITS", "reels_of_bins"]
