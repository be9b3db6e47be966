"""Where evaluations are kept, and the words that must go with their scores."""

import os
from pathlib import Path
from typing import Any

from vggd_ns.runs.model_folder import WEIGHTS
from vggd_ns.support.files import home

FOLDER, SCORES = "eval", "scores.json"
EXAMPLES = ("best", "median", "worst")
"""The bins that an evaluation keeps a picture of."""


def folders_of(owner: Path, weights: str) -> tuple[Path, Path]:
    """The folders that may hold evaluations of a run or a model: its own, and one named for its weights' checksum."""
    return owner / FOLDER, home() / FOLDER / weights


def folder_for(owner: Path, weights: str) -> Path:
    """A model folder gets none: it is made to be shared, and an evaluation holds pictures and names of drives."""
    inside, elsewhere = folders_of(owner.resolve(), weights)
    return elsewhere if (owner / WEIGHTS).exists() or not os.access(owner, os.W_OK) else inside


def marks(lidar: bool, detail: bool, training_set: bool) -> list[str]:
    """How a score differs from the benchmark's, in a word or two each."""
    holds = {"with LiDAR": lidar, "with detail": detail, "training set": training_set}
    return [mark for mark in holds if holds[mark]]


def caveats(results: dict[str, Any]) -> list[str]:
    """The same, in sentences."""
    measured = results["measured"]
    trained_on = measured.get("scenes_trained_on")
    sentences = []
    if measured.get("lidar"):
        sentences.append("Fitted to LiDAR, so this is not the benchmark. Depth is scored on withheld returns only.")
    if measured.get("detail"):
        sentences.append("With detail, and scored at the photos' own size, so this is not the benchmark.")
    if trained_on:
        others = f" and {len(trained_on) - 3} more" if len(trained_on) > 3 else ""
        sentences.append(f"These are scores on the training set, which includes {', '.join(trained_on[:3])}{others}.")
    elif trained_on is None:
        sentences.append("It is not recorded which scenes this model was trained on. They may include the scored ones.")
    return sentences
