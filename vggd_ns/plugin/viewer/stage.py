"""What the viewer, ns-render and ns-export look at."""

import os

import torch

from vggd_ns.data.dataset import Dataset, SplitName
from vggd_ns.geometry import Gaussians, Reconstruction
from vggd_ns.geometry.gaussians import Part
from vggd_ns.network import Vggd
from vggd_ns.plugin.datamanager import SPLITS
from vggd_ns.support.errors import VggdError, suggest


def _first_place(dataset: Dataset) -> tuple[SplitName, int]:
    """The bin that VGGD_BIN names, or else the first of val."""
    wanted = os.environ.get("VGGD_BIN")
    for split in SPLITS:
        names = dataset.splits[split].bin_names
        if names and not wanted:
            return split, dataset.for_viewing(split).first_readable()
        if wanted in names:
            return split, names.index(wanted)
    known = [name for split in dataset.splits.values() for name in split.bin_names]
    raise VggdError(f"VGGD_BIN names the bin {wanted!r}, which the data lacks. {suggest(str(wanted), known)}")


class Stage:
    """The bin on show, and its Gaussians until the bin or the weights change."""

    def __init__(self, network: Vggd, dataset: Dataset) -> None:
        self.network, self.dataset = network, dataset
        self.part: Part = "all"
        self._scene: Reconstruction | None = None
        self._shown: dict[Part, Gaussians] = {}
        self.place: tuple[SplitName, int] = _first_place(dataset)
        self.bin = dataset.for_viewing(self.place[0]).load(self.place[1])

    def select(self, split: SplitName, number: int) -> None:
        if (split, number) != self.place:
            self.bin = self.dataset.for_viewing(split).load(number)
            self.place = (split, number)
            self.forget()

    def forget(self) -> None:
        self._scene, self._shown = None, {}

    @torch.no_grad()
    def gaussians(self) -> Gaussians:
        self._scene = scene = self._scene or self.network.eval()(self.bin.context.to(self.network.device))
        if self.part not in self._shown:
            gaussians = scene.gaussians(self.part)
            self._shown[self.part] = gaussians[gaussians.can_show()]
        return self._shown[self.part]
