"""A fault campaign on four matrix products: does speed grow faster than the error rate?

A faster kernel may hold more of its state in registers, where more of it can be struck. But it is
also exposed for less time. The mean number of executions between failures weighs the two.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

import mtc

TILE = 16


def variants() -> dict[str, Any]:
    return {
        f"{algorithm} {flag}": mtc.kernel(
            Path(__file__).with_suffix(".cu"),
            algorithm,
            block=(TILE, TILE),
            grid=lambda n: (-(-n // TILE),) * 2,
            out={"c": lambda n: (n, n)},
            flags=[flag],
        )
        for algorithm in ("naive", "tiled")
        for flag in ("-O0", "-O3")
    }


def matrices(side: int) -> dict[str, Any]:
    a, b = np.random.default_rng(0).standard_normal((2, 1, side, side), np.float32)
    return {"a": a, "b": b, "n": [side]}


def conclusion(found: Any) -> str:
    baseline, *others = found.variants
    fastest = max(others, key=found.speed)
    speed, errors = found.speed(fastest), found.error_rate(fastest)
    if found.mebf(fastest).low > 1:
        answer = "speed grows faster than the error rate"
    elif found.mebf(fastest).high < 1:
        answer = "the error rate grows faster than speed"
    else:
        answer = "it takes more faults to say which grows faster"
    return (
        f"{fastest} has {speed:.2f} times the speed of {baseline}, "
        f"and {errors.value:.2f} times its error rate: {answer}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, help="the matrices' side (default: 512; 64 on a CPU)")
    parser.add_argument("--faults", type=int, default=300, help="for each variant (default: 300)")
    parser.add_argument("--into", choices=["memory", "registers"], help="(default: by the device)")
    parser.add_argument("--gpus", type=int, choices=[0, 1], help="0 for the CPU")
    arguments = parser.parse_args()
    if arguments.faults < 1 or (arguments.size is not None and arguments.size < 1):
        parser.error("--size and --faults must be 1 or more")
    with mtc.Engine(gpus=arguments.gpus) as engine:
        cards = [device.model for device in engine.devices if device.kind == "gpu"]
    found = mtc.campaign(
        variants(),
        matrices(arguments.size or (512 if cards else 64)),
        faults=arguments.faults,
        into=arguments.into or ("registers" if cards and "NVIDIA" in cards[0] else "memory"),
        gpus=1 if cards else 0,
    )
    print(found, conclusion(found), sep="\n\n")


if __name__ == "__main__":
    main()
