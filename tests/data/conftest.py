import functools
import json
import shutil

import pytest

from tests.data.layouts import WRITERS, Trip
from vggd_ns import open_drives


@pytest.fixture(scope="session")
def written(tmp_path_factory):
    """Gives a layout's two drives, Trip(0) and Trip(1). Do not change them: take `copied`."""
    trips = [Trip(0), Trip(1)]
    return functools.cache(lambda layout: WRITERS[layout](tmp_path_factory.mktemp("layout"), trips))


@pytest.fixture
def copied(written, tmp_path):
    def copy(layout):
        path = written(layout)
        if path.is_file():
            return shutil.copytree(path.parent, tmp_path / "copy") / path.name
        return shutil.copytree(path, tmp_path / "copy")

    return copy


@pytest.fixture
def edited(copied):
    """Gives a drives.json in which `change` has edited every frame."""
    path = copied("drives.json")
    original = path.read_text()

    def edit(change):
        scenes = json.loads(original)
        for frames in scenes.values():
            for frame in frames:
                change(frame)
        path.write_text(json.dumps(scenes))
        return path

    return edit


@pytest.fixture(scope="session")
def drive(written):
    """Seven frames with the car's poses, LiDAR and a box, to write in other layouts."""
    return open_drives(written("pandaset"), find_masks=False).choose(None)
