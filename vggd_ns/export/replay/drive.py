"""Replaying the frames of one drive, several at a time.

Each frame is worked out by one thread alone. So reading, computing and writing overlap, and the files do not depend on
how many threads or ranks there are.
"""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

import torch

from vggd_ns.data.frames import Frame
from vggd_ns.export.replay.method import Draw
from vggd_ns.export.replay.plan import Plan, Target
from vggd_ns.geometry import Cameras, Gaussians, Views
from vggd_ns.reconstruction.frame.network_gaussians import network_gaussians
from vggd_ns.reconstruction.ibr.lenses import through_lens
from vggd_ns.reconstruction.ibr.renderer import NovelView
from vggd_ns.reconstruction.ibr.sources import SourceViews
from vggd_ns.reconstruction.inputs import FrameInputs
from vggd_ns.reconstruction.neighbours import Neighbours
from vggd_ns.reconstruction.reconstructor import Reconstructor
from vggd_ns.reconstruction.rgbd import RgbdFrame
from vggd_ns.rendering import render
from vggd_ns.support.errors import BadFileError

_MOST_THREADS = 6
"""Each holds a frame's pictures, so more would cost memory and gain little."""
_LONGEST_SIDE = 4096
"""Larger photos are reduced to this."""


@contextmanager
def frame_threads() -> Iterator[tuple[ThreadPoolExecutor, int]]:
    """A pool whose threads each use one core, and their number."""
    cores = torch.get_num_threads()
    count = min(cores, _MOST_THREADS)
    pool = ThreadPoolExecutor(count, initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield pool, count
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)


@dataclass(frozen=True, eq=False)
class Reconstructed:
    frame: RgbdFrame
    gaussians: Gaussians | None
    """The network's own, where they are to be drawn in place of the photos."""
    seconds: float
    """What it took."""


class Replayer:
    def __init__(self, reconstructor: Reconstructor, plan: Plan, scene: str, pool: ThreadPoolExecutor) -> None:
        self.reconstructor = reconstructor
        self.plan = plan
        self.drive = drive = plan.drive(scene)
        self._pool = pool
        self._frames: dict[int, Future[Reconstructed]] = {}
        usable = drive.keys if plan.settings.key_frames else range(len(drive))
        self._neighbours = Neighbours(drive.positions, drive.times / 1e6, usable, reconstructor.config.neighbours)

    def prepare(self, number: int) -> Draw:
        """Call in the frames' order. What it returns is called in one of the pool's threads."""
        current, neighbours = self.ask_for(number)
        return partial(self.novel_views, current=current, neighbours=neighbours)

    def ask_for(self, number: int) -> tuple[Future[Reconstructed], list[Future[Reconstructed]]]:
        """Queue the reconstructions that a frame needs, and forget those that no later frame will."""
        settings = self.plan.settings
        needed = [number, *(self._neighbours.temporal(number) if settings.neighbours and settings.detail else [])]
        # A neighbour that the car is just passing is needed again by the next frame.
        self._frames = {other: future for other, future in self._frames.items() if other >= min(needed)}
        for other in needed:
            if other not in self._frames:
                self._frames[other] = self._pool.submit(self._reconstruct, other)
        found = [self._frames[other] for other in needed]
        if not self._neighbours.is_keyframe(number):
            del self._frames[number]
        return found[0], found[1:]

    @torch.no_grad()
    def _reconstruct(self, number: int) -> Reconstructed:
        settings, reconstructor = self.plan.settings, self.reconstructor
        started = time.perf_counter()
        frame = self.drive[number]
        longest = max(max(camera.size) for camera in frame.cameras)
        zoom = min(settings.scale if self.plan.rig is None else 1, _LONGEST_SIDE / longest, 1)
        sizes = [(max(int(zoom * camera.height), 2), max(int(zoom * camera.width), 2)) for camera in frame.cameras]
        size = reconstructor.working_size(frame.cameras)
        inputs = FrameInputs.of_frame(frame, size, sizes if settings.detail else (), settings.lidar)
        inputs = replace(inputs, stereo_neighbours=self._stereo_neighbours(number, size))
        predicted = reconstructor.predict(inputs, depth_only=settings.detail)
        rgbd = replace(reconstructor.rgbd(inputs, predicted), boxes=frame.boxes)
        if settings.detail and not self.plan.unmoved:
            rgbd = reconstructor.config.renderer.vehicles(rgbd, self._shift(frame))
        gaussians = None if settings.detail else network_gaussians(inputs, predicted, rgbd)
        return Reconstructed(rgbd, gaussians, time.perf_counter() - started)

    def _shift(self, frame: Frame) -> float:
        """The furthest that a new camera is from the recorded one whose time it has."""
        targets = self.plan.targets(self.drive.name, frame)
        return max(float((target.camera.positions - target.shot.camera.positions).norm()) for target in targets)

    def _stereo_neighbours(self, number: int, size: tuple[int, int]) -> list[Views]:
        """Those that can be read."""
        found = []
        for other in self._neighbours.stereo(number) if self.plan.settings.neighbours else []:
            with suppress(BadFileError):
                found.append(self.drive[other].read(size))
        return found

    @torch.no_grad()
    def novel_views(
        self, frame: Frame, current: Future[Reconstructed], neighbours: Sequence[Future[Reconstructed]]
    ) -> Iterator[tuple[Target, NovelView]]:
        """Raises BadFileError if the frame cannot be read. A neighbour that cannot is left out."""
        config, rgbd, gaussians = self.reconstructor.config, current.result().frame, current.result().gaussians
        readable = [other.result().frame for other in neighbours if not isinstance(other.exception(), BadFileError)]
        sources = SourceViews.of(rgbd, readable, config.renderer.motion, config.depth.exposure)

        def draw(camera: Cameras, whole: Cameras) -> NovelView:
            if gaussians is None:
                return config.renderer(camera, sources, exposed_like=whole)
            disparity = config.renderer.fusion(camera, sources.frames, config.renderer.tolerance)
            depth = torch.where(disparity > 0, 1 / disparity, 0)
            return NovelView(render(gaussians, camera).rgb[0].clamp(0, 1), depth, disparity == 0)

        for target in self.plan.targets(self.drive.name, frame):
            camera = rgbd.rig.from_world(target.camera)
            yield target, through_lens(partial(draw, whole=camera), camera, target.lens, config.skyline)
