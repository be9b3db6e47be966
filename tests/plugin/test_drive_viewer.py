"""`vggd view scene.vggd`."""

from functools import partial

import numpy as np
import pytest
import torch.nn.functional as F

from tests.drives import NAMES, START, bend, on_road
from tests.plugin.browser import MAX_RES, chromium, opened, serving, vggd_view, wait_for
from vggd_ns import Cameras, Gaussians
from vggd_ns.geometry.paths import motion
from vggd_ns.plugin.viewer.drive.editor import Editor, Offset
from vggd_ns.simulation.edits import Edits, Placement
from vggd_ns.simulation.trajectory import Waypoint


@pytest.fixture(scope="module")
def drive():
    return bend()


@pytest.fixture(scope="module")
def page(drive, tmp_path_factory):
    folder = tmp_path_factory.mktemp("drive")
    drive.save(folder / "bend.vggd", exact=True)
    with (
        chromium() as launched,
        serving(partial(vggd_view, folder / "bend.vggd", "--output", folder)) as (address, _),
        opened(launched, address) as page,
    ):
        page.camera_is("front")
        page.settled()
        page.folder, page.canvas = folder, page.page.locator("canvas[data-engine]").bounding_box()
        yield page


def on_screen(page, drive, seconds, camera=0):
    """A camera of the car, as wide as the browser's canvas."""
    recorded, width, height = (
        drive.recording.cameras(START + seconds)[camera],
        *map(page.canvas.get, ("width", "height")),
    )
    focal = float(recorded.focal[0, 1]) * height / recorded.height
    return Cameras(
        [[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]], recorded.camera_to_world, int(height), int(width)
    )


def pixel_of(page, camera, pose):
    x, y, z = (camera.intrinsics[0] @ (camera.world_to_camera[0] @ pose)[:3, 3]).tolist()
    return page.canvas["x"] + x / z, page.canvas["y"] + y / z


def assert_shows(page, scene, camera, seconds):
    """Above the corner with viser's axes."""
    top, width, height = round(page.canvas["y"]), camera.width // 12 * 12, 300
    truth = scene.render(camera.resized(MAX_RES * camera.height // camera.width, MAX_RES), START + seconds).rgb
    truth = F.interpolate(truth, camera.size, mode="bilinear")[..., :height, :width]
    truth = 255 * F.avg_pool2d(truth, 12)[0].permute(1, 2, 0).numpy()
    box = (0, top, width, top + height)
    try:
        wait_for(lambda: np.abs(page.picture(box) - truth).max() < 50, "the scene as it renders", 60)
    except AssertionError as error:
        page.page.screenshot(path=page.folder / "failed.png")
        raise AssertionError(f"{error}. See {page.folder / 'failed.png'}.") from None


def test_the_drive_plays_whether_one_rides_or_roams(page, drive):
    assert_shows(page, drive, on_screen(page, drive, 0), 0)
    page.enter("Time", 1.2)
    assert_shows(page, drive, on_screen(page, drive, 1.2), 1.2)
    page.toggle("Ride")
    page.camera_is("(free)")
    page.enter("Time", 3.3)
    assert_shows(page, drive, on_screen(page, drive, 1.2), 3.3)
    page.choose("Camera", NAMES[1])
    assert_shows(page, drive, on_screen(page, drive, 3.3, camera=1), 3.3)

    page.toggle("Play")
    wait_for(lambda: float(page.control("Time").input_value()) < 3, "the drive to start over")
    page.toggle("Play")
    page.settled()
    seconds = float(page.control("Time").input_value())
    assert_shows(page, drive, on_screen(page, drive, seconds, camera=1), seconds)
    page.camera_is(NAMES[1])
    page.enter("Time", 0)  # Later the drag could end inside the parked car, and select it.
    assert_shows(page, drive, on_screen(page, drive, 0, camera=1), 0)
    page.drag(60, start=(200, 100))
    page.camera_is("(free)")
    assert page.control("Ride").is_checked(), "one may look around while riding"


def test_clicked_actors_are_hidden_and_dragged_and_the_saved_edits_give_the_same_scene(page, drive):
    page.choose("Camera", "front")
    page.enter("Time", 1)
    camera = on_screen(page, drive, 1)
    assert_shows(page, drive, camera, 1)

    def click(track):
        page.page.mouse.click(*pixel_of(page, camera, drive.actors[track].pose(START + 1)))
        wait_for(lambda: page.control("Actor").input_value() == f"car: {track}", f"{track} to be selected")

    click("green")
    page.toggle("Hide")
    page.shows("1 hidden, 0 moved")
    click("red")
    page.settled()
    base = drive.actors["red"].pose(START + 1) @ motion(up=-0.75)
    (x, y), (left, _) = pixel_of(page, camera, base), pixel_of(page, camera, base @ motion(left=2))
    page.drag(left - x, start=(x - 70, y))  # By the gizmo's arrow that points left.
    page.shows("1 hidden, 1 moved")
    page.camera_is("front")

    page.press("Save edits")
    page.shows("Saved ")
    edited = Edits.read(next(page.folder.glob("*-edits-1.yaml"))).apply(drive)
    assert set(drive.actors) - set(edited.actors) == {"green"}
    for second in (0, 1, 4):
        assert (edited.actors["red"].pose(START + second) - on_road(9 + 6 * second, 2))[:2, 3].norm() < 0.3
    page.choose("Actor", "(none)")
    page.page.mouse.move(10, 10)
    assert_shows(page, edited, camera, 1)

    page.press("Save PLY")
    page.shows("1.00s-1.ply")
    saved = Gaussians.load(next(page.folder.glob("*.ply")))
    assert len(saved) == edited.at(START + 1).can_show().sum() and not saved.origin.any()
    page.press("Save HTML")
    wait_for(lambda: any(page.folder.glob("*-1.html")), "the page")
    page.choose("Actor", "car: red")
    page.press("Restore")
    page.shows("1 hidden, 0 moved")
    page.choose("Actor", "car: unseen")
    wait_for(lambda: page.control("Actor").input_value() == "car: unseen", "the actor")
    page.enter("Left", 1)
    page.shows("nothing to show")
    wait_for(lambda: float(page.control("Left").input_value()) == 0, "the refused number to go")
    assert "0 moved" in page.text()


def test_a_drag_far_along_a_bend_ends_where_it_was_dropped(drive):
    editor = Editor(drive, Edits())
    offset = editor.offset_to("red", START + 1, on_road(15 + 14, -3, 0.75) @ motion(yaw=20))
    assert offset == pytest.approx((14, -3, 20), abs=0.1)


def test_the_edits_of_a_file_are_kept_and_can_be_shifted(drive):
    cut_in = Placement((Waypoint(0, 6, 3.5), Waypoint(2, 5, 0)), track="cut-in", copy="green")
    given = Edits(remove=("green",), place=(cut_in,))
    editor = Editor(drive, given)
    assert editor.edits() == given and not editor.can_turn("cut-in")

    editor.shift("cut-in", editor.offset_to("cut-in", START + 2, on_road(10 + 7, 1, 0.75)))
    (shifted,) = editor.edits().place
    assert editor.offset("cut-in") == pytest.approx((2, 1, 0), abs=0.1) and shifted.copy == "green"
    assert editor.scene().actors["cut-in"].track.poses.equal(editor.edits().apply(drive).actors["cut-in"].track.poses)
    editor.shift("cut-in", Offset())
    editor.hidden = {"cut-in"}
    assert editor.edits() == Edits() and editor.scene().actors == drive.actors


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "vggd view scene.vggd"),
        (["--data", "a.vggd"], "vggd view scene.vggd"),
        (["."], "--data"),
        (["missing.vggd"], "Cannot read missing.vggd"),
        (["a.vggd", "--frames", "1:3"], "--frames is for a dataset"),
        (["--data", ".", "--edits", "a.yaml"], "--edits is for a drive's scene"),
    ],
)
def test_wrong_arguments_are_told(arguments, message):
    with pytest.raises(SystemExit) as stopped:
        vggd_view(*arguments)
    assert message in str(stopped.value)
