"""Gathers the outputs that leave a leg into one dense buffer."""

from __future__ import annotations

from typing import Any

from mtc.devices.backend import Backend, Stream
from mtc.model.arrays import Arrays
from mtc.model.blobs import freeze
from mtc.model.indexing import distinct
from mtc.model.results import Results
from mtc.model.values import Outputs
from mtc.node.kernels import series
from mtc.node.kernels.arena import Arena
from mtc.node.kernels.plan import PartPlan
from mtc.node.kernels.table import Operation, Span, aligned
from mtc.node.legs import Leg


class OutputPacker:
    def __init__(self, arena: Arena, backend: Backend, stays_on_device: bool) -> None:
        self._plan = arena.plan
        self._places: dict[tuple[int, int], slice] = {}  # By part and parameter.
        spans, end = [], 0
        for index, part in enumerate(self._plan.parts):
            for number in part.bound.kernel.outputs if part.kept_count else ():
                nbytes = series.compact(series.pick(part.nbytes[number], part.kept))
                source = series.pick(arena.buffers[index, number], part.kept)
                target = series.shifted(series.starts(nbytes, part.kept_count), end)
                spans.append(Span(Operation.COPY, part.kept_count, source, nbytes, target))
                size = series.total(nbytes, part.kept_count)
                self._places[index, number] = slice(end, end + size)
                end += aligned(size)
        self._memory = backend.allocate(end)
        self._stays_on_device = stays_on_device
        direct = stays_on_device or backend.reads_host_memory
        self._host = None if direct else backend.pinned(end)
        base = self._memory.address
        self.spans = [span._replace(target=series.shifted(span.target, base)) for span in spans]

    def download(self, stream: Stream) -> int:
        """Returns the bytes copied."""
        if self._host is None or not len(self._host):
            return 0
        stream.download(self._host, self._memory.address)
        return len(self._host)

    def results(self, leg: Leg) -> Results:
        results: Results = []
        for index, (part, plan) in enumerate(zip(leg.parts, self._plan.parts, strict=True)):
            if plan.kept_count:
                kernel = plan.bound.kernel
                arrays = tuple([self._arrays(index, plan, number) for number in kernel.outputs])
                results.append((part.ids[plan.kept], Outputs(kernel.output_names, arrays)))
        return results

    def _arrays(self, index: int, part: PartPlan, number: int) -> Arrays:
        geometry, place = self._plan.geometry, self._places[index, number]
        data: Any = b""
        if place.stop > place.start:
            data = (self._memory.array if self._host is None else self._host)[place]
            data = data if self._stays_on_device else freeze(data)
        numbers = geometry.of(series.pick(part.bound.bindings[number].operands, part.kept))
        used: Any = [numbers]
        kinds = None
        if not isinstance(numbers, int):
            used = distinct(numbers)
            kinds = used.searchsorted(numbers)
        dtype = part.bound.kernel.parameters[number].dtype.base
        return Arrays(dtype, data, part.kept_count, [geometry.shapes[n] for n in used], kinds)
