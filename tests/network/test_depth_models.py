import pytest
import torch
from safetensors.torch import load_file

from vggd_ns import VggdError
from vggd_ns.network import depth_models
from vggd_ns.network.depth_models import load_depth_model

CPU = torch.device("cpu")


def test_vggts_depth_head_gives_the_official_codes_depth(real_data, monkeypatch):
    stored = load_file(real_data / "vggt" / "tiny-io.safetensors")
    images, expected = stored["images"][0], stored["depth"][0]
    monkeypatch.setattr(depth_models, "_VGGT_WIDTH", images.shape[3])
    model = load_depth_model(f"vggt:{real_data / 'vggt' / 'tiny-weights.safetensors'}", CPU)
    torch.testing.assert_close(torch.stack(model(list((255 * images).round().byte()))), expected, atol=0, rtol=0.01)


def test_a_model_of_transformers_gives_what_its_own_pipeline_does(tmp_path):
    import transformers as hf
    from PIL import Image

    torch.manual_seed(0)
    backbone = hf.Dinov2Config(
        hidden_size=4, num_hidden_layers=4, num_attention_heads=1, out_indices=[1, 2, 3, 4], reshape_hidden_states=False
    )
    sizes = {"reassemble_hidden_size": 4, "neck_hidden_sizes": [2] * 4, "fusion_hidden_size": 2, "head_hidden_size": 2}
    model = hf.DepthAnythingForDepthEstimation(
        hf.DepthAnythingConfig(backbone_config=backbone, initializer_range=0.5, **sizes)
    )
    model.head.conv3.bias.data += 5
    model.save_pretrained(tmp_path)
    with pytest.raises(VggdError, match="no preprocessor_config"):
        load_depth_model(str(tmp_path), CPU)
    hf.DPTImageProcessor(size={"height": 56, "width": 56}).save_pretrained(tmp_path)

    photo = torch.randint(256, (3, 30, 50), dtype=torch.uint8)
    pipeline = hf.pipeline("depth-estimation", str(tmp_path), device="cpu")
    expected = pipeline(Image.fromarray(photo.permute(1, 2, 0).numpy()))["predicted_depth"]
    assert expected.std() > 0
    torch.testing.assert_close(load_depth_model(str(tmp_path), CPU)([photo])[0], expected, atol=1e-3, rtol=1e-3)
