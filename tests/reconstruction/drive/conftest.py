import pytest

from vggd_ns import Reconstructor
from vggd_ns.synthetic import TrafficStreet


@pytest.fixture(scope="package")
def reconstructor():
    return Reconstructor.load(device="cpu")


@pytest.fixture(scope="package")
def traffic(tmp_path_factory):
    """A street with moving cars, and nine small frames of it."""
    street = TrafficStreet(31, frames=9)
    return street, street.write(tmp_path_factory.mktemp("traffic"), size=(54, 96))


@pytest.fixture(scope="package")
def refined(reconstructor, traffic):
    """Frame 4 is held out."""
    frames = traffic[1][:]
    return reconstructor.drive(frames[:4] + frames[5:], steps=400)
