"""Replays a captured function over whole columns of arrays, with no objects for each call."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

import cupy
import numpy as np
from cupy.cuda import runtime

from mtc.model.arrays import Arrays
from mtc.model.atoms import ATOMS
from mtc.model.batch import Constant
from mtc.model.messages import Run
from mtc.model.values import Outputs
from mtc.node.arguments import split_keywords
from mtc.node.job import Job
from mtc.node.legs import Leg
from mtc.node.progress import NO_CALL, SOME_CALL

if TYPE_CHECKING:
    from mtc.node.gpu_functions.runner import GpuFunctions

_FEWEST_CALLS = 32


def replay_stacks(job: Job, leg: Leg, run: Run, shared: GpuFunctions) -> bool:
    """False if the calls must be made one by one."""
    (part, *others), order = leg.parts, job.order
    watched = leg.verified or order.timeout is not None or order.isolated
    if others or watched or not part.code.replays or part.count < _FEWEST_CALLS:
        return False
    if len(part.batches) > 1 or part.code.generators or part.code.classes.setters:
        return False
    with job.phase("transfer"):
        if (columns := _columns(leg, shared)) is None:
            return False
    job.progress.begin(SOME_CALL)
    began = time.perf_counter_ns()
    results = _replay(leg, columns, shared)
    runtime.deviceSynchronize()
    job.progress.call = NO_CALL
    if results is None:
        return False
    times = began + (time.perf_counter_ns() - began) * np.arange(leg.count + 1) // leg.count
    job.spend("kernel", int(times[-1] - began) / 1e9)
    offset = time.time() - time.perf_counter()
    job.record(part, times[:-1], times[1:], offset, nbytes=results.nbytes)
    job.timing.bytes_in += leg.count * sum(step or 0 for _, step in columns)
    run.ids.append(leg.ids)
    if order.checked:
        run.checksums.append(np.zeros(leg.count, np.uint64))
    run.values.append((leg.ids, Outputs(("",), (results,))))
    return True


def _columns(leg: Leg, shared: GpuFunctions) -> list[tuple[Any, int | None]] | None:
    """The first call's arguments, each with the bytes from row to row if it is an array."""
    found: list[tuple[Any, int | None]] = []
    for column in leg.parts[0].batches[0].columns:
        values = column.values
        if column.refs is not None:
            return None
        if isinstance(values, Arrays):
            found.append((cupy.array(values.stack)[0], values.nbytes // values.count))
        elif not isinstance(values, Constant):
            return None
        elif type(values.value) in ATOMS:
            found.append((values.value, None))
        elif (array := shared.resident(values.value)) is not None and array.flags.c_contiguous:
            found.append((array, 0))
        else:
            return None
    runtime.deviceSynchronize()
    return found


def _replay(leg: Leg, columns: list[tuple[Any, int | None]], shared: GpuFunctions) -> Arrays | None:
    (part,), recordings = leg.parts, []
    args, kwargs = split_keywords([first for first, _ in columns], part.batches[0].keywords)
    try:
        for stream in shared.streams:
            with stream:
                recordings.append(
                    shared.recordings.find(part.code.function, args, kwargs, stream)[0]
                )
    except Exception:  # Each call will meet it again, and report it as its own.
        return None
    if type(example := recordings[0].result) is not cupy.ndarray:
        return None
    data = shared.backend.allocate(leg.count * example.nbytes)
    inputs = [(first.data.ptr, step) for first, step in columns if step is not None]
    for row in range(leg.count):
        recordings[row % len(recordings)].replay_into(
            data.address + row * example.nbytes, [start + row * step for start, step in inputs]
        )
    return Arrays(example.dtype, data.array, leg.count, [example.shape])
