"""Our bins, as the per-view datasets that nerfstudio's viewer and renderer expect."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import torch
from nerfstudio.cameras.cameras import Cameras as HostCameras
from nerfstudio.data.datamanagers.base_datamanager import DataManager
from nerfstudio.data.datamanagers.full_images_datamanager import FullImageDatamanagerConfig
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.datasets.base_dataset import InputDataset
from nerfstudio.data.scene_box import SceneBox
from tyro.conf import Suppress

from vggd_ns.data.config import AugmentationConfig, DataConfig
from vggd_ns.data.dataset import Dataset, SplitName
from vggd_ns.geometry import Cameras
from vggd_ns.geometry.paths import OPENGL_FLIP
from vggd_ns.plugin.viewer.sequences import SPLITS
from vggd_ns.support.errors import exit_on_user_error
from vggd_ns.support.files import safe_name

UNIT_BOX = SceneBox(torch.tensor([[-1.0] * 3, [1.0] * 3]))
"""nerfstudio asks for one, and nothing of ours reads it."""


@dataclass
class VggdDataManagerConfig(DataConfig, FullImageDatamanagerConfig):
    _target: type = field(default_factory=lambda: VggdDataManager)
    augmentation: AugmentationConfig = field(default_factory=AugmentationConfig)

    # `ns-render dataset` insists on nerfstudio's base class, none of whose settings apply.
    dataparser: Suppress[Any] = None
    masks_on_gpu: Suppress[bool] = False
    images_on_gpu: Suppress[bool] = False
    camera_res_scale_factor: Suppress[float] = 1.0
    eval_num_images_to_sample_from: Suppress[int] = -1
    eval_num_times_to_repeat_images: Suppress[int] = -1
    eval_image_indices: Suppress[Any] = None
    cache_images: Suppress[Any] = "cpu"
    cache_images_type: Suppress[Any] = "float32"
    max_thread_workers: Suppress[int | None] = None
    train_cameras_sampling_strategy: Suppress[Any] = "random"
    train_cameras_sampling_seed: Suppress[int] = 0
    fps_reset_every: Suppress[int] = 100


class TargetViews(InputDataset):
    """The target views of some bins, each in its bin's rig frame. Nothing is read until it is asked for."""

    def __init__(self, dataset: Dataset, split: SplitName, numbers: range) -> None:
        self._bins = dataset.for_viewing(split)
        self._split = split
        self._numbers = numbers
        self._views = dataset.view_names()
        self._load = lru_cache(maxsize=1)(self._bins.load)
        self.scene_box = UNIT_BOX
        self.metadata = {}

    def __len__(self) -> int:
        return len(self._numbers) * len(self._views)

    @cached_property
    @exit_on_user_error()
    def cameras(self) -> HostCameras:  # pyright: ignore[reportIncompatibleVariableOverride]
        ours = Cameras.cat([self._bins.cameras(number) for number in self._numbers])
        numbers = torch.tensor(self._numbers).repeat_interleave(len(self._views))[:, None]
        fx, fy = ours.focal.float().unbind(1)
        cx, cy = ours.principal_point.float().unbind(1)
        metadata = {"bin": numbers, "split": torch.full_like(numbers, SPLITS.index(self._split))}
        poses = (ours.camera_to_world @ OPENGL_FLIP)[:, :3].float()
        return HostCameras(poses, fx, fy, cx, cy, ours.width, ours.height, metadata=metadata)

    @cached_property
    def _dataparser_outputs(self) -> DataparserOutputs:  # pyright: ignore[reportIncompatibleVariableOverride]
        names = (safe_name(self._bins.split.bin_names[number]) for number in self._numbers)
        files = [Path(name, f"{safe_name(view)}.png") for name in names for view in self._views]
        return DataparserOutputs(files, self.cameras, scene_box=self.scene_box)

    @exit_on_user_error()
    def get_data(self, image_idx: int, image_type: str = "float32") -> dict[str, Any]:
        position, view = divmod(image_idx, len(self._views))
        return {
            "image_idx": image_idx,
            "image": self._load(self._numbers[position]).target.images[view].permute(1, 2, 0),
        }


class VggdDataManager(DataManager):
    train_dataset: TargetViews  # pyright: ignore[reportIncompatibleVariableOverride]

    def __init__(
        self,
        config: VggdDataManagerConfig,
        device: torch.device,
        test_mode: str = "val",
        run_folder: Path = Path(),
        **_: Any,
    ) -> None:
        self.config = config
        self.device = device
        self.test_mode = test_mode
        self.world_size = 1
        self._run_folder = run_folder
        self.dataset = dataset = Dataset(config)
        counts = {name: len(dataset.splits[name].bin_names) for name in SPLITS}
        self._shown: SplitName = "train" if counts["train"] else "val"
        self.train_dataset = TargetViews(dataset, self._shown, range(counts[self._shown]))  # With no bins, it says why.
        self.eval_dataset = TargetViews(dataset, "val", range(counts["val"])) if counts["val"] else None
        super().__init__()

    def setup_train(self) -> None:
        """Narrow the views to one bin's, since the viewer loads them all. `ns-render dataset` skips this."""
        number = self.dataset.for_viewing(self._shown).first_readable()
        self.train_dataset = TargetViews(self.dataset, self._shown, range(number, number + 1))

    def setup_eval(self) -> None:
        """The pipeline reads val bins itself."""

    @property
    def train_dataparser_outputs(self) -> DataparserOutputs:
        return self.train_dataset._dataparser_outputs

    def get_train_rays_per_batch(self) -> int:
        """The pixels of one bin's targets."""
        height, width = self.dataset.size
        return len(self.dataset.view_names()) * height * width

    def get_datapath(self) -> Path:
        """Where the viewer keeps camera paths. A dataset is never written to."""
        return self._run_folder
