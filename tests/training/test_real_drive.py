from statistics import fmean

import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio

from tests.tiny import ns_eval, ns_train, open_data, tiny_recipe, weights_of
from vggd_ns import render
from vggd_ns.network import Vggd
from vggd_ns.support.devices import default_device_type


def mean_psnr(pictures, views):
    pairs = zip(views.images, pictures.clamp(0, 1), views.valid())
    return fmean(
        peak_signal_noise_ratio(a[:, valid].numpy(), b[:, valid].numpy(), data_range=1) for a, b, valid in pairs
    )


def test_the_papers_method_trains_and_scores_on_a_real_surround_drive(real_data, tiny_vggt, tmp_path):
    """On a GPU, if there is one. The backbone is seeded, so novel views are poor, but two steps must improve them."""
    flags = ("--machine.device-type", default_device_type(), "--training.bins-per-step", 1, "--machine.seed", 0)
    run = ns_train(real_data / "pandaset", tiny_vggt, tmp_path, 2, *flags)
    results = ns_eval(run, tmp_path / "scores.json")

    untrained = Vggd.build(tiny_recipe(tiny_vggt).network, torch.device("cpu")).eval()
    first, trained = untrained.trained_state(), weights_of(run)
    steps = {name: float((trained[name] - first[name]).abs().max()) for name in first}
    for part in ("neck.geometry", "neck.appearance", "pixel_head", "volume_head"):  # Adam moves by its learning rate.
        assert max(step for name, step in steps.items() if name.startswith(part)) == pytest.approx(1e-4, rel=0.1)

    scored = open_data(real_data / "pandaset").for_scoring()
    bins = [scored.load(number) for number in range(len(scored))]
    copied = fmean(mean_psnr(bin.context.images.repeat(2, 1, 1, 1), bin.novel) for bin in bins)
    before = fmean(
        mean_psnr(render(untrained.infer(bin.context).gaussians(), bin.novel.cameras).rgb, bin.novel) for bin in bins
    )
    assert results["bins"] == len(bins) > 0 and results["bins_skipped"] == 0
    assert results["psnr_novel_copy"] == pytest.approx(copied, abs=0.01)
    assert results["psnr_input"] > 25 and before + 0.1 < results["psnr_novel"] < before + 1
