import pytest
import torch
from safetensors.torch import load_file, save_file

from benchmarks import seeded
from vggd_ns import VggdError
from vggd_ns.network.backbones.loading import BackboneConfig, default_weights, load_backbone
from vggd_ns.network.backbones.transformer import Block
from vggd_ns.network.dpt import DepthDpt
from vggd_ns.support import hub
from vggd_ns.training.recipes import lite


def load(path, kind="vggt", dtype=torch.float32):
    return load_backbone(BackboneConfig(kind, str(path)), dtype)


@pytest.mark.parametrize("size", ["tiny", "full"])
@torch.no_grad()
def test_our_vggt_reproduces_the_reference_outputs(size, real_data, tmp_path):
    path = real_data / "vggt" / "tiny-weights.safetensors"
    if size == "full":
        rows = (line.split("\t") for line in (real_data / "vggt" / "vggt-1b-keys.tsv").read_text().splitlines())
        shapes = {name: tuple(map(int, shape.split("x"))) for name, shape in rows}
        assert seeded.vggt_shapes() == shapes
        path = seeded.write(tmp_path / "full.safetensors", shapes)
    pretrained, truth = load(path), load_file(real_data / "vggt" / f"{size}-io.safetensors")
    (tmp_path / "full.safetensors").unlink(missing_ok=True)
    backbone, head = pretrained.backbone, DepthDpt.pretrained(pretrained.depth_head)
    for sample, images in enumerate(truth["images"]):
        views = slice(3 * sample, 3 * sample + 3)
        dino, rounds = backbone.aggregator(images, backbone.rounds)
        torch.testing.assert_close(dino, truth["dino_patch_tokens"][views], atol=1e-4, rtol=0)
        for number, tokens in zip(backbone.rounds, rounds, strict=True):
            torch.testing.assert_close(tokens, truth[f"tokens.{number}"][sample], atol=1e-4, rtol=0)
        levels = backbone(images, zoom=1).geometry
        depth, confidence = head.logs(head(*levels, size=images.shape[2:])).exp().unbind(1)
        torch.testing.assert_close(depth, truth["depth"][sample], atol=1e-5, rtol=0)
        torch.testing.assert_close(1 + confidence, truth["confidence"][sample], atol=1e-5, rtol=0)
        if size == "tiny":
            torch.testing.assert_close(head.fuse(levels, aspect=2), truth["dpt_fused"][views], atol=1e-4, rtol=0)


@pytest.mark.parametrize("registers", [4, 0])
@torch.no_grad()
def test_published_dinov2_matches_the_implementation_in_transformers(registers):
    from transformers import Dinov2WithRegistersConfig, Dinov2WithRegistersModel

    config = lite().network.backbone if registers else BackboneConfig("dinov2", "timm/vit_small_patch14_dinov2.lvd142m")
    stored = load_file(hub.fetch(config.weights, "model.safetensors", ""))
    # Also for no registers: this class resizes the position table as timm does.
    theirs = Dinov2WithRegistersModel(
        Dinov2WithRegistersConfig(
            hidden_size=384, num_attention_heads=6, patch_size=14, image_size=518, num_register_tokens=registers
        )
    )
    if registers:
        stored["pos_embed"] = torch.cat([torch.zeros(1, 1, 384), stored["pos_embed"]], dim=1)
    else:
        stored["reg_token"] = torch.zeros(1, 0, 384)
    names = ["cls_token", None, "pos_embed", "reg_token", "patch_embed.proj.weight", "patch_embed.proj.bias"]
    values = [torch.zeros(1, 384) if name is None else stored[name] for name in names]
    for block in (f"blocks.{number}." for number in range(12)):
        values += [stored[block + "norm1.weight"], stored[block + "norm1.bias"]]
        for pair in zip(stored[block + "attn.qkv.weight"].chunk(3), stored[block + "attn.qkv.bias"].chunk(3)):
            values += pair
        rest = "attn.proj.weight attn.proj.bias ls1.gamma norm2.weight norm2.bias "
        rest += "mlp.fc1.weight mlp.fc1.bias mlp.fc2.weight mlp.fc2.bias ls2.gamma"
        values += [stored[block + name] for name in rest.split()]
    values += [stored["norm.weight"], stored["norm.bias"]]
    theirs.load_state_dict(dict(zip(theirs.state_dict(), values, strict=True)))

    images = torch.rand(2, 3, 56, 98, generator=torch.Generator().manual_seed(0))
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    expected = theirs.eval()((images - mean) / deviation).last_hidden_state[:, 1 + registers :]
    ours = load_backbone(config).backbone(images, 1).geometry[-1].flatten(1, 2)
    torch.testing.assert_close(ours, expected, atol=1e-3, rtol=0)


@torch.no_grad()
def test_our_block_matches_timms():
    from timm.models.vision_transformer import Block as TheirBlock

    torch.manual_seed(0)
    theirs, ours = TheirBlock(32, 4, qkv_bias=True, init_values=0.7), Block(32, 4, eps=1e-5)
    ours.load_state_dict(theirs.state_dict())
    tokens = torch.randn(2, 9, 32)
    torch.testing.assert_close(ours(tokens), theirs(tokens), atol=1e-5, rtol=0)


def test_unused_heads_are_ignored_and_the_checksum_ignores_precision(tiny_vggt, tmp_path):
    save_file(load_file(tiny_vggt) | {"camera_head.weight": torch.ones(3)}, tmp_path / "model.safetensors")
    half = load(tmp_path, dtype=torch.bfloat16).backbone
    assert half.fingerprint == load(tiny_vggt).backbone.fingerprint
    assert half.aggregator.frame_blocks[0].attn.qkv.weight.dtype == torch.bfloat16
    assert not any(parameter.requires_grad for parameter in half.parameters())


def test_a_frozen_layer_holds_its_weights_in_the_precision_that_it_runs_in(tiny_vggt):
    block = load(tiny_vggt, dtype=torch.bfloat16).backbone.aggregator.global_blocks[0]
    in_float32 = {name.split(".")[0] for name, tensor in block.state_dict().items() if tensor.dtype == torch.float32}
    assert in_float32 == {"norm1", "norm2", "ls1", "ls2"}


@pytest.mark.skipif(torch.__version__ < "2.6", reason="an older torch refuses these files")
def test_vggts_model_pt_is_the_same_backbone_and_runs_no_code(tiny_vggt, tmp_path, monkeypatch):
    state, path, expected = load_file(tiny_vggt), tmp_path / "model.pt", load(tiny_vggt)
    torch.save(state, path)
    for source in (path, tmp_path):
        found = load(source)
        assert found.backbone.fingerprint == expected.backbone.fingerprint
        torch.testing.assert_close(found.depth_head, expected.depth_head)

    class TouchesAFile:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save(state | {"extra": TouchesAFile()}, tmp_path / "code.pt")
    torch.save({"step": 3}, tmp_path / "other.pt")
    (tmp_path / "cut.pt").write_bytes(path.read_bytes()[:-100])
    for name, cause in (
        ("code", "holds code"),
        ("other", "not a state dict"),
        ("cut", "not a whole"),
        ("no", "no file"),
    ):
        with pytest.raises(VggdError, match=cause):
            load(tmp_path / f"{name}.pt")
    assert not (tmp_path / "ran").exists()
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.5.1"))
    with pytest.raises(VggdError, match=r"risk of running code.*model\.safetensors"):
        load(path)


def test_loading_is_strict(tiny_vggt, tiny_dino, tmp_path):
    state = load_file(tiny_vggt)
    del state["aggregator.global_blocks.2.ls1.gamma"]
    save_file(state, tmp_path / "holed.safetensors")
    (tmp_path / "cut.safetensors").write_bytes(tiny_vggt.read_bytes()[:-100])
    for path, cause in (
        (tmp_path / "holed.safetensors", r"global_blocks\.2\.ls1"),
        (tmp_path / "cut.safetensors", "not a whole"),
        (tmp_path / "absent.safetensors", "There is no"),
        (tiny_dino, "not a vggt checkpoint"),
    ):
        with pytest.raises(VggdError, match=cause):
            load(path)


def test_the_variable_gives_a_new_run_its_default_only_if_it_is_of_that_kind(tiny_vggt, tiny_dino, monkeypatch):
    vggt, dino = BackboneConfig(), lite().network.backbone
    for variable, expected in (
        (str(tiny_vggt), (str(tiny_vggt), dino.weights)),
        (str(tiny_dino), (vggt.weights, str(tiny_dino))),
        ("facebook/VGGT-1B-Commercial", ("facebook/VGGT-1B-Commercial", dino.weights)),
        ("", (vggt.weights, dino.weights)),
    ):
        monkeypatch.setenv("VGGD_BACKBONE", variable)
        assert (default_weights(vggt), default_weights(dino)) == expected


def test_named_weights_beat_the_variable_and_a_stored_model_finds_its_own(tiny_vggt, tiny_dino, tmp_path, monkeypatch):
    checksum, other = load(tiny_dino, "dinov2").backbone.fingerprint, tmp_path / "other.safetensors"
    save_file({name: tensor + 1 for name, tensor in load_file(tiny_dino).items()}, other)
    moved = tmp_path / "moved.safetensors"

    def found(weights, variable, **stored):
        monkeypatch.setenv("VGGD_BACKBONE", str(variable))
        return load_backbone(BackboneConfig("dinov2", str(weights)), **stored).backbone.fingerprint

    assert found(tiny_dino, other) == checksum != found(other, tiny_dino)
    with pytest.raises(VggdError, match="There is no"):
        found(moved, tiny_dino)
    for weights, variable in ((moved, tiny_dino), (other, tiny_dino), (tiny_dino, other), (tiny_dino, tiny_vggt)):
        assert found(weights, variable, checksum=checksum) == checksum
    with pytest.raises(VggdError, match=r"(?s)trained on other backbone weights.*There is no"):
        found(moved, other, checksum=checksum)


def test_an_unknown_kind_is_refused_and_an_import_path_runs_nothing_without_trust(tmp_path, monkeypatch):
    (tmp_path / "stranger.py").write_text("import pathlib\npathlib.Path(__file__).with_name('ran').touch()\nNet = 3")
    monkeypatch.syspath_prepend(tmp_path)
    for kind, cause in (("dino", "Did you mean 'dinov2'"), ("stranger:Net", "--trust-code")):
        with pytest.raises(VggdError, match=cause):
            load_backbone(BackboneConfig(kind))
    assert not (tmp_path / "ran").exists()
    for kind, cause in (
        ("stranger:Net", "not a backbone"),
        ("stranger:Nett", "mean 'Net'"),
        ("no.such:A", "PYTHONPATH"),
    ):
        with pytest.raises(VggdError, match=cause):
            load_backbone(BackboneConfig(kind), trust_code=True)
    assert (tmp_path / "ran").exists()
