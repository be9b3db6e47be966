"""Ctrl-C ends a command with status 130 and no traceback, wherever it strikes."""

import _thread
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_RETRY_SECONDS = 0.05


def _stems_from_interrupt(error: BaseException | None) -> bool:
    """numba's dispatcher, for one, wraps it in a SystemError."""
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__cause__ or error.__context__
    return error is not None


@contextmanager
def exit_on_interrupt() -> Iterator[None]:
    """Also serves as a decorator."""
    report = sys.unraisablehook

    def interrupt_again(unraisable: Any) -> None:
        """Python drops an exception that is raised in a C callback or a finaliser."""
        if _stems_from_interrupt(unraisable.exc_value):
            threading.Timer(_RETRY_SECONDS, _thread.interrupt_main).start()
        else:
            report(unraisable)

    sys.unraisablehook = interrupt_again
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        if _stems_from_interrupt(error):
            raise SystemExit(130) from None
        raise
    finally:
        sys.unraisablehook = report
