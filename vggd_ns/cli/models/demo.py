"""vggd demo"""

from pathlib import Path

from vggd_ns.cli.models import eval as evaluate
from vggd_ns.cli.scenes import reconstruct
from vggd_ns.data.street import write_streets
from vggd_ns.support.console import say
from vggd_ns.support.errors import VggdError
from vggd_ns.support.files import claim_output, read_json, write_json

_OUTPUTS = ["demo.json", "street", "runs", "scores.json", *reconstruct.OUTPUTS]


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
    claim_output(output, _OUTPUTS, overwrite)
    write_json(output / "demo.json", {"steps": steps, "resolution": resolution, "streets": streets})
    street = output / "street"
    write_streets(street, streets, frames=12)

    from vggd_ns.plugin.launch import configure, train
    from vggd_ns.plugin.trainer import viewer_command

    settings = {
        "method": "vggd-lite",
        "max_num_iterations": str(steps),
        "pipeline.datamanager.resolution": [*map(str, resolution)],
    }
    config = configure(settings, Path("street"), [])
    config.data, config.output_dir, config.progress_bar = street, output / "runs", True
    config.logging.local_writer.enable, config.logging.profiler = False, "none"
    folder = train(config)

    evaluate.run(str(folder), output_path=output / "scores.json")
    reconstruct.run(str(folder), street, output, frame=5, rig_frame=True)
    scores = read_json(output / "scores.json")["results"]
    say(
        f"\nNovel views of the unseen street score {scores['psnr_novel']:.1f} dB; showing the input unchanged scores "
        f"{scores['psnr_novel_copy']:.1f} dB.\n"
        f"Open {output / 'preview.png'}, or look around with:\n  {viewer_command(folder)}"
    )
