import pytest

from tests.tiny import open_data, vggd
from vggd_ns import Reconstructor
from vggd_ns.training.diagnostics import MIN_CORRELATION, depth_correlation


def test_check_passes_a_sound_setup_and_fails_weights_that_know_no_depth(street, tiny_dino, tiny_vggt, capsys):
    vggd("check", "--data", street, "--method", "vggd-lite", "--weights", tiny_dino, "--resolution", 16, 32)
    assert "peak memory" in (printed := capsys.readouterr().out) and "hours" in printed
    with pytest.raises(SystemExit, match=r"correlation of .* with lidar"):
        vggd("check", "--data", street, "--weights", tiny_vggt, "--resolution", 32, 56)


def test_a_depth_that_is_right_passes_the_correlation_check(street):
    context = open_data(street, (72, 128)).for_training().load(0).context
    assert depth_correlation(Reconstructor.load(device="cpu").network, [context]) > MIN_CORRELATION
