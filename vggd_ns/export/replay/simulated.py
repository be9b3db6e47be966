"""Replaying a drive along another path and with other traffic, in its scene."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from vggd_ns.data.frames import Drive, Frame
from vggd_ns.export.replay.frames import LabelledView
from vggd_ns.export.replay.method import Draw
from vggd_ns.export.replay.plan import Plan, Target
from vggd_ns.export.replay.scenario import Scenario, without_move
from vggd_ns.reconstruction.drive.scene import DriveScene
from vggd_ns.reconstruction.reconstructor import Reconstructor
from vggd_ns.simulation.frame import SimulatedFrame
from vggd_ns.simulation.simulator import Simulator
from vggd_ns.simulation.trajectory import Trajectory
from vggd_ns.support import ranks
from vggd_ns.support.errors import VggdError

_SCENE = "scene.vggd"


@dataclass(frozen=True, eq=False, kw_only=True)
class SimulatedPlan(Plan):
    """Its frames are the simulator's, at the recorded ones' times."""

    simulator: Callable[[str], Simulator]
    trajectory: Trajectory | None

    @property
    def unmoved(self) -> bool:
        return False

    def frame(self, scene: str, number: int) -> Frame:
        recorded = super().frame(scene, number)
        return replace(self.simulator(scene).observe(recorded.time, self.trajectory), key=recorded.key)

    def mask_values(self, scene: str) -> Mapping[str, int] | None:
        return {track: number for number, track in enumerate(self.simulator(scene).scene.actors, 1)}


@dataclass
class Simulated:
    """A `Method`. The ranks share the building of the scenes, and then all their frames."""

    reconstructor: Reconstructor
    plan: Plan
    scenario: Scenario
    _files: dict[str, Path] = field(default_factory=dict)

    def identity(self) -> dict[str, Any]:
        return self.scenario.identity()

    def try_out(self, pool: ThreadPoolExecutor, threads: int, output: Path, resumes: bool) -> None:
        """`check_scenario` has done that."""

    def prepare(self, own_scenes: Sequence[str], folders: Mapping[str, Path]) -> None:
        plan, scenario = self.plan, self.scenario
        self._files = {scene: scenario.saved_scene or folder / _SCENE for scene, folder in folders.items()}
        for scene in own_scenes:
            if not self._files[scene].exists():
                options = {"lidar": plan.settings.lidar, "checkpoints": folders[scene] / "checkpoints"}
                built = self.reconstructor.drive(_part(plan, scene), scenario.steps, **options)
                built.save(self._files[scene], exact=True)
        fields = vars(plan) | {"settings": without_move(plan.settings), "rig": None}
        simulator = lru_cache(2)(partial(self._simulator, plan))
        self.plan = SimulatedPlan(**fields, simulator=simulator, trajectory=scenario.trajectory)

    def _simulator(self, plan: Plan, scene: str) -> Simulator:
        loaded = DriveScene.load(self._files[scene], self.reconstructor.network.device)
        return Simulator(self.scenario.edited(loaded), plan.rig, self.scenario.lidar, photos=_part(plan, scene))

    def own_frames(self) -> Mapping[str, Sequence[int]]:
        """A run of them, so that a rank loads few scenes."""
        frames = [(scene, number) for scene in self.plan.scenes for number in self.plan.numbers(scene)]
        first, end = (len(frames) * rank // ranks.count() for rank in (ranks.rank(), ranks.rank() + 1))
        by_scene = defaultdict(list)
        for scene, number in frames[first:end]:
            by_scene[scene].append(number)
        return by_scene

    def drawer(self, scene: str, pool: ThreadPoolExecutor) -> Callable[[int], Draw]:
        assert isinstance(self.plan, SimulatedPlan)
        self.plan.simulator(scene)  # Loaded once, before the pool's threads ask for it.
        return lambda _: partial(self._views, scene)

    def _views(self, scene: str, frame: Frame) -> Iterator[tuple[Target, LabelledView]]:
        assert isinstance(frame, SimulatedFrame)
        for target in self.plan.targets(scene, frame):
            picture = frame.draw(target.camera, target.shot.timestamp / 1e6, target.lens)
            yield target, LabelledView(picture.rgb, picture.depth, picture.unseen, instances=picture.instances + 1)


def check_scenario(scenario: Scenario, plan: Plan) -> None:
    if scenario.saved_scene is not None and len(plan.scenes) > 1:
        raise VggdError(f"{scenario.saved_scene} is the scene of one drive. Name that with --scene.")
    for scene in plan.scenes:
        scenario.check(_part(plan, scene))


def _part(plan: Plan, scene: str) -> Drive:
    return plan.drive(scene).part(slice(*plan.settings.frame_range))
