from dataclasses import asdict
from pathlib import Path

import pytest
import torch

from tests.tiny import SIZE, open_data, train_flags, vggd, weights_of
from vggd_ns import Reconstructor, VggdError
from vggd_ns.data.labels.store import LabelStore
from vggd_ns.plugin.launch import configure
from vggd_ns.synthetic import Street
from vggd_ns.training.overrides import find_file, read_settings

CONFIGS = sorted((Path(__file__).parents[2] / "configs").glob("*.yaml"))


def flat(config, prefix=""):
    items = config if isinstance(config, dict) else asdict(config)
    nested = (
        flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        for key, value in items.items()
    )
    return {key: value for part in nested for key, value in part.items()}


def configured(path, *flags):
    return configure(read_settings(path), path, list(flags))


@pytest.fixture(scope="module")
def labels(street, tmp_path_factory):
    folder, drives = tmp_path_factory.mktemp("labels"), open_data(street).source
    store = LabelStore.of("metric3d", street, folder)
    store.begin("ray casting", "exact", SIZE)
    for shot in (shot for number in drives.scenes["street-0"] for shot in drives.frame(number).shots):
        store.write(shot, Street(0).see(shot.camera.resized(*SIZE))[1].clip(max=160))
    return folder


def test_kitti_lite_starts_from_the_bundled_model(street, tmp_path):
    short = ("--max-num-iterations", 1, "--pipeline.eval-bins", 0, "--pipeline.model.loss.lpips", 0)
    small = ("--pipeline.datamanager.resolution", *SIZE)
    vggd("train", "kitti_lite", "--data", street, "--output-dir", tmp_path, *short, *small)
    (run,) = (tmp_path / "kitti_lite").glob("*/*")
    tuned, bundled = (Reconstructor.load(model, "cpu").network.trained_state() for model in (run, "bundled"))
    assert 0 < max((tuned[name] - bundled[name]).abs().max() for name in bundled) < 1e-3


@pytest.mark.parametrize("path", [path for path in CONFIGS if path.stem != "kitti_lite"], ids=lambda path: path.stem)
def test_every_config_trains_a_step_and_builds_what_it_names(path, street, labels, tiny_vggt, tmp_path):
    extra = ("--pipeline.datamanager.labels", labels, "--training.bins-per-step", 1)
    vggd("train", path.stem, *train_flags(street, tiny_vggt, tmp_path, 1, *extra))
    (run,) = (tmp_path / path.stem).glob("*/*")
    parts = {name.split(".")[0] for name in weights_of(run)} | {
        ".".join(name.split(".")[:2]) for name in weights_of(run)
    }
    assert ("neck.appearance" in parts) == (path.stem[-3:] not in ("nh1", "nh2"))
    assert ("volume_head" in parts) == ("pixel_head.unet" in parts) == (path.stem[-3:] not in ("nh2", "nh3"))
    with torch.no_grad():
        context = open_data(street, (112, 200)).for_viewing("val").load(0).context
        depth = Reconstructor.load(run, "cpu").network(context[:1]).depth.median()
    assert (depth < 2) == path.stem.endswith("sw1")


@pytest.mark.parametrize(
    ("name", "warm_steps"), [("full", 2000), ("sw1", 0), ("sw2", 10_000), ("sw3", 5000), ("nh3", 2000)]
)
def test_scale_warmup_lasts_as_each_ablation_says(name, warm_steps):
    from vggd_ns.training.schedule import Progress

    config = configured(find_file(f"ablation_{name}"))
    warmup, total = config.pipeline.model.loss.scale_warmup, config.max_num_iterations
    assert (total, config.training.final_rate, config.pipeline.datamanager.depth_reference) == (
        10_000,
        1e-5,
        "metric3d",
    )
    assert sum(Progress(step, total).in_first(warmup.steps, warmup.max_share) for step in range(total)) == warm_steps


def test_vggds_defaults_are_the_papers():
    config = configure({"method": "vggd"}, Path("x"), [])
    expected = {
        "max_num_iterations": 100_000,
        "training": {
            "bins_per_step": 4,
            "rate": 1e-4,
            "final_rate": 1e-6,
            "warmup_steps": 1000,
            "weight_decay": 0.01,
            "max_gradient_norm": 1,
        },
        "pipeline.datamanager": {
            "default_pixels": 224 * 400,
            "bin_length": 3.2,
            "augmentation": {"mirror": False, "color": 0, "zoom": 1},
        },
        "pipeline.model.loss": {
            **{
                "color": 1,
                "color_error": "squared",
                "lpips": 0.05,
                "lpips_crop": None,
                "depth": 0.01,
                "depth_error": "metres",
            },
            **{"volume_color": 1, "volume_depth": 0.01, "closing_steps": 1000, "views": None},
            "scale_warmup": {"weight": 0.01, "steps": 2000},
        },
        "pipeline.model.network": {
            **{"bfloat16": True, "shell": 0, "decoder": "pixel-volume", "neck.fused_width": 2 * 128},
            "backbone": {"kind": "vggt", "weights": "facebook/VGGT-1B", "zoom": 1},
            "pixel": {"widths": (128, 256, 512, 512), "key_strides": (8, 8, 4, 2), "heads": None, "head_width": 64},
            "volume": {
                **{
                    "cuboid.low": (-50, -50, -3),
                    "cuboid.high": (50, 50, 12),
                    "grid": (192, 192, 16),
                    "width": 128,
                    "heads": 8,
                },
                **{
                    "layers": 3,
                    "plane_anchors": 16,
                    "image_anchors": (8, 16, 16),
                    "gaussians_per_voxel": 3,
                    "dropout": 0.1,
                    "lookup": False,
                },
            },
        },
        "viewer.websocket_host": "127.0.0.1",
    }
    assert {key: flat(config)[key] for key in flat(expected)} == flat(expected)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_yaml_as_people_save_it_is_read_and_flags_override_it(tmp_path, encoding):
    text = (
        "method: vggd-lite\nmax-num-iterations: 10_000\ndata: my drives\ntraining:\n  rate: 1e-4\n  weight_decay: 0\n"
        "pipeline.datamanager:\n  resolution: [96, 320]\n  version: 1.10\n  augmentation: {mirror: no}\n"
    )
    (tmp_path / "mine.yaml").write_text(text, encoding, newline="\r\n")
    config = configured(tmp_path / "mine.yaml", "--training.weight-decay", "0.5")
    data = config.pipeline.datamanager
    assert (config.max_num_iterations, config.training.rate, config.training.weight_decay) == (10_000, 1e-4, 0.5)
    assert (config.data, data.resolution, data.version, data.augmentation.mirror) == (
        Path("my drives"),
        (96, 320),
        "1.10",
        False,
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("method: vggd\ntraining.rat: 1", "Did you mean 'training.rate'"),
        ("method: vggd_lite", "Did you mean 'vggd-lite'"),
        ("method: vggd\ntraining.rate: fast", "cannot be 'fast'"),
        ("method: vggd\npipeline.model.network.decoder: dirct", "Did you mean 'direct'"),
        ("training: {rate: 1}\ntraining.rate: 2", "given twice"),
        ("base: mine.yaml", "its own base"),
        ("method: vggd\n_target: os.system", "no setting"),
        ("method: [", "not valid YAML"),
    ],
)
def test_mistakes_in_a_config_are_named(tmp_path, text, cause):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(VggdError, match=rf"mine\.yaml.*{cause}"):
        configured(tmp_path / "mine.yaml")
