"""Turn your own drives into a dataset that ns-train reads.

    python examples/write_dataset.py drives.json my-dataset

docs/data.md describes drives.json. To read another source, keep the three calls on the writer and replace the rest.
"""

import sys
from pathlib import Path

import numpy as np
import torch

from vggd_ns import Cameras
from vggd_ns.data.sensors.images import open_image
from vggd_ns.data.sources.nuscenes.writer import Cloud, DriveWriter, Photo
from vggd_ns.support.errors import exit_on_user_error
from vggd_ns.support.files import read_json


@exit_on_user_error()
def main(listing: Path, output: Path) -> None:
    scenes, writer = read_json(listing), DriveWriter(output, version="v1.0-own")
    for scene, frames in scenes.items():
        for frame in frames:
            photos, cloud = [], None
            for channel, entry in frame["cameras"].items():
                path = listing.parent / entry["image"]
                with open_image(path) as image:
                    camera = Cameras(entry["intrinsics"], entry["camera_to_world"], image.height, image.width)
                photos.append(Photo(channel, path, camera, entry.get("time", frame["time"])))
            if "lidar" in frame:
                pose = torch.tensor(frame["lidar"]["lidar_to_world"], dtype=torch.float64)
                cloud = Cloud(np.load(listing.parent / frame["lidar"]["points"]), pose, frame["time"])
            writer.add_frame(scene, photos, cloud)
    writer.finish()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
