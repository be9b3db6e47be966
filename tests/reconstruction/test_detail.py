from dataclasses import replace

import pytest
import torch

from tests.reconstruction import boards
from tests.reconstruction.streets import truth
from tests.scenes import FACING_X, cloud, decibels, ring
from vggd_ns import Cameras, Gaussians, Reconstructor, VggdError, open_drives, render
from vggd_ns.geometry.paths import birds_eye, motion
from vggd_ns.geometry.rotations import quaternion_to_matrix
from vggd_ns.metrics.scores import psnr
from vggd_ns.reconstruction.frame.detail import Detail
from vggd_ns.reconstruction.frame.quadtree import Quadtree, threshold_for
from vggd_ns.reconstruction.frame.surfels import from_tangents
from vggd_ns.rendering.recoloring import color_descent, descent_by_autograd

GAINS = torch.tensor([[1, 1, 1], [0.7, 0.7, 0.7], [0.9, 0.8, 0.7], [0.6, 0.6, 0.65], [1, 1, 1], [0.8, 0.8, 0.8]])


@pytest.fixture(scope="module")
def reconstructor():
    return Reconstructor.load(device="cpu")


@pytest.fixture(scope="module")
def scene(reconstructor):
    """Of a street whose cameras each have another exposure."""
    known = truth()
    return reconstructor.scene(known.images / 255 * GAINS[..., None, None], known.cameras, points=known.points)


def test_exposures_are_found_and_the_inputs_come_back_in_one_exposure(scene):
    torch.testing.assert_close(scene.gaussians.exposure.gains, GAINS, rtol=0.06, atol=0)
    drawn = render(replace(scene.gaussians, exposure=None).transformed(scene.rig.rig_to_world), truth().cameras).rgb
    assert decibels(drawn[0], truth().images[0] / 255) > 32 and decibels(drawn, truth().images / 255) > 26


def test_a_moved_view_beats_the_unmoved_photos_and_has_no_hole(scene):
    known = truth()
    cameras = known.moved(motion(left=1, up=0.4))
    drawn, expected = (
        render(replace(scene.gaussians, exposure=None).transformed(scene.rig.rig_to_world), cameras),
        known.see(cameras)[0],
    )
    assert decibels(drawn.rgb, expected) > decibels(known.images / 255, expected) + 3
    assert drawn.alpha.min() > 0.97


def test_the_ground_under_the_car_is_closed(scene):
    drawn = render(scene.gaussians, birds_eye(48, reach=0.25, altitude=0.5))
    assert ((drawn.depth - 2.02).abs() < 0.4).float().mean() > 0.98 and drawn.rgb.mean(1).min() > 0.02


@pytest.mark.parametrize("detail", [False, True])
def test_a_grey_wall_shows_no_grid_at_four_times_the_working_size(reconstructor, detail):
    height, width = 112, 200
    camera = Cameras([[0.8 * width, 0, width / 2], [0, 0.8 * width, height / 2], [0, 0, 1]], FACING_X, height, width)
    gaussians = reconstructor(torch.full((1, 3, height, width), 0.5), camera, detail=detail)
    grey = render(gaussians, camera.resized(4 * height, 4 * width)).rgb[0, :, 16:-16, 16:-16].mean(0)
    cells = torch.nn.functional.unfold(grey[None, None], 8, stride=8)[0]
    assert ((cells.amax(0) - cells.amin(0)) / cells.mean(0)).quantile(0.99) < 0.01 and grey.std() / grey.mean() < 0.01


@pytest.mark.parametrize("budget", [20_000, 60_000])
def test_the_budget_is_kept_and_used(reconstructor, budget):
    known = truth()
    assert 0.8 * budget < len(reconstructor(known.images[:3], known.cameras[:3], budget=budget)) <= budget


@pytest.mark.parametrize("mode", [torch.inference_mode(), torch.autocast("cpu")], ids=["inference", "autocast"])
def test_the_callers_modes_change_nothing_even_with_a_gpus_colour_fit(reconstructor, mode, monkeypatch):
    known = truth()
    monkeypatch.setattr("vggd_ns.reconstruction.frame.colors.color_descent", descent_by_autograd)
    expected = reconstructor(known.images[:1], known.cameras[0], points=known.points, budget=20_000)
    with mode:
        found = reconstructor(known.images[:1].clone(), known.cameras[0], points=known.points.clone(), budget=20_000)
    torch.testing.assert_close((found.means, found.colors), (expected.means, expected.colors))


def test_an_impossible_budget_is_refused(reconstructor):
    with pytest.raises(VggdError, match="20,000"):
        reconstructor(truth().images, truth().cameras, budget=100)


def test_the_cars_body_leaves_no_trace(reconstructor):
    known, masks = truth(), torch.ones(1, 144, 256, dtype=torch.bool)
    masks[:, 120:] = False
    images = torch.where(masks[:, None], known.images[:1], torch.tensor([255, 0, 255]).byte()[:, None, None])
    drawn = render(reconstructor(images, known.cameras[0], masks), known.cameras[0]).rgb[0]
    assert (drawn[0] - drawn[1])[116:].max() < 0.3 and drawn[:, 124:].mean() > 0.03


def test_the_road_behind_the_cars_body_has_no_rings_or_crack_in_its_depth():
    frame = boards.source(boards.camera())
    valid = frame.valid & (torch.arange(boards.HEIGHT) < 70)[:, None]
    frame = replace(frame, valid=valid, photos=[replace(frame.photos[0], valid=valid[0])])
    ratios = (render(Detail()(frame), frame.cameras).depth * frame.disparity)[0, 68:]
    assert (ratios - 1).abs().max() < 0.15 and ratios.diff(dim=1).abs().mean() < 0.004


def test_cameras_of_mixed_shapes_each_get_their_photo_back(reconstructor):
    known = truth()
    upright = Cameras([[200, 0, 72], [0, 200, 100], [0, 0, 1]], known.cameras.camera_to_world[0], 200, 144)
    photo = known.see(upright)[0][0]
    gaussians = reconstructor([photo, *known.images[3:5]], [upright, known.cameras[3:5]])
    assert decibels(render(gaussians, upright).rgb[0], photo) > 30


@pytest.mark.parametrize("seed", range(5))
def test_cells_tile_what_is_wanted_once_and_go_where_the_detail_is(seed):
    generator = torch.Generator().manual_seed(seed)
    height, width = torch.randint(33, 70, (2,), generator=generator).tolist()
    colors = torch.full((3, height, width), 0.5)
    colors[..., :16] = torch.rand(3, height, 16, generator=generator)
    tree = Quadtree.of(colors, torch.ones(height, width, dtype=torch.bool))
    centres, sides = tree.leaves(threshold_for([tree], 400))
    covered = torch.zeros(80, 80)
    for (x, y), side in zip((centres - sides[:, None] / 2).int().tolist(), sides.int().tolist()):
        covered[y : y + side, x : x + side] += 1
    assert (covered[:height, :width] == 1).all() and 300 < len(sides) <= 400 and (sides[centres[:, 0] > 24] == 8).all()


def test_a_surfel_has_the_covariance_of_its_tangents():
    across, down = torch.randn(2, 200, 3, generator=torch.Generator().manual_seed(0))
    surfels = from_tangents(across, across, down, across)
    axes = (quaternion_to_matrix(surfels.quats) * surfels.scales[:, None])[..., :2]
    tangents = torch.stack([across, down], dim=2)
    torch.testing.assert_close(axes @ axes.mT, tangents @ tangents.mT, atol=1e-4, rtol=1e-4)


def test_stored_weights_give_autograds_gradient():
    generator = torch.Generator().manual_seed(0)
    gaussians, camera = replace(cloud(2000, size=0.1)), ring(1, 37, 50)
    target, weights = torch.rand(3, 37, 50, generator=generator), torch.rand(37, 50, generator=generator)
    ours, slow = (
        descent(gaussians, camera, target, weights)(gaussians.colors)
        for descent in (color_descent, descent_by_autograd)
    )
    assert slow.norm() > 1 and (ours - slow).norm() < 0.02 * slow.norm()


def test_a_real_frames_photos_come_back(reconstructor, real_data):
    frame = open_drives(real_data / "pandaset").choose(None)[60]
    scene, scores = reconstructor.scene(frame), []
    for camera, gain, photo, mask in zip(scene.cameras, scene.gains, frame.images, frame.masks):
        valid = torch.ones(camera.size, dtype=torch.bool) if mask is None else mask
        drawn = (render(scene.gaussians, camera).rgb * gain[:, None, None]).clamp(0, 1)
        scores.append(float(psnr(drawn, photo[None] / 255, valid[None])))
    assert sum(scores) / 6 > 28


@pytest.mark.parametrize(("count", "height", "width"), [(1, 9, 9), (2, 12, 200), (3, 131, 17), (12, 20, 30)])
@pytest.mark.parametrize("shade", [0.0, 1.0, None])
def test_any_rig_size_and_picture_gives_sound_gaussians(tiny_run, count, height, width, shade):
    generator = torch.Generator().manual_seed(count)
    images = torch.rand(count, 3, height, width, generator=generator)
    masks = torch.rand(count, height, width, generator=generator) > 0.02
    masks[1:2] = False
    points = 20 * torch.randn(500, 3, generator=generator)
    images = images if shade is None else torch.full_like(images, shade)
    gaussians = Reconstructor.load(tiny_run, "cpu")(
        images, ring(count, height, width), masks, points=points, budget=20_000, odd_rig=True
    )
    assert 0 < len(gaussians) <= 20_000 and all(tensor.isfinite().all() for tensor in gaussians.tensors)
    assert gaussians.scales.min() > 0 and gaussians.colors.min() >= 0


def test_a_rig_whose_exposures_differ_gets_every_photo_back_and_saves_as_day(reconstructor, real_data, tmp_path):
    frame = open_drives(real_data / "nuscenes")["scene-0061"][0].reduced(400)
    gaussians, photos = reconstructor(frame), torch.stack(frame.images) / 255
    assert gaussians.exposure.gains.max() > 2.5
    assert min(map(decibels, render(gaussians, frame.cameras).rgb.clamp(0, 1), photos)) > 24
    gaussians.save(tmp_path / "scene.ply")
    saved = render(Gaussians.load(tmp_path / "scene.ply"), frame.cameras).rgb
    torch.testing.assert_close(saved.mean((1, 2, 3)), photos.mean((1, 2, 3)), rtol=0.2, atol=0)
