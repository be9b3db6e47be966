import errno
import json
import shlex

import numpy as np
import pytest
import torch
from PIL import Image
from plyfile import PlyData

from tests.runs.stored import unpack
from tests.tiny import vggd
from vggd_ns import Cameras, open_drives
from vggd_ns.cli.flags import DataFlags
from vggd_ns.cli.scenes import export
from vggd_ns.export.handoff import training_commands
from vggd_ns.geometry.rotations import transformed_points
from vggd_ns.reconstruction.motion import in_box
from vggd_ns.support.errors import VggdError
from vggd_ns.synthetic import Street, TrafficStreet


@pytest.fixture(scope="module")
def exported(street, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    mask = np.full((72, 128), 255, np.uint8)
    mask[50:] = 0
    (folder / "body").mkdir()
    Image.fromarray(mask).save(folder / "body/CAM_BACK.png")
    export.run(street, folder / "out", scene="street-0", every=3, source=DataFlags(masks=folder / "body"))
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


def test_overwriting_an_export_of_any_release_keeps_what_the_user_added(tiny_dino, tmp_path, monkeypatch):
    stored = unpack(tmp_path, tiny_dino, monkeypatch, format=2)
    output = stored / "exported"
    (output / "masks").mkdir(exist_ok=True)
    added = [output / "masks/moving-car.png", output / "images/CAM_FRONT_000099.jpg"]
    for path in added:
        path.write_text("mine")
    for every, frames in ((6, {"00", "06", "12"}), (7, {"00", "07"})):
        flags = ("--every", every, "--max-points", 1000, "--overwrite")
        vggd("export", "--model", stored / "run", "--data", stored / "street", "--output", output, *flags)
        assert {path.stem[-2:] for path in output.glob("images/*")} == {*frames, "99"}
        assert all(path.read_text() == "mine" for path in added) and not (output / "vggd-set-aside").exists()


def test_a_cut_photo_costs_its_frame_and_is_named(tiny_run, own_street, tmp_path, capsys):
    photo = open_drives(own_street)["street-1"][6].shots[0].path  # Of the held-out frame, which is only copied.
    photo.write_bytes(photo.read_bytes()[:1500])
    flags = ("--every", 2, "--hold-out", 2, "--cameras", "CAM_FRONT", "--no-lidar")
    vggd("export", "--model", tiny_run, "--data", own_street, "--output", tmp_path / "out", *flags)
    assert {path.stem[-1] for path in tmp_path.glob("out/images/*")} == {*"0248"}
    assert photo.name in (printed := capsys.readouterr().err) and " 0 points from LiDAR" in printed


def test_a_limit_on_file_size_is_a_plain_error(tiny_run, street, tmp_path, monkeypatch):
    def too_large(*_):
        raise OSError(errno.EFBIG, "File too large")

    monkeypatch.setattr("vggd_ns.export.handoff.read_bytes", too_large)
    with pytest.raises(SystemExit, match="File too large"):
        vggd("export", "--model", tiny_run, "--data", street, "--output", tmp_path, "--cameras", "CAM_FRONT")


@pytest.mark.parametrize("extent", [4, 80, 600])
def test_the_printed_commands_see_from_half_a_metre_on(extent, tmp_path):
    import tyro
    from nerfstudio.configs.method_configs import all_methods

    for command in training_commands(tmp_path, extent):
        _, method, *flags = shlex.split(command)
        markers = (tyro.conf.SuppressFixed, tyro.conf.FlagConversionOff)
        config = tyro.cli(type(all_methods[method]), default=all_methods[method], args=flags, config=markers)
        near = getattr(config.pipeline.model, "near_plane", 0.01)
        assert near * extent / config.pipeline.datamanager.dataparser.scale_factor < 0.51


def test_a_car_that_drives_is_masked_and_leaves_no_trail_and_a_parked_one_stays(tiny_run, tmp_path):
    vggd("export", "--model", tiny_run, "--data", "sample", "--cameras", "CAM_FRONT", "--output", tmp_path)
    drive = open_drives("sample", cameras="CAM_FRONT")["sample"]
    frame, later = drive[0], {box.track: box.box_to_world[:3, 3] for box in drive[-1].boxes}
    mask = np.array(
        Image.open(tmp_path / json.loads((tmp_path / "transforms.json").read_text())["frames"][0]["mask_path"])
    )
    vertices = PlyData.read(tmp_path / "points.ply")["vertex"]
    points = torch.from_numpy(np.stack([vertices[axis] for axis in "xyz"], axis=1)).double()
    points = transformed_points(frame.rig_frame().rig_to_world, points)

    found = {"driving": [], "parked": []}
    for box in frame.boxes:
        (pixel,), (depth,) = (values[0] for values in frame.cameras[0].project(box.box_to_world[None, :3, 3]))
        if box.track in later and 4 < depth < 25 and 0 < pixel[0] < mask.shape[1] and box.size[0] > 3:
            kind = "driving" if (later[box.track] - box.box_to_world[:3, 3]).norm() > 2 else "parked"
            found[kind].append((mask[int(pixel[1]), int(pixel[0])] > 0, int(in_box(points, box, margin=-0.2).sum())))
    assert found["driving"] and all(not shown and count < 10 for shown, count in found["driving"])
    assert any(shown and count > 100 for shown, count in found["parked"])


def test_without_boxes_a_car_that_drives_is_masked_too(tmp_path):
    street, output = TrafficStreet(31, frames=9), tmp_path / "out"
    frame = street.write(tmp_path / "data", size=(54, 96))[2]
    listing = tmp_path / "data" / "drives.json"
    entries = json.loads(listing.read_text())[street.name]
    listing.write_text(json.dumps({"a": [{key: e[key] for key in e if key != "boxes"} for e in entries]}))
    vggd("export", "--data", listing, "--cameras", frame.names[0], "--no-find-masks", "--output", output)
    entry = json.loads((output / "transforms.json").read_text())["frames"][2]
    shown = torch.from_numpy(np.array(Image.open(output / entry["mask_path"]))) > 0
    instances = street.truth(frame.cameras[0], frame.time).instances[0]
    assert shown[instances == street.tracks.index(street.moving[0])].float().mean() < 0.3
    assert shown[instances < 0].float().mean() > 0.8
