"""Index generated tables the size of v1.0-trainval, beside the devkit. It needs 3 GB of disk and 8 GB of memory.

    python benchmarks/index.py

The annotation tables are empty, which favours the devkit. Files are hard links to a few empty ones.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from nuscenes.utils import splits

from vggd_ns.data.records import NUSCENES_CAMERAS

# Records in a scene of 20 s: 3,080, as trainval has on average.
SENSORS = {**dict.fromkeys(NUSCENES_CAMERAS, 232), "LIDAR_TOP": 388, **{f"RADAR_{n}": 260 for n in range(5)}}
KEY_FRAMES = 40
HEADING = [0.9998717718287827, -0.0015811634307974854, 0.013859363182046986, -0.0078116095230444]
MEASURE = """
import sys, time
from pathlib import Path
{imports}
root = Path(sys.argv[1])
started = time.perf_counter()
used = time.process_time()
{job}
peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
print(time.perf_counter() - started, time.process_time() - used, peak)
"""


def token(kind: int, number: int) -> str:
    return f"{kind:02x}{number:030x}"


def generate(root: Path, scenes: int) -> None:
    folder = root / "v1.0-trainval"
    folder.mkdir()
    small: dict[str, list] = {name: [] for name in ("scene", "sample", "calibrated_sensor", "category", "attribute")}
    small |= {"visibility": [], "instance": [], "sample_annotation": [], "log": [{"token": "log"}]}
    small["map"] = [{"token": "map", "log_tokens": ["log"], "filename": "map.png"}]
    (root / "map.png").touch()
    modalities = {"CAM": "camera", "LID": "lidar", "RAD": "radar"}
    small["sensor"] = [{"token": name, "channel": name, "modality": modalities[name[:3]]} for name in SENSORS]
    for name in SENSORS:
        for kind in ("samples", "sweeps"):
            (root / kind / name).mkdir(parents=True)
    row = 0
    with (folder / "sample_data.json").open("w") as files, (folder / "ego_pose.json").open("w") as poses:
        for scene, scene_name in enumerate((splits.train + splits.val)[:scenes]):
            small["scene"].append({"token": token(1, scene), "name": scene_name})
            small["sample"] += [
                {"token": token(2, scene * KEY_FRAMES + n), "scene_token": token(1, scene)} for n in range(KEY_FRAMES)
            ]
            (empty := root / f"empty-{scene}").touch()
            for name, count in SENSORS.items():
                mounting = {
                    "token": f"{name:_<28}{scene:04}",
                    "sensor_token": name,
                    "translation": [1, 0, 1.5],
                    "rotation": [0.5, -0.5, 0.5, -0.5],
                }
                small["calibrated_sensor"].append(
                    mounting | {"camera_intrinsic": [[1266, 0, 816], [0, 1266, 491], [0, 0, 1]]}
                )
                for n in range(count):
                    sample = n * KEY_FRAMES // count
                    time = 1_530_000_000_000_000 + 10**8 * scene + n * 20_000_000 // count
                    key = sample != (n - 1) * KEY_FRAMES // count
                    comma = "," if row else "["
                    path = f"{'samples' if key else 'sweeps'}/{name}/n015-2018-07-24-11-22-45+0800__{name}__{time}.jpg"
                    if name[:3] != "RAD":
                        os.link(empty, f"{root}/{path}")
                    fields = {"token": token(3, row), "timestamp": time}
                    place = [410.77878632230204 + 100 * n / count, 1179.4673290964536, 0.0]
                    poses.write(comma + json.dumps(fields | {"rotation": HEADING, "translation": place}))
                    fields |= {"sample_token": token(2, scene * KEY_FRAMES + sample), "ego_pose_token": fields["token"]}
                    fields |= {"calibrated_sensor_token": mounting["token"], "fileformat": "jpg", "is_key_frame": key}
                    fields |= {"height": 900, "width": 1600, "filename": path}
                    files.write(comma + json.dumps(fields | {"prev": token(3, row), "next": token(3, row + 1)}))
                    row += 1
        files.write("\n]")
        poses.write("\n]")
    for name, rows in small.items():
        (folder / f"{name}.json").write_text(json.dumps(rows))
    print(f"{scenes} scenes, {row:,} rows in each of sample_data and ego_pose", flush=True)


def measure(name: str, imports: str, job: str, root: Path, home: Path) -> None:
    command = [sys.executable, "-c", MEASURE.format(imports=imports, job=job), root]
    printed = subprocess.run(command, env=os.environ | {"VGGD_HOME": str(home)}, stdout=subprocess.PIPE, check=True)
    seconds, cpu_seconds, peak = map(float, printed.stdout.split()[-3:])
    print(f"{name}: {seconds:.1f} s ({cpu_seconds:.1f} s of CPU), {peak:.2f} GB at peak", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=850)
    parser.add_argument("--no-devkit", action="store_true")
    arguments = parser.parse_args()
    ours = ("from vggd_ns.data.dataset import DataConfig, Dataset", "Dataset(DataConfig(root)).for_training()")
    inspect = ("from vggd_ns.cli.main import main; import torch", "main(['inspect', '--data', str(root)])")
    devkit = ("from nuscenes.nuscenes import NuScenes", "devkit = NuScenes('v1.0-trainval', str(root), verbose=False)")
    with tempfile.TemporaryDirectory() as root:
        generate(Path(root), arguments.scenes)
        jobs = {} if arguments.no_devkit else {"NuScenes(...)": devkit}
        for name, (imports, job) in (jobs | {"first index": ours, "opening it again": ours}).items():
            measure(name, imports, job, Path(root), Path(root) / "home")
        measure("vggd inspect, with no index", *inspect, Path(root), Path(root) / "other-home")


if __name__ == "__main__":
    main()
