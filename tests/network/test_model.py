from dataclasses import replace

import pytest
import torch

from tests.scenes import decibels, ring
from tests.tiny import tiny_recipe
from vggd_ns import VggdError, render
from vggd_ns.geometry import Cuboid, Views
from vggd_ns.network import NetworkConfig, Vggd
from vggd_ns.network.heads.deformable import sights
from vggd_ns.network.heads.sampling import sample_and_mix
from vggd_ns.network.heads.triplane import Grid
from vggd_ns.network.heads.volume import VolumeHead, VolumeHeadConfig
from vggd_ns.network.memory import MemoryConfig
from vggd_ns.training.recipes import lite

CPU = torch.device("cpu")


def smooth_views(count=3, height=32, width=48):
    noise = torch.rand(count, 3, 3, 4, generator=torch.Generator().manual_seed(0))
    return Views(torch.nn.functional.interpolate(noise, (height, width), mode="bilinear"), ring(count, height, width))


@pytest.fixture(scope="module", params=["tiny_vggt", "tiny_dino"])
def network(request):
    return Vggd.build(tiny_recipe(request.getfixturevalue(request.param)).network, CPU).eval()


@pytest.mark.parametrize(("count", "height", "width"), [(1, 16, 16), (2, 37, 23), (12, 17, 30)])
def test_one_network_takes_any_rig_and_size(network, count, height, width):
    scene = network(smooth_views(count, height, width))
    assert scene.depth.shape == (count, height, width) and len(scene.pixel) == count * height * width
    assert all(tensor.isfinite().all() and tensor.dtype == torch.float32 for tensor in scene.gaussians().tensors)


def test_an_untrained_network_already_shows_its_input(network):
    views = smooth_views()
    assert decibels(render(network(views).pixel, views.cameras).rgb, views.images) > 25


def test_the_shell_never_hides_the_farthest_pixels(tiny_dino):
    network, views = Vggd.build(tiny_recipe(tiny_dino).network, CPU).eval(), smooth_views()
    with torch.no_grad():
        network.neck.geometry.output[2].bias.fill_(20)
        network.pixel_head.output.bias[2] = 20  # the slide along the ray
        network.shell.color[-1].bias.fill_(-20)
        scene = replace(network(views), volume=None)
    assert scene.depth.min() > 150
    assert decibels(render(scene.gaussians(), views.cameras).rgb, render(scene.pixel, views.cameras).rgb) > 35


def test_depth_scales_with_the_focal_length(tiny_vggt):
    config = tiny_recipe(tiny_vggt).network
    config.neck.canonical_focal = 40
    network, views = Vggd.build(config, CPU).eval(), smooth_views()
    longer = views.cameras.with_(intrinsics=views.cameras.intrinsics * torch.tensor([2, 2, 1])[None, None])
    ratio = network(replace(views, cameras=longer)).depth / network(views).depth
    torch.testing.assert_close(ratio, torch.full_like(ratio, 2), atol=0.01, rtol=0)


def test_outputs_stay_bounded_whatever_the_weights(tiny_vggt):
    network = Vggd.build(tiny_recipe(tiny_vggt).network, CPU).eval()
    for layer in (network.neck.geometry.output[2], network.pixel_head.output, network.volume_head.decoder[-1]):
        layer.weight.data *= 1e5
    scene = network(smooth_views())
    assert scene.depth.min() >= 0.49 and scene.depth.max() <= 420
    gaussians = scene.gaussians()
    assert gaussians.scales.min() > 1e-4 and gaussians.scales.max() < 300 and gaussians.means.abs().max() < 1000


def test_views_inform_each_other_in_the_pixel_head(tiny_dino):
    network, views = Vggd.build(tiny_recipe(tiny_dino).network, CPU), smooth_views()
    darker = replace(views, images=views.images * torch.tensor([1, 1, 0.1])[:, None, None, None])
    first, second = network(views), network(darker)
    assert torch.allclose(first.depth[0], second.depth[0]) and not first.pixel.scales[:100].equal(
        second.pixel.scales[:100]
    )


def test_masked_pixels_give_no_gaussian_and_change_none(network):
    views = smooth_views()
    masks = torch.ones(3, 32, 48, dtype=torch.bool)
    masks[:, 24:] = False
    first, second = (
        network(Views(views.images.masked_fill(~masks[:, None], body), views.cameras, masks)) for body in (0, 1)
    )
    assert first.pixel.can_show().equal(masks.flatten())
    assert all(a.equal(b) for a, b in zip(first.gaussians().tensors, second.gaussians().tensors))


@pytest.mark.parametrize(
    ("config", "size"),
    [(lite().network.volume, (112, 200)), (VolumeHeadConfig(width=8, heads=1, layers=1, plane_anchors=1), (224, 400))],
)
def test_the_untrained_volume_is_faint_and_has_a_gradient(config, size):
    """Each method's grid, at that method's image size."""
    torch.manual_seed(0)
    head, views = VolumeHead(config, 4, MemoryConfig()), smooth_views(1, *size)
    drawn = render(head(torch.randn(1, 4, *size), torch.full((1, *size), 10.0), views), views.cameras)
    assert 0 < drawn.alpha.mean() < 0.15
    (drawn.rgb - views.images).square().mean().backward()
    assert head.cells[0].grad.norm() > 0 and head.seeds[0].weight.grad.norm() > 0


def test_points_seed_the_cells_that_they_lie_in():
    grid = Grid(Cuboid((0, 0, 0), (4, 6, 2)), (2, 3, 2))
    points = torch.tensor([[1.9, 4.1, 0.2], [0.1, 5.9, 1.5], [4, 6, 2], [9, 0, 0], [torch.nan, 0, 0]])
    top, side, front = (
        plane[..., 0].tolist() for plane in grid.scatter(points, torch.tensor([[2.0], [4], [8], [99], [99]]))
    )
    assert (top, side, front) == ([[0, 0, 3], [0, 0, 8]], [[2, 4], [0, 8]], [[0, 0], [0, 0], [2, 6]])
    assert grid.centres(CPU)[0, 2, 1].tolist() == [1, 5, 1.5]
    assert grid.pillars(1, 2, CPU)[1].tolist() == [[0.5, 0.5, 1.5], [0.5, 2.5, 1.5]]


def test_a_camera_sees_only_the_cells_before_it():
    grid = Grid(Cuboid((-8, -8, -1), (8, 8, 1)), (8, 8, 2))
    seen = grid.centres(CPU)[:, :, 0].flatten(0, 1)[sights(grid, (2, 2, 2), ring(1))[0][0].cells]
    assert len(seen) > 4 and (seen[:, 0] > seen[:, 1].abs()).all()


def test_deformable_sampling_is_exact_on_a_ramp_and_zero_outside():
    values = (10 * torch.arange(5.0)[:, None] + torch.arange(7.0))[..., None, None]
    places, weights = torch.tensor([[[[1.75, 3.0], [4.5, 0.5], [-3, 2]]]]), torch.tensor([[[1.0, 0.5, 7]]])
    assert sample_and_mix(values, places, weights, MemoryConfig()).item() == pytest.approx(15 + 20)


def test_absurd_sizes_are_refused_before_any_weights_are_read():
    with pytest.raises(VggdError, match="volume Gaussians"):
        Vggd.build(NetworkConfig(volume=VolumeHeadConfig(grid=(4000, 4000, 100))), CPU)
