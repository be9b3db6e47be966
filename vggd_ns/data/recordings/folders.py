"""Finding a layout's scenes by what they hold."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from vggd_ns.support.errors import BadFileError, VggdError


def candidates(path: Path, homes: Sequence[str], needs: Sequence[str]) -> Iterator[tuple[Path, list[str]]]:
    """Each folder at one of `homes` that has some of `needs`, with those that it lacks. `a|b` needs either."""
    if not path.is_dir():
        return
    found: set[Path] = set()
    for pattern in homes:
        for folder in sorted(path.glob(pattern)) if pattern else [path]:
            if folder in found or (pattern and folder.name.startswith(".")) or not os.path.isdir(folder):  # noqa: PTH112
                continue
            lacking = [need for need in needs if first_of(folder, need) is None]
            # What lies outside a folder, such as a day's calibration, does not make it a scene.
            if any(need not in lacking and not need.startswith("..") for need in needs):
                found.add(folder)
                yield folder, [need.split("|")[0] for need in lacking]


def first_of(folder: Path, need: str) -> Path | None:
    """`..` is looked for beside a link to the folder, and then beside the folder itself."""
    for name in need.split("|"):
        for path in (os.path.normpath(folder / name), folder / name):
            if os.path.exists(path):  # noqa: PTH110 - it is false, and no error, in a folder that may not be read
                return Path(path)
    return None


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Name the file of a scene that does not hold what its layout says."""
    try:
        yield
    except BadFileError:
        raise
    except VggdError as error:
        raise BadFileError(str(error)) from None
    except (OSError, ValueError, LookupError, TypeError, SyntaxError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else getattr(error, "strerror", None) or error
        raise BadFileError(f"Cannot read {path}: {cause}. Take it again from the dataset's archive.") from None
