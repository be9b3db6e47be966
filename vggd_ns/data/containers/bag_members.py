"""One message of a bag, from its path."""

import os
import threading
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from vggd_ns.data.containers.bag_files import BagFile, header_time
from vggd_ns.data.containers.ros_images import image_file
from vggd_ns.support.errors import BadFileError
from vggd_ns.support.files import stamp

_OPEN_FILES = 32
_opening = threading.Lock()


def member_name(container: Path, topic: str, logged: int, time: int) -> str:
    """A message is found by the nanosecond at which it was logged. Its header's tells apart those logged at once."""
    return f"{container.name}/{quote(topic).replace('/', '+')}/{logged}_{time}"


@lru_cache(_OPEN_FILES)
def _opened(path: Path, version: tuple[int, ...], process: int) -> tuple[BagFile, threading.Lock]:
    """A forked process must not share a file's offset with its parent."""
    return BagFile(path), threading.Lock()


def read_message(member: Path) -> Any:
    path = member.parents[1]
    topic = unquote(member.parent.name.replace("+", "/"))
    logged, time = map(int, member.name.split("_"))
    with _opening:
        bag, in_use = _opened(path, tuple(stamp(path)), os.getpid())
    with in_use:
        connections = [connection for connection in bag.connections if connection.topic == topic]
        for connection, _, content in bag.messages(connections, logged):
            message = bag.decoded(connection, content)
            if header_time(message, logged) == time:
                return message
    raise BadFileError(f"{path} has changed since it was opened: a message of {topic} is gone. Start again.")


def read_member(member: Path) -> bytes:
    return image_file(read_message(member))
