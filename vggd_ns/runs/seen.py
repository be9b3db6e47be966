"""Which scenes a model has learned from, so that no score of one passes for a held-out score."""

from collections.abc import Sequence

from vggd_ns.data.dataset import Dataset
from vggd_ns.data.segments import DriveSegment


def all_scenes(dataset: Dataset) -> list[DriveSegment]:
    """Every scene that trains or is scored."""
    return joined(dataset.seen("train"), dataset.seen("val"))


def joined(earlier: Sequence[DriveSegment], later: Sequence[DriveSegment]) -> list[DriveSegment]:
    return [*earlier, *(stretch for stretch in later if stretch not in earlier)]


def overlapping(candidates: Sequence[DriveSegment], others: Sequence[DriveSegment]) -> list[str]:
    """The names of the candidates that share frames with one of the others."""
    return [own.name for own in candidates if any(map(own.overlaps, others))]
