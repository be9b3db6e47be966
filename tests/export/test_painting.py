"""A replay's pictures, against a world in closed form."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.export.boards import Board, camera, see, witness
from tests.scenes import decibels
from vggd_ns.data.records import Box
from vggd_ns.export.replay.neighbours import Neighbours
from vggd_ns.export.replay.painting.moments import Company, Moment
from vggd_ns.export.replay.painting.picture import paint
from vggd_ns.export.replay.painting.stereo import matched
from vggd_ns.export.replay.painting.warping import warped
from vggd_ns.geometry import RigFrame, Views
from vggd_ns.geometry.paths import motion
from vggd_ns.reconstruction.capture import Capture
from vggd_ns.reconstruction.detail.survey import Survey
from vggd_ns.reconstruction.sight import Sight, dilated

NO_BOXES = torch.zeros(0, 8, 3)
WORLD = RigFrame(torch.eye(4, dtype=torch.float64))
AROUND = (-3, 3, -6, 6)


def painted(new, own, neighbours=()):
    return paint(new, Company(own, [[other] for other in neighbours], NO_BOXES))


def inner(mask):
    return ~dilated(~mask, 2)


@pytest.mark.parametrize("seed", range(8))
def test_warped_depth_is_exact_and_the_picture_has_no_cracks(seed):
    draw = random.Random(seed).uniform
    new = camera(draw(-3, 3), draw(-3.5, 3.5), draw(-0.3, 1), draw(-15, 15))
    own = witness(camera())
    exact, found = see(new)[1], warped(own.surface, new)
    framed = inner(Sight.of(new.unproject(1 / exact[None])[0], camera()).inside)
    assert framed.sum() > 3000 and (found[framed] > 0).float().mean() > 0.995
    assert not painted(new, [own]).unseen[framed].any()
    assert (found / exact - 1)[framed].abs().quantile(0.95) < 0.002


def test_a_board_hides_the_wall_and_neighbours_show_what_it_hid():
    board, new = Board(10, -2.5), camera(left=2)
    colors, disparity, on_board = see(new, board)
    own = [witness(camera(), board)]
    alone = painted(new, own)
    helped = painted(new, own, [witness(camera(ahead), board, gain=1.1) for ahead in (*AROUND, 12)])
    hole = inner(alone.unseen) & (torch.arange(160) > 80)
    assert hole.sum() > 100 and (alone.depth[hole] == 0).all() and not helped.unseen[hole].any()
    assert decibels(helped.rgb[:, hole], colors[:, hole]) > 35
    assert (helped.depth * disparity - 1)[hole | inner(on_board)].abs().max() < 0.05


@pytest.mark.parametrize("along, across", [(1.0, 0), (-1.0, 0), (0, 0.8)])
def test_a_thing_that_moves_without_a_box_stays_whole_and_leaves_no_ghost(along, across):
    new = camera(left=1.5)
    colors, _, on_board = see(new, Board(16, -2))
    neighbours = [witness(camera(ahead), Board(16 + along * ahead, -2 + across * ahead)) for ahead in AROUND]
    own = [witness(camera(), Board(16, -2))]
    alone, helped = painted(new, own), painted(new, own, neighbours)
    assert (helped.rgb - alone.rgb)[:, inner(on_board)].abs().mean() < 0.02
    elsewhere = inner(~on_board & ~alone.unseen)
    assert ((helped.rgb - colors).abs().amax(0)[elsewhere] > 0.15).float().mean() < 0.002


def moment(ahead, board):
    own, box = witness(camera(ahead), board), motion(board.forward, board.left, -0.5)
    survey = Survey([own.photo], [own.surface], torch.ones(1, 3), None)
    return Moment(WORLD, survey, [own.surface], [Box("track", "car", box, (0.2, 2, 2))], None, 0)


def test_what_moved_in_a_box_is_not_lent_and_what_stood_is():
    new, there = camera(left=3), Board(12, 8.5)
    on_board = inner(see(new, there)[2])
    for now, lent in ((there, True), (Board(12, -30), False)):
        picture = paint(new, Company.of(moment(0, now), [moment(-6, there), moment(-9, there)]))
        assert on_board.sum() > 200 and ((picture.depth - 12).abs() < 1)[on_board].float().mean().round() == lent


def test_a_shadow_that_only_the_neighbours_saw_is_left_out():
    new, neighbours = camera(left=3), []
    for ahead in AROUND:
        colors, disparity, _ = see(camera(ahead, left=2))
        shadow = (camera(ahead, left=2).unproject(1 / disparity[None])[0, ..., 1] - 1).abs() < 2
        neighbours.append(witness(camera(ahead, left=2), colors=torch.where(shadow, 0.2 * colors, colors)))
    shown = inner(~painted(new, [witness(camera())]).unseen)
    assert decibels(painted(new, [witness(camera())], neighbours).rgb[:, shown], see(new)[0][:, shown]) > 30


def test_a_nearer_camera_draws_neither_the_cars_body_nor_its_burnt_out_white():
    new, beside = camera(left=1), camera(left=1, yaw=25)
    colors = see(new)[0]
    body = witness(beside, colors=torch.zeros_like(colors))
    burnt = witness(camera(-1, left=1), gain=2.2)
    picture = painted(new, [witness(camera()), body], [burnt])
    shown = inner(~painted(new, [witness(camera())]).unseen)
    white = shown & (colors.amin(0) > 0.5)
    assert decibels(picture.rgb[:, shown], colors[:, shown]) > 28
    assert (picture.rgb - colors)[:, white].mean().abs() < 0.005


def corrected(disparity, partners, *boards):
    own = witness(camera(), *boards)
    survey = Survey([own.photo], [replace(own.surface, disparity=disparity)], torch.ones(1, 3), None)
    views = Views(own.surface.colors[None], camera())
    capture = Capture(WORLD, [camera()], views, None, None)
    photos = [Views(see(place, *others)[0][None], place) for place, *others in partners]
    return matched(survey, capture, photos).surfaces[0].disparity


@pytest.mark.parametrize("factor", [0.87, 1.15])
def test_stereo_corrects_a_wrong_depth(factor):
    exact = see(camera())[1]
    found = corrected(factor * exact, [[camera(ahead, left=ahead / 2)] for ahead in (-3.5, -1.2, 1.2, 3.5)])
    assert (found / exact - 1).abs().median() < 0.04


def test_stereo_leaves_a_thing_that_drives_along_where_it_is():
    _, exact, on_board = see(camera(), Board(8, -2))
    partners = [[camera(ahead), Board(8 + ahead, -2)] for ahead in (-3.5, -1.2, 1.2, 3.5)]
    assert (corrected(exact, partners, Board(8, -2)) / exact - 1)[inner(on_board)].abs().median() < 0.03


@pytest.mark.parametrize("seed", range(5))
def test_neighbours_are_chosen_by_distance_through_stops_and_gaps(seed):
    steps = np.random.default_rng(seed).choice([0, 0, 0.3, 1, 40], 200, p=[0.3, 0.2, 0.24, 0.24, 0.02])
    along, keys = steps.cumsum(), range(0, 200, 5)
    neighbours = Neighbours(along[:, None] * [0.6, 0.8, 0], keys)
    for number in keys:
        lenders, partners = neighbours.lenders(number), neighbours.partners(number)
        assert number not in lenders and set(lenders) <= set(keys) and len(lenders) <= 4 and len(partners) <= 4
        assert (np.diff(along[sorted(lenders)]) > 2.49).all() and (abs(along[lenders] - along[number]) < 25).all()
        distances = abs(along - along[number])
        assert ((distances[partners] > 1.19) & (distances[partners] < 25)).all()
        assert partners or not ((distances > 1.5) & (distances < 24)).any()


def test_a_car_that_stands_has_no_partners_for_stereo():
    neighbours = Neighbours(np.random.default_rng(0).normal(0, 0.05, (50, 3)), range(50))
    assert neighbours.partners(20) == [] and neighbours.lenders(20) == [0]
