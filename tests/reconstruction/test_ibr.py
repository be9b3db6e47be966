"""Image-based rendering and stereo, against a world in closed form."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.reconstruction.boards import WORLD, Board, camera, see, source
from tests.scenes import decibels
from vggd_ns.data.records import Box
from vggd_ns.geometry import Cameras, Views
from vggd_ns.geometry.paths import motion
from vggd_ns.geometry.projection import Projection
from vggd_ns.reconstruction.depth.evidence import Evidence
from vggd_ns.reconstruction.depth.stereo import PlaneSweep
from vggd_ns.reconstruction.exposure import GainCompensation
from vggd_ns.reconstruction.ibr.renderer import ImageBasedRenderer
from vggd_ns.reconstruction.ibr.sources import SourceViews
from vggd_ns.reconstruction.inputs import FrameInputs
from vggd_ns.reconstruction.maps import erode
from vggd_ns.reconstruction.neighbours import NeighbourConfig, Neighbours
from vggd_ns.reconstruction.warping import forward_warp

RENDERER = ImageBasedRenderer()
AROUND = (-3, 3, -6, 6)


def drawn(new, current, neighbours=()):
    return RENDERER(new, SourceViews([current, *([other] for other in neighbours)]))


def inner(mask):
    return erode(mask, 2)


@pytest.mark.parametrize("seed", range(8))
def test_warped_depth_is_exact_and_the_picture_has_no_cracks(seed):
    draw = random.Random(seed).uniform
    new = camera(draw(-3, 3), draw(-3.5, 3.5), draw(-0.3, 1), draw(-15, 15))
    current = source(camera())
    exact, found = see(new)[1], forward_warp(current, new)
    framed = inner(Projection.of(new.unproject(1 / exact[None]), camera()).inside[0])
    assert framed.sum() > 3000 and (found[framed] > 0).float().mean() > 0.995
    assert not drawn(new, [current]).unseen[framed].any()
    assert (found / exact - 1)[framed].abs().quantile(0.95) < 0.002


def test_a_board_hides_the_wall_and_neighbours_show_what_it_hid():
    board, new = Board(10, -2.5), camera(left=2)
    colors, disparity, on_board = see(new, board)
    current = [source(camera(), board)]
    alone = drawn(new, current)
    helped = drawn(new, current, [source(camera(ahead), board, gain=1.1) for ahead in (*AROUND, 12)])
    hole = inner(alone.unseen) & (torch.arange(160) > 80)
    assert hole.sum() > 100 and (alone.depth[hole] == 0).all() and not helped.unseen[hole].any()
    assert decibels(helped.rgb[:, hole], colors[:, hole]) > 35
    assert (helped.depth * disparity - 1)[hole | inner(on_board)].abs().max() < 0.05


@pytest.mark.parametrize("along, across", [(1.0, 0), (-1.0, 0), (0, 0.8)])
def test_a_thing_that_moves_without_a_box_stays_whole_and_leaves_no_ghost(along, across):
    new = camera(left=1.5)
    colors, _, on_board = see(new, Board(16, -2))
    neighbours = [source(camera(ahead), Board(16 + along * ahead, -2 + across * ahead)) for ahead in AROUND]
    current = [source(camera(), Board(16, -2))]
    alone, helped = drawn(new, current), drawn(new, current, neighbours)
    assert (helped.rgb - alone.rgb)[:, inner(on_board)].abs().mean() < 0.02
    elsewhere = inner(~on_board & ~alone.unseen)
    assert ((helped.rgb - colors).abs().amax(0)[elsewhere] > 0.15).float().mean() < 0.002


def boxed(ahead, board, gain=1.0):
    box = Box("track", "car", motion(board.forward, board.left, -0.5), (0.2, 2, 2))
    return replace(source(camera(ahead), board, gain=gain), boxes=[box], gains=torch.ones(1, 3))


@pytest.mark.parametrize(("now", "borrowed"), [(Board(12, 8.5), True), (Board(12, -30), False)])
def test_what_moved_in_a_box_is_not_borrowed_and_what_stood_is_in_the_frames_exposure(now, borrowed):
    new, there = camera(left=3), Board(12, 8.5)
    colors, _, on_board = see(new, there)
    neighbours = [boxed(-6, there, gain=0.7), boxed(-9, there, gain=0.7)]
    picture = RENDERER(new, SourceViews.of(boxed(0, now), neighbours, RENDERER.motion, GainCompensation()))
    on_board = inner(on_board)
    shown = ((picture.depth - 12).abs() < 1)[on_board].float().mean()
    assert on_board.sum() > 200 and abs(shown - float(borrowed)) < 0.02
    assert not borrowed or (picture.rgb - colors)[:, on_board].mean().abs() < 0.02


def test_a_shadow_that_only_the_neighbours_saw_is_left_out():
    new, neighbours = camera(left=3), []
    for ahead in AROUND:
        colors, disparity, _ = see(camera(ahead, left=2))
        shadow = (camera(ahead, left=2).unproject(1 / disparity[None])[0, ..., 1] - 1).abs() < 2
        neighbours.append(source(camera(ahead, left=2), colors=torch.where(shadow, 0.2 * colors, colors)))
    shown = inner(~drawn(new, [source(camera())]).unseen)
    assert decibels(drawn(new, [source(camera())], neighbours).rgb[:, shown], see(new)[0][:, shown]) > 30


def test_a_nearer_camera_draws_neither_the_cars_body_nor_its_burnt_out_white():
    new, beside = camera(left=1), camera(left=1, yaw=25)
    colors = see(new)[0]
    body = source(beside, colors=torch.zeros_like(colors))
    burnt = source(camera(-1, left=1), gain=2.2)
    picture = drawn(new, [source(camera()), body], [burnt])
    shown = inner(~drawn(new, [source(camera())]).unseen)
    white = shown & (colors.amin(0) > 0.5)
    assert decibels(picture.rgb[:, shown], colors[:, shown]) > 28
    assert (picture.rgb - colors)[:, white].mean().abs() < 0.005


def corrected(disparity, stereo, *boards):
    photos = [Views(see(place, *others)[0][None], place) for place, *others in stereo]
    inputs = FrameInputs(WORLD, [camera()], photos[0], stereo_neighbours=photos)
    frame = replace(source(camera(), *boards), disparity=disparity[None])
    return PlaneSweep()(frame, Evidence(inputs, camera(), frame.colors.device)).disparity[0]


@pytest.mark.parametrize("factor", [0.87, 1.15])
def test_stereo_corrects_a_wrong_depth(factor):
    exact = see(camera())[1]
    found = corrected(factor * exact, [[camera(ahead, left=ahead / 2)] for ahead in (-3.5, -1.2, 1.2, 3.5)])
    assert (found / exact - 1).abs().median() < 0.04


def test_stereo_leaves_a_thing_that_drives_along_where_it_is():
    _, exact, on_board = see(camera(), Board(8, -2))
    stereo = [[camera(ahead), Board(8 + ahead, -2)] for ahead in (-3.5, -1.2, 1.2, 3.5)]
    assert (corrected(exact, stereo, Board(8, -2)) / exact - 1)[inner(on_board)].abs().median() < 0.03


@pytest.mark.parametrize("seed", range(5))
def test_neighbours_are_chosen_by_distance_through_stops_and_gaps(seed):
    steps = np.random.default_rng(seed).choice([0, 0, 0.3, 1, 40], 200, p=[0.3, 0.2, 0.24, 0.24, 0.02])
    along, keys = steps.cumsum(), range(0, 200, 5)
    neighbours = Neighbours(along[:, None] * [0.6, 0.8, 0], np.arange(200) / 100, keys, NeighbourConfig())
    for number in keys:
        temporal, stereo = neighbours.temporal(number), neighbours.stereo(number)
        assert number not in temporal and set(temporal) <= set(keys) and len(temporal) <= 4 and len(stereo) <= 4
        assert (np.diff(along[sorted(temporal)]) > 2.49).all() and (abs(along[temporal] - along[number]) < 25).all()
        distances = abs(along - along[number])
        assert ((distances[stereo] > 1.19) & (distances[stereo] < 25)).all()
        assert stereo or not ((distances > 1.5) & (distances < 24)).any()


def test_a_car_that_stands_borrows_nothing_from_long_ago():
    along = np.minimum(np.arange(600.0), 20)  # It drives for two seconds, and then stands for a minute.
    positions = along[:, None] * [1, 0, 0] + np.random.default_rng(0).normal(0, 0.02, (600, 3))
    neighbours = Neighbours(positions, np.arange(600) / 10, range(600), NeighbourConfig())
    assert neighbours.temporal(30) == [18, 15] and neighbours.stereo(30) == [16, 18]
    assert neighbours.temporal(599) == neighbours.stereo(599) == []
    assert Neighbours(positions[20:], np.arange(580) / 10, range(580), NeighbourConfig()).temporal(5) == []


def test_what_a_wrong_depth_tears_is_flagged_and_an_unmoved_view_is_not():
    board, new = Board(6, 0), camera(up=1)
    current = source(camera(), board)
    on_board = see(camera(), board)[2]
    torn = torch.where(on_board & (torch.arange(160) // 6 % 2 == 0), 1 / 9, current.disparity)
    current, neighbours = replace(current, disparity=torn), [source(camera(ahead), board) for ahead in (-3, -6)]
    picture = drawn(new, [current], neighbours)
    wrong = ((picture.rgb - see(new, board)[0]).abs().amax(0) > 0.15) & ~picture.unseen
    assert wrong.sum() > 100 and picture.flagged[wrong].float().mean() > 0.9
    assert not picture.flagged[:40].any() and not picture.flagged[72:, :50].any()  # The wall, and the near road.
    assert not drawn(camera(), [current], neighbours).flagged.any()


def test_a_boxed_vehicles_window_is_closed_and_what_stands_before_it_stays():
    board = Board(6, 0)
    whole = replace(source(camera(), board), boxes=[Box("van", "car", motion(7.5, 0, -0.5), (3, 2, 2))])
    disparity = whole.disparity.clone()
    disparity[0, 46:56, 68:80], disparity[0, :, 88:90] = 1 / 30, 1 / 3
    closed = RENDERER.vehicles(replace(whole, disparity=disparity), shift=1)
    assert (closed.disparity[0, 46:56, 68:80] * 6 - 1).abs().max() < 0.02
    assert (closed.disparity[0, :, 88:90] == 1 / 3).all() and closed.valid[0, :, 88:90].all()
    assert closed.disparity[0, :30].equal(disparity[0, :30]) and not closed.valid[0, 33, 70:85].any()


def test_a_box_that_holds_one_pixel_changes_nothing():
    frame = replace(source(camera()), boxes=[Box("van", "car", motion(4, 0, -0.5), (3, 2, 2))])
    frame.disparity[0, 45, 80] = 1 / 3
    assert RENDERER.vehicles(frame, shift=1).disparity.equal(frame.disparity)


def test_vignetting_leaves_no_step_where_two_cameras_meet():
    vignette = 1 - 0.3 * torch.linspace(-1, 1, 160).expand(3, 90, 160) ** 2
    views = [source(camera(yaw=yaw), colors=0.6 * vignette) for yaw in (-15, 15)]
    maps = {
        name: torch.cat([getattr(view, name) for view in views]) for name in ("disparity", "colors", "valid", "gains")
    }
    frame = replace(
        views[0],
        cameras=Cameras.cat([view.cameras for view in views]),
        photos=[view.photos[0] for view in views],
        **maps,
    )
    sources = SourceViews.of(frame, [], RENDERER.motion, GainCompensation())
    steps = [
        RENDERER(camera(yaw=-2), given).rgb[0, 45].diff().abs().max() for given in (sources, replace(sources, seams={}))
    ]
    assert steps[1] > 0.1 and steps[0] < steps[1] / 3
    assert (RENDERER(camera(yaw=-15), sources).rgb - views[0].colors[0]).abs().max() < 0.01
