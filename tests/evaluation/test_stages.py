import torch

from tests.scenes import decibels
from tests.tiny import open_data
from vggd_ns import Reconstructor
from vggd_ns.evaluation.stages import Stages, predict_with_stages
from vggd_ns.metrics.scores import depth_errors


def test_depth_is_scored_only_on_returns_that_depth_completion_never_saw(street, monkeypatch):
    reconstructor, bins = Reconstructor.load(device="cpu"), open_data(street, (72, 128)).for_scoring()
    given, scene_of = [], reconstructor.scene_of
    monkeypatch.setattr(reconstructor, "scene_of", lambda inputs: given.append(inputs.points) or scene_of(inputs))
    bin, drawn = predict_with_stages(reconstructor, bins, 0, Stages(lidar=True))
    scored = bin.context.lidar > 0
    assert 0.15 < scored.sum() / (bins.load(0).context.lidar > 0).sum() < 0.25

    for view, camera in enumerate(bins.split.frames_of(0)[1].cameras):
        (pixels,), (depth,) = camera.resized(72, 128).project(given[0])
        inside = (depth > 1) & (pixels >= 0).all(1) & (pixels < torch.tensor([128, 72])).all(1)
        columns, rows = pixels[inside].long().T
        assert len(rows) > 500 and not scored[view, rows, columns].any()

    alone = predict_with_stages(reconstructor, bins, 0, Stages())[1]
    fitted, plain = (depth_errors(own.depth[12:], bin.context.lidar, scored)[0] for own in (drawn, alone))
    assert fitted < plain


def test_detail_is_scored_at_the_photos_own_size(street):
    bins = open_data(street, (32, 56)).for_scoring()
    bin, drawn = predict_with_stages(Reconstructor.load(device="cpu"), bins, 0, Stages(detail=True))
    front, photo = drawn.rgb[12], bin.context.images[0]
    assert drawn.rgb.shape == (18, 3, 72, 128) and decibels(front, photo) > 25
    assert decibels(front[..., 24:-24], photo[..., 24:-24]) > 30  # Where no other camera draws.
