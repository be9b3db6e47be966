import pytest
import torch

from vggd_ns import VggdError
from vggd_ns.support import devices
from vggd_ns.support.devices import choose_device, parse_capability, usable_capabilities


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Describe a machine by what torch and the driver would answer on it."""

    def describe(
        cards=((9, 0),), built=True, counted=None, by_driver=None, starts=True, kernels=("sm_75", "sm_80", "sm_90")
    ):
        def start():
            if not starts:
                raise RuntimeError("The NVIDIA driver on your system is too old (found version 12020). Please update")

        for number in range(len(cards)):
            (tmp_path / f"nvidia{number}").touch()
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(devices, "_DEVICE_FILES", tmp_path)
        monkeypatch.setattr(torch.version, "cuda", "13.0" if built else None)
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
        answers = {
            "init": start,
            "device_count": lambda: len(cards) if counted is None else counted,
            "_raw_device_count_nvml": lambda: len(cards) if by_driver is None else by_driver,
            "current_device": lambda: 0,
            "get_device_capability": lambda index: cards[index],
            "get_device_name": lambda index: f"card {index}",
            "get_arch_list": lambda: list(kernels),
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, answer)

    return describe


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({}, "cuda"),
        ({"cards": [(8, 9)]}, "cuda"),
        ({"cards": [(12, 0)], "kernels": ["sm_90", "compute_90"]}, "cuda"),
        ({"cards": []}, "cpu"),
        ({"cards": [], "by_driver": -1}, "cpu"),
        ({"cards": [], "built": False}, "cpu"),
    ],
)
def test_the_default_is_a_card_if_there_is_one(machine, facts, expected):
    machine(**facts)
    assert choose_device().type == expected


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ({"starts": False}, "too old.*driver of 580 or later"),
        ({"starts": False, "counted": 0, "by_driver": -1}, "CUDA does not start"),
        ({"built": False, "counted": 0}, "built without CUDA"),
        ({"cards": [(7, 0)]}, r"no kernels for card 0 \(sm_70\)"),
        ({"cards": [(12, 0)]}, "no kernels for card 0"),
        ({"cards": [(6, 1)], "kernels": ["sm_60"]}, "V100 or later"),
    ],
)
def test_a_card_that_cannot_be_used_is_an_error_unless_the_cpu_is_asked_for(machine, facts, cause):
    machine(**facts)
    with pytest.raises(VggdError, match=f"{cause}.*CUDA_VISIBLE_DEVICES"):
        choose_device()
    assert choose_device("cpu").type == "cpu"


def test_a_hidden_card_is_no_card(machine, monkeypatch):
    machine(counted=0, starts=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert choose_device().type == "cpu"


@pytest.mark.parametrize(("name", "cause"), [("cuda:2", "2 CUDA GPUs"), ("gpu", "no device"), ("mps", "no renderer")])
def test_a_device_that_is_not_there_is_refused(machine, name, cause):
    machine(cards=[(9, 0), (9, 0)])
    with pytest.raises(VggdError, match=cause):
        choose_device(name)


def test_a_card_that_only_drives_the_screen_is_not_built_for(machine):
    machine(cards=[(9, 0), (3, 5), (8, 6), (9, 0)])
    assert usable_capabilities() == [(8, 6), (9, 0)]


def test_architectures_are_read_as_people_write_them():
    assert [parse_capability(text) for text in ("9.0", "86", "sm_120", "10.0")] == [(9, 0), (8, 6), (12, 0), (10, 0)]
    for text in ("H100", "9", "8.0;9.0"):
        with pytest.raises(VggdError, match="not an architecture"):
            parse_capability(text)
