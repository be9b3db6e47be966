"""vggd inspect"""

from json import dumps
from pathlib import Path

from vggd_ns.data.config import DataConfig
from vggd_ns.data.dataset import Dataset, SplitName
from vggd_ns.pictures import sheets
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import claim_output


def run(
    data: Path,
    version: str | None = None,
    json: bool = False,
    sheet: Path | None = None,
    split: SplitName = "train",
    bin: int = 0,
    masks: Path | None = None,
    splits: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Say what a dataset holds, and what is left out.

    Args:
        data: The dataset's folder.
        version: Its folder of tables, if it has several.
        json: Print JSON.
        sheet: Draw one bin with its LiDAR returns into this PNG file, to check calibration.
        split: The split of that bin.
        bin: Its number.
        masks: A folder of CHANNEL.png masks of the car's body.
        splits: A splits.json to use instead of the dataset's own split.
        overwrite: Replace an earlier sheet.
    """
    dataset = Dataset(DataConfig(data, version, masks=masks, splits=splits))
    counts = {
        name: {"scenes": len(own.scenes), "frames": own.frame_count, "bins": len(own.bin_names)}
        for name, own in dataset.splits.items()
    }
    source = dataset.source
    found = {"cameras": source.channels, "resolution": dataset.size, "split": source.split_rule, "notes": source.notes}
    print(dumps(counts | found, indent=2) if json else dataset.describe())
    if sheet is not None:
        bins = dataset.for_scoring(split)
        if not 0 <= bin < len(bins) or sheet.suffix.lower() not in (".png", ".jpg"):
            raise VggdError(f"Give a --bin from 0 to {len(bins) - 1}, and a --sheet that ends in .png or .jpg.")
        picture = sheets.lidar_sheet(bins.load(bin))
        claim_output(sheet.parent, [sheet.name], overwrite)
        sheets.save(picture, sheet)
