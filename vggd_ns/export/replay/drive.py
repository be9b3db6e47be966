"""Replaying the frames of one drive, several at a time.

Each frame is worked out by one thread alone. So reading, computing and writing overlap, and the files do not depend on
how many threads or ranks there are.
"""

import math
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace

import torch

from vggd_ns.data.frames import Drive, Frame
from vggd_ns.export.replay.neighbours import Neighbours
from vggd_ns.export.replay.painting.moments import Company, Moment
from vggd_ns.export.replay.painting.picture import Painting, paint, through_lens
from vggd_ns.export.replay.painting.stereo import matched
from vggd_ns.export.replay.plan import Plan, Target
from vggd_ns.geometry import Cameras, Views
from vggd_ns.reconstruction.capture import from_frame
from vggd_ns.reconstruction.footprints import without_gaps
from vggd_ns.reconstruction.reconstructor import Reconstructor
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


class Replayer:
    def __init__(self, reconstructor: Reconstructor, plan: Plan, drive: Drive, pool: ThreadPoolExecutor) -> None:
        self.reconstructor = reconstructor
        self.plan = plan
        self.drive = drive
        self._pool = pool
        self._moments: dict[int, Future[Moment]] = {}
        helped = plan.settings.neighbours and plan.settings.detail
        self._neighbours = Neighbours(drive.positions, plan.numbers(drive)) if helped else None

    def ask_for(self, number: int) -> tuple[Future[Moment], list[Future[Moment]]]:
        """Queue the reconstructions that a frame needs, and forget those that no later frame will."""
        needed = [number, *(self._neighbours.lenders(number) if self._neighbours else [])]
        self._moments = {other: own for other, own in self._moments.items() if other in needed}
        for other in needed:
            if other not in self._moments:
                self._moments[other] = self._pool.submit(self._reconstruct, other)
        return self._moments[number], [self._moments[other] for other in needed[1:]]

    @torch.no_grad()
    def _reconstruct(self, number: int) -> Moment:
        settings, reconstructor = self.plan.settings, self.reconstructor
        started = time.perf_counter()
        frame = self.drive[number]
        longest = max(max(camera.size) for camera in frame.cameras)
        reduction = min(settings.scale if self.plan.rig is None else 1, _LONGEST_SIDE / longest, 1)
        sizes = [(max(int(reduction * own.height), 2), max(int(reduction * own.width), 2)) for own in frame.cameras]
        size = reconstructor.working_size(frame.cameras)
        capture = from_frame(frame, size, sizes, frame.points if settings.lidar else None)
        views, reconstruction = reconstructor.geometry(capture)
        survey = reconstructor.survey(capture, views, reconstruction)
        if partners := self._partners(number, size):
            survey = matched(survey, capture, partners)
        doublings = 1 if math.prod(sizes[0]) <= 20 * math.prod(size) else 2
        fine = [survey.fine(view, doublings * settings.detail) for view in range(len(sizes))]
        gaussians = None if settings.detail else without_gaps(reconstruction, views).gaussians()
        return Moment(capture.rig, survey, fine, frame.boxes, gaussians, time.perf_counter() - started)

    def _partners(self, number: int, size: tuple[int, int]) -> list[Views]:
        """The photos for stereo, where they can be read."""
        partners = []
        for other in self._neighbours.partners(number) if self._neighbours else []:
            with suppress(BadFileError):
                partners.append(self.drive[other].read(size))
        return partners

    @torch.no_grad()
    def paintings(
        self, frame: Frame, own: Future[Moment], neighbours: Sequence[Future[Moment]]
    ) -> Iterator[tuple[Target, Painting]]:
        """Raises BadFileError if the frame cannot be read. A neighbour that cannot is left out."""
        moment = own.result()
        readable = [other.result() for other in neighbours if not isinstance(other.exception(), BadFileError)]
        company = Company.of(moment, readable)

        def draw(camera: Cameras) -> Painting:
            painting = paint(camera.to(self.reconstructor.network.device), company)
            if moment.gaussians is None:
                return painting
            return replace(painting, rgb=render(moment.gaussians, camera).rgb[0].clamp(0, 1))

        for target in self.plan.targets(self.drive.name, frame):
            yield target, through_lens(draw, moment.rig.from_world(target.camera), target.lens)
