"""vggd inspect"""

from collections.abc import Mapping
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from vggd_ns.cli.flags import NO_FLAGS, DataFlags, Unprefixed
from vggd_ns.support.errors import VggdError

if TYPE_CHECKING:
    from vggd_ns.data.dataset import Dataset
    from vggd_ns.data.frames import Drive
    from vggd_ns.geometry import Bin

_DRIVES_CHECKED = 3


def run(
    data: Path,
    flags: Unprefixed[DataFlags] = NO_FLAGS,
    json: bool = False,
    sheet: Path | None = None,
    split: Literal["train", "val"] = "train",
    bin: int = 0,
    splits: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Say what a dataset holds and what is left out, and check its LiDAR against its pictures.

    Args:
        data: The dataset's folder, or a drives.json.
        json: Print JSON.
        sheet: Draw one bin into this PNG file, with its LiDAR returns and its masks, to check them.
        split: The split of that bin.
        bin: Its number. Where the data has no bins, a frame's.
        splits: A splits.json to use instead of the dataset's own split.
        overwrite: Replace an earlier sheet.
    """
    from vggd_ns.data.dataset import Dataset
    from vggd_ns.data.inspection import damaged_files
    from vggd_ns.data.labels.masks import cameras_without_masks
    from vggd_ns.support.outputs import refuse_existing

    if sheet is not None:
        if sheet.suffix.lower() not in (".png", ".jpg"):
            raise VggdError("Give a --sheet that ends in .png or .jpg.")
        refuse_existing(sheet.parent, [sheet.name], overwrite)
    dataset = Dataset(flags.config(data, splits=splits))
    source = dataset.source
    unmasked = cameras_without_masks(source) if dataset.config.find_masks else []
    source.notes += damaged_files(source.drives)
    dataset.complete()
    refusal = _check_lidar(source.drives, source.notes) if source.has_lidar and not flags.odd_rig else None
    if json:
        counts = {
            name: {"scenes": len(part.scenes), "frames": part.frame_count, "bins": len(part.bin_names)}
            for name, part in dataset.splits.items()
        }
        found = {
            "layout": source.title,
            "cameras": source.channels,
            "resolution": dataset.size,
            "split": source.split_rule,
            "fit": dataset.is_fit,
            "masks": list(dataset.masks),
            "needs_mask": unmasked,
            "notes": source.notes,
        }
        print(dumps(counts | found, indent=2))
    else:
        print(dataset.describe())
        if unmasked:
            print(
                f"  The car's body is in {', '.join(unmasked)}, and is masked in scenes. For training and the "
                "benchmark, run `vggd label masks`."
            )

    if sheet is not None:
        from vggd_ns.pictures import sheets

        sheets.save(sheets.lidar_sheet(_sheet_bin(dataset, split, bin)), sheet)
    if refusal is not None:  # Only now, since the sheet helps to find the cause.
        raise refusal


def _sheet_bin(dataset: "Dataset", split: Literal["train", "val"], number: int) -> "Bin":
    """In data that has no bins, `number` counts its frames, and one frame is a bin's start, centre and end."""
    from vggd_ns.data.reader import FrameReader
    from vggd_ns.data.sensors.images import Window
    from vggd_ns.geometry import Bin

    if any(part.bin_names for part in dataset.splits.values()):
        bins = dataset.for_scoring(split)
        _check_number(number, len(bins))
        return bins.load(number)
    frames = [(drive, index) for drive in dataset.source.drives.values() for index in range(len(drive))]
    _check_number(number, len(frames))
    drive, index = frames[number]
    frame = drive[index]
    views = FrameReader(lidar=frame.sweep is not None).read(frame.shots, Window(dataset.size), frame.sweep)
    return Bin(drive.name, views, views, views)


def _check_number(number: int, count: int) -> None:
    if not 0 <= number < count:
        raise VggdError(f"Give a --bin from 0 to {count - 1}.")


def _check_lidar(drives: Mapping[str, "Drive"], notes: list[str]) -> VggdError | None:
    """A few drives' LiDAR against the bundled model's depth. Returns an error if most disagree, and notes the rest."""
    from vggd_ns.reconstruction.depth.lidar_check import MisalignedLidarError
    from vggd_ns.reconstruction.drive_check import check_drive_lidar
    from vggd_ns.reconstruction.reconstructor import Reconstructor

    chosen = list(drives.values())[:: len(drives) // (_DRIVES_CHECKED + 1) + 1]
    try:
        reconstructor = Reconstructor.load()
    except VggdError as error:
        notes.append(f"The LiDAR was not checked against the pictures. {error}")
        return None
    refusals = []
    for drive in chosen:
        try:
            notes.extend(filter(None, [check_drive_lidar(reconstructor, drive)]))
        except MisalignedLidarError as error:
            refusals.append(error)
        except VggdError as error:
            notes.append(f"The LiDAR of {drive.name} was not checked against the pictures. {error}")
    if 2 * len(refusals) > len(chosen):
        return refusals[0]
    notes.extend(map(str, refusals))
    return None
