"""vggd setup"""

from typing import Literal


def run(arch: tuple[str, ...] = (), no_weights: bool = False, method: Literal["vggd", "vggd-lite"] = "vggd") -> None:
    """Build gsplat and fetch weights ahead of time, for GPU nodes that are offline. What is there already is kept.

    Args:
        arch: The GPUs to build for, such as 8.0 (A100) or 9.0 (H100). With it, no GPU is needed. By default this
            machine's.
        no_weights: Only build gsplat. Do not fetch the weights of the method's backbone, of LPIPS and of the
            bundled model's backbone.
        method: The method whose weights are fetched.
    """
    from vggd_ns.support.devices import choose_device, parse_capability
    from vggd_ns.support.errors import VggdError

    capabilities = [parse_capability(name) for name in arch]
    if capabilities or choose_device().type == "cuda":
        from vggd_ns.rendering.cuda.kernels import load_kernels
        from vggd_ns.rendering.cuda.rasterise import require_gsplat

        print(f"gsplat: {load_kernels(capabilities).__file__}", flush=True)
        if not capabilities:
            require_gsplat(choose_device())
    elif not no_weights:
        print(
            "gsplat: not built, as there is no GPU here. For another machine's, give --arch, such as 9.0 for an H100."
        )
    else:
        raise VggdError("There is no GPU here to build for. Give --arch, such as 9.0 for an H100.")

    if not no_weights:
        from vggd_ns.training.readiness import fetch_weights
        from vggd_ns.training.recipes import METHODS

        for name, path in fetch_weights(METHODS[method]()):
            print(f"{name}: {path}", flush=True)
