"""Reading ahead. Workers are threads: decoding releases the GIL, and they share the one index."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import TypeVar

import numpy as np
import torch

from vggd_ns.data.augmentation import load_augmented
from vggd_ns.data.config import AugmentationConfig
from vggd_ns.data.dataset import Bins
from vggd_ns.geometry import Bin
from vggd_ns.support.console import say
from vggd_ns.support.errors import BadFileError, VggdError

T = TypeVar("T")
R = TypeVar("R")

MANY_BAD_BINS, MANY_BAD_SHARE = 10, 0.1
_TRIES = 30


def read_ahead(read: Callable[[T], R], items: Iterable[T], workers: int) -> Iterator[tuple[T, R | BadFileError]]:
    """Each item with what was read for it, or with the reason why it could not be."""

    def attempt(item: T) -> tuple[T, R | BadFileError]:
        try:
            return item, read(item)
        except BadFileError as error:
            return item, error

    with ThreadPoolExecutor(max(workers, 1)) as pool:
        for future in in_order((pool.submit(attempt, item) for item in items), workers):
            yield future.result()


def in_order(futures: Iterator[Future], ahead: int) -> Iterator[Future]:
    """Take each future from a lazy iterator only when fewer than `ahead` are waiting."""
    waiting: deque[Future] = deque()
    for future in futures:
        waiting.append(future)
        if len(waiting) > ahead:
            yield waiting.popleft()
    yield from waiting


@lru_cache(maxsize=2)
def _shuffled(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)


class TrainingBins:
    """The run's one sequence of bins. Each is a pure function of its place, so resuming needs no saved position."""

    def __init__(
        self, bins: Bins, augmentation: AugmentationConfig, seed: int, workers: int, device: torch.device | None = None
    ) -> None:
        self.bins = bins
        self.augmentation = augmentation
        self.seed = seed
        self.device = device
        """Where bins are sent as soon as they are read, so that the upload overlaps the step before."""
        self.bad: set[int] = set()
        """The bins that could not be read."""
        self._pool = ThreadPoolExecutor(max(workers, 1))
        self._waiting: dict[int, Future[tuple[Bin | None, dict[int, BadFileError]]]] = {}

    def _draw(self, place: int) -> tuple[Bin | None, dict[int, BadFileError]]:
        """A bad bin gives way to a random other one, so that every step has its full count."""
        epoch, position = divmod(place, len(self.bins))
        number = int(_shuffled(self.seed, epoch, len(self.bins))[position])
        random = np.random.default_rng([self.seed, 1, place])
        failures = {}
        for _ in range(_TRIES):
            try:
                bin = load_augmented(self.bins, number, self.augmentation, random)
            except BadFileError as error:
                failures[number] = error
                number = int(random.integers(len(self.bins)))
            else:
                return (bin if self.device is None else bin.to(self.device)), failures
        return None, failures

    def take(self, places: Sequence[int], upcoming: Sequence[int] = ()) -> list[Bin]:
        """The bins at `places`. Those at `upcoming` are read meanwhile."""
        for place in (*places, *upcoming):
            if place not in self._waiting:
                self._waiting[place] = self._pool.submit(self._draw, place)
        bins = []
        for place in places:
            bin, failures = self._waiting.pop(place).result()
            fresh = [number for number in failures if number not in self.bad]
            self.bad.update(fresh)
            tolerated = max(MANY_BAD_BINS, MANY_BAD_SHARE * min(place, len(self.bins)))
            if bin is None or (fresh and len(self.bad) > tolerated):
                raise VggdError(
                    f"Too many bins cannot be read ({len(self.bad)} so far). {next(iter(failures.values()))}"
                )
            for number in fresh:
                say(f"Skipping {self.bins.split.bin_names[number]} ({len(self.bad)} bad so far). {failures[number]}")
            bins.append(bin)
        return bins
