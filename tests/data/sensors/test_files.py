"""Images and clouds as people save them."""

import tracemalloc

import cv2
import numpy as np
import pytest
from PIL import Image
from plyfile import PlyData, PlyElement

from tests.data.layouts import Trip
from vggd_ns import Cameras, VggdError
from vggd_ns.data.records import Shot
from vggd_ns.data.sensors.clouds import read_returns
from vggd_ns.data.sensors.images import Window, read_image
from vggd_ns.data.sensors.lens import Lens
from vggd_ns.data.sensors.masks import read_mask

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)
CAMERA = Cameras([[20, 0, 10], [0, 20, 6], [0, 0, 1]], np.eye(4), 12, 20)


def read(path):
    return read_image(Shot("a", path, CAMERA), Window(CAMERA.size))


@pytest.fixture(scope="module")
def points():
    trip = Trip()
    return trip.points(0) - trip.ego(0)[:3, 3]


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", [2, 3, 5, 6, 8])
def test_no_format_applies_an_orientation_tag(suffix, orientation, tmp_path):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(PIXELS).save(tmp_path / f"a{suffix}", exif=exif, lossless=True)
    assert np.array_equal(read(tmp_path / f"a{suffix}"), PIXELS)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("channels", [slice(1), slice(None)], ids=["grey", "colour"])
def test_deep_images_are_scaled_if_they_fill_their_range_and_else_refused(suffix, channels, tmp_path):
    path = tmp_path / f"a{suffix}"
    values = PIXELS[..., channels].astype(np.uint16)
    cv2.imwrite(str(path), values[..., ::-1] * 257)
    assert np.array_equal(read(path)[..., channels], values)
    cv2.imwrite(str(path), values * 16)
    with pytest.raises(VggdError, match="values of 12 bits"):
        read(path)
    cv2.imwrite(str(tmp_path / "floats.tif"), values.astype(np.float32) / 255)
    with pytest.raises(VggdError, match="float"):
        read(tmp_path / "floats.tif")


@pytest.mark.parametrize(
    ("content", "remedy"),
    [(None, "Check the path"), (b"v/1\x01" + bytes(99), "Convert it"), (b"\x89PNG\r\n", "download it again")],
)
def test_only_a_broken_image_is_to_be_downloaded_again(content, remedy, tmp_path):
    if content:
        (tmp_path / "a").write_bytes(content)
    with pytest.raises(VggdError, match=remedy):
        read(tmp_path / "a")


def test_a_large_image_is_undistorted_at_the_size_that_is_needed(tmp_path):
    Image.new("L", (7680, 4320), 100).save(tmp_path / "a.jpg")
    camera = Cameras([[6000, 0, 3840], [0, 6000, 2160], [0, 0, 1]], np.eye(4), 4320, 7680)
    shot = Shot("a", tmp_path / "a.jpg", camera, lens=Lens.from_opencv([-0.1, 0, 0, 0]))
    tracemalloc.start()
    image, mask = read_image(shot, Window((224, 400))), read_mask(shot, Window((224, 400)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6 and (image == 100).all() and mask.all()


@pytest.mark.parametrize(
    "values", [[-0.3, 0.1, 0.01, -0.02, 0.01], [0.4, 0.1, 0.01, 0, 0, 0.7, 0.1, 0.02, 0.01, 0, -0.01, 0]]
)
def test_a_lens_maps_both_ways_as_opencv_does(values):
    lens = Lens.from_opencv(values)
    matrix = np.array([[20, 0, 9.5], [0, 20, 5.5], [0, 0, 1]])
    expected = cv2.initUndistortRectifyMap(matrix, np.array(values), None, matrix, (20, 12), cv2.CV_32FC2)[0]
    pixels = np.stack(np.meshgrid(np.arange(20.0), np.arange(12.0)), axis=-1).reshape(-1, 1, 2)
    undone = cv2.undistortPoints(pixels, matrix, np.array(values), P=matrix).reshape(12, 20, 2)
    assert np.abs(lens.sources(CAMERA) - expected).max() < 1e-3 and np.abs(lens.origins(CAMERA) - undone).max() < 0.01
    assert lens.coefficients == values


@pytest.mark.parametrize("kind", ["<f4", "<f8"])
@pytest.mark.parametrize("width", [3, 4, 5, 6, 7])
def test_bare_rows_of_any_width_and_type_are_read(kind, width, points, tmp_path):
    points = points[:840].astype(np.float32)  # Its values fill whole rows of every width.
    extras = np.random.default_rng(0).random((840, 4)) * [255, 32, 0, 1]
    np.hstack([points, extras])[:, :width].astype(kind).tofile(tmp_path / "a.bin")
    assert np.array_equal(read_returns(tmp_path / "a.bin")[:, :3], points)


@pytest.mark.parametrize("change", [lambda rows: (1000 * rows).astype("<i4"), lambda rows: rows.T.astype("<f4")])
def test_bare_numbers_that_are_not_rows_of_floats_are_refused(change, points, tmp_path):
    change(points[:840]).tofile(tmp_path / "a.bin")
    with pytest.raises(VggdError, match="float32 or float64"):
        read_returns(tmp_path / "a.bin")


def test_a_given_width_is_used_and_a_file_that_contradicts_it_refused(points, tmp_path):
    alike = np.random.default_rng(0).normal(0, 10, (1000, 4)).astype("<f4")  # Nothing here shows a width.
    alike.tofile(tmp_path / "a.bin")
    assert np.array_equal(read_returns(tmp_path / "a.bin", columns=4)[:, :3], alike[:, :3])
    np.pad(points[:840], ((0, 0), (0, 2))).astype("<f4").tofile(tmp_path / "a.bin")
    with pytest.raises(VggdError, match="should have 4 columns"):
        read_returns(tmp_path / "a.bin", columns=4)


@pytest.mark.parametrize(
    "lens",
    [Lens(False, (-0.2, 0.05, 0.0, 0.02), (0.002, -0.001)), Lens(True, (0.05, -0.02, 0.01, 0.0))],
    ids=["nerfstudio's k4", "fisheye"],
)
def test_a_lens_follows_its_formula_and_is_inverted(lens):
    camera = Cameras([[400, 0, 300], [0, 400, 200], [0, 0, 1]], np.eye(4), 400, 600)
    sources = np.vstack([lens.sources(camera, slice(0, 128)), lens.sources(camera, slice(128, None))])
    x, y = (500.5 - 300) / 400, (350.5 - 200) / 400
    radius = np.hypot(x, y)
    angle = np.arctan(radius) if lens.fisheye else radius
    factor = angle / radius * (1 + sum(k * angle ** (2 * n) for n, k in enumerate(lens.radial, 1)))
    p1, p2 = lens.tangential
    assert sources[350, 500, 0] == pytest.approx(
        299.5 + 400 * (x * factor + 2 * p1 * x * y + p2 * (radius**2 + 2 * x * x))
    )
    back = cv2.remap(lens.origins(camera), sources[..., 0], sources[..., 1], cv2.INTER_LINEAR)
    assert np.abs(back - np.dstack(np.meshgrid(np.arange(600), np.arange(400))))[5:-5, 5:-5].max() < 0.1


def test_arrays_either_way_round_and_ply_are_read(points, tmp_path):
    named = np.rec.fromarrays([points[:, 0], *points.T], names="t,x,y,z")
    for array in (points, points.T, np.vstack([points.T, np.ones(len(points))]), named):
        np.save(tmp_path / "a.npy", array)
        assert np.array_equal(read_returns(tmp_path / "a.npy")[:, :3], points)
    PlyData([PlyElement.describe(named, "vertex")]).write(tmp_path / "a.ply")
    assert np.array_equal(read_returns(tmp_path / "a.ply")[:, :3], points)


def test_a_compressed_pcd_is_read(tmp_path):
    """Three points: x is 1, 2, 3; y repeats it by a long copy; z is 5, 5, 5 by a copy that overlaps itself."""
    packed = (
        b"\x0b" + np.array([1, 2, 3], "<f4").tobytes() + b"\xe0\x03\x0b\x03" + np.float32(5).tobytes() + b"\xc0\x03"
    )
    header = b"FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH 3\nPOINTS 3\nDATA binary_compressed\n"
    (tmp_path / "a.pcd").write_bytes(header + np.array([len(packed), 36], "<u4").tobytes() + packed)
    assert read_returns(tmp_path / "a.pcd")[:, :3].tolist() == [[1, 1, 5], [2, 2, 5], [3, 3, 5]]
