"""The size, fidelity and CPU time of each file that a scene can be saved as. Prints one JSON line each.

python benchmarks/scores/files.py --data nuscenes --scene scene-0061
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

from vggd_ns import Gaussians, Reconstructor, open_drives, render


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--scene")
    parser.add_argument("--frame", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the files")
    args = parser.parse_args()

    frame = open_drives(args.data).choose(args.scene)[args.frame]
    reconstructor = Reconstructor.load(device="cpu")
    with tempfile.TemporaryDirectory() as temporary:
        for detail in (False, True):
            gaussians = reconstructor(frame, detail=detail)
            front = frame.cameras[0] if detail else frame.cameras[0].resized(*reconstructor.working_size(frame.cameras))
            truth = render(gaussians.baked(), front).rgb.clamp(0, 1)
            for suffix in ("ply", "spz", "html"):
                path = Path(args.keep or temporary) / f"{'detail' if detail else 'plain'}.{suffix}"
                started = time.process_time()
                gaussians.save(path, frame.cameras, frame.names)
                seconds = round(time.process_time() - started, 1)
                line = {"file": path.name, "gaussians": len(gaussians), "MB": path.stat().st_size / 1e6, "s": seconds}
                if suffix == "spz":
                    error = render(Gaussians.load(path), front).rgb.clamp(0, 1) - truth
                    line["psnr"] = round(float(-10 * error.square().mean().log10()), 1)
                print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main()
