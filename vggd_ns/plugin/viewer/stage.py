"""What the viewer, `ns-render camera-path` and `ns-export` look at."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

from vggd_ns.geometry import Cameras
from vggd_ns.geometry.gaussians import Part
from vggd_ns.plugin.viewer.reels import Moment, Reel, View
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
class Look:
    """Which Gaussians of a moment are shown."""

    lidar: bool = True
    detail: bool = True
    part: Part = "all"

    @staticmethod
    def from_environment(detail: bool) -> "Look":
        """nerfstudio's commands take no flags of ours."""
        return Look(
            lidar=_variable("VGGD_LIDAR", ("0", "1"), "1") == "1",
            detail=_variable("VGGD_DETAIL", ("0", "1"), str(int(detail))) == "1",
            part=_variable("VGGD_GAUSSIANS", get_args(Part), "all"),
        )


class Stage:
    """The moment on show, and its scene until the moment, the look or the weights change."""

    def __init__(self, reconstructor: Reconstructor, reels: Sequence[Reel], look: Look) -> None:
        self.reconstructor = reconstructor
        self.reels = reels
        self.look = look
        self._place: tuple[Reel, int] | None = None
        self._moment: Moment | None = None
        self._scene: tuple[Look, Scene] | None = None

    @property
    def place(self) -> tuple[Reel, int]:
        """A reel, and a position in it. At first the one that VGGD_BIN names, or else the first that can be read."""
        if self._place is None:
            wanted = os.environ.get("VGGD_BIN")
            self._place = self._named_place(wanted) if wanted else self._first_readable_place()
        return self._place

    def _named_place(self, wanted: str) -> tuple[Reel, int]:
        places = {reel.name_at(n): (reel, n) for reel in reversed(self.reels) for n in range(reel.length)}
        if wanted not in places:
            raise VggdError(f"VGGD_BIN names the bin {wanted!r}, which the data lacks. {suggest(wanted, places)}")
        return places[wanted]

    def _first_readable_place(self) -> tuple[Reel, int]:
        failure = None
        for reel in self.reels[:_TRIES]:
            for position in range(0, reel.length, reel.length // _TRIES + 1):
                try:
                    _ = reel.moment_at(position).context.reduced(64).images
                except BadFileError as error:
                    failure = failure or error
                else:
                    return reel, position
        raise VggdError(f"No frame that was tried can be read. {failure}")

    def select(self, reel: Reel, position: int) -> None:
        if (reel, position) != self._place:
            self._place = (reel, position)
            self._moment = None
            self.forget()

    def forget(self) -> None:
        self._scene = None

    @property
    def moment(self) -> Moment:
        if self._moment is None:
            reel, position = self.place
            self._moment = reel.moment_at(position)
        return self._moment

    def scene(self) -> Scene:
        look = self.look
        if self._scene is None or self._scene[0] != look:
            self._scene = None  # Two scenes with detail would be held at once.
            self.reconstructor.network.eval()
            scene = self.reconstructor.scene(self.moment.context, lidar=look.lidar, detail=look.detail, part=look.part)
            self._scene = (look, scene)
        return self._scene[1]

    def camera_of(self, view: View) -> Cameras:
        """In the scene's rig frame."""
        return self.scene().rig.from_world(view.frame.cameras[view.number])

    def is_fit(self) -> bool:
        """Whether the model has learned from this moment."""
        reel, _ = self.place
        time = self.moment.context.time
        trained_on = self.reconstructor.model_config.trained_on or ()
        return any(
            reel.segment.overlaps(own) and (own.first == own.last or own.first <= time <= own.last)
            for own in trained_on
        )

    def describe(self) -> str:
        stages = {"fitted to LiDAR": self.look.lidar and self.moment.context.sweep is not None}
        stages["with detail"] = self.look.detail and self.look.part == "all"
        kind = "" if self.look.part == "all" else f"{self.look.part} "
        count = f"{self.moment.name}: {len(self.scene().gaussians):,} {kind}Gaussians"
        return ", ".join([count, *(name for name, is_on in stages.items() if is_on)])

    def environment(self) -> str:
        """What to put before an ns-* command, so that it shows the same."""
        reel, position = self.place
        variables = {"VGGD_BIN": reel.name_at(position)}
        if not self.look.lidar:
            variables["VGGD_LIDAR"] = "0"
        if not self.look.detail:
            variables["VGGD_DETAIL"] = "0"
        if self.look.part != "all":
            variables["VGGD_GAUSSIANS"] = self.look.part
        return " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
