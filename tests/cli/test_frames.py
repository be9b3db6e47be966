import pytest

from vggd_ns import open_drives
from vggd_ns.cli.flags import parse_frames
from vggd_ns.support.errors import VggdError


@pytest.fixture(scope="module")
def drive():
    return open_drives("sample").choose(None)


@pytest.mark.parametrize(
    ("text", "numbers"), [(None, range(12)), (":", range(12)), ("3:7", range(3, 7)), (":1", [0]), ("9:99", [9, 10, 11])]
)
def test_a_range_gives_those_frames(drive, text, numbers):
    part = drive.part(parse_frames(text))
    assert [frame.time for frame in part] == [drive[number].time for number in numbers]
    assert (part.times == drive.times[numbers]).all() and (part.positions == drive.positions[numbers]).all()
    assert [part.start + key for key in part.keys] == [key for key in drive.keys if key in numbers]
    assert (part.segment.first, part.segment.last) == pytest.approx((part[0].time, part[-1].time), abs=1e-3)


@pytest.mark.parametrize("text", ["", "5", "3-7", "a:b", "1:9:2", "-3:", "7:3", "4:4", ":0", "12:", "20:30"])
def test_a_bad_range_names_the_flag(drive, text):
    with pytest.raises(VggdError, match="--frames"):
        drive.part(parse_frames(text))
