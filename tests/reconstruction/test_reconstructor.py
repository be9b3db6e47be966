import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

from tests.reconstruction.streets import truth
from tests.scenes import decibels, random_pose, ring
from vggd_ns import Cameras, Reconstructor, VggdError, open_drives, render


@pytest.fixture(scope="module")
def reconstructor(tiny_run):
    return Reconstructor.load(tiny_run, "cpu")


@pytest.mark.parametrize("reach", [50, 9e3, 5e6])
def test_moving_the_world_moves_the_gaussians_with_it(reach, reconstructor):
    known, world = truth(), random_pose(3, reach)
    cameras = known.cameras.transformed(known.ego.inverse())
    targets = cameras.resized(16, 32).shifted(torch.tensor([1.0, 0.3, 0]))
    here = render(reconstructor(known.images, cameras, detail=False), targets)
    moved = reconstructor(known.images, cameras.transformed(world), detail=False)
    assert decibels(render(moved, targets.transformed(world)).rgb, here.rgb) > 45


def test_points_in_a_far_world_lose_nothing(reconstructor):
    known, offset = truth(), torch.tensor([4e6, 5e5, 30], dtype=torch.float64)
    here = reconstructor(known.images, known.cameras, points=known.points, detail=False)
    far = reconstructor(
        known.images, known.cameras.shifted(offset), points=(known.points + offset).numpy(), detail=False
    )
    cameras = known.cameras.resized(16, 32)
    assert decibels(render(far, cameras.shifted(offset)).rgb, render(here, cameras).rgb) > 40


def test_every_way_to_give_a_frame_gives_the_same_scene(reconstructor, street):
    frame = open_drives(street)["street-0"][0]
    images, paths = torch.stack(frame.images), [shot.path for shot in frame.shots]
    cameras = Cameras.cat(frame.cameras)

    def drawn(*given, **more):
        return render(reconstructor(*given, detail=False, **more), cameras.resized(16, 32)).rgb

    expected = drawn(images, cameras)
    for same in (
        images[None],
        images.numpy() / 255,
        paths,
        [str(path) for path in paths],
        list(map(Image.open, paths)),
    ):
        assert decibels(drawn(same, cameras), expected) > 45
    assert decibels(drawn(frame, lidar=False), expected) > 35
    assert decibels(drawn(frame), drawn(images, cameras, points=frame.points)) > 30
    smaller = torch.nn.functional.interpolate(images[1:] / 255, (54, 96), mode="bicubic", antialias=True)
    assert decibels(drawn([images[0], *smaller], [cameras[0], cameras[1:].resized(54, 96)]), expected) > 35


@pytest.mark.parametrize(
    ("points", "cause"),
    [(torch.rand(3, 500), r"\(N, 3\)"), (torch.rand(500, 3) + 5000, "median"), ("sweep.bin", "not an array")],
)
def test_bad_points_say_what_is_wrong(reconstructor, points, cause):
    with pytest.raises(VggdError, match=cause):
        reconstructor(torch.rand(3, 3, 32, 48), ring(3), points=points)


def test_images_of_another_shape_are_not_squeezed(reconstructor):
    assert reconstructor.working_size([ring(1, 900, 1600)]) == (16, 32)
    assert reconstructor.working_size([ring(1, 1600, 900)]) == (32, 16)


@pytest.mark.parametrize(
    ("images", "cameras", "cause"),
    [
        (255 * torch.rand(3, 3, 32, 48), ring(3), "divide 0..255"),
        (torch.full((3, 3, 32, 48), torch.nan), ring(3), "finite"),
        (torch.rand(3, 32, 48, 3), ring(3), "channels first"),
        (torch.rand(2, 3, 32, 48), ring(3), "one for each"),
        (torch.rand(2, 3, 3, 32, 48), ring(3), "batch of 2 frames"),
        (torch.ones(3, 3, 32, 48).long(), ring(3), "range is unknown"),
        (["absent.jpg"], ring(1), "absent.jpg"),
        (torch.rand(3, 3, 32, 48), None, "must be a vggd_ns.Cameras"),
        (torch.rand(13, 3, 32, 48), ring(13), "1 to 12"),
        (
            torch.rand(3, 3, 32, 48),
            Cameras(ring().intrinsics, ring().shifted(torch.tensor([600, 0, 0])).world_to_camera, 32, 48),
            "inverses",
        ),
    ],
)
def test_bad_input_says_what_is_wrong(reconstructor, images, cameras, cause):
    with pytest.raises(VggdError, match=cause):
        reconstructor(images, cameras)


def test_a_run_its_config_its_model_folder_and_a_hub_id_all_load(reconstructor, own_run, tmp_path, monkeypatch):
    (own_run / "config.yml").write_text("!!python/object/apply:builtins.exit [1]")
    alone = shutil.copytree(own_run / "model", tmp_path / "alone")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda repository, name, **_: alone / name)
    for source in (own_run, own_run / "config.yml", alone, "someone/vggd-street"):
        assert Reconstructor.load(source, "cpu").network.pixel_head.output.weight.equal(
            reconstructor.network.pixel_head.output.weight
        )
    with pytest.raises(VggdError, match="no model at"):
        Reconstructor.load(tmp_path / "nothing")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 99}, "Upgrade"),
        ({"resolution": "large"}, "damaged"),
        ({"backbone_checksum": "0"}, "other backbone weights"),
        ({"network": {"decoder": "direct"}}, "does not fit"),
    ],
)
def test_a_model_folder_is_read_strictly(own_run, change, cause):
    path = own_run / "model" / "config.json"
    card = json.loads(path.read_text())
    path.write_text(json.dumps(card | change | {"network": card["network"] | change.get("network", {})}))
    with pytest.raises(VggdError, match=cause):
        Reconstructor.load(own_run)


def test_the_readmes_example_runs_without_nerfstudio(tmp_path):
    example = re.search(r"```python\n(.*?)```", (Path(__file__).parents[2] / "README.md").read_text(), re.DOTALL)[1]
    setup = (
        "import sys, torch\nsys.modules['nerfstudio'] = None\nimages = torch.rand(1, 3, 900, 1600)\n"
        "K, T = torch.tensor([[[1266.0, 0, 816], [0, 1266, 491], [0, 0, 1]]]), torch.eye(4)[None]\n"
    )
    script = setup + example + "assert view.alpha.mean() > 0.5\n"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ, check=True)
    assert (tmp_path / "scene.ply").stat().st_size > 10_000
