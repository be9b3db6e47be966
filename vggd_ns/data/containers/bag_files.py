"""One file of a ROS bag, through rosbags. Only code that opens a bag imports this module."""

import struct
import sys
import weakref
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import apsw
from rosbags import rosbag1, rosbag2
from rosbags.interfaces import Connection
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from vggd_ns.data.containers.unindexed_bags import UnindexedMcap, UnindexedRos1
from vggd_ns.support.errors import BadFileError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

TF_TYPES = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")
_READER_ERRORS = (rosbag1.ReaderError, rosbag2.ReaderError)
_DAMAGE = (
    *_READER_ERRORS,
    *(SerdeError, apsw.Error, zstd.ZstdError, struct.error),
    *(OSError, EOFError, ValueError, LookupError, TypeError, RuntimeError, AssertionError, OverflowError),
)
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_REMEDIES = {".bag": "`rosbag reindex`", ".mcap": "`mcap recover`", ".db3": "sqlite3's `.recover`"}


@cache
def message_types(is_ros1: bool) -> Typestore:
    """The standard messages are the same in every distribution, and older ROS 2 bags hold no definitions."""
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.LATEST)
    for name in TF_TYPES:
        if name not in store.fielddefs:
            store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", name))
    return store


class BagFile:
    """Not for several threads at once. Damage raises BadFileError."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_ros1 = path.suffix == ".bag"
        self.is_cut_off = False
        with self._reading():
            self._reader = rosbag1.Reader(path) if self.is_ros1 else rosbag2.Reader(path)
            try:
                self._reader.open()
            except (*_READER_ERRORS, struct.error):
                if path.suffix == ".db3":
                    raise
                self.is_cut_off = True
                self._reader = UnindexedRos1(path) if self.is_ros1 else UnindexedMcap(path)
                self._reader.open()
        weakref.finalize(self, self._reader.close)
        self.connections: list[Connection] = list(self._reader.connections)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            cause = str(getattr(error, "strerror", None) or error).rstrip(".") or "it is damaged"
            remedy = f"Copy it again, or mend a copy with {_REMEDIES[self.path.suffix]}."
            if "not ros2" in cause:
                remedy = "Only MCAP files of ROS 2 messages are read. Give the bag that it was made from."
            raise BadFileError(f"Cannot read the bag {self.path}: {cause}. {remedy}") from None

    def messages(
        self, connections: Collection[Connection], logged: int | None = None
    ) -> Iterator[tuple[Connection, int, bytes]]:
        """All, or those that were logged at one nanosecond."""
        if connections:  # To rosbags, none means all.
            with self._reading():
                yield from self._reader.messages(connections, logged, None if logged is None else logged + 1)

    def decoded(self, connection: Connection, content: bytes) -> Any:
        types = message_types(self.is_ros1)
        with self._reading():
            if self.is_ros1:
                return types.deserialize_ros1(content, connection.msgtype)
            if content[:4] == _ZSTD_MAGIC:
                content = zstd.decompress(content)
            return types.deserialize_cdr(content, connection.msgtype)


def header_time(message: Any, logged: int) -> int:
    """Nanoseconds. A header that was left empty has only the time at which it was logged."""
    return message.header.stamp.sec * 10**9 + message.header.stamp.nanosec or logged
