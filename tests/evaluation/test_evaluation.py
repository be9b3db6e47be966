import csv
import shutil

import numpy as np
import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from tests.tiny import SIZE, open_data
from vggd_ns import Reconstructor, VggdError
from vggd_ns.data.labels.store import LabelStore
from vggd_ns.evaluation.benchmark import Benchmark, Request
from vggd_ns.evaluation.scoring import predict, score
from vggd_ns.metrics import scores as metrics
from vggd_ns.rendering import Render
from vggd_ns.synthetic import Street


@pytest.mark.parametrize("seed", range(4))
def test_psnr_and_ssim_equal_scikit_images(seed):
    torch.manual_seed(seed)
    truth = torch.nn.functional.interpolate(torch.rand(2, 3, 5, 6), (16 + 9 * seed, 40), mode="bicubic").clamp(0, 1)
    images, masks = (truth + 0.02 * 2**seed * torch.randn_like(truth)).clamp(0, 1), truth[:, 0] >= 0
    for a, b, psnr, ssim in zip(
        images.numpy(), truth.numpy(), metrics.psnr(images, truth, masks), metrics.ssim(images, truth, masks)
    ):
        assert psnr == pytest.approx(peak_signal_noise_ratio(b, a, data_range=1), abs=1e-4)
        assert ssim == pytest.approx(
            structural_similarity(a, b, win_size=11, gaussian_weights=True, channel_axis=0, data_range=1), abs=1e-5
        )


def test_depth_is_scored_without_alignment_on_near_unmasked_returns():
    depth, lidar = torch.tensor([[[11.0, 30, 5, 5, 5]]]), torch.tensor([[[10.0, 20, 0, 90, 50]]])
    masks = torch.tensor([[[True, True, True, True, False]]])
    assert metrics.depth_errors(depth, lidar, masks) == pytest.approx((0.3, 0.5))
    assert metrics.depth_errors(depth, 0 * lidar, masks) is None
    assert not metrics.relative_depth(torch.zeros(1, 4, 4)).any()


def test_pcc_equals_the_documented_formula_and_is_sensible_on_exact_disparity(demo, demo_run, tmp_path):
    network, size = Reconstructor.load(demo_run).network, (48, 88)
    drives = open_data(demo / "street").source
    store, street = LabelStore.of("disparity", drives.root, tmp_path), Street(int(drives.val.scenes[0].split("-")[1]))
    store.begin("ray casting", "exact", size)
    for shot in (shot for number in drives.scenes[drives.val.scenes[0]] for shot in drives.frame(number).shots):
        store.write(shot, 100 / street.see(shot.camera.resized(*size))[1])
    dataset = open_data(demo / "street", size, labels=tmp_path)
    results = Benchmark(Reconstructor.load(demo_run), dataset, tmp_path, 0).run()

    bins, pairs = dataset.for_scoring(), []
    for bin in map(bins.load, range(len(bins))):
        references = []
        for s in bin.target.disparity.double().numpy():
            d = 1 / np.maximum(s, s.max() / min(s.max() / (s.min() + 0.001), 50))
            references.append((d - d.min()) / (d.max() - d.min()))
        pairs.append([predict(network, bin).depth.numpy().ravel(), np.ravel(references)])
    assert len(pairs) > 4
    expected = np.mean([np.corrcoef(np.hstack(pairs[first : first + 4]))[0, 1] for first in range(0, len(pairs), 4)])
    assert results["pcc"] == pytest.approx(expected, abs=1e-5)
    assert results["pcc"] > 0.45  # Exact depth scores about 0.7: the reference has no common scale across views.
    assert results["bins_with_disparity"] == len(bins) and "ray casting" in results["measured"]["pcc_reference"]


@pytest.fixture
def model(tiny_run):
    return Reconstructor.load(tiny_run)


def test_a_stopped_evaluation_goes_on_and_never_mixes(model, street, tmp_path):
    def benchmark(size=SIZE):
        return Benchmark(model, open_data(street, size), tmp_path, 3)

    whole, stopped = benchmark().run(), benchmark()
    everything = stopped.remaining()
    stopped.score(everything[:2])
    with next(stopped.folder.glob("progress-*")).open("a") as journal:
        journal.write('[2, {"psnr": 9')
    assert benchmark().remaining() == everything[2:]
    assert benchmark(size=(16, 24)).remaining() == everything
    assert benchmark().run() == whole and "pcc" not in whole

    stopped.score(everything[:2])
    model.network.pixel_head.output.bias.data += 1e-3
    assert benchmark().remaining() == everything


def test_a_stopped_evaluation_scores_again_a_bin_whose_photo_has_changed(model, own_street, tmp_path):
    dataset = open_data(own_street)
    Benchmark(model, dataset, tmp_path, 3).score([0, 4])
    photo, other = (dataset.source.val.frames_of(0)[0].shots[view].path for view in (0, 1))
    photo.write_bytes(other.read_bytes())
    assert Benchmark(model, open_data(own_street), tmp_path, 3).remaining() == [0, 1, 2, 3]


def test_a_stopped_evaluation_resumes_its_own_pictures_and_takes_no_others(model, street, tmp_path):
    def benchmark(folder):
        return Benchmark(model, open_data(street), tmp_path, 3, Request(pictures=tmp_path / folder))

    stopped = benchmark("first")
    stopped.score(stopped.remaining()[:1])
    assert benchmark("first").remaining() == [1, 2, 3, 4]
    shutil.copytree(tmp_path / "first", tmp_path / "of another model")
    with pytest.raises(VggdError, match="exists"):
        benchmark("of another model").remaining()


def test_bad_bins_are_counted_beside_the_scores(model, own_street, tmp_path):
    dataset = open_data(own_street)
    path = dataset.source.val.frames_of(0)[0].shots[2].path
    path.write_bytes(path.read_bytes()[:900])
    benchmark = Benchmark(model, dataset, tmp_path, 3, Request(pictures=tmp_path / "pictures"))
    results = benchmark.run()
    assert (results["bins"], results["bins_skipped"]) == (len(dataset.source.val.bin_names) - 1, 1)
    rows = list(csv.DictReader((benchmark.folder / "bins.csv").read_text().splitlines()))
    assert [row["status"] for row in rows] == ["skipped"] + ["scored"] * results["bins"]
    assert np.mean([float(row["psnr"]) for row in rows[1:]]) == pytest.approx(results["psnr"])
    assert len(list((tmp_path / "pictures").iterdir())) == results["bins"]
    with pytest.raises(VggdError, match="exists"):
        benchmark.run()


def test_a_second_evaluation_of_the_same_thing_is_refused(model, street, tmp_path):
    first, second = (Benchmark(model, open_data(street), tmp_path, 3) for _ in range(2))
    with first.claimed(), pytest.raises(VggdError, match="Another process"):
        second.run()


def test_each_score_covers_the_views_that_it_names_however_they_are_batched(street, monkeypatch):
    def mean_error(images, truth):
        batches.append(len(images))
        return (images - truth).abs().mean((1, 2, 3))

    bin, batches = open_data(street).for_scoring().load(0), []
    errors = torch.tensor([0.1, 0.01, 0.001]).repeat_interleave(6)[:, None, None, None]
    drawn = Render(bin.target.images + errors, *torch.ones(2, 18, *SIZE))
    expected = {
        **{"psnr_start": 20, "psnr_end": 40, "psnr_input": 60, "psnr_novel": 30, "psnr": 40, "lpips_novel": 0.055},
        "lpips_novel_copy": float((bin.novel.images - bin.context.images.repeat(2, 1, 1, 1)).abs().mean()),
    }
    for pixels, largest_batch in ((10**6, 6), (100, 1)):
        monkeypatch.setattr("vggd_ns.evaluation.scoring._PIXELS_AT_ONCE", pixels)
        batches.clear()
        values = score(bin, drawn, mean_error).values
        assert {name: values[name] for name in expected} == pytest.approx(expected, abs=1e-3)
        assert max(batches) == largest_batch


def test_the_copy_baseline_equals_the_published_one_on_kitti(model, real_data):
    bins, values = open_data(real_data / "kitti", (96, 320)).for_scoring(), []
    drawn = predict(model.network, bins.load(0))
    for bin in map(bins.load, range(len(bins))):
        values.append(score(bin, drawn, None).values["psnr_novel_copy"])
    assert np.mean(values) == pytest.approx(12.91, abs=0.03)
