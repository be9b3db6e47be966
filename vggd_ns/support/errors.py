"""Errors that a user can mend. Commands print them without a traceback."""

import difflib
import errno
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

DISK_LIMITS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
"""A full disk, a quota, and a limit on a file's size."""


class VggdError(ValueError):
    """Bad input or a missing resource. The message gives the cause and the remedy."""


class BadFileError(VggdError):
    """One damaged file of a dataset. Training and evaluation skip its bin, and count it."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to a misspelt one."""
    names = sorted(known)
    if close := difflib.get_close_matches(name, names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from {', '.join(names[:12])}{', ...' if len(names) > 12 else ''}."


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """End the program with the message alone. Also serves as a decorator.

    In any thread but the main one the error passes on, since an exit would end only that thread, without a word.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    try:
        yield
    except VggdError as error:
        raise SystemExit(f"error: {error}") from None
    except OSError as error:
        if error.filename is None and error.errno not in DISK_LIMITS:
            raise
        place = error.filename or "Cannot write the output"
        raise SystemExit(f"error: {place}: {error.strerror}. Check the path and its disk.") from None
