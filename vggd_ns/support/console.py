"""Messages and progress bars. Both go to stderr, so that stdout holds only a command's result."""

import sys
from collections.abc import Generator, Iterable
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

T = TypeVar("T")


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def progress(
    items: Iterable[T], description: str, total: int | None = None, *, show: bool = True
) -> Generator[T, None, None]:
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), disable=not show, redirect_stdout=False) as bar:
        yield from bar.track(items, total=total, description=description)
