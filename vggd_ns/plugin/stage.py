"""What the viewer, ns-render and ns-export look at."""

import os

import torch

from vggd_ns.data.dataset import Dataset, SplitName
from vggd_ns.errors import VggdError, suggest
from vggd_ns.geometry import Gaussians, Reconstruction
from vggd_ns.geometry.gaussians import Part
from vggd_ns.network import Vggd
from vggd_ns.plugin.datamanager import SPLITS


class Stage:
    """The bin on show, and its Gaussians until the bin or the weights change."""

    def __init__(self, network: Vggd, dataset: Dataset) -> None:
        self.network, self.dataset = network, dataset
        self.part: Part = "all"
        self._scene: Reconstruction | None = None
        self._shown: dict[Part, Gaussians] = {}
        split = next(name for name in SPLITS if dataset.splits[name].bin_names)
        places = {own: (name, n) for name in SPLITS[::-1] for n, own in enumerate(dataset.splits[name].bin_names)}
        if (wanted := os.environ.get("VGGD_BIN")) and wanted not in places:
            raise VggdError(f"VGGD_BIN names the bin {wanted!r}, which the data lacks. {suggest(wanted, places)}")
        self.place: tuple[SplitName, int] = (
            places[wanted] if wanted else (split, dataset.for_viewing(split).first_readable())
        )  # pyright: ignore
        self.bin = dataset.for_viewing(self.place[0]).load(self.place[1])

    def select(self, split: SplitName, number: int) -> None:
        if (split, number) != self.place:
            self.bin, self.place = self.dataset.for_viewing(split).load(number), (split, number)
            self.forget()

    def forget(self) -> None:
        self._scene, self._shown = None, {}

    @torch.no_grad()
    def gaussians(self) -> Gaussians:
        if self._scene is None:
            self._scene = self.network.eval()(self.bin.context.to(self.network.device))
        if self.part not in self._shown:
            gaussians = self._scene.gaussians(self.part)
            self._shown[self.part] = gaussians[gaussians.can_show()]
        return self._shown[self.part]
