import pytest
import torch
from safetensors.torch import load_file

from tests.tiny import open_data
from vggd_ns import VggdError
from vggd_ns.metrics.perceptual import Lpips, fetch_trunk

CPU = torch.device("cpu")


def test_lpips_matches_torchmetrics_in_values_and_gradients(street):
    from torchmetrics.functional.image.lpips import _LPIPS

    theirs = _LPIPS(net="vgg", pnet_rand=True)
    trunk = load_file(fetch_trunk())
    theirs.net.load_state_dict({name: trunk["features." + name.split(".", 1)[1]] for name in theirs.net.state_dict()})
    truth = open_data(street, (40, 72)).for_viewing("val").load(0).context.images[:1].expand(2, -1, -1, -1)
    blurred = torch.nn.functional.avg_pool2d(truth[0], 3, stride=1, padding=1, count_include_pad=False)
    images = torch.stack([blurred, truth[0].flip(-2)]).requires_grad_()
    ours = Lpips(CPU)
    found, expected = ours(images, truth), theirs(images, truth, normalize=True).flatten()
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=0)
    assert 0.03 < found[0] < 0.4 < found[1] and ours(truth, truth).max() < 1e-9
    (gradient,), (right,) = (torch.autograd.grad(own.sum(), images) for own in (found, expected))
    assert (gradient - right).norm() < 0.01 * right.norm()


def test_lpips_refuses_other_weights(tiny_dino, monkeypatch):
    monkeypatch.setenv("VGGD_VGG16", str(tiny_dino))
    with pytest.raises(VggdError, match="not VGG-16"):
        Lpips(CPU)
