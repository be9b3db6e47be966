"""Two gloo processes. nerfstudio's launcher insists on CUDA, so the test starts its training loop itself."""

import json
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from tests.tiny import train_flags
from vggd_ns.plugin.launch import configure
from vggd_ns.training.learner import Learner


def train(rank, count, config, folder):
    """Three steps, of which the second is spoilt by the step's last bin, whichever rank holds it."""
    from nerfstudio.utils import writer

    writer.EVENT_WRITERS.clear()
    if count > 1:
        torch.set_num_threads(1)
        dist.init_process_group("gloo", init_method=f"file://{folder}/meeting", rank=rank, world_size=count)
    trainer, names = config.setup(local_rank=rank, world_size=count), []
    trainer.setup()

    def step(number, bins):
        names.append([bin.name for bin in bins])
        if number == 1 and rank == count - 1:
            bins[-1].start.images.fill_(torch.nan)
            bins[-1].end.images.fill_(torch.nan)
        return Learner.step(trainer.learner, number, bins)

    trainer.learner.step = step
    trainer.train()
    scores = trainer.pipeline.get_average_eval_image_metrics(step=3)
    torch.save(trainer.pipeline.model.network.trained_state(), folder / f"{count}-{rank}.pt")
    (folder / f"{count}-{rank}.json").write_text(json.dumps([names, scores, trainer.learner.non_finite]))


def test_two_processes_equal_one_with_twice_the_accumulation(street, tiny_dino, tmp_path):
    for count in (1, 2):
        flags = train_flags(street, tiny_dino, tmp_path / str(count), 3, "--training.bins-per-step", 3 - count)
        config = configure({"method": "vggd-lite"}, Path("ranks"), [*flags, "--pipeline.datamanager.data", str(street)])
        config.set_timestamp()
        config.save_config()
        if count == 1:
            train(0, 1, config, tmp_path)
        else:
            torch.multiprocessing.spawn(train, (2, config, tmp_path), nprocs=2)

    alone, first, second = (torch.load(tmp_path / f"{name}.pt") for name in ("1-0", "2-0", "2-1"))
    assert all(first[name].equal(second[name]) for name in first)
    # Adam magnifies the rounding of gradients that are nearly zero, so a few weights may differ more.
    differences = torch.cat([(alone[name] - first[name]).abs().flatten() for name in first])
    assert differences.mean() < 1e-6 and (differences > 1e-5).float().mean() < 0.01

    alone, first, second = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("1-0", "2-0", "2-1"))
    assert alone[0] == [a + b for a, b in zip(first[0], second[0])] and first[0] != second[0]
    assert first[1] == second[1] == pytest.approx(alone[1], abs=2e-3)
    assert alone[2] == first[2] == second[2] == 1
    assert len([*(tmp_path / "2").rglob("*.ckpt")]) == len([*(tmp_path / "2").rglob("events.*")]) == 1
