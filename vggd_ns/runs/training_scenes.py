"""Which scenes a model has learned from, so that a score on the training set never passes for a held-out score."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from vggd_ns.data.dataset import Dataset
from vggd_ns.data.segments import DriveSegment
from vggd_ns.runs.encrypted_segments import EncryptedSegments


@dataclass(frozen=True)
class TrainingScenes:
    segments: list[DriveSegment] = field(default_factory=list)
    """Those of a run's own data, or of a model folder of format 2."""
    encrypted: list[EncryptedSegments] = field(default_factory=list)
    """One for each training whose model folder this comes from."""
    complete: bool = True
    """False if training began from a model that has no record."""

    def near(self, segment: DriveSegment) -> list[DriveSegment]:
        """The segments that might overlap this one."""
        return [*self.segments, *(part for table in self.encrypted for part in table.near(segment))]

    def include(self, segment: DriveSegment) -> bool:
        return any(map(segment.overlaps, self.near(segment)))

    def with_segments(self, segments: Sequence[DriveSegment]) -> "TrainingScenes":
        return replace(self, segments=_joined(self.segments, segments))

    @cached_property
    def for_sharing(self) -> "TrainingScenes":
        """With no name, time or distance in the clear."""
        added = [EncryptedSegments.of(self.segments)] if self.segments else []
        return replace(self, segments=[], encrypted=[*self.encrypted, *added])


def all_scenes(dataset: Dataset) -> list[DriveSegment]:
    """Every scene that trains or is scored."""
    return _joined(dataset.seen("train"), dataset.seen("val"))


def _joined(earlier: Sequence[DriveSegment], later: Sequence[DriveSegment]) -> list[DriveSegment]:
    return [*earlier, *(segment for segment in later if segment not in earlier)]


def overlapping(candidates: Sequence[DriveSegment], others: Sequence[DriveSegment]) -> list[str]:
    """The names of the candidates that share frames with one of the others."""
    return [candidate.name for candidate in candidates if any(map(candidate.overlaps, others))]
