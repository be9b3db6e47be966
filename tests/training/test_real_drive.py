from tests.tiny import ns_eval, ns_train
from vggd_ns.support.devices import default_device_type


def test_the_papers_method_trains_and_scores_on_a_real_surround_drive(real_data, tiny_vggt, tmp_path):
    """On a GPU, if there is one."""
    flags = ("--machine.device-type", default_device_type(), "--training.bins-per-step", 1)
    run = ns_train(real_data / "pandaset", tiny_vggt, tmp_path, 2, *flags)
    results = ns_eval(run, tmp_path / "scores.json")
    assert results["bins"] > 0 and results["bins_skipped"] == 0 and results["psnr"] > 10
