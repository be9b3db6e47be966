"""The real runtimes, on tiny models with the teachers' inputs and outputs."""

import shutil

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper

from tests.tiny import ns_eval, ns_train, open_data, vggd
from vggd_ns import open_drives
from vggd_ns.data.labels.store import LabelStore
from vggd_ns.data.labels.teachers import DepthAnything, Metric3d
from vggd_ns.data.sensors.images import Window, read_image


@pytest.fixture(scope="module")
def metric3d(tmp_path_factory):
    """Its depth is the mean of red, green and blue, and it takes no other size than the makers' canvas."""
    inputs = [helper.make_tensor_value_info("pixel_values", TensorProto.FLOAT, ["batch", 3, 616, 1064])]
    outputs = [helper.make_tensor_value_info("predicted_depth", TensorProto.FLOAT, ["batch", 616, 1064])]
    node = helper.make_node("ReduceMean", ["pixel_values"], ["predicted_depth"], axes=[1], keepdims=0)
    path = tmp_path_factory.mktemp("teacher") / "model.onnx"
    onnx.save(
        helper.make_model(helper.make_graph([node], "m", inputs, outputs), opset_imports=[helper.make_opsetid("", 13)]),
        path,
    )
    return path


@pytest.fixture(scope="module")
def depth_anything(tmp_path_factory):
    from transformers import DepthAnythingConfig, DepthAnythingForDepthEstimation, Dinov2Config

    torch.manual_seed(0)
    backbone = Dinov2Config(
        hidden_size=4,
        num_hidden_layers=4,
        num_attention_heads=1,
        patch_size=14,
        out_indices=[1, 2, 3, 4],
        reshape_hidden_states=False,
    )
    config = DepthAnythingConfig(
        backbone_config=backbone,
        reassemble_hidden_size=4,
        neck_hidden_sizes=[2] * 4,
        fusion_hidden_size=2,
        head_hidden_size=2,
        initializer_range=0.5,
    )
    model, folder = DepthAnythingForDepthEstimation(config), tmp_path_factory.mktemp("teacher")
    model.head.conv3.bias.data += 5
    model.save_pretrained(folder)
    return folder


def test_metric3d_labels_are_rescaled_sharded_resumed_stamped_and_trained_on(
    metric3d, street, tiny_dino, tmp_path, capsys
):
    command = (
        "label",
        "metric3d",
        "--data",
        street,
        "--model",
        metric3d,
        "--output",
        tmp_path / "labels",
        "--resolution",
        72,
        128,
    )
    vggd(*command, "--dry-run")
    assert (
        "60 images at 72 x 128 need up to 0.00135 GB" in capsys.readouterr().err and not (tmp_path / "labels").exists()
    )
    vggd(*command, "--shard", 1, 2)
    vggd(*command)
    assert capsys.readouterr().err.count("Wrote 30 labels") == 2

    store = LabelStore.of("metric3d", street, tmp_path / "labels")
    assert store.stamp()["size"] == [72, 128] and len(store.stamp()["revision"]) == 64
    for shot in open_data(street).source.frame(3).shots:
        expected = read_image(shot, Window((72, 128))).mean(-1) * float(shot.camera.focal[0, 0]) * (1064 / 128) / 1000
        assert np.abs(store.read(shot) / expected - 1).mean() < 0.01
    with pytest.raises(SystemExit, match="holds other labels"):
        vggd(*command[:-2], 36, 64)

    flags = ("--pipeline.datamanager.depth-reference", "metric3d")
    with pytest.raises(SystemExit, match="vggd label metric3d"):
        ns_train(street, tiny_dino, tmp_path / "outputs", 1, *flags)
    run = ns_train(
        street, tiny_dino, tmp_path / "outputs", 1, *flags, "--pipeline.datamanager.labels", tmp_path / "labels"
    )
    assert '"depth_reference": "metric3d"' in (run / "model" / "config.json").read_text()


@pytest.mark.parametrize("size", [(224, 400), (900, 1600)])
def test_depth_anything_sees_the_makers_size_and_normalisation(depth_anything, size):
    teacher, seen = DepthAnything(str(depth_anything), torch.device("cpu")), []
    teacher._network.register_forward_pre_hook(
        lambda _, args, named: seen.append(named["pixel_values"]), with_kwargs=True
    )
    (disparity,) = teacher([np.full((*size, 3), 255, np.uint8)], [1.0], (16, 32))
    assert seen[0].shape == (1, 3, 518, 924) and disparity.shape == (16, 32) and disparity.min() >= 0
    assert seen[0].mean((0, 2, 3)).tolist() == pytest.approx([0.515 / 0.229, 0.544 / 0.224, 0.594 / 0.225], abs=1e-3)


def test_labels_made_after_training_are_found(depth_anything, tiny_dino, own_street, tmp_path, monkeypatch):
    monkeypatch.setenv("VGGD_HOME", str(tmp_path / "home"))
    for path in own_street.rglob("*.jpg"):
        if "__CAM_FRONT__" not in path.name:
            path.unlink()
    run = ns_train(own_street, tiny_dino, tmp_path / "outputs", 1)
    vggd("label", "disparity", "--data", own_street, "--model", depth_anything)
    results = ns_eval(run, tmp_path / "scores.json")
    assert results["bins_with_disparity"] == results["bins"]

    # The score is of these labels: with near and far swapped, it changes.
    store = LabelStore.of("disparity", own_street, None)
    for frame in open_drives(own_street)["street-1"]:
        values = store.read(frame.shots[0])
        assert values.std() > 0
        store.write(frame.shots[0], values.max() + values.min() - values)
    shutil.rmtree(run / "eval")
    assert abs(ns_eval(run, tmp_path / "swapped.json")["pcc"] - results["pcc"]) > 1e-3


def test_ranks_share_the_work_and_their_labels_serve_a_drive_without_lidar(metric3d, edited, tmp_path, monkeypatch):
    listing = edited(lambda frame: frame.pop("lidar"))
    command = ("label", "metric3d", "--data", listing, "--model", metric3d, "--cameras", "front", "--batch-size", 2)
    command += ("--resolution", 18, 32)

    def labels(folder):
        return {path.name: np.load(path)["values"].tobytes() for path in folder.rglob("*.npz")}

    vggd(*command, "--output", tmp_path / "one")
    monkeypatch.setenv("WORLD_SIZE", "2")
    counts = []
    for rank in "10":
        monkeypatch.setenv("RANK", rank)
        vggd(*command, "--output", tmp_path / "two")
        counts.append(len(labels(tmp_path / "two")))
    assert counts == [3, 7] and labels(tmp_path / "two") == labels(tmp_path / "one")

    dataset = open_data(listing, labels=tmp_path / "two", cameras=("front",))
    assert dataset.depth_reference == "metric3d" and dataset.for_training().load(0).context.depth.min() > 0


def test_the_half_precision_export_is_given_half_precision(metric3d, tmp_path):
    model = onnx.load(metric3d)
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.elem_type = TensorProto.FLOAT16
    (tmp_path / "onnx").mkdir()
    onnx.save(model, tmp_path / "onnx" / "model_fp16.onnx")
    teacher = Metric3d(str(tmp_path), torch.device("cpu"), half=True)
    (depth,) = teacher([np.full((616, 1064, 3), 40, np.uint8)], [500.0], (4, 8))
    assert teacher.half and depth.dtype == np.float32 and np.allclose(depth, 20)
    assert not Metric3d(str(metric3d), torch.device("cpu"), half=True).half
