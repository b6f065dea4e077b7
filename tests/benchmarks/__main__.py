"""Runs mtc beside its baselines, checks that their results agree, and prints the ratios."""

import argparse
import importlib
import sys
import traceback
from pathlib import Path

from mtc.node.discovery import cpu_model, find_gpus, usable_cores


def main():
    files = sorted(Path(__file__).parent.glob("*.py"))
    known = [file.stem for file in files if "\ndef rows(" in file.read_text()]
    parser = argparse.ArgumentParser("python -m tests.benchmarks", description=__doc__)
    parser.add_argument("topics", nargs="*", help=f"by default all: {', '.join(known)}")
    parser.add_argument("--chart", help="a picture to draw of python_tasks")
    arguments = parser.parse_args()
    if unknown := set(arguments.topics) - set(known):
        parser.error(f"no such topic: {', '.join(unknown)}")

    gpus = ", ".join(gpu.name for gpu in find_gpus()) or "no GPU"
    print(f"{usable_cores()} cores of {cpu_model()}; {gpus}; Python {sys.version.split()[0]}")
    rows, broken = [], False
    for topic in arguments.topics or known:
        print(f"\n== {topic}", flush=True)
        try:
            for row in importlib.import_module(f"{__package__}.{topic}").rows():
                print(row, flush=True)
                rows.append(row)
        except Exception:
            traceback.print_exc()
            broken = True
    if arguments.chart:
        importlib.import_module(f"{__package__}.chart").draw(rows, arguments.chart)
    return broken


if __name__ == "__main__":
    sys.exit(main())
