"""vggd demo"""

from pathlib import Path

from vggd_ns.cli.scenes import reconstruct
from vggd_ns.support.console import say
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import read_json, write_json
from vggd_ns.support.outputs import refuse_existing, replacing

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
        overwrite: Replace an earlier demo.
    """
    if steps < 1 or not 2 <= streets <= 1000:
        raise VggdError("The demo needs 1 step or more, and 2 to 1,000 streets.")
    if not (output / "demo.json").exists() and any((output / name).exists() for name in _OUTPUTS):
        raise VggdError(f"{output} holds files that are not a demo's, and are never replaced. Choose another output.")
    refuse_existing(output, _OUTPUTS, overwrite)

    from vggd_ns.cli.models import eval as evaluate
    from vggd_ns.plugin.trainer import viewer_command
    from vggd_ns.synthetic import write_streets

    with replacing(output, _OUTPUTS, overwrite) as folder:
        write_json(folder / "demo.json", {"steps": steps, "resolution": resolution, "streets": streets})
        write_streets(folder / "street", streets, frames=12, size=_PHOTO_SIZE)
        trained = _train(folder, steps, resolution)
        evaluate.run(str(trained), output_path=folder / "scores.json")
        reconstruct.run(data=folder / "street", output=folder, model=str(trained), frame=5, rig_frame=True)
        run_name = trained.resolve().relative_to(folder.resolve())
    scores = read_json(output / "scores.json")["results"]
    say(
        f"\nNovel views of the unseen street score {scores['psnr_novel']:.1f} dB; showing the input unchanged scores "
        f"{scores['psnr_novel_copy']:.1f} dB.\n"
        f"Open {output / 'preview.png'} or {output / 'scene.html'}, or look around with:\n"
        f"  {viewer_command(output / run_name)}"
    )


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
    return train(config)
