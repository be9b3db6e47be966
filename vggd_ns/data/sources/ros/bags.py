"""Each recording is a scene: a file, or a ROS 2 bag's folder."""

import re
from pathlib import Path

from vggd_ns.data.containers.members import BAGS
from vggd_ns.data.recordings.containers import ContainerSource
from vggd_ns.data.recordings.streams import Recording
from vggd_ns.support.errors import BadFileError


class RosBags(ContainerSource):
    title = "ROS bags"
    suffixes = (*BAGS, ".db3.zstd", ".mcap.zstd")

    def scene_of(self, file: Path) -> tuple[str, Path]:
        """A ROS 2 recording that was cut off has no metadata.yaml yet. Its files are still FOLDER_N."""
        folder = file.parent
        is_part = (folder / "metadata.yaml").exists() or re.match(rf"{re.escape(folder.name)}_\d+\.", file.name)
        return (folder.name, folder) if is_part and file.suffix != ".bag" else (file.stem, file)

    def stamps(self) -> object:
        return super().stamps(), self.config.lidar_topic, self.config.pose_source

    def read(self, scene: str) -> Recording:
        from vggd_ns.data.sources.ros.recording import read_recording  # It imports rosbags.

        files = sorted(self.files[scene], key=lambda file: (len(file.name), file.name))
        for file in files:
            if file.suffix == ".zstd" and file.with_suffix("") not in files:
                raise BadFileError(
                    f"{file} is compressed as a whole, so it cannot be read in place. Run `zstd -d` on it."
                )
        return read_recording(self.places[scene], [file for file in files if file.suffix in BAGS], self.config)
