"""The real runtimes, on tiny models with the teachers' inputs and outputs."""

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper

from tests.tiny import ns_eval, ns_train, open_data, vggd
from vggd_ns.data.labels.store import LabelStore
from vggd_ns.data.labels.teachers import DepthAnything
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
    assert -1 <= results["pcc"] <= 1 and results["bins_with_disparity"] == results["bins"]
