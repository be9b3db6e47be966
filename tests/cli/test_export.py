import json

import numpy as np
import pytest
import torch
from PIL import Image

from vggd_ns import Cameras, open_drives
from vggd_ns.cli.scenes import export
from vggd_ns.support.errors import VggdError
from vggd_ns.synthetic import Street


@pytest.fixture(scope="module")
def exported(street, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    mask = np.full((72, 128), 255, np.uint8)
    mask[50:] = 0
    (folder / "body").mkdir()
    Image.fromarray(mask).save(folder / "body/CAM_BACK.png")
    export.run(street, folder / "out", scene="street-0", every=3, masks=folder / "body")
    return folder / "out"


def parsed(folder, split):
    from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig

    config = NerfstudioDataParserConfig(data=folder, load_3D_points=True, auto_scale_poses=False, center_method="none")
    return config.setup().get_dataparser_outputs(split)


def test_nerfstudio_reads_every_camera_and_mask_and_holds_out_whole_frames(exported):
    from nerfstudio.data.datasets.base_dataset import InputDataset

    train, val = parsed(exported, "train"), parsed(exported, "val")
    assert len(train.cameras) == 18 and len(val.cameras) == 6
    assert {path.stem[-6:] for path in val.image_filenames} == {"000006"}
    shown = {path.stem[:-7]: float(InputDataset(val)[n]["mask"].sum()) for n, path in enumerate(val.image_filenames)}
    assert shown.pop("CAM_BACK") == 50 * 128 and set(shown.values()) == {72 * 128}


def test_the_points_lie_on_the_street_in_its_colours_and_go_above_the_lidar(exported):
    outputs = parsed(exported, "val")
    view = next(n for n, path in enumerate(outputs.image_filenames) if path.stem.startswith("CAM_FRONT_0"))
    pose = torch.cat([outputs.cameras.camera_to_worlds[view] * torch.tensor([1, -1, -1, 1]), torch.eye(4)[3:]])
    camera = Cameras(outputs.cameras.get_intrinsics_matrices()[view], pose, 72, 128)
    to_world = json.loads((exported / "vggd-export.json").read_text())["drive_from_export"]
    photo, depth = Street(0).see(camera.transformed(torch.tensor(to_world, dtype=torch.float64)))

    pixels, z = (part[0] for part in camera.project(outputs.metadata["points3D_xyz"]))
    inside = (z > 1) & (pixels >= 0).all(-1) & (pixels < torch.tensor([128, 72])).all(-1)
    columns, rows = pixels[inside].long().T
    on_surface = (z[inside] / torch.from_numpy(depth)[rows, columns] - 1).abs() < 0.05
    error = (outputs.metadata["points3D_rgb"][inside].float() - torch.from_numpy(photo)[rows, columns]).abs().mean(1)
    assert on_surface[rows > 45].float().mean() > 0.6 and error[on_surface].median() < 8
    assert (rows < 10).sum() > 300  # The top beam ends at row 20.


def test_photos_are_copied_unchanged(exported, street):
    source = open_drives(street)["street-0"][3].shots[0]
    assert (exported / "images/CAM_FRONT_000003.jpg").read_bytes() == source.path.read_bytes()


def test_a_users_own_images_are_never_replaced(street, tmp_path):
    (tmp_path / "images").mkdir()
    with pytest.raises(VggdError, match="never replaced"):
        export.run(street, tmp_path, overwrite=True)
