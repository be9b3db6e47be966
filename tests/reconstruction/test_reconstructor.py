import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.scenes import decibels, random_pose, ring
from tests.tiny import open_data
from vggd_ns import Cameras, Reconstructor, VggdError, render
from vggd_ns.data.reader import FrameReader
from vggd_ns.data.sensors.images import Window


@pytest.fixture(scope="module")
def reconstructor(tiny_run):
    return Reconstructor.load(tiny_run, "cpu")


@pytest.mark.parametrize("reach", [50, 9e3, 5e6])
def test_moving_the_world_moves_the_gaussians_with_it(reach, demo, demo_run):
    reconstructor, world = Reconstructor.load(demo_run, "cpu"), random_pose(3, reach)
    bin = open_data(demo / "street", reconstructor.card.resolution).for_viewing("val").load(0)
    here = render(reconstructor(bin.context.images, bin.context.cameras), bin.target.cameras)
    moved = reconstructor(bin.context.images, bin.context.cameras.transformed(world))
    assert decibels(render(moved, bin.target.cameras.transformed(world)).rgb, here.rgb) > 45


def test_lists_of_mixed_sizes_and_types_give_the_same_scene(reconstructor, street):
    frame = open_data(street).source.frame(0)
    views, small = (FrameReader().read(frame, Window(size)) for size in ((72, 128), (54, 96)))
    images = [(255 * views.images[0]).round().byte().numpy(), *small.images[1:]]
    mixed = reconstructor(images, [views.cameras[0], small.cameras[1:]])
    cameras = views.cameras.resized(16, 32)
    assert decibels(render(mixed, cameras).rgb, render(reconstructor(views.images, views.cameras), cameras).rgb) > 35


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
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda repository, name: alone / name)
    for source in (own_run, own_run / "config.yml", alone, "someone/vggd-street"):
        assert Reconstructor.load(source, "cpu").network.pixel_head.output.weight.equal(
            reconstructor.network.pixel_head.output.weight
        )
    with pytest.raises(VggdError, match="no model at"):
        Reconstructor.load(tmp_path / "nothing")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 2}, "upgrade"),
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


def test_the_readmes_example_runs_without_nerfstudio(tiny_run, tmp_path):
    example = re.search(r"```python\n(.*?)```", (Path(__file__).parents[2] / "README.md").read_text(), re.DOTALL)[1]
    setup = (
        "import sys, torch\nsys.modules['nerfstudio'] = None\nimages = torch.rand(1, 3, 900, 1600)\n"
        "K, T = torch.tensor([[[1266.0, 0, 816], [0, 1266, 491], [0, 0, 1]]]), torch.eye(4)[None]\n"
    )
    script = setup + re.sub(r'"outputs/[^"]*"', repr(str(tiny_run)), example) + "assert view.alpha.mean() > 0.5\n"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ, check=True)
    assert (tmp_path / "scene.ply").stat().st_size > 10_000
