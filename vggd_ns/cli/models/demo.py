"""vggd demo"""

import json
import os
from pathlib import Path

from vggd_ns.cli.scenes import reconstruct
from vggd_ns.support.console import say
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import read_json, write_json
from vggd_ns.support.manifests import Manifest, files_in
from vggd_ns.support.outputs import refuse_existing, replacing_tree

_OUTPUTS = ["demo.json", "street", "runs", "scores.json", *reconstruct.OUTPUTS]
_PHOTO_SIZE = (144, 256)


def run(
    output: Path = Path("vggd-demo"),
    steps: int = 200,
    resolution: tuple[int, int] = (72, 128),
    streets: int = 12,
    overwrite: bool = False,
) -> None:
    """Generate streets, train vggd-lite on them, score it on an unseen one, and export that one.

    Args:
        output: The folder to write into.
        steps: Training steps.
        resolution: Height and width to train at.
        streets: How many streets to generate. The last is held out.
        overwrite: Replace an earlier demo. Files that you have added, and a run that you have changed, are kept.
    """
    if steps < 1 or not 2 <= streets <= 1000:
        raise VggdError("The demo needs 1 step or more, and 2 to 1,000 streets.")
    manifest = Manifest(output, "demo")
    is_a_demo = (output / "demo.json").exists() or manifest.is_pending()
    if not is_a_demo and any((output / name).exists() for name in _OUTPUTS):
        raise VggdError(f"{output} holds files that are not a demo's, and are never replaced. Choose another output.")
    refuse_existing(output, _OUTPUTS, overwrite)

    from vggd_ns.cli.models import eval as evaluate
    from vggd_ns.plugin.trainer import viewer_command
    from vggd_ns.synthetic import write_streets

    with replacing_tree(manifest, "demo.json", _unrecorded, overwrite) as folder:
        write_json(folder / "demo.json", {"steps": steps, "resolution": resolution, "streets": streets})
        write_streets(folder / "street", streets, frames=12, size=_PHOTO_SIZE)
        trained = _train(folder, steps, resolution)
        evaluate.run(str(trained), output_path=folder / "scores.json")
        reconstruct.run(data=folder / "street", output=folder, model=str(trained), frame=5, rig_frame=True)
        run_name = trained.resolve().relative_to(folder.resolve())
        for path in folder.rglob("scores.json"):  # They name the data and the weights.
            path.write_text(path.read_text("utf-8").replace(json.dumps(os.sep + folder.name)[1:-1], ""), "utf-8")
        _keep_changed_runs(manifest)
    scores = read_json(output / "scores.json")["results"]
    say(
        f"\nNovel views of the unseen street score {scores['psnr_novel']:.1f} dB; showing the input unchanged scores "
        f"{scores['psnr_novel_copy']:.1f} dB.\n"
        f"Open {output / 'preview.png'} or {output / 'scene.html'}, or look around with:\n"
        f"  {viewer_command(output / run_name)}"
    )


def _unrecorded(output: Path) -> list[str]:
    """Without its run, which may have been trained further."""
    from vggd_ns.export.replay.contents import listed_files

    street = [f"street/{name}" for name in listed_files(output / "street", "v1.0-mini")]
    return [*street, "demo.json", "scores.json", *reconstruct.OUTPUTS]


def _keep_changed_runs(manifest: Manifest) -> None:
    """A run that was resumed, or saved into, is of use only as a whole."""
    written = manifest.files()
    for run in manifest.folder.glob("runs/*/*/*"):
        place = run.relative_to(manifest.folder).as_posix()
        if written and not all(manifest.is_unchanged(f"{place}/{name}", written) for name in files_in(run)):
            manifest.disown(place)


def _train(folder: Path, steps: int, resolution: tuple[int, int]) -> Path:
    from vggd_ns.plugin.launch import configure, train

    settings = {
        "method": "vggd-lite",
        "max_num_iterations": str(steps),
        "pipeline.datamanager.resolution": [*map(str, resolution)],
        "pipeline.eval_bins": "0",
    }
    config = configure(settings, Path("street"), [])
    config.data = folder / "street"
    config.output_dir = folder / "runs"
    config.progress_bar = True
    config.logging.local_writer.enable = False
    config.logging.profiler = "none"
    return train(config, quiet=True)  # nerfstudio would print the run's paths before it is moved.
