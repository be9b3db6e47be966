"""Recordings that were cut off. Their index is written last, so rosbags refuses them, though their chunks are whole."""

import io
import os
import struct
from collections import defaultdict
from collections.abc import Collection, Generator, Iterator
from contextlib import suppress
from typing import BinaryIO

from rosbags import rosbag1, rosbag2
from rosbags.interfaces import Connection
from rosbags.rosbag1.reader import Header, IndexData, RecordType, read_uint32
from rosbags.rosbag2.storage_mcap import McapReader

_ROS1_MAGIC = b"#ROSBAG V2.0\n"
_MCAP_MAGIC = b"\x89MCAP0\r\n"
_MCAP_RECORD = struct.Struct("<BQ")
"""An opcode and a length."""
_MCAP_DATA_END = 0x0F


def _ros1_records(file: BinaryIO, offset: int) -> Iterator[tuple[int, Header]]:
    """The offset and the header of each whole record."""
    size = file.seek(0, os.SEEK_END)
    with suppress(rosbag1.ReaderError):
        while file.seek(offset) < size:
            header = Header.read(file)
            end = read_uint32(file) + file.tell()
            if end > size or "op" not in header:
                return
            yield offset, header
            offset = end


class UnindexedRos1(rosbag1.Reader):
    def open(self) -> None:
        """Each chunk is followed by an index of its own, and holds the connections that first appear in it."""
        file = self.bio = self.path.open("rb")
        if file.read(len(_ROS1_MAGIC)) != _ROS1_MAGIC:
            self.close()
            raise rosbag1.ReaderError("it is no ROS 1 bag of version 2.0")
        indexes: dict[int, list[IndexData]] = defaultdict(list)
        chunk = 0
        for offset, header in _ros1_records(file, len(_ROS1_MAGIC)):
            file.seek(offset)
            if header.get_uint8("op") == RecordType.CHUNK:
                chunk = offset
                self.chunks[chunk] = self.read_chunk()
            elif header.get_uint8("op") == RecordType.IDXDATA:
                self.read_index_data(chunk, indexes)

        first_chunks = {entries[0].chunk_pos for entries in indexes.values() if entries}
        found = {
            connection.id: connection
            for position in sorted(first_chunks)
            for connection in self._connections_in(file, position)
        }
        self.bio = file
        self.connections = list(found.values())
        self.indexes = {number: sorted(indexes[number]) for number in found}

    def _connections_in(self, file: BinaryIO, position: int) -> Iterator[Connection]:
        chunk = self.chunks[position]
        file.seek(chunk.datapos)
        content = self.bio = io.BytesIO(chunk.decompressor(file.read(chunk.datasize)))
        for offset, header in _ros1_records(content, 0):
            if header.get_uint8("op") == RecordType.CONNECTION:
                content.seek(offset)
                yield self.read_connection()


class UnindexedMcap(McapReader):
    def _open(self) -> None:
        file = self.bio
        assert file is not None
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        if file.read(len(_MCAP_MAGIC)) != _MCAP_MAGIC:
            raise rosbag2.ReaderError("it is no MCAP file")
        file.seek(_MCAP_RECORD.size + 4, os.SEEK_CUR)
        if file.read(4) != b"ros2":
            raise rosbag2.ReaderError("its profile is not ros2")
        self.data_start = self.data_end = len(_MCAP_MAGIC)
        while file.seek(self.data_end) + _MCAP_RECORD.size <= size:
            opcode, length = _MCAP_RECORD.unpack(file.read(_MCAP_RECORD.size))
            if opcode in (0, _MCAP_DATA_END) or file.tell() + length > size:
                break
            self.data_end = file.tell() + length
        self.meta_scan()

    def messages(
        self, connections: Collection[Connection], start: int | None = None, stop: int | None = None
    ) -> Generator[tuple[Connection, int, bytes], None, None]:
        """In the file's order, which need not be that of time."""
        return self.messages_scan(connections, start, stop)
