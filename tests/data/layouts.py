"""Small drives down a generated street, written in every layout as its makers describe it."""

import gzip
import json
import pickle
import sys
import types
from dataclasses import dataclass
from functools import cached_property
from unittest import mock

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from vggd_ns import Cameras
from vggd_ns.synthetic import Street

OPTICAL = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1.0]])
START = 1_600_000_000
BOX_SIZE = (4.5, 1.8, 1.5)


def pose(x=0.0, y=0.0, z=0.0, yaw=0.0):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("z", yaw, degrees=True).as_matrix()
    matrix[:3, 3] = x, y, z
    return matrix


def moved(points, matrix):
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def wxyz(matrix):
    return np.roll(Rotation.from_matrix(matrix[:3, :3]).as_quat(), 1).tolist()


def row(matrix):
    return " ".join(f"{value:.12e}" for value in np.ravel(matrix))


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Image.Image):
        content.save(path, quality=98, subsampling=0)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


@dataclass
class Trip:
    """The truth. Times are seconds from the start."""

    seed: int = 0
    frames: int = 7
    size: tuple = (36, 64)

    @cached_property
    def street(self):
        return Street(self.seed)

    @property
    def start(self):
        return START + 1000 * self.seed

    @property
    def times(self):
        return [number / 10 for number in range(self.frames)]

    def ego(self, time):
        return self.street.ego_pose(time).numpy()

    def intrinsics(self, size=None, centre=0.0):
        """With pixel centres on integers, or at `centre`."""
        height, width = size or self.size
        focal = 0.7 * max(height, width)
        return np.array([[focal, 0, 0.49 * width + centre], [0, focal, 0.47 * height + centre], [0, 0, 1]])

    def photo(self, camera_to_world, size=None):
        camera = Cameras(self.intrinsics(size, 0.5), camera_to_world, *(size or self.size))
        return Image.fromarray(self.street.see(camera)[0])

    def points(self, time):
        """In the world."""
        parts = []
        for yaw in (0, 90, 180, 270):
            camera = Cameras(
                [[12, 0, 12], [0, 16, 6], [0, 0, 1]], self.ego(time) @ pose(1, 0, 1.7, yaw) @ OPTICAL, 16, 24
            )
            depth = self.street.see(camera)[1]
            rays = camera.rays()[0].double().numpy()
            parts.append(camera.positions.numpy() + rays[depth < 60] * depth[depth < 60, None])
        return np.concatenate(parts)

    def box(self, time):
        """A car that drives off at an angle, from its middle."""
        return self.ego(0) @ pose(12, 3, 0.75, 20) @ pose(5 * time)


STEREO = {2: pose(1.08, -0.26, 1.65) @ OPTICAL, 3: pose(1.08, -0.8, 1.65) @ OPTICAL}
LEFT_GREY = pose(1.08, -0.32, 1.65) @ OPTICAL
VELODYNE = pose(0.81, -0.32, 1.73, yaw=1)


def _projection(trip, number):
    return row(trip.intrinsics() @ (np.linalg.inv(STEREO[number]) @ LEFT_GREY)[:3])


def _velodyne(trip, time):
    points = moved(trip.points(time), np.linalg.inv(trip.ego(time) @ VELODYNE))
    return np.pad(points, ((0, 0), (0, 1)), constant_values=0.3).astype("<f4").tobytes()


def write_kitti_raw(root, trips):
    imu = pose(z=0.93)
    rectify = np.eye(4)
    rectify[:3, :3] = Rotation.from_rotvec([0.01, -0.02, 0.015]).as_matrix()
    day = root / "2020_09_13"
    lines = ["calib_time: 09-Jan-2012 13:57:47", f"R_rect_00: {row(rectify[:3, :3])}"]
    write(day / "calib_cam_to_cam.txt", "\n".join(lines + [f"P_rect_0{n}: {_projection(trips[0], n)}" for n in STEREO]))
    links = {"velo_to_cam": np.linalg.inv(LEFT_GREY @ rectify) @ VELODYNE, "imu_to_velo": np.linalg.inv(VELODYNE) @ imu}
    for name, matrix in links.items():
        write(day / f"calib_{name}.txt", f"R: {row(matrix[:3, :3])}\nT: {row(matrix[:3, 3])}\n")

    for trip in trips:
        drive = day / f"2020_09_13_drive_{trip.seed:04d}_sync"
        for sensor, delay in {"image_02": 0.01, "image_03": 0.0095, "velodyne_points": 0, "oxts": 0.004}.items():
            stamps = [np.datetime64(trip.start * 10**9 + round((time + delay) * 1e9), "ns") for time in trip.times]
            write(drive / sensor / "timestamps.txt", "".join(f"{stamp}\n".replace("T", " ") for stamp in stamps))
        tracklet = ""
        for frame, time in enumerate(trip.times):
            for number, mounting in STEREO.items():
                write(drive / f"image_0{number}/data/{frame:010d}.png", trip.photo(trip.ego(time) @ mounting))
            write(drive / f"velodyne_points/data/{frame:010d}.bin", _velodyne(trip, time))
            fix = trip.ego(time + 0.004) @ imu
            east, north, up = fix[:3, 3] - trip.ego(0)[:3, 3]
            latitude = 49 + np.degrees(north / 6_378_137)
            longitude = 8 + np.degrees(east / 6_378_137 / np.cos(np.radians(49)))
            angles = Rotation.from_matrix(fix[:3, :3]).as_euler("xyz")
            write(drive / f"oxts/data/{frame:010d}.txt", row([latitude, longitude, 110 + up, *angles, *[0] * 24]))
            box = np.linalg.inv(trip.ego(time) @ VELODYNE) @ trip.box(time) @ pose(z=-BOX_SIZE[2] / 2)
            values = dict(zip(("tx", "ty", "tz", "rz"), [*box[:3, 3], np.arctan2(box[1, 0], box[0, 0])]))
            tracklet += "<item>" + "".join(f"<{key}>{value}</{key}>" for key, value in values.items()) + "</item>"
        sides = "".join(f"<{key}>{value}</{key}>" for key, value in zip("lwh", BOX_SIZE))
        item = f"<item><objectType>Car</objectType>{sides}<first_frame>0</first_frame><poses>{tracklet}</poses></item>"
        text = f"<boost_serialization><tracklets><count>1</count>{item}</tracklets></boost_serialization>"
        write(drive / "tracklet_labels.xml", text)
    return root


def write_kitti_odometry(root, trips):
    for trip in trips:
        sequence = root / "sequences" / f"{trip.seed:02d}"
        lines = [f"P{number}: {_projection(trip, number)}" for number in STEREO]
        write(sequence / "calib.txt", "\n".join([*lines, f"Tr: {row((np.linalg.inv(LEFT_GREY) @ VELODYNE)[:3])}"]))
        write(sequence / "times.txt", "".join(f"{time:e}\n" for time in trip.times))
        poses = [np.linalg.inv(trip.ego(0) @ LEFT_GREY) @ trip.ego(time) @ LEFT_GREY for time in trip.times]
        write(root / "poses" / f"{trip.seed:02d}.txt", "".join(f"{row(matrix[:3])}\n" for matrix in poses))
        for frame, time in enumerate(trip.times):
            for number, mounting in STEREO.items():
                write(sequence / f"image_{number}/{frame:06d}.png", trip.photo(trip.ego(time) @ mounting))
            write(sequence / f"velodyne/{frame:06d}.bin", _velodyne(trip, time))
    return root


def pickled_table(columns):
    """The bytes that pandas 2 writes for a DataFrame, made without it."""
    names = {
        "pandas.core.frame": "DataFrame",
        "pandas.core.internals.managers": "BlockManager",
        "pandas._libs.internals": "_unpickle_block",
        "pandas.core.indexes.base": "_new_Index",
    }
    frame, manager, block, index = kinds = [type(name, (), {"__module__": module}) for module, name in names.items()]

    class Call:
        def __init__(self, *reduced):
            self.reduced = reduced

        def __reduce__(self):
            return self.reduced

    blocks = [
        Call(block, (np.asarray(values)[None], slice(n, n + 1, 1), 2)) for n, values in enumerate(columns.values())
    ]
    axes = [Call(index, (None, {"data": np.array([*columns], object), "name": None}))]
    modules = {name: types.ModuleType(name) for name in ("pandas", *names)}
    for kind in kinds:
        setattr(modules[kind.__module__], kind.__name__, kind)
    with mock.patch.dict(sys.modules, modules):
        return gzip.compress(pickle.dumps(Call(frame, (), {"_mgr": Call(manager, (tuple(blocks), axes))}), 5), 1)


PANDASET = {"back": (-0.3, 0, 180), "front": (1.5, 0, 0), "left": (0.8, 0.5, 90)}


def write_pandaset(root, trips, rig=PANDASET):
    def sensor(folder, trip, times, mounting):
        matrices = [trip.ego(time) @ mounting for time in times]
        poses = [{"position": dict(zip("xyz", m[:3, 3])), "heading": dict(zip("wxyz", wxyz(m)))} for m in matrices]
        write(folder / "poses.json", json.dumps(poses))
        write(folder / "timestamps.json", json.dumps([trip.start + time for time in times]))
        return matrices

    for trip in trips:
        scene = root / f"{trip.seed:03d}"
        for number, (name, (x, y, yaw)) in enumerate(rig.items()):
            folder = scene / "camera" / f"{name}_camera"
            times = [time - 0.015 * number for time in trip.times]
            for frame, matrix in enumerate(sensor(folder, trip, times, pose(x, y, 1.9, yaw) @ OPTICAL)):
                write(folder / f"{frame:02d}.jpg", trip.photo(matrix))
            (fx, _, cx), (_, fy, cy), _ = trip.intrinsics()
            write(folder / "intrinsics.json", json.dumps({"fx": fx, "fy": fy, "cx": cx, "cy": cy}))
        sensor(scene / "lidar", trip, trip.times, pose(z=0.27, yaw=-90))
        for frame, time in enumerate(trip.times):
            write(scene / f"lidar/{frame:02d}.pkl.gz", pickled_table(dict(zip("xyz", trip.points(time).T))))
            box = trip.box(time) @ pose(yaw=-90)
            length, width, height = BOX_SIZE
            numbers = {f"position.{axis}": value for axis, value in zip("xyz", box[:3, 3])}
            numbers |= {"dimensions.x": width, "dimensions.y": length, "dimensions.z": height}
            numbers["yaw"] = np.arctan2(box[1, 0], box[0, 0])
            words = {"uuid": ["a", "b"], "cuboids.sibling_id": ["b", "a"], "label": ["Car", "Car"]}
            table = {key: [value] * 2 for key, value in numbers.items()} | {"cuboids.sensor_id": [0, 1]}
            table |= {key: np.array(values, object) for key, values in words.items()}
            write(scene / f"annotations/cuboids/{frame:02d}.pkl.gz", pickled_table(table))
    return root


ARGOVERSE = {"front_center": (1.6, 0, 0), "side_left": (1.3, 0.28, 99), "rear_right": (1.1, -0.13, -153)}


def write_argoverse(root, trips, rig=ARGOVERSE):
    """The last trip is val. Cameras run at 20 Hz, and the front one is upright."""
    import pyarrow
    from pyarrow import feather

    def table(path, rows):
        path.parent.mkdir(parents=True, exist_ok=True)
        feather.write_feather(pyarrow.Table.from_pylist(rows) if isinstance(rows, list) else pyarrow.table(rows), path)

    def se3(matrix):
        return dict(zip(("qw", "qx", "qy", "qz", "tx_m", "ty_m", "tz_m"), [*wxyz(matrix), *matrix[:3, 3]]))

    def nanoseconds(time):
        return 315_966_253 * 10**9 + round(time * 1e9)

    axle = pose(z=0.33)
    for trip in trips:
        log = root / ("val" if trip is trips[-1] else "train") / f"log-{trip.seed}"
        ticks = np.arange(-0.05, trip.frames / 10 + 0.05, 0.005)
        poses = [{"timestamp_ns": nanoseconds(time), **se3(trip.ego(time) @ axle)} for time in ticks]
        table(log / "city_SE3_egovehicle.feather", poses)
        mountings = [{"sensor_name": "up_lidar", **se3(pose(1.35, 0, 1.64))}]
        lenses = []
        for number, (name, (x, y, yaw)) in enumerate(rig.items()):
            size = trip.size[::-1] if name == "front_center" else trip.size
            mounting = pose(x, y, 1.4, yaw) @ OPTICAL
            mountings.append({"sensor_name": f"ring_{name}", **se3(mounting)})
            (fx, _, cx), (_, fy, cy), _ = trip.intrinsics(size)
            lens = {"fx_px": fx, "fy_px": fy, "cx_px": cx, "cy_px": cy, "k1": -0.28, "k2": -0.04, "k3": 0.1}
            lenses.append({"sensor_name": f"ring_{name}", **lens, "height_px": size[0], "width_px": size[1]})
            for time in np.arange(2 * trip.frames - 1) / 20 + 0.003 * number + 0.002:
                photo = trip.photo(trip.ego(time) @ axle @ mounting, size)
                write(log / f"sensors/cameras/ring_{name}/{nanoseconds(time)}.jpg", photo)
        table(log / "calibration/egovehicle_SE3_sensor.feather", mountings)
        table(log / "calibration/intrinsics.feather", lenses)
        boxes = []
        for time in trip.times:
            to_car = np.linalg.inv(trip.ego(time) @ axle)
            points = moved(trip.points(time), to_car).astype(np.float16)
            table(log / f"sensors/lidar/{nanoseconds(time)}.feather", dict(zip("xyz", points.T.copy())))
            box = {"timestamp_ns": nanoseconds(time), "track_uuid": "a", "category": "REGULAR_VEHICLE"}
            boxes.append(box | dict(zip(("length_m", "width_m", "height_m"), BOX_SIZE)) | se3(to_car @ trip.box(time)))
        table(log / "annotations.feather", boxes)
    return root


OWN = {"front": (1.7, 0, 0), "left": (1.2, 0.5, 80), "rear": (0, 0, 180)}


def write_drives_json(root, trips, rig=OWN):
    """Returns the file."""
    scenes = {}
    for trip in trips:
        frames = scenes[f"drive-{trip.seed}"] = []
        for number, time in enumerate(trip.times):
            cameras = {}
            for name, (x, y, yaw) in rig.items():
                matrix = trip.ego(time) @ pose(x, y, 1.5, yaw) @ OPTICAL
                image = f"{trip.seed}/{name}/{number}.png"
                write(root / image, trip.photo(matrix))
                intrinsics = trip.intrinsics(centre=0.5).tolist()
                cameras[name] = {"image": image, "intrinsics": intrinsics, "camera_to_world": matrix.tolist()}
            lidar_to_world = trip.ego(time) @ pose(1, 0, 1.8)
            np.save(root / f"{trip.seed}/{number}.npy", moved(trip.points(time), np.linalg.inv(lidar_to_world)))
            lidar = {"points": f"{trip.seed}/{number}.npy", "lidar_to_world": lidar_to_world.tolist()}
            frames.append({"time": time, "cameras": cameras, "lidar": lidar})
    write(root / "drives.json", json.dumps(scenes))
    return root / "drives.json"


WRITERS = {
    "kitti-raw": write_kitti_raw,
    "kitti-odometry": write_kitti_odometry,
    "pandaset": write_pandaset,
    "argoverse": write_argoverse,
    "drives.json": write_drives_json,
}
