"""The files that a dataset in nuScenes' layout names, for one that has no manifest."""

from pathlib import Path, PurePosixPath

import msgspec

from vggd_ns.data.sensors.masks import UNSEEN, beside
from vggd_ns.data.sources.nuscenes.originals import ORIGINALS
from vggd_ns.data.sources.nuscenes.rows import read_rows
from vggd_ns.data.sources.nuscenes.writer import TABLES

MAP_FOLDERS = ("depth", UNSEEN, "instances")
POINT_LABELS = ("lidarseg", "panoptic")
"""Tables and folders of labels for LiDAR points."""
IMAGE_BOXES = "image_annotations"
"""The table of 2D boxes, as the devkit names it."""
KNOWN_TABLES = (*TABLES, *POINT_LABELS, IMAGE_BOXES, ORIGINALS, "splits")


class _File(msgspec.Struct, gc=False):
    filename: str
    width: int | None = None


def has_tables(folder: Path) -> bool:
    return (folder / "sample_data.json").is_file()


def listed_files(root: Path, version: str) -> set[str]:
    """Its tables, the files that they list, and the depth map and masks that a replay puts beside each image."""
    names = {f"{version}/{table}.json" for table in KNOWN_TABLES}
    for table in ("sample_data", "map", *POINT_LABELS):
        if not (root / version / f"{table}.json").is_file():
            continue
        for row in read_rows(root / version, table, _File):
            names.add(row.filename)
            if row.width:
                names |= {str(beside(PurePosixPath(row.filename), folder)) for folder in MAP_FOLDERS}
    return names
