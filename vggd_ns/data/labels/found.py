"""The car's body in each drive, found when it is first asked for and cached outside the dataset."""

import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial

import numpy as np
import torch
from jaxtyping import Bool

from vggd_ns.data.caching import Arrays, cached_arrays
from vggd_ns.data.frames import Drive
from vggd_ns.data.identity import frames_identity
from vggd_ns.data.labels.body import Pair, driving_pairs, find_body
from vggd_ns.support.console import say

_DRIVES_IN_MEMORY = 64


class FoundBodies:
    def __init__(self, drives: Mapping[str, Drive]) -> None:
        self._drives = drives
        self._lock = threading.Lock()
        self._bodies = lru_cache(_DRIVES_IN_MEMORY)(self._load)

    def of(self, scene: str, channel: str) -> Bool[np.ndarray, "row column"] | None:
        """True on the body, in the photo as it is on disk."""
        with self._lock:
            return self._bodies(scene).get(channel)

    def _load(self, scene: str) -> dict[str, Bool[np.ndarray, "row column"]]:
        drive = self._drives[scene]
        pairs = driving_pairs([drive])
        if not pairs:  # A car that stands has its body where it had it on other drives with that calibration.
            same_rig = [other for other in self._drives.values() if other.calibration == drive.calibration]
            pairs = driving_pairs(same_rig)
        if not pairs:
            return {}
        frames = [frame for pair in pairs for frame in pair]
        arrays, _ = cached_arrays("masks", frames_identity(frames), lambda: (_find(pairs), {}))
        bodies = {frames[0].names[int(view)]: body for view, body in arrays.items()}
        if bodies:
            shares = ", ".join(f"{name} ({body.mean():.0%})" for name, body in bodies.items())
            say(f"Masking the car's body in {scene}: {shares}.")
        return bodies


def _find(pairs: list[Pair]) -> Arrays:
    unmasked = [view for view, shot in enumerate(pairs[0][0].shots) if shot.mask_path is None]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        bodies = pool.map(partial(find_body, pairs), unmasked)
    return {str(view): body for view, body in zip(unmasked, bodies) if body.any()}
