"""vggd inspect"""

from json import dumps
from pathlib import Path
from typing import Literal

from vggd_ns.cli.flags import NO_FLAGS, DataFlags, Unprefixed
from vggd_ns.support.errors import VggdError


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
    """Say what a dataset holds, and what is left out.

    Args:
        data: The dataset's folder, or a drives.json.
        json: Print JSON.
        sheet: Draw one bin into this PNG file, with its LiDAR returns and its masks, to check them.
        split: The split of that bin.
        bin: Its number.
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

        bins = Dataset(dataset.config, benchmark=False).for_scoring(split)
        if not 0 <= bin < len(bins):
            raise VggdError(f"Give a --bin from 0 to {len(bins) - 1}.")
        sheets.save(sheets.lidar_sheet(bins.load(bin)), sheet)
