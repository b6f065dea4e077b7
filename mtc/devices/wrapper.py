"""The C++ that goes around a user's kernel."""

from __future__ import annotations

import functools
from pathlib import Path

from mtc.model.messages import Kind
from mtc.model.program import Program


@functools.cache
def headers(*names: str) -> str:
    """The table's definitions, and then these files of include/."""
    folder = Path(__file__).with_name("include")
    start = "#define MTC_ON_GPU\n" if names[-1].startswith("gpu") else ""
    return start + "".join((folder / f"{name}.h").read_text() for name in ("table", *names))


def sweeper(kind: Kind) -> str:
    """The source of `mtc_sweep`, which copies, sums and guards buffers."""
    return headers(f"{kind}_sweep")


def wrapper(kind: Kind, program: Program, most_threads: int | None = None) -> str:
    """The source of `mtc_run`. With `most_threads`, it leaves registers for a block that large."""
    loads = [
        f"mtc_parameter_{index} mtc_argument_{index} = "
        + ("(mtc_parameter_{0})" if parameter.pointer else "*(mtc_parameter_{0}*)").format(index)
        + f"MTC_ADDRESS({index});"
        for index, parameter in enumerate(program.parameters)
    ]
    arguments = ", ".join(f"mtc_argument_{index}" for index in range(len(loads)))
    definitions = {
        "MTC_PARAMETERS": len(loads),
        "MTC_LOAD_ARGUMENTS": " ".join(loads),
        "MTC_CALL": f"::{program.entry.removeprefix('::')}({arguments})",
        "MTC_BOUNDS": f"__launch_bounds__({most_threads})" if most_threads else "",
    }
    lines = [f"#define {name} {value}\n" for name, value in definitions.items()]
    return "".join(lines) + (
        headers("gpu_waits", "gpu_run") if kind == "gpu" else headers("cpu_run")
    )
