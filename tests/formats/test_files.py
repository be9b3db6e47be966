import gzip
import struct
from dataclasses import replace

import numpy as np
import pytest
import torch
from plyfile import PlyData, PlyElement

from tests.ply import read_ply
from vggd_ns import Cameras, Gaussians, Reconstructor, open_drives, render
from vggd_ns.formats.ply import write_points
from vggd_ns.geometry.paths import FACING_FORWARD
from vggd_ns.support.errors import VggdError

UTM = torch.tensor([500_601.0, 4_401_647.0, 2.0], dtype=torch.float64)


def scattered(count=500, seed=0):
    """In front of a camera that looks along x."""
    random = torch.Generator().manual_seed(seed)

    def between(low, high, *shape):
        return low + (high - low) * torch.rand(count, *shape, generator=random)

    means = between(-2, 2, 3) + torch.tensor([6, 0, 0])
    quats = torch.nn.functional.normalize(between(-1, 1, 4), dim=-1)
    return Gaussians(means, quats, between(-4, -1.5, 3).exp(), between(0.1, 0.95), between(0, 1, 3))


def psnr(one, other, cameras):
    return -10 * (render(one, cameras).rgb - render(other, cameras).rgb).square().mean().log10()


CAMERA = Cameras([[80, 0, 32], [0, 80, 32], [0, 0, 1]], FACING_FORWARD, 64, 64)


def test_a_ply_comes_back_as_an_independent_reader_has_it(tmp_path):
    gaussians = replace(scattered(), origin=UTM)
    gaussians.save(tmp_path / "scene.PLY")
    for back in (Gaussians.load(tmp_path / "scene.PLY"), read_ply(tmp_path / "scene.PLY")):
        assert back.origin.equal(UTM)
        torch.testing.assert_close(back.tensors, gaussians.tensors)


@pytest.mark.parametrize(("shift", "origin"), [(0, 0 * UTM), (9000, 0 * UTM), (0, UTM)])
def test_an_spz_draws_the_same_wherever_the_scene_is(tmp_path, shift, origin):
    near = scattered()
    gaussians = replace(near, means=near.means + shift, origin=origin)
    gaussians.save(tmp_path / "scene.spz")
    assert psnr(gaussians, Gaussians.load(tmp_path / "scene.spz"), CAMERA.shifted(origin + shift)) > 32


def test_an_spz_has_y_up_and_z_back(tmp_path):
    replace(scattered(1), means=torch.tensor([[1.0, 2, 3]]), origin=UTM).save(tmp_path / "one.spz")
    content = gzip.decompress((tmp_path / "one.spz").read_bytes())
    magic, version, count, _, bits = struct.unpack_from("<4sIIBB", content)
    position = [int.from_bytes(content[at : at + 3], "little", signed=True) / 2**bits for at in (16, 19, 22)]
    assert (magic, version, count, position) == (b"NGSP", 3, 1, [1, -2, -3])


def test_a_reconstructions_spz_is_small_and_true(street, tmp_path):
    frame = open_drives(street)["street-1"][0]
    gaussians = Reconstructor.load(device="cpu")(frame, detail=False)
    for name in ("scene.ply", "scene.spz"):
        gaussians.save(tmp_path / name)
    assert (tmp_path / "scene.spz").stat().st_size < (tmp_path / "scene.ply").stat().st_size / 5
    assert psnr(gaussians, Gaussians.load(tmp_path / "scene.spz"), frame.cameras[0]) > 35


def test_viewer_axes_are_those_of_a_level_opencv_camera():
    gaussians = scattered()
    upright = CAMERA.with_(camera_to_world=torch.eye(4, dtype=torch.float64)[None])
    torch.testing.assert_close(
        render(gaussians.in_viewer_axes(), upright).rgb, render(gaussians, CAMERA).rgb, atol=5e-3, rtol=0
    )


@pytest.mark.parametrize("suffix", [".ply", ".spz"])
def test_empty_and_damaged_files(tmp_path, suffix):
    path = tmp_path / f"scene{suffix}"
    replace(scattered(), opacities=torch.zeros(500)).save(path)
    assert len(Gaussians.load(path)) == 0
    scattered().save(path)
    whole = path.read_bytes()
    for content in (whole[: len(whole) // 2], b"", b"\xff not a scene"):
        path.write_bytes(content)
        with pytest.raises(VggdError, match=r"scene\..*Copy it again"):
            Gaussians.load(path)


def other_ply(path, gaussians, change):
    """By the 3DGS conventions, after `change` has edited the columns."""
    parts = {
        "x y z": gaussians.means,
        "rot_0 rot_1 rot_2 rot_3": gaussians.quats,
        "scale_0 scale_1 scale_2": gaussians.scales.log(),
        "opacity": gaussians.opacities.logit()[:, None],
        "f_dc_0 f_dc_1 f_dc_2": (gaussians.colors - 0.5) * 2 * np.pi**0.5,
    }
    columns = {
        name: column.numpy().copy() for names, part in parts.items() for name, column in zip(names.split(), part.T)
    }
    change(columns)
    PlyData([PlyElement.describe(np.rec.fromarrays([*columns.values()], names=[*columns]), "vertex")]).write(path)
    return Gaussians.load(path)


@pytest.mark.parametrize(("scales", "opacities"), [(True, True), (True, False), (False, True)])
def test_activated_values_are_read_as_they_are_and_named(scales, opacities, tmp_path, capsys):
    truth = scattered()

    def activate(columns):
        columns.update({f"scale_{axis}": truth.scales[:, axis].numpy() for axis in range(3) if scales})
        columns.update({"opacity": truth.opacities.numpy()} if opacities else {})

    torch.testing.assert_close(other_ply(tmp_path / "a.ply", truth, activate).tensors, truth.tensors)
    said = capsys.readouterr().err
    assert ("logarithms" in said, "logits" in said) == (scales, opacities)


def test_large_gaussians_of_one_opacity_come_back(tmp_path):
    truth = replace(scattered(), scales=torch.full((500, 3), 1.5), opacities=torch.full((500,), 0.6))
    truth.save(tmp_path / "a.ply")
    torch.testing.assert_close(Gaussians.load(tmp_path / "a.ply").tensors, truth.tensors)
    assert b"origin" not in (tmp_path / "a.ply").read_bytes()[:1000]


def test_surfels_and_rgb_are_read(tmp_path):
    truth = scattered()

    def change(columns):
        del columns["scale_2"]
        for axis, name in enumerate(("red", "green", "blue")):
            del columns[f"f_dc_{axis}"]
            columns[name] = (255 * truth.colors[:, axis]).round().byte().numpy()

    loaded = other_ply(tmp_path / "a.ply", truth, change)
    torch.testing.assert_close(loaded.scales[:, :2], truth.scales[:, :2])
    assert loaded.scales[:, 2].max() < 1e-3 and (loaded.colors - truth.colors).abs().max() < 0.002


def test_values_that_are_not_finite_cost_their_gaussians(tmp_path, capsys):
    def change(columns):
        columns["x"][0], columns["scale_1"][1], columns["f_dc_0"][2], columns["opacity"][3] = (
            np.nan,
            np.inf,
            np.nan,
            np.inf,
        )

    loaded = other_ply(tmp_path / "a.ply", scattered(), change)
    assert (
        loaded.means.equal(scattered().means[3:]) and loaded.opacities[0] == 1 and "3 of 500" in capsys.readouterr().err
    )
    with pytest.raises(VggdError, match="not finite"):
        other_ply(tmp_path / "a.ply", scattered(), lambda columns: columns["z"].fill(np.nan))


def test_other_files_are_refused(tmp_path):
    write_points(tmp_path / "points.ply", np.zeros((4, 3)), np.zeros((4, 3), np.uint8))
    for name, words in (("points.ply", "no 3D Gaussians"), ("absent.spz", "Check the path"), ("a.obj", ".ply or .spz")):
        with pytest.raises(VggdError, match=words):
            Gaussians.load(tmp_path / name)
    with pytest.raises(VggdError, match=r"\.ply, \.spz or \.html"):
        scattered().save(tmp_path / "scene.obj")


def test_gaussians_print_on_one_line():
    assert repr(scattered(1200)) == "Gaussians(1,200 on cpu)"
