import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from tests.data.layouts import OPTICAL, pose
from vggd_ns import Cameras, VggdError
from vggd_ns.geometry.plausibility import check_points, check_rig

INTRINSICS = [[1266, 0, 816], [0, 1266, 491], [0, 0, 1]]
FLIP = np.diag([1.0, -1, -1, 1])
SURROUND = [(1.7, 0, 0), (1.55, -0.5, -55), (1.52, 0.5, 55), (0, 0, 180), (1, 0.48, 109), (1, -0.48, -111)]


def rig(mounts=SURROUND, change=lambda matrix: matrix):
    poses = [change(pose(3, 4, yaw=30) @ pose(x, y, 1.5, yaw) @ OPTICAL) for x, y, yaw in mounts]
    return [Cameras(INTRINSICS, np.stack(poses), 900, 1600)]


def scaled(factor):
    return lambda matrix: np.hstack([matrix[:, :3], matrix[:, 3:] * [[factor], [factor], [factor], [1]]])


def random_rig(random):
    """Cameras on the outline of a car, a lorry or a bus, each looking outward, with any crop and pitch."""
    half = np.array([random.uniform(0.3, 9), random.uniform(0.2, 1.5)])
    top = random.uniform(1.2, 4)
    steepest = random.choice([5, 30, 70])
    arc = random.choice([10, 90, 180])
    side = random.choice([0, 90, 180, 270])
    world = pose(*random.uniform(-1e6, 1e6, 3))
    world[:3, :3] = Rotation.from_rotvec(random.normal(size=3)).as_matrix()
    cameras = []
    for _ in range(random.integers(1, 13)):
        bearing = np.radians(side + random.uniform(-arc, arc))
        outward = np.array([np.cos(bearing), np.sin(bearing)])
        mounting = pose(*half * outward / np.abs(outward).max(), random.uniform(0.4, top))
        angles = [np.degrees(bearing) + random.uniform(-20, 20), random.uniform(-10, steepest), random.uniform(-4, 4)]
        mounting[:3, :3] = Rotation.from_euler("ZYX", angles, degrees=True).as_matrix()
        height, width = random.integers(200, 4000, 2)
        focal = max(height, width) * random.uniform(0.2, 4)
        centre = width * random.uniform(0.4, 0.6), height * random.uniform(0.05, 0.95)
        intrinsics = [[focal, 0, centre[0]], [0, focal, centre[1]], [0, 0, 1]]
        cameras.append(Cameras(intrinsics, world @ mounting @ OPTICAL, height, width))
    return cameras, world[:3, 2].tolist(), world[:3, 0].tolist()


def test_random_sound_rigs_are_never_refused():
    refused = []
    for seed in range(300):
        cameras, up, forward = random_rig(np.random.default_rng(seed))
        for known in ({}, {"up": up}, {"up": up, "forward": forward}):
            try:
                check_rig(cameras, **known)
            except VggdError as error:
                refused.append((seed, list(known), str(error)[:60]))
    assert refused == []


@pytest.mark.parametrize(
    "mounts",
    [
        [(1, 0.27, -4), (1, -0.27, 4)],
        [(0, 0, 0), (0, 0, 90), (0, 0, 180), (0, 0, 270)],
        [(9, 0, 0), (8.7, 1.5, 165), (8.7, -1.5, -165), (-3, 1.3, 15), (-3, -1.3, -15)],
        [(8, 1.3, 90), (-4, 1.3, 90)],
    ],
    ids=["toed-in stereo", "cut from a panorama", "a bus's mirrors", "one side of a bus"],
)
def test_unusual_real_rigs_pass_but_not_upside_down(mounts):
    check_rig(rig(mounts))
    check_rig(rig(mounts), up=[0, 0, 1])
    with pytest.raises(VggdError, match="upside down"):
        check_rig(rig(mounts), up=[0, 0, -1])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda matrix: matrix @ FLIP, "inward|upside down"),
        (lambda matrix: matrix @ np.linalg.inv(OPTICAL), "cancel out|sky"),
        (np.linalg.inv, "cancel out|upside down|side|sky"),
        (scaled(8), "arbitrary scale"),
        (scaled(100), "another unit"),
        (scaled(0.001), "another unit"),
    ],
)
@pytest.mark.parametrize("up", [None, (0, 0, 1)])
def test_wrong_poses_are_refused_unless_the_rig_is_said_to_be_odd(change, cause, up):
    with pytest.raises(VggdError, match=f"({cause}).*camera-to-world.*--odd-rig"):
        check_rig(rig(change=change), up=up)
    check_rig(rig(change=change), up=up, odd_rig=True)


@pytest.mark.parametrize("size", [(450, 800), (600, 1067), (1800, 3200), (1600, 900)])
def test_intrinsics_of_another_size_are_refused(size):
    check_rig([Cameras(INTRINSICS, np.eye(4), 900, 1600)])
    with pytest.raises(VggdError, match="principal point"):
        check_rig([Cameras(INTRINSICS, np.eye(4), *size)])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda points: points * 100, "lie a median"),
        (lambda points: points + torch.tensor([600.0, 1600, 0]), "lie a median"),
        (lambda points: points * torch.tensor([-1, -1, 1]), "lands in an image"),
        (lambda points: points + torch.tensor([0, 0, 3.6]), "road above"),
    ],
)
def test_points_in_another_frame_or_unit_are_refused(change, cause):
    road = torch.cartesian_prod(torch.arange(6, 25.0, 0.5), torch.arange(2, 15.0, 0.5), torch.zeros(1))
    check_points(road, rig(SURROUND[:1]), up=[0, 0, 1])
    with pytest.raises(VggdError, match=cause):
        check_points(change(road), rig(SURROUND[:1]), up=[0, 0, 1])
