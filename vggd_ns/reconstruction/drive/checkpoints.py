"""One stretch's checkpoints: exact scene files, named by the job's digest and the steps taken."""

from dataclasses import dataclass
from pathlib import Path

from vggd_ns.reconstruction.drive.actor import Actor
from vggd_ns.reconstruction.drive.recording import Recording
from vggd_ns.reconstruction.drive.scene import DriveScene
from vggd_ns.reconstruction.drive.stretch import Stretch


@dataclass(frozen=True, eq=False)
class Checkpoints:
    folder: Path | None
    """None stores nothing."""
    key: str
    recording: Recording

    def finished(self) -> DriveScene | None:
        return next(map(DriveScene.load, self._files("finished")), None)

    def latest(self) -> tuple[int, DriveScene] | None:
        paths = self._files("step-*")
        return (int(paths[-1].stem.rsplit("-", 1)[1]), DriveScene.load(paths[-1])) if paths else None

    def save(self, steps: int, stretch: Stretch, actors: dict[str, Actor]) -> None:
        self._replace(f"step-{steps:09d}", stretch, actors)

    def finish(self, stretch: Stretch, actors: dict[str, Actor]) -> DriveScene:
        return self._replace("finished", stretch, actors)

    def _files(self, pattern: str) -> list[Path]:
        return [] if self.folder is None else sorted(self.folder.glob(f"{self.key}-{pattern}.vggd"))

    def _replace(self, name: str, stretch: Stretch, actors: dict[str, Actor]) -> DriveScene:
        scene, older = DriveScene((stretch,), actors, self.recording), self._files("step-*")
        if self.folder is not None:
            scene.save(self.folder / f"{self.key}-{name}.vggd", exact=True)
        for path in older:
            path.unlink()
        return scene
