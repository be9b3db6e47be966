"""Write docs/cut-in.webp: the closed loop and the cut-in of docs/simulator.md, by that page's own code.

python scripts/make_animation.py PANDASET SCENE.vggd docs/cut-in.webp
"""

import argparse
import os
import re
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from vggd_ns import DriveScene, open_drives
from vggd_ns.geometry.rotations import invert, transformed_points
from vggd_ns.simulation.frame import SimulatedFrame

PAGE = Path(__file__).parents[1] / "docs" / "simulator.md"
HEIGHT, WIDTH, MAP_WIDTH = 270, 480, 180
PIXELS_A_METRE = 7
CAR_ROW = 210
ROAD, OBJECT, ACTOR, CUT_IN = (70, 76, 88), (190, 195, 205), (90, 170, 255), (255, 150, 40)


def from_above(frame: SimulatedFrame, speed: float) -> Image.Image:
    assert frame.returns is not None and frame.ego_to_world is not None
    x, y, z = transformed_points(invert(frame.ego_to_world), frame.returns.points).numpy().T
    actors = frame.returns.actor.numpy()
    kinds = np.select([actors == frame.tracks.index("cut-in"), actors >= 0, z > 0.4], [3, 2, 1])
    rows, columns = (CAR_ROW - PIXELS_A_METRE * x).astype(int), (MAP_WIDTH / 2 - PIXELS_A_METRE * y).astype(int)
    inside = (rows >= 0) & (rows < HEIGHT) & (columns >= 0) & (columns < MAP_WIDTH)
    pixels = np.full((HEIGHT, MAP_WIDTH, 3), 16, np.uint8)
    for kind, color in enumerate((ROAD, OBJECT, ACTOR, CUT_IN)):
        pixels[rows[inside & (kinds == kind)], columns[inside & (kinds == kind)]] = color
    image = Image.fromarray(pixels)
    pen = ImageDraw.Draw(image)
    pen.rectangle((MAP_WIDTH / 2 - 6, CAR_ROW - 16, MAP_WIDTH / 2 + 6, CAR_ROW + 14), outline="white")
    pen.rectangle((0, HEIGHT - 16, 56, HEIGHT), fill=(16, 16, 16))
    pen.text((6, HEIGHT - 14), f"{speed:.1f} m/s", fill="white")
    return image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "scene", "output"):
        parser.add_argument(name, type=lambda path: Path(path).absolute())
    arguments = parser.parse_args()

    (edits, _), (setup, planner, cut_in) = (
        re.findall(f"```{language}\n(.*?)```", PAGE.read_text(), re.DOTALL) for language in ("yaml", "python")
    )
    names = {"drive": open_drives(arguments.data).choose(None), "scene": DriveScene.load(arguments.scene)}
    imports = setup.split("\n\n")[0]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("cut-in.yaml").write_text(edits)
        exec("\n".join([imports, planner.split("\nfree =")[0], cut_in.split("\nbraking =")[0]]), names)
        os.chdir(arguments.output.parent)

    pages = []
    for frame, speed in islice(names["closed_loop"](names["edited"]), 0, None, 2):
        page = Image.new("RGB", (WIDTH + MAP_WIDTH, HEIGHT))
        front = Image.fromarray(frame.pictures[0].image.permute(1, 2, 0).cpu().numpy())
        page.paste(front.resize((WIDTH, HEIGHT), Image.Resampling.LANCZOS))
        page.paste(from_above(frame, speed), (WIDTH, 0))
        pages.append(page)
    pages[0].save(arguments.output, save_all=True, append_images=pages[1:], duration=100, loop=0, quality=40)


if __name__ == "__main__":
    main()
