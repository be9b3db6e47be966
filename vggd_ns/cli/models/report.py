"""vggd report"""

from pathlib import Path

from tyro.conf import Positional

OUTPUTS = ["report.md", "report.png"]


def run(runs: Positional[list[str]], output: Path | None = None, overwrite: bool = False) -> None:
    """Print the scores of evaluated runs as Markdown. Only those that can be compared share a table.

    Args:
        runs: Runs, model folders or `bundled`, or single evaluations from their `eval` folders.
        output: A folder for report.md, and for report.png, which shows the best, median and worst bin of each.
        overwrite: Replace an earlier report.
    """
    from vggd_ns.evaluation import report
    from vggd_ns.pictures import sheets
    from vggd_ns.support.manifests import Manifest
    from vggd_ns.support.outputs import refuse_existing, replacing_tree

    groups = report.comparable_groups(report.find_evaluations(runs))
    text = report.markdown(groups)
    print(text, end="")
    if output is None:
        return
    refuse_existing(output, OUTPUTS, overwrite)
    with replacing_tree(Manifest(output, "report"), OUTPUTS[0], _unrecorded, overwrite) as staging:
        (staging / "report.md").write_text(text, encoding="utf-8")
        if (picture := report.picture(groups)) is not None:
            sheets.save(picture, staging / "report.png")


def _unrecorded(output: Path) -> list[str]:
    return [name for name in OUTPUTS if (output / name).exists()]
