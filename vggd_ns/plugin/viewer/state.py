"""What the viewer, `ns-render camera-path` and `ns-export` look at."""

import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from vggd_ns.geometry import Cameras
from vggd_ns.geometry.gaussians import Part
from vggd_ns.plugin.viewer.sequences import FrameSequence, Sample, View
from vggd_ns.reconstruction.reconstructor import Reconstructor
from vggd_ns.reconstruction.scene import Scene
from vggd_ns.support.errors import BadFileError, VggdError, suggest

_TRIES = 30


def _variable(name: str, choices: Sequence[str], default: str) -> Any:
    value = os.environ.get(name) or default
    if value not in choices:
        raise VggdError(f"{name} cannot be {value!r}. Choose from {', '.join(choices)}.")
    return value


@dataclass(frozen=True)
class DisplayOptions:
    """Which Gaussians of a sample are shown."""

    lidar: bool = True
    detail: bool = True
    part: Part = "all"

    @staticmethod
    def from_environment(detail: bool) -> "DisplayOptions":
        """nerfstudio's commands take no flags of ours."""
        return DisplayOptions(
            lidar=_variable("VGGD_LIDAR", ("0", "1"), "1") == "1",
            detail=_variable("VGGD_DETAIL", ("0", "1"), str(int(detail))) == "1",
            part=_variable("VGGD_GAUSSIANS", get_args(Part), "all"),
        )


class ViewerState:
    """The sample on show, and its scene until the sample, the options or the weights change."""

    def __init__(
        self, reconstructor: Reconstructor, sequences: Sequence[FrameSequence], options: DisplayOptions
    ) -> None:
        self.reconstructor = reconstructor
        self.sequences = sequences
        self.options = options
        self.on_new_weights: Callable[[], None] = lambda: None
        """Called when the same sample's scene has been made again, for weights that changed."""
        self._has_new_weights = False
        self._selection: tuple[FrameSequence, int] | None = None
        self._sample: Sample | None = None
        self._scene: tuple[DisplayOptions, Scene] | None = None

    @property
    def selection(self) -> tuple[FrameSequence, int]:
        """A sequence and a position in it. At first the one that VGGD_BIN names, or else the first readable one."""
        if self._selection is None:
            wanted = os.environ.get("VGGD_BIN")
            self._selection = self._named_selection(wanted) if wanted else self._first_readable_selection()
        return self._selection

    def _named_selection(self, wanted: str) -> tuple[FrameSequence, int]:
        selections = {
            sequence.name_at(n): (sequence, n) for sequence in reversed(self.sequences) for n in range(sequence.length)
        }
        if wanted not in selections:
            raise VggdError(f"VGGD_BIN names the bin {wanted!r}, which the data lacks. {suggest(wanted, selections)}")
        return selections[wanted]

    def _first_readable_selection(self) -> tuple[FrameSequence, int]:
        failure = None
        for sequence in self.sequences[:_TRIES]:
            for position in range(0, sequence.length, sequence.length // _TRIES + 1):
                try:
                    _ = sequence.sample_at(position).context.reduced(64).images
                except BadFileError as error:
                    failure = failure or error
                else:
                    return sequence, position
        raise VggdError(f"No frame that was tried can be read. {failure}")

    def select(self, sequence: FrameSequence, position: int) -> None:
        if (sequence, position) != self._selection:
            self._selection = (sequence, position)
            self._sample = self._scene = None
            self._has_new_weights = False

    def invalidate(self) -> None:
        """The weights have changed."""
        self._scene = None
        self._has_new_weights = True

    @property
    def sample(self) -> Sample:
        if self._sample is None:
            sequence, position = self.selection
            self._sample = sequence.sample_at(position)
        return self._sample

    def scene(self) -> Scene:
        options = self.options
        if self._scene is None or self._scene[0] != options:
            self._scene = None  # Two scenes with detail would be held at once.
            self.reconstructor.network.eval()
            scene = self.reconstructor.scene(
                self.sample.context, lidar=options.lidar, detail=options.detail, part=options.part
            )
            self._scene = (options, scene)
            if self._has_new_weights:
                self._has_new_weights = False
                self.on_new_weights()
        return self._scene[1]

    def camera_of(self, view: View) -> Cameras:
        """In the scene's rig frame."""
        return self.scene().rig.from_world(view.frame.cameras[view.number])

    def is_training_sample(self) -> bool:
        """Whether the model has learned from this sample."""
        sequence, _ = self.selection
        time = self.sample.context.time
        trained_on = self.reconstructor.model_config.trained_on
        return any(
            sequence.segment.overlaps(segment)
            and (segment.first == segment.last or segment.first <= time <= segment.last)
            for segment in (trained_on.near(sequence.segment) if trained_on else ())
        )

    def describe(self) -> str:
        stages = {"fitted to LiDAR": self.options.lidar and self.sample.has_points}
        stages["with detail"] = self.options.detail and self.options.part == "all"
        kind = "" if self.options.part == "all" else f"{self.options.part} "
        count = f"{self.sample.name}: {len(self.scene().gaussians):,} {kind}Gaussians"
        return ", ".join([count, *(name for name, is_on in stages.items() if is_on)])

    def environment(self) -> str:
        """What to put before an ns-* command, so that it shows the same."""
        sequence, position = self.selection
        variables = {"VGGD_BIN": sequence.name_at(position)}
        if not self.options.lidar:
            variables["VGGD_LIDAR"] = "0"
        if not self.options.detail:
            variables["VGGD_DETAIL"] = "0"
        if self.options.part != "all":
            variables["VGGD_GAUSSIANS"] = self.options.part
        return " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
