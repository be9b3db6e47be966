"""What a GPU would be asked to do at the paper's size in bfloat16, counted on shape-only tensors. It needs no GPU.

python benchmarks/counts.py [--json]

A reconstruction is the public call on six 1600 x 900 images with detail=False. A training bin is a whole step of one
bin, from the CPU to AdamW. "Moved" adds the bytes of each operation's inputs and outputs, views aside. A wait is a
point at which the CPU stops until the GPU has finished its queue. gsplat's and Triton's kernels count by their shapes.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

import paper
from simulated import CUDA, Account, SimulatedCard

from vggd_ns.network.heads import sampling


def count(folder: Path) -> dict[str, Account]:
    paper.write_files(folder)
    inputs = paper.read_inputs(folder, small=False)
    sampling._fused_on[CUDA.index] = True
    with SimulatedCard(shapes_only=True) as card:
        network = paper.network_on(CUDA, small=False)
        learner = paper.learner_of(network, folder, small=False)
        card.take_account()
        paper.reconstructor_of(network, small=False)(inputs.images, inputs.cameras, detail=False)
        reconstruction = card.take_account()
        learner.step(0, [inputs.bin])
        return {"reconstruction": reconstruction, "training_bin": card.take_account()}


def summary(account: Account) -> dict[str, object]:
    return {
        "teraflops": round(account.flops / 1e12, 2),
        "gigabytes_moved": round(account.moved.total() / 1e9, 1),
        "operations": account.operations,
        "waits": account.waits.total(),
        "waits_by_line": dict(account.waits),
        "gigabytes_by_operation": {name: round(size / 1e9, 2) for name, size in account.moved.most_common()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--json", action="store_true", help="also gives the waits by line and the bytes by operation")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["VGGD_HOME"] = folder
        results = {name: summary(account) for name, account in count(Path(folder)).items()}
    if args.json:
        print(json.dumps(results, indent=2))
        return
    print("| Job | TFLOP | GB moved | Operations | Waits |\n|---|---|---|---|---|")
    for name, own in results.items():
        print(f"| {name} | {own['teraflops']} | {own['gigabytes_moved']} | {own['operations']:,} | {own['waits']} |")


if __name__ == "__main__":
    main()
