"""Drive segments in a form that can be shared: reading one takes the drive's identity and the time of its recording.

Time is cut into intervals. For each interval that a segment touches, the part around it is stored under a key that
scrypt derives from the identity and the interval's number. So checking a drive that one holds takes a few keys, and a
search of all times takes millions.
"""

import hashlib
import math
import secrets
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from vggd_ns.data.segments import DriveSegment

# All of these are part of the stored format.
_INTERVAL, _MARGIN = 32, 16
"""Seconds. With the margin, two cars' distances are never compared over a sliver at an interval's end."""
_SCRYPT = {"n": 2**12, "r": 8, "p": 1}
_TAG, _NONCE = 8, 4
"""Bytes. The tag finds a key's records, and the nonce gives each a key stream of its own."""
_SAMPLES = 33
_PART = np.dtype([("first", "<f8"), ("last", "<f8"), ("odometer", "<f4", (_SAMPLES,))])
_RECORD = _TAG + _NONCE + _PART.itemsize


@dataclass(frozen=True)
class EncryptedSegments:
    salt: bytes
    records: bytes
    """Sorted by tag, so their order says nothing."""

    def __post_init__(self) -> None:
        if len(self.records) % _RECORD:
            raise ValueError("the record of training scenes is cut short")

    @staticmethod
    def of(segments: Sequence[DriveSegment]) -> "EncryptedSegments":
        salt, records = secrets.token_bytes(16), []
        for segment in segments:
            for interval in _intervals(segment):
                tag, key = _tag_and_key(salt, segment.identity, interval)
                nonce = secrets.token_bytes(_NONCE)
                records.append(tag + nonce + _xor_with_stream(_part_around(segment, interval), key + nonce))
        return EncryptedSegments(salt, b"".join(sorted(records)))

    @cached_property
    def _by_tag(self) -> dict[bytes, list[bytes]]:
        found = defaultdict(list)
        for start in range(0, len(self.records), _RECORD):
            found[self.records[start : start + _TAG]].append(self.records[start + _TAG : start + _RECORD])
        return found

    def near(self, segment: DriveSegment) -> list[DriveSegment]:
        """The stored parts that have this segment's identity and lie about its time. They have no names."""
        parts = []
        for interval in _intervals(segment):
            tag, key = _tag_and_key(self.salt, segment.identity, interval)
            for record in self._by_tag.get(tag, []):
                part = np.frombuffer(_xor_with_stream(record[_NONCE:], key + record[:_NONCE]), _PART)[0]
                first, last, odometer = (part[name].tolist() for name in ("first", "last", "odometer"))
                parts.append(DriveSegment("", segment.identity, first, last, odometer))
        return parts


def _intervals(segment: DriveSegment) -> range:
    """With a second to spare, since two cameras' clocks differ."""
    return range(math.floor((segment.first - 1) / _INTERVAL), math.floor((segment.last + 1) / _INTERVAL) + 1)


def _part_around(segment: DriveSegment, interval: int) -> bytes:
    first = max(segment.first, interval * _INTERVAL - _MARGIN)
    last = min(segment.last, (interval + 1) * _INTERVAL + _MARGIN)
    metres = segment.odometer_at(np.linspace(first, last, _SAMPLES))
    return np.array((first, last, metres - metres[0]), _PART).tobytes()


@lru_cache(maxsize=2**14)
def _tag_and_key(salt: bytes, identity: str, interval: int) -> tuple[bytes, bytes]:
    derived = hashlib.scrypt(f"{identity} {interval}".encode(), salt=salt, dklen=_TAG + 32, **_SCRYPT)
    return derived[:_TAG], derived[_TAG:]


def _xor_with_stream(content: bytes, key: bytes) -> bytes:
    return bytes(a ^ b for a, b in zip(content, hashlib.shake_256(key).digest(len(content))))
