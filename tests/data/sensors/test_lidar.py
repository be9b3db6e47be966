import numpy as np
import pytest
from nuscenes.nuscenes import NuScenes
from nuscenes.utils.data_classes import LidarPointCloud

from tests.tiny import open_data
from vggd_ns.data.reader import FrameReader
from vggd_ns.data.sensors.clouds import read_returns
from vggd_ns.data.sensors.images import Window, read_image
from vggd_ns.support.errors import BadFileError
from vggd_ns.synthetic import Street


def project(frame, camera):
    (pixels,), (z,) = (part.numpy() for part in camera.project(frame.points))
    seen = (z > 1) & (pixels >= 0).all(1) & (pixels < camera.size[::-1]).all(1)
    return pixels[seen], z[seen]


@pytest.mark.parametrize("source", ["nuscenes", "street"])
def test_projection_agrees_with_the_devkit(source, request):
    root = request.getfixturevalue("street") if source == "street" else request.getfixturevalue("real_data") / source
    devkit, drives = NuScenes("v1.0-mini", str(root), verbose=False), open_data(root).source
    scene = next(scene for scene in devkit.scene if scene["name"] in ("scene-0061", "street-0"))
    tokens, frame = (
        devkit.get("sample", scene["first_sample_token"])["data"],
        drives.frame(drives.scenes[scene["name"]][0]),
    )
    points = read_returns(frame.sweep.path)[:, :3]
    assert np.array_equal(points, LidarPointCloud.from_file(str(frame.sweep.path)).points[:3].T)
    for shot in frame.shots:
        theirs, depth, _ = devkit.explorer.map_pointcloud_to_image(tokens["LIDAR_TOP"], tokens[shot.channel])
        pixels, z = project(frame, shot.camera)
        gaps = np.linalg.norm(theirs[:2].T[:, None] + 0.5 - pixels, axis=-1)
        assert len(depth) > 0.9 * len(z) > 900 and gaps.min(1).max() < 0.1  # The devkit rounds to float32.
        assert np.median(np.abs(z[gaps.argmin(1)] - depth)) < 1e-3


def test_hidden_returns_are_dropped_and_the_rest_are_true(street):
    drives, hidden, visible = open_data(street).source, [], []
    for frame in map(drives.frame, drives.scenes["street-0"][::3]):
        views = FrameReader(lidar=True).read(frame.shots, Window((224, 400)), frame.sweep)
        for camera, depth in zip(map(views.cameras.__getitem__, range(6)), views.lidar.numpy()):
            (pixels, z), truth = project(frame, camera), Street(0).see(camera)[1]
            columns, rows = pixels.astype(int).T
            valid, excess = (
                np.isclose(depth[rows, columns], z),
                z / truth[rows, columns],
            )
            hidden += valid[excess > 1.5].tolist()
            visible += valid[np.abs(excess - 1) < 0.05].tolist()
    assert len(hidden) > 300 and np.mean(hidden) < 0.4 and np.mean(visible) > 0.98
    assert len(visible) > 10 * len(hidden)


def test_the_streets_files_show_what_their_tables_say(street):
    drives = open_data(street).source
    for shot in drives.frame(drives.scenes["street-1"][7]).shots:
        assert np.abs(read_image(shot, Window((72, 128))).astype(int) - Street(1).see(shot.camera)[0]).mean() < 4
    assert len({shot.timestamp for shot in drives.frame(0).shots}) == 6


@pytest.mark.parametrize("encoding", ["ascii", "binary"])
def test_pcd_files_are_read(encoding, tmp_path):
    rows = np.array([(1, 2, 3, 9), (4, 5, 6, 9)], [("x", "<f4"), ("y", "<f4"), ("z", "<f4"), ("t", "<u8")])
    header = (
        f"# .PCD v0.7\nFIELDS x y z t\nSIZE 4 4 4 8\nTYPE F F F U\nCOUNT 1 1 1 1\nWIDTH 2\nPOINTS 2\nDATA {encoding}\n"
    )
    (tmp_path / "a.pcd").write_bytes(
        header.encode() + (rows.tobytes() if encoding == "binary" else b"1 2 3 9\n4 5 6 9\n")
    )
    assert read_returns(tmp_path / "a.pcd")[:, :3].tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize("length", [0, 41, 48])
def test_a_truncated_file_is_named(length, tmp_path):
    (tmp_path / "cut.pcd.bin").write_bytes(bytes(length))
    with pytest.raises(BadFileError, match=r"cut\.pcd\.bin"):
        read_returns(tmp_path / "cut.pcd.bin")
