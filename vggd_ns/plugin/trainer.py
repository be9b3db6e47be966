"""nerfstudio's training loop with our step, checkpoints and signals."""

import shlex
import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from nerfstudio.engine.callbacks import TrainingCallback, TrainingCallbackLocation
from nerfstudio.engine.optimizers import Optimizers
from nerfstudio.engine.trainer import Trainer, TrainerConfig
from nerfstudio.utils import writer
from tyro.conf import Suppress

from vggd_ns.data.loading import TrainingBins
from vggd_ns.evaluation.watch import default_interval
from vggd_ns.plugin.pipeline import VggdPipeline, VggdPipelineConfig
from vggd_ns.runs import checkpoints, claims, migrations
from vggd_ns.runs.model_folder import FOLDER, find_model, save_model
from vggd_ns.support import ranks
from vggd_ns.support.console import progress, say
from vggd_ns.support.errors import VggdError, exit_on_user_error
from vggd_ns.training.learner import Learner, TrainingConfig


@dataclass
class TrainerSettings(TrainerConfig):
    _target: type = field(default_factory=lambda: VggdTrainer)
    pipeline: VggdPipelineConfig = field(default_factory=VggdPipelineConfig)  # pyright: ignore[reportIncompatibleVariableOverride]
    training: TrainingConfig = field(default_factory=TrainingConfig)
    load_model: str | None = None
    """Fine-tune: start a new schedule from this run, model folder or hub id, or from `bundled`."""
    trust_code: bool = False
    """Let --load-model and --load-dir import a backbone, head or loss term that the earlier work names."""
    steps_per_eval_all_images: int | None = None  # pyright: ignore[reportIncompatibleVariableOverride]
    """Steps between scorings of the watched val bins, beside those at the start and the end. By default a quarter of
    the run, and at most 1,000."""
    steps_per_eval_image: int | None = None  # pyright: ignore[reportIncompatibleVariableOverride]
    """Steps between pictures of a val bin. By default each scoring has one."""
    progress_bar: bool = False
    """Show a progress bar. Best with --logging.local-writer.enable False."""

    format: Suppress[int] = migrations.SETTINGS.version
    run_folder: Suppress[Path | None] = None
    """Where a loaded config.yml was found."""
    # nerfstudio's settings that `training` and the network's own precision replace.
    optimizers: Suppress[dict[str, Any]] = field(default_factory=dict)
    gradient_accumulation_steps: Suppress[dict[str, int]] = field(default_factory=dict)
    mixed_precision: Suppress[bool] = False
    use_grad_scaler: Suppress[bool] = False
    log_gradients: Suppress[bool] = False
    load_scheduler: Suppress[bool] = True
    steps_per_eval_batch: Suppress[int] = 0
    prompt: Suppress[str | None] = None

    def get_base_dir(self) -> Path:
        return self.run_folder or super().get_base_dir()


def viewer_command(run: Path) -> str:
    return shlex.join(["ns-viewer", "--load-config", str(run / "config.yml")])


class VggdTrainer(Trainer):
    config: TrainerSettings
    pipeline: VggdPipeline  # pyright: ignore[reportIncompatibleVariableOverride]
    _done = -1
    """The last step that was taken."""
    _saved = -1
    """The last step that is in this run's folder."""
    _signal = 0
    _first_scores: dict[str, float] | None = None
    """Of the watched bins, before the run's first step."""
    _last_scores: dict[str, float] | None = None

    @exit_on_user_error()
    def setup(self, test_mode: Any = "val") -> None:
        try:
            if self.device.startswith("cuda"):
                torch.cuda.set_device(self.device)
            self.config.pipeline.seed = self.config.machine.seed
            super().setup(test_mode)
        except BaseException:
            claims.release(self.base_dir)
            raise
        self.callbacks.append(TrainingCallback([TrainingCallbackLocation.AFTER_TRAIN], self._conclude))
        if ranks.rank() == 0:
            self._introduce()

    def _introduce(self) -> None:
        dataset, training = self.pipeline.datamanager.dataset, self.config.training
        references = {"lidar": "LiDAR (the paper used Metric3D-v2 labels)", "metric3d": "Metric3D-v2"}
        say(f"Depth reference: {references.get(dataset.depth_reference, dataset.depth_reference)}.")
        if training.total_bins() > training.bins_per_step:
            say(f"A step takes {training.total_bins()} bins, one for each GPU, instead of {training.bins_per_step}.")

    def setup_optimizers(self) -> Optimizers:
        """The learner owns AdamW and its schedule, so nerfstudio gets none."""
        config = self.config
        pipeline = self.pipeline
        data = config.pipeline.datamanager
        loss = config.pipeline.model.loss
        seed = config.machine.seed
        bins = pipeline.datamanager.dataset.for_training()
        self.bins = TrainingBins(bins, data.augmentation, seed, data.workers, pipeline.device)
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
        if not folder.is_dir():
            folder = config.load_dir
        step = checkpoints.newest_whole(folder) if config.load_step is None else config.load_step
        return checkpoints.path_of(folder, step)

    def _load_checkpoint(self) -> None:
        if (path := self._checkpoint_to_resume()) is not None:
            state = checkpoints.load(path)
            self.pipeline.load_pipeline(state.get("pipeline", {}), state.get("step", 0))
            self.learner.load_state_dict(state["learner"])
            self.bins.bad.update(state["bad_bins"])
            self._first_scores = state.get("first_scores")
            self._done = state["step"]
            self._start_step = self._done + 1
            say(f"Resuming from {path}, after {self._start_step:,} of {self.config.max_num_iterations:,} steps.")
        elif self.config.load_model:
            self.pipeline.start_from(find_model(self.config.load_model))
        self.pipeline.note_training_scenes()
        if ranks.rank() == 0:
            for leftover in (*self.base_dir.glob(".partial-*"), *(self.base_dir / FOLDER).glob(".partial-*")):
                leftover.unlink()

    @exit_on_user_error()
    def train(self) -> None:
        try:
            if self._start_step < self.config.max_num_iterations:
                self._take_steps()
            else:
                say(
                    f"The run has already taken {self._start_step:,} steps. "
                    "To go on, pass a greater --max-num-iterations."
                )
                self._saved = -1  # It may have been killed between its last checkpoint and its model folder.
                self.save_checkpoint(self._done)
        finally:
            claims.release(self.base_dir)

    def _take_steps(self) -> None:
        steps = range(self._start_step, self.config.max_num_iterations)
        self._bar = progress(steps, "Training", show=self.config.progress_bar and ranks.rank() == 0)
        with self._deferring_signals(), closing(self._bar):
            if self._start_step == 0 and self.pipeline.datamanager.eval_dataset:
                with self.train_lock:
                    self._first_scores = self._log_scores(0)
                    self._log_picture(0)
            super().train()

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
        if ranks.rank() == 0:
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
        draws = self.config.training.own_draws
        last = step == self.config.max_num_iterations - 1
        report = self.learner.step(step, self.bins.take(draws(step), () if last else draws(step + 1)))
        self._done = step
        if last:
            next(self._bar, None)
        self.stop_training = self.stop_training or last  # nerfstudio 1.1.5 would count from the resumed step.
        self.pipeline.model.forget_scene()
        logged = {
            "learning_rate": report.learning_rate,
            "gradient_norm": report.gradient_norm,
            "non_finite_steps": self.learner.non_finite,
            "bad_bins": len(self.bins.bad),
        }
        if report.depth_ratio is not None:
            logged["depth_ratio"] = report.depth_ratio
        return sum(report.terms.values()), report.terms, logged

    def eval_iteration(self, step: int) -> None:
        config, taken = self.config, step + 1
        last = taken == config.max_num_iterations
        if last:
            self.save_checkpoint(step)  # Nothing that scoring meets can then lose the run.
        scoring = config.steps_per_eval_all_images
        if scoring is None:
            scoring = default_interval(config.max_num_iterations)
        drawing = scoring if config.steps_per_eval_image is None else config.steps_per_eval_image
        if last or (scoring and taken % scoring == 0):
            self._last_scores = self._log_scores(taken)
        if last or (drawing and taken % drawing == 0):
            self._log_picture(taken)

    def _log_scores(self, taken: int) -> dict[str, float] | None:
        scores = self.pipeline.get_average_eval_image_metrics(step=taken)
        if not scores["bins"]:
            return None
        mark = " (training set)" if self.pipeline.watch.on_training_set else ""
        writer.put_dict(f"Eval Images Metrics Dict (all images){mark}", scores, taken)
        return scores

    def _log_picture(self, taken: int) -> None:
        if ranks.rank() == 0:
            _, pictures = self.pipeline.get_eval_image_metrics_and_images(taken)
            for name, picture in pictures.items():
                writer.put_image(f"Eval Images/{name}", picture, taken)

    def _conclude(self, step: int) -> None:
        """Before nerfstudio, which may keep the viewer open for ever."""
        claims.release(self.base_dir)
        self.pipeline.model.panel.end_training()
        if ranks.rank() != 0:
            return
        say(f"Skipped {self.learner.non_finite:,} non-finite steps and {len(self.bins.bad):,} bad bins.")
        if not self.config.progress_bar:  # The demo, which shows one, moves its run and then says this itself.
            say(f"Look at the result with:\n  {viewer_command(self.base_dir)}")
        if self._last_scores is not None:
            say(self.pipeline.watch.verdict(self._first_scores, self._last_scores))

    def save_checkpoint(self, step: int) -> None:
        """Save the last step that was taken: the checkpoint, then the model folder, and only then prune."""
        self.bins.bad.update(*ranks.gather(self.bins.bad))
        network = self.pipeline.model.network
        if self._done != self._saved and ranks.rank() == 0:
            if not all(value.isfinite().all() for value in network.trained_state().values()):
                raise VggdError(
                    f"The weights are not finite at step {self._done}, and were not saved. Earlier checkpoints are "
                    "untouched. Lower --training.rate."
                )
            state = {
                "pipeline": self.pipeline.saved_state(),
                "learner": self.learner.state_dict(),
                "step": self._done,
                "bad_bins": sorted(self.bins.bad),
                "first_scores": self._first_scores,
            }
            checkpoints.save(self.checkpoint_dir, self._done, state)
            save_model(self.base_dir / FOLDER, network, self.pipeline.reconstructor.model_config, self._done)
            if self.config.save_only_latest_checkpoint:
                checkpoints.prune(self.checkpoint_dir, keep=self._done)
        self._saved = self._done
        ranks.gather(None)  # No rank may leave while the first still writes.
