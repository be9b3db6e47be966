"""nerfstudio's training loop with our step, checkpoints and signals."""

import shlex
import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from nerfstudio.engine.optimizers import Optimizers
from nerfstudio.engine.trainer import Trainer

from vggd_ns.data.loading import TrainingBins
from vggd_ns.plugin.pipeline import VggdPipeline
from vggd_ns.rendering import require_gsplat
from vggd_ns.runs import checkpoints
from vggd_ns.runs.model_folder import FOLDER, ModelCard, load_weights, read_card, save_model
from vggd_ns.support import ranks
from vggd_ns.support.console import progress, say
from vggd_ns.support.errors import VggdError, exit_on_user_error
from vggd_ns.training.learner import Learner

if TYPE_CHECKING:
    from vggd_ns.plugin.config import VggdTrainerConfig


def viewer_command(run: Path) -> str:
    return shlex.join(["ns-viewer", "--load-config", str(run / "config.yml"), "--viewer.websocket-host", "127.0.0.1"])


class VggdTrainer(Trainer):
    config: "VggdTrainerConfig"
    pipeline: VggdPipeline  # pyright: ignore[reportIncompatibleVariableOverride]
    _done = _saved = -1
    """The last step that was taken, and the last that is in this run's folder."""
    _signal = 0

    @exit_on_user_error()
    def setup(self, test_mode: Any = "val") -> None:
        device = torch.device(self.device)
        if device.type == "cuda":
            torch.cuda.set_device(device)
        if ranks.count() > 1:  # Processes that compile gsplat at once delete each other's files.
            if self.local_rank == 0:
                require_gsplat(device)
            ranks.gather(None)
        self.config.pipeline.seed = self.config.machine.seed
        super().setup(test_mode)
        if ranks.own() == 0:
            self._introduce()

    def _introduce(self) -> None:
        dataset, training = self.pipeline.datamanager.dataset, self.config.training
        references = {"lidar": "LiDAR (the paper used Metric3D-v2 labels)", "metric3d": "Metric3D-v2", "none": "none"}
        say(f"Depth reference: {references[dataset.depth_reference]}.")
        if training.total_bins() > training.bins_per_step:
            say(f"A step takes {training.total_bins()} bins, one for each GPU, instead of {training.bins_per_step}.")

    def setup_optimizers(self) -> Optimizers:
        """The learner owns AdamW and its schedule, so nerfstudio gets none."""
        config, pipeline, data = self.config, self.pipeline, self.config.pipeline.datamanager
        loss, seed = config.pipeline.model.loss, config.machine.seed
        self.bins = TrainingBins(pipeline.datamanager.dataset.for_training(), data.augmentation, seed, data.workers)
        lpips = pipeline.lpips if loss.lpips else None
        self.learner = Learner(pipeline.model.network, config.training, loss, config.max_num_iterations, seed, lpips)
        return Optimizers({}, {})

    def _checkpoint_to_resume(self) -> Path | None:
        config = self.config
        if checkpoints.listed(self.checkpoint_dir):
            self._saved = checkpoints.newest_whole(self.checkpoint_dir)
            return checkpoints.path_of(self.checkpoint_dir, self._saved)
        if config.load_dir is None:
            return config.load_checkpoint
        folder = config.load_dir / config.relative_model_dir
        folder = folder if folder.is_dir() else config.load_dir
        return checkpoints.path_of(
            folder, checkpoints.newest_whole(folder) if config.load_step is None else config.load_step
        )

    def _load_checkpoint(self) -> None:
        if (path := self._checkpoint_to_resume()) is not None:
            state = checkpoints.load(path)
            self.pipeline.load_pipeline(state.get("pipeline", {}), state.get("step", 0))
            self.learner.load_state_dict(state["learner"])
            self.bins.bad.update(state["bad_bins"])
            self._done, self._start_step = state["step"], state["step"] + 1
            say(f"Resuming from {path}, after {self._start_step:,} of {self.config.max_num_iterations:,} steps.")
        elif self.config.load_model:
            folder = Path(self.config.load_model)
            load_weights(folder, self.pipeline.model.network, read_card(folder))
            self.pipeline.model.forget_scene()
        if ranks.own() == 0:
            for leftover in (*self.base_dir.glob(".partial-*"), *(self.base_dir / FOLDER).glob(".partial-*")):
                leftover.unlink()

    @exit_on_user_error()
    def train(self) -> None:
        if self._start_step >= self.config.max_num_iterations:
            say(f"The run has already taken its {self.config.max_num_iterations:,} steps.")
            self._saved = -1  # It may have been killed between its last checkpoint and its model folder.
            self.save_checkpoint(self._done)
            return
        steps = range(self._start_step, self.config.max_num_iterations)
        self._bar = progress(steps, "Training", show=self.config.progress_bar and ranks.own() == 0)
        with self._deferring_signals(), closing(self._bar):
            super().train()
        if ranks.own() == 0:
            say(f"Skipped {self.learner.non_finite:,} non-finite steps and {len(self.bins.bad):,} bad bins.")
            say(f"Look at the result with:\n  {viewer_command(self.base_dir)}")

    @contextmanager
    def _deferring_signals(self) -> Iterator[None]:
        def note(number: int, frame: object) -> None:
            if self.training_state == "completed" and self._saved == self._done:
                raise SystemExit(0)  # Only the viewer is still running.
            self._signal = number
            if self.training_state == "paused":
                self.training_state = "training"

        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        earlier = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)

    def _stop_if_asked(self) -> None:
        """All ranks stop at the same step, whichever got the signal."""
        if not (number := max(ranks.gather(self._signal))):
            return
        self.save_checkpoint(self._done)
        if ranks.own() == 0:
            command = shlex.join(
                ["ns-train", str(self.config.method_name), "--load-config", str(self.base_dir / "config.yml")]
            )
            if self.config.machine.num_machines > 1:
                command = f"each machine's own command, with --load-dir {shlex.quote(str(self.checkpoint_dir))}"
            say(f"Stopped and saved after {self._done + 1:,} steps. Resume with:\n  {command}")
        # nerfstudio's launcher reports a worker's non-zero exit with a traceback.
        raise SystemExit(128 + number if ranks.count() == 1 else 0)

    def train_iteration(self, step: int) -> Any:
        self._stop_if_asked()
        next(self._bar)
        draws, last = self.config.training.own_draws, step == self.config.max_num_iterations - 1
        report = self.learner.step(step, self.bins.take(draws(step), () if last else draws(step + 1)))
        self._done = step
        if last:
            next(self._bar, None)
        self.stop_training = self.stop_training or last  # nerfstudio 1.1.5 would count from the resumed step.
        self.pipeline.model.forget_scene()
        logged = {
            "rate": report.rate,
            "gradient_norm": report.gradient_norm,
            "non_finite_steps": self.learner.non_finite,
            "bad_bins": len(self.bins.bad),
        }
        if report.depth_ratio is not None:
            logged["depth_ratio"] = report.depth_ratio
        return sum(report.terms.values()), report.terms, logged

    def save_checkpoint(self, step: int) -> None:
        """Save the last step that was taken: the checkpoint, then the model folder, and only then prune."""
        self.bins.bad.update(*ranks.gather(self.bins.bad))
        network, dataset = self.pipeline.model.network, self.pipeline.datamanager.dataset
        if self._done != self._saved and ranks.own() == 0:
            if not all(value.isfinite().all() for value in network.trained_state().values()):
                raise VggdError(
                    f"The weights are not finite at step {self._done}, and were not saved. Earlier checkpoints are "
                    "untouched. Lower --training.rate."
                )
            state = {"pipeline": self.pipeline.saved_state(), "learner": self.learner.state_dict()}
            checkpoints.save(
                self.checkpoint_dir, self._done, state | {"step": self._done, "bad_bins": sorted(self.bins.bad)}
            )
            card = ModelCard(
                network.config, network.backbone.fingerprint, dataset.size, dataset.aspect, dataset.depth_reference
            )
            save_model(self.base_dir / FOLDER, network, card, self._done)
            if self.config.save_only_latest_checkpoint:
                checkpoints.prune(self.checkpoint_dir, keep=self._done)
        self._saved = self._done
        ranks.gather(None)  # No rank may leave while the first still writes.
