"""python -m tests.benchmarks [TOPIC]...: every topic by default. Exits with 1 if one breaks."""

import importlib
import sys
import traceback
from pathlib import Path

from mtc.node.discovery import cpu_model, find_gpus, usable_cores


def main(topics):
    files = sorted(Path(__file__).parent.glob("*.py"))
    known = [file.stem for file in files if "\ndef rows(" in file.read_text()]
    if unknown := set(topics) - set(known):
        sys.exit(f"No such topic: {', '.join(unknown)}. There are: {', '.join(known)}")
    gpus = ", ".join(gpu.name for gpu in find_gpus()) or "no GPU"
    print(f"{usable_cores()} cores of {cpu_model()}; {gpus}; Python {sys.version.split()[0]}")
    broken = False
    for topic in topics or known:
        print(f"\n== {topic}", flush=True)
        try:
            for row in importlib.import_module(f"{__package__}.{topic}").rows():
                print(row, flush=True)
        except Exception:
            traceback.print_exc()
            broken = True
    return broken


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
