"""The command line that every app has."""

import argparse
from collections.abc import Callable

import mtc


def launch(main: Callable[[int], None], description: str | None, size: int, unit: str) -> None:
    """Runs `main(size)` in an engine, then prints the engine's report."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--size", type=int, default=size, help=f"{unit} (default: {size})")
    parser.add_argument("--site", help="a site's name or file (default: this machine)")
    parser.add_argument("--gpus", type=int, help="GPUs to use; 0 for none (default: all)")
    arguments = parser.parse_args()
    if arguments.size < 1:
        parser.error("--size must be 1 or more")
    with mtc.Engine(arguments.site, gpus=arguments.gpus) as engine:
        main(arguments.size)
    print(engine.report())
