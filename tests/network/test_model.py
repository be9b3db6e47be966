import math
from dataclasses import replace

import pytest
import torch
from torch._prims_common import suggest_memory_format

from tests.scenes import decibels, random_pose, ring
from tests.tiny import tiny_recipe
from vggd_ns import VggdError, render
from vggd_ns.geometry import Cuboid, Views
from vggd_ns.network import NetworkConfig, Vggd
from vggd_ns.network.heads.composer import BoundsConfig, Composer
from vggd_ns.network.heads.deformable import ImageAttention
from vggd_ns.network.heads.norm import ByReductions, GroupNorm
from vggd_ns.network.heads.pixel import PixelHeadConfig
from vggd_ns.network.heads.sampling import sample_and_mix
from vggd_ns.network.heads.triplane import Grid
from vggd_ns.network.heads.visibility import VisibilityCache, visible_cells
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


def test_a_cpu_gives_the_same_view_by_view_as_in_one_batch(network):
    views = smooth_views()
    torch.testing.assert_close(
        network.infer(views).gaussians().tensors, network(views).gaussians().tensors, atol=1e-3, rtol=1e-3
    )


def test_depth_from_the_neck_runs_no_head(network, monkeypatch):
    views = smooth_views()
    whole = network.infer(views, depth_only=True)
    assert len(whole.pixel) == whole.depth.numel() and whole.volume is None
    monkeypatch.setattr(network.config, "depth_from", "neck")
    monkeypatch.setattr(type(network.pixel_head), "forward", None)
    alone = network.infer(views, depth_only=True)
    assert alone.depth.equal(whole.depth) and not len(alone.gaussians())


@pytest.mark.parametrize("has_instructions", [True, False])
def test_a_cpu_uses_bfloat16_only_if_it_is_asked_to_and_is_fast_at_it(has_instructions, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_instructions, raising=False)
    assert NetworkConfig().dtype(CPU) == NetworkConfig(bfloat16=False, cpu_bfloat16=True).dtype(CPU) == torch.float32
    assert NetworkConfig(cpu_bfloat16=True).dtype(CPU) == (torch.bfloat16 if has_instructions else torch.float32)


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


OTHER_BOUNDS = BoundsConfig(
    depth=(2, 50),
    pixel_shift=1.5,
    pixel_slide=0.1,
    pixel_sizes=(0.2, 1, 3),
    voxel_offset=0.5,
    voxel_sizes=(0.1, 0.2, 0.3),
)


@pytest.mark.parametrize("bounds", [BoundsConfig(), OTHER_BOUNDS])
@pytest.mark.parametrize("end", [0, -1])
@torch.no_grad()
def test_extreme_raw_outputs_land_on_the_stored_bounds(tiny_vggt, bounds, end):
    network, views = Vggd.build(replace(tiny_recipe(tiny_vggt).network, bounds=bounds), CPU).eval(), smooth_views(1)
    sign = 1 if end else -1
    for layer in (network.neck.geometry.output[2], network.pixel_head.output, network.volume_head.decoder[-1]):
        layer.bias.fill_(sign * 200)
    scene, grid = network(views), network.volume_head.grid

    def equal(values, expected):
        torch.testing.assert_close(values, torch.as_tensor(expected).float().expand_as(values), rtol=1e-3, atol=0)

    equal(scene.depth, bounds.depth[end])
    (pixels,), (z,) = views.cameras.project(scene.pixel.means)
    centres = torch.cartesian_prod(torch.arange(32), torch.arange(48)).flip(-1) + 0.5
    equal(pixels - centres, sign * bounds.pixel_shift)
    equal(z, bounds.depth[end] * math.exp(sign * bounds.pixel_slide))
    equal(scene.pixel.scales * float(views.cameras.focal.mean()) / z[:, None], bounds.pixel_sizes[end])
    voxel = torch.tensor(grid.voxel_size)
    offsets = scene.volume.means.view(*grid.counts, -1, 3) - grid.centres(CPU)[..., None, :]
    equal(offsets / voxel, sign * bounds.voxel_offset)
    equal(scene.volume.scales / voxel, bounds.voxel_sizes[end])


@torch.no_grad()
def test_an_untrained_network_gives_the_stored_start_values(tiny_dino):
    bounds = replace(OTHER_BOUNDS, pixel_opacity_logit=0, voxel_opacity=0.3, shell_distance=90, shell_opacity=0.6)
    scene = Vggd.build(replace(tiny_recipe(tiny_dino).network, bounds=bounds), CPU)(smooth_views())
    parts = (scene.pixel, scene.volume, scene.shell)
    assert [float(part.opacities.mean()) for part in parts] == pytest.approx([0.5, 0.3, 0.6], abs=0.02)
    assert scene.shell.means.norm(dim=1).numpy() == pytest.approx(90, abs=0.01)


@pytest.mark.parametrize("wrong", [{"depth": (5, 1)}, {"voxel_opacity": 1}, {"pixel_sizes": (1, math.nan, 2)}])
def test_bounds_that_make_no_sense_are_refused(wrong):
    with pytest.raises(VggdError, match=f"bounds.{next(iter(wrong))} must meet"):
        Vggd.build(NetworkConfig(bounds=BoundsConfig(**wrong)), CPU)


@pytest.mark.parametrize("single_group", [True, False])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.015)])
def test_the_gpus_group_norm_matches_torchs_in_values_and_gradients(single_group, dtype, tolerance):
    torch.manual_seed(0)
    norm = GroupNorm(16, single_group)
    torch.nn.init.normal_(norm.weight, mean=1)
    torch.nn.init.normal_(norm.bias)
    maps = (torch.randn(3, 16, 9, 11) + torch.randn(3, 16, 1, 1) + 1).to(dtype, memory_format=torch.channels_last)
    inputs = (maps.requires_grad_(), norm.weight, norm.bias)
    seed = (torch.randn_like(maps) + 0.5 * maps.detach()).float()
    ours = ByReductions.apply(*inputs, norm.num_groups, norm.eps)
    theirs = torch.nn.functional.group_norm(maps.float().contiguous(), norm.num_groups, *inputs[1:], norm.eps)
    assert ours.dtype == dtype and ours.is_contiguous(memory_format=torch.channels_last)
    found, expected = ([out, *torch.autograd.grad(out.float(), inputs, seed)] for out in (ours, theirs))
    for a, b in zip(found, expected, strict=True):
        assert (a.float() - b.float()).norm() < tolerance * b.float().norm()


@torch.no_grad()
def test_a_cell_never_reads_a_camera_that_does_not_see_it():
    """The cameras' maps are stacked, so a far offset could reach a neighbour's."""
    torch.manual_seed(0)
    grid, cameras = Grid(Cuboid((-8, -8, -4), (8, 8, 4)), (8, 8, 4)), ring(2, 6, 8)
    attention = ImageAttention(8, 4, (4, 4, 4), MemoryConfig())
    attention.offsets[0].bias.mul_(3)
    planes, features = [torch.randn(*grid.shape(plane), 8) for plane in range(3)], torch.randn(2, 6, 8, 8)
    together = attention(planes, features, visible_cells(grid, (4, 4, 4), cameras))[0].flatten(0, 1)
    for view in range(2):
        seen = visible_cells(grid, (4, 4, 4), cameras[view])
        alone = attention(planes, features[view : view + 1], seen)[0].flatten(0, 1)
        assert len(seen[0].cells) > 4
        torch.testing.assert_close(together[seen[0].cells], alone[seen[0].cells], atol=1e-4, rtol=0)


@torch.no_grad()
def test_padded_pairs_change_nothing_and_keep_their_shapes_while_the_rig_moves_a_little():
    torch.manual_seed(0)
    grid, anchors = Grid(Cuboid((-8, -8, -4), (8, 8, 4)), (32, 32, 8)), (4, 4, 4)
    attention, cache = ImageAttention(8, 4, anchors, MemoryConfig()), VisibilityCache(grid, anchors, stride=1)
    planes, features = [torch.randn(*grid.shape(plane), 8) for plane in range(3)], torch.randn(3, 6, 8, 8)
    counts, lengths = set(), set()
    for _ in range(5):
        cameras = ring(3, 6, 8).shifted(0.05 * torch.randn(3))
        exact, padded = visible_cells(grid, anchors, cameras), cache.get(cameras, CPU, padded=True)
        torch.testing.assert_close(attention(planes, features, padded), attention(planes, features, exact))
        counts.add(tuple(len(plane.cells) for plane in exact))
        lengths.add(tuple(len(plane.cells) for plane in padded))
    assert len(counts) > 2 and len(lengths) == 1
    there_and_back = cameras.transformed(random_pose(0, 500)).transformed(random_pose(0, 500).inverse())
    assert cache.get(there_and_back, CPU, padded=True) is padded
    turned = cameras[[1, 2, 0]]
    expected = attention(planes, features, visible_cells(grid, anchors, turned))
    torch.testing.assert_close(attention(planes, features, cache.get(turned, CPU, padded=True)), expected)


def test_new_runs_get_heads_of_64_channels_and_one_setting_gives_omni_scenes(tiny_vggt):
    assert PixelHeadConfig().heads_by_stage() == [2, 4, 8, 8]
    config = tiny_recipe(tiny_vggt).network
    for heads, expected in ((None, {(8, 2), (16, 4)}), (8, {(8, 8), (16, 8)})):
        config.pixel = replace(config.pixel, heads=heads, head_width=4)
        attentions = [part for part in Vggd.build(config, CPU).pixel_head.modules() if hasattr(part, "heads")]
        assert {(part.query.in_features, part.heads) for part in attentions} == expected


def test_every_convolution_gets_maps_whose_strides_say_channels_last(tiny_vggt):
    """Or else torch 2.11 expects another layout of the weight's gradient than cuDNN gives, and compiled steps fail."""
    network, layouts = Vggd.build(tiny_recipe(tiny_vggt).network, CPU), set()
    network.memory.recompute = False
    for head in (network.pixel_head, network.volume_head):
        for layer in (part for part in head.modules() if isinstance(part, torch.nn.Conv2d)):
            layer.register_forward_pre_hook(lambda _, inputs: layouts.add(suggest_memory_format(inputs[0])))
    network(smooth_views())
    assert layouts == {torch.channels_last}


def test_frames_that_are_encoded_together_do_not_inform_each_other(network):
    first, second = smooth_views().images, smooth_views().images.flip(-1, -2)
    together = network.backbone(torch.cat([first, second]), 1, frames=2)
    for tokens, images in zip(together.chunk(2), (first, second), strict=True):
        alone = network.backbone(images, 1)
        torch.testing.assert_close(vars(tokens), vars(alone), atol=1e-4, rtol=0)


def test_views_inform_each_other_in_the_pixel_head(tiny_dino):
    network, views = Vggd.build(tiny_recipe(tiny_dino).network, CPU), smooth_views()
    darker = replace(views, images=views.images * torch.tensor([1, 1, 0.1])[:, None, None, None])
    first, second = network(views), network(darker)
    assert first.depth[0].equal(second.depth[0])
    assert (first.pixel.scales[:100] / second.pixel.scales[:100]).log().abs().max() > 1e-4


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
    head, views = VolumeHead(config, 4, MemoryConfig(), Composer(BoundsConfig())), smooth_views(1, *size)
    gaussians = head(torch.randn(1, 4, *size), torch.full((1, *size), 10.0), views)
    drawn = render(gaussians, views.cameras)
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
    seen = grid.centres(CPU)[:, :, 0].flatten(0, 1)[visible_cells(grid, (2, 2, 2), ring(1))[0].cells]
    assert len(seen) > 4 and (seen[:, 0] > seen[:, 1].abs()).all()


def test_deformable_sampling_is_exact_on_a_ramp_and_zero_outside():
    values = (10 * torch.arange(5.0)[:, None] + torch.arange(7.0))[..., None, None]
    places, weights = torch.tensor([[[[1.75, 3.0], [4.5, 0.5], [-3, 2]]]]), torch.tensor([[[1.0, 0.5, 7]]])
    assert sample_and_mix(values, places, weights, MemoryConfig()).item() == pytest.approx(15 + 20)


def test_absurd_sizes_are_refused_before_any_weights_are_read():
    with pytest.raises(VggdError, match="volume Gaussians"):
        Vggd.build(NetworkConfig(volume=VolumeHeadConfig(grid=(4000, 4000, 100))), CPU)
