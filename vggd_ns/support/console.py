"""Messages and progress. Both go to stderr, so that stdout holds only a command's result."""

import sys
import time
from collections.abc import Generator, Iterable, Iterator, Sized
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_FIRST_PAUSE = 5.0
_LONGEST_PAUSE = 60.0
"""Seconds between the lines of a log. Each pause is half as long again as the last."""

_shown_as: list[tuple[Path, Path]] = []


def say(message: str) -> None:
    for temporary, final in reversed(_shown_as):
        for form in (Path.resolve, Path.absolute, Path):
            message = message.replace(str(form(temporary)), str(form(final)))
    print(message, file=sys.stderr, flush=True)


@contextmanager
def showing_as(temporary: Path, final: Path) -> Iterator[None]:
    """Meanwhile, messages name the files in a temporary folder by the paths that they will end up at."""
    _shown_as.append((temporary, final))
    try:
        yield
    finally:
        _shown_as.remove((temporary, final))


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def progress(
    items: Iterable[T], description: str, total: int | None = None, *, show: bool = True
) -> Generator[T, None, None]:
    """A bar on a terminal, and lines in a log file."""
    if total is None and isinstance(items, Sized):
        total = len(items)
    if not show:
        yield from items
    elif sys.stderr.isatty():
        yield from _with_bar(items, description, total)
    else:
        yield from _with_lines(items, description, total)


def _with_bar(items: Iterable[T], description: str, total: int | None) -> Generator[T, None, None]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        yield from bar.track(items, total=total, description=escape(description))


def _with_lines(items: Iterable[T], description: str, total: int | None) -> Generator[T, None, None]:
    def report(done: int) -> None:
        elapsed = time.monotonic() - started
        count = f"{done:,}" if total is None else f"{done:,} of {total:,}"
        left = f", about {duration(elapsed / done * (total - done))} left" if total and 0 < done < total else ""
        say(f"{description}: {count} after {duration(elapsed)}{left}")

    started = time.monotonic()
    pause = _FIRST_PAUSE
    due = started + pause
    done = 0
    report(done)
    for item in items:
        yield item
        done += 1
        if time.monotonic() >= due and done != total:
            report(done)
            pause = min(1.5 * pause, _LONGEST_PAUSE)
            due = time.monotonic() + pause
    report(done)
