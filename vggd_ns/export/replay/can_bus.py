"""The `pose` messages of nuScenes' CAN bus expansion, which BEVFormer reads, from the car's poses."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from vggd_ns.data.sources.nuscenes.writer import Row

_GRAVITY = np.array([0, 0, 9.81])


def pose_messages(ego_poses: Sequence[Row]) -> list[Row]:
    """Rates are in the car's frame. As an accelerometer's does, the acceleration includes gravity."""
    times, firsts = np.unique([row["timestamp"] for row in ego_poses], return_index=True)
    rows = [ego_poses[first] for first in firsts]

    def rate(values: Float[np.ndarray, "time 3"]) -> Float[np.ndarray, "time 3"]:
        return np.gradient(values, (times - times[0]) / 1e6, axis=0) if len(times) > 1 else np.zeros_like(values)

    rotations = Rotation.from_quat(np.roll([row["rotation"] for row in rows], -1, axis=1))
    velocity = rate(np.array([row["translation"] for row in rows], float))
    earlier = Rotation.concatenate([rotations[:1], rotations])[:-1]
    turns = (rotations * earlier.inv()).as_rotvec()
    in_world = {"accel": rate(velocity) + _GRAVITY, "rotation_rate": rate(turns.cumsum(0)), "vel": velocity}
    on_car = {name: rotations.inv().apply(values).round(5).tolist() for name, values in in_world.items()}
    # BEVFormer takes the values in the order of their keys.
    return [
        {
            "accel": on_car["accel"][number],
            "orientation": row["rotation"],
            "pos": row["translation"],
            "rotation_rate": on_car["rotation_rate"][number],
            "utime": int(times[number]),
            "vel": on_car["vel"][number],
        }
        for number, row in enumerate(rows)
    ]
