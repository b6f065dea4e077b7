"""One run of a planned leg: its memory, its tables, and the work put on its streams."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from mtc.devices.backend import Backend, Event, Stream
from mtc.model.arrays import Arrays
from mtc.model.blobs import freeze
from mtc.model.faults import Flips
from mtc.model.indexing import Array, Ints
from mtc.model.values import Outputs
from mtc.node.kernels import series
from mtc.node.kernels.inputs import aligned
from mtc.node.kernels.operands import Binding
from mtc.node.kernels.plan import PartPlan, Plan
from mtc.node.kernels.series import Series
from mtc.node.kernels.table import Operation, Place, Span, Table

_PATTERNS = (0xA5, 0x5A)  # They differ, so that a read beyond a buffer makes the replicas differ.
_FRONT_BYTES = 256
_LAST_BIT = 62
_SLACK_BYTES = 1 << 20  # Takes the blow of an overrun, so that it can be named.
_STARTED, _ENDED, _DAMAGED, _CHECKSUM = range(4)


class ReplicaRun:
    """Its memory is one allocation: the words that come back, counters, and the calls' buffers."""

    def __init__(
        self,
        plan: Plan,
        backend: Backend,
        number: int,
        checked: bool,
        returns_values: bool,
        stays_on_device: bool,
    ) -> None:
        self.plan = plan
        self.number = number
        self.flipped = np.zeros(plan.leg.count, bool)
        self.copied = [0, 0]  # Bytes to the device, and from it.
        self._backend = backend
        self._checked = checked
        self._returns_values = returns_values
        self._stays = stays_on_device
        self._table = Table()
        self._before: list[Span] = []
        self._after: list[Span] = []
        self._sums: list[tuple[str, int, int, int]] = []  # Name, first word, length, first row.
        self._dense: list[tuple[int, int]] = []  # The offset and size of each output that leaves.

        rows = plan.leg.count
        self._blocks = [block for block in plan.operands.inputs.blocks if not block.protected]
        self._next_word = (_CHECKSUM + checked) * rows
        watched = len(self._blocks) + sum(len(part.watched) * part.count for part in plan.parts)
        self._report_bytes = aligned(8 * (self._next_word + 2 * watched))
        tickets = sum(launch.waits for phase in plan.phases for _, launch in phase)
        arena = self._report_bytes + aligned(4 * (rows + tickets)) + _FRONT_BYTES
        self._zeroed_bytes = arena + plan.arena_bytes
        self._memory = backend.allocate(self._zeroed_bytes + _SLACK_BYTES)
        self._base = self._memory.address
        self._finished = self._base + self._report_bytes
        self._arena = self._base + arena
        self._buffers = self._lay_out(self._arena)

    def _lay_out(self, address: int) -> dict[tuple[int, int], Series]:
        """The second replica goes backwards, so that a stray write lands elsewhere in it."""
        plan, buffers = self.plan, {}
        owned = [(i, n) for i, part in enumerate(plan.parts) for n in part.room]
        for index, number in reversed(owned) if self.number else owned:
            part = plan.parts[index]
            room, size = part.room[number], series.total(part.room[number], part.count)
            if not self.number:
                buffers[index, number] = series.shifted(series.starts(room, part.count), address)
            elif isinstance(room, int):
                buffers[index, number] = series.stepped(address + size - room, -room, part.count)
            else:
                buffers[index, number] = address + size - np.cumsum(room)
            address += size
        self._addresses = np.empty(plan.operands.count, np.int64)
        for first, block in plan.operands.items:
            self._addresses[first : first + block.arrays.count] = series.number(block.addresses)
        if len(plan.leg.sources):
            for (index, number), addresses in buffers.items():
                operands = plan.parts[index].bound.bindings[number].operands
                series.look_up(self._addresses, operands)[:] = series.number(addresses)
        return buffers

    def _words(self, which: int, part: PartPlan) -> Series:
        first = which * self.plan.leg.count + part.bound.part.first_row
        return series.stepped(self._base + 8 * first, 8, part.count)

    def _sum_twice(self, name: str, count: int, first_row: int) -> tuple[Series, Series]:
        """Room for checksums taken before and after the kernels, which must then be equal."""
        first, self._next_word = self._next_word, self._next_word + 2 * count
        self._sums.append((name, first, count, first_row))
        before = series.stepped(self._base + 8 * first, 8, count)
        return before, series.shifted(before, 8 * count)

    def _address(self, binding: Binding) -> Series:
        if binding.block is None:
            return series.look_up(self._addresses, binding.operands)
        if binding.producers is None:
            return binding.block.addresses
        linked = self._addresses[binding.operands]
        return np.where(binding.producers >= 0, linked, series.number(binding.block.addresses))

    def _describe(self, index: int, quiet: Series, flips: Flips | None) -> Place:
        """Write one part's table, and the spans that guard and check it."""
        table, part = self._table, self.plan.parts[index]
        bound, count, first_row = part.bound, part.count, part.bound.part.first_row
        addresses = [
            self._buffers[index, number] if number in part.room else self._address(binding)
            for number, binding in enumerate(bound.bindings)
        ]
        chores = [
            Span(
                Operation.COPY, count, self._address(source), part.nbytes[number], addresses[number]
            )
            for number, source in part.copied.items()
        ]
        for number, nbytes in part.watched.items():
            before, after = self._sum_twice(bound.kernel.parameters[number].name, count, first_row)
            chores.append(Span(Operation.SUM, count, addresses[number], nbytes, before))
            self._after.append(chores[-1]._replace(target=after))
        for bit, number in enumerate(self._in_memory_order(part)):
            nbytes, damaged = part.nbytes[number], self._words(_DAMAGED, part)
            end = series.shifted(addresses[number], nbytes)
            self._guard(end, part.room[number] - nbytes, count, damaged, bit)
        for salt, number in enumerate(bound.kernel.outputs if self._checked else ()):
            target = self._words(_CHECKSUM, part)
            self._after.append(
                Span(Operation.SUM, count, addresses[number], part.nbytes[number], target, salt)
            )

        links = (*bound.bindings, *part.copied.values())
        waits = [binding.producers for binding in links if binding.producers is not None]
        extents = [
            Span(Operation.SUM, count, addresses[number], nbytes)
            for number, nbytes in (part.nbytes.items() if self._backend.sanitizing else ())
        ]
        arrangement, flip = part.arrangement, self._flip(part, addresses, flips)
        tracked = len(self.plan.leg.sources) or arrangement.helped or not isinstance(flip, int)
        jit = bound.kernel.program.jit
        lengths = [
            self.plan.geometry.lengths(bound.bindings[number].operands, axis)
            for number, rank in (jit.ranks if jit else ())
            for axis in range(rank)
        ]
        lists = (
            table.series([*addresses, *lengths]),
            *(len(waits), table.series(waits)),
            *(len(chores), table.sweep(chores).spans),
            *(len(extents), table.sweep(extents).spans),
        )
        ids = bound.part.ids if self._backend.kind == "cpu" else 0
        layout = (arrangement.order, arrangement.first_block, arrangement.helpers, *part.grid)
        place = table.series((*layout, ids, quiet, flip))
        rows = self.plan.leg.count
        words = (self._base + 8 * which * rows for which in (_STARTED, _ENDED, _DAMAGED))
        table.numbers(first_row, *words, self._finished if tracked else 0, *lists)
        return place

    def _guard(self, address: Series, nbytes: Series, rows: int, damaged: Series, bit: int) -> None:
        """If these bytes change, `bit` is set in each row's word at `damaged`."""
        pattern = _PATTERNS[self.number]
        self._before.append(Span(Operation.FENCE, rows, address, nbytes, 0, pattern))
        salt = min(bit, _LAST_BIT) << 8 | pattern
        self._after.append(Span(Operation.INSPECT, rows, address, nbytes, damaged, salt))

    def _guard_front(self) -> None:
        """Every other buffer has its neighbour's guard before it."""
        if self._buffers:
            part = self.plan.parts[next(iter(self._buffers))[0]]
            row = part.bound.part.first_row + (part.count - 1 if self.number else 0)
            damaged = self._base + 8 * (_DAMAGED * self.plan.leg.count + row)
            self._guard(self._arena - _FRONT_BYTES, _FRONT_BYTES, 1, damaged, 0)

    def _in_memory_order(self, part: PartPlan) -> list[int]:
        return list(reversed(part.room) if self.number else part.room)

    def _flip(self, part: PartPlan, addresses: list[Series], flips: Flips | None) -> Series:
        """For each row, the address of the bit to flip, counted in bits; or 0."""
        outputs = part.bound.kernel.outputs
        if flips is None or not len(flips.rows) or not outputs:
            return 0
        rows, choices, used = flips
        sizes = np.array([8 * series.dense(part.nbytes[n], part.count)[rows] for n in outputs])
        bits = sizes.sum(axis=0)
        bit = np.where(used < bits, choices % np.maximum(bits, 1), -1)
        flip = np.zeros(part.count, np.int64)
        for number, size in zip(outputs, sizes, strict=True):
            here = (bit >= 0) & (bit < size)
            flip[rows[here]] = (
                8 * series.dense(addresses[number], part.count)[rows[here]] + bit[here]
            )
            bit = bit - size
        self.flipped[part.bound.part.rows] = flip != 0
        return flip

    def _gather_outputs(self) -> int:
        """Add spans that pack the outputs that leave. Returns their bytes."""
        spans, end = [], 0
        for index, part in enumerate(self.plan.parts):
            for number in part.bound.kernel.outputs if part.kept_count else ():
                nbytes = series.compact(series.pick(part.nbytes[number], part.kept))
                source = series.pick(self._buffers[index, number], part.kept)
                target = series.shifted(series.starts(nbytes, part.kept_count), end)
                spans.append(Span(Operation.COPY, part.kept_count, source, nbytes, target))
                self._dense.append((end, series.total(nbytes, part.kept_count)))
                end += aligned(self._dense[-1][1])
        if spans:
            self._packed = self._backend.allocate(end)
            base = self._packed.address
            self._after += [
                span._replace(target=series.shifted(span.target, base)) for span in spans
            ]
        return end

    def prepare(self, quiet: Sequence[Series], flips: Sequence[Flips | None]) -> None:
        """Everything that can run out of memory comes before any work is issued."""
        self._places = [self._describe(i, quiet[i], flips[i]) for i in range(len(self.plan.parts))]
        self._guard_front()
        if blocks := self._blocks:
            before, after = self._sum_twice("", len(blocks), -1)
            address = np.array([block.address for block in blocks])
            nbytes = np.array([block.nbytes for block in blocks])
            fresh = np.where([block.checksum is None for block in blocks], nbytes, 0)
            self._before.append(Span(Operation.SUM, len(blocks), address, fresh, before))
            self._after.append(Span(Operation.SUM, len(blocks), address, nbytes, after))
        packed_bytes = self._gather_outputs() if self._returns_values else 0
        self._sweeps = self._table.sweep(self._before), self._table.sweep(self._after)
        self._report = self._backend.pinned(self._report_bytes)
        self._outputs = (
            self._backend.pinned(packed_bytes) if packed_bytes and not self._stays else None
        )
        self._table.stage(self._backend)

    def issue(self, streams: Sequence[Stream], inputs_ready: Event) -> list[Event]:
        """Returns events: the start, then after the upload, set-up, kernels, checks, download."""
        main, table = streams[0], self._table
        main.wait(inputs_ready)
        marks = [main.mark()]
        self.copied[0] = table.upload(main)
        marks.append(main.mark())
        main.zero(self._base, self._zeroed_bytes)
        table.run(main, self._sweeps[0])
        marks.append(main.mark())
        self._launch(streams)
        marks.append(main.mark())
        table.run(main, self._sweeps[1])
        marks.append(main.mark())
        main.download(self._report, self._base)
        if self._outputs is not None:
            main.download(self._outputs, self._packed.address)
            self.copied[1] = len(self._outputs)
        return [*marks, main.mark()]

    def _launch(self, streams: Sequence[Stream]) -> None:
        main, parts = streams[0], self.plan.parts
        launchers = [part.loaded.launch for part in parts]
        tables = [self._table.address(place) for place in self._places]
        stateful = [part.bound.kernel.program.stateful for part in parts]
        ticket = self._finished + 4 * self.plan.leg.count
        for phase in self.plan.phases:
            sides = streams[1 : len(phase)]
            if sides:
                ready = main.mark()
                for side in sides:
                    side.wait(ready)
            for turn, (index, launch) in enumerate(phase):
                stream = main if stateful[index] else streams[turn % len(streams)]
                launchers[index](stream, tables[index], launch, ticket if launch.waits else 0)
                ticket += 4 * launch.waits
            for side in sides:
                main.wait(side.mark())

    # What follows may be used once the last event is done.

    def _column(self, which: int) -> Array:
        rows = self.plan.leg.count
        return self._report.view(np.uint64)[which * rows : (which + 1) * rows]

    def times(self) -> tuple[Array, Array]:
        """When each call started and ended, in the device's nanoseconds; 0 if it didn't run."""
        return self._column(_STARTED).view(np.int64), self._column(_ENDED).view(np.int64)

    def checksums(self) -> Array:
        return self._column(_CHECKSUM).copy()

    def raised(self) -> dict[int, int]:
        """The rows whose jit functions raised an exception, each with its code."""
        damaged = self._column(_DAMAGED).view(np.int64)
        rows = np.flatnonzero(damaged < -1)
        return dict(zip(rows.tolist(), (-1 - damaged[rows]).tolist(), strict=True))

    def damage(self) -> list[tuple[int, str]]:
        """What went wrong in memory, each with its row or -1 if that is unknown."""
        plan, found = self.plan, []
        damaged = self._column(_DAMAGED).view(np.int64)
        for row in np.flatnonzero((damaged > 0) | (damaged == -1)).tolist():
            part = plan.parts[plan.leg.part_of(np.array([row])).item()]
            if damaged[row] < 0:
                found.append((row, f"stopped: {part.loaded.fault_text()}"))
            else:
                # A long overrun damages later guards too, so the first one names the culprit.
                first = (damaged.item(row) & -damaged.item(row)).bit_length() - 1
                name = part.bound.kernel.parameters[self._in_memory_order(part)[first]].name
                found.append((row, f"wrote outside the bounds of '{name}'. Check its shape"))
        if self._backend.kind == "gpu":  # It skips no call, so the wrapper's state was overwritten.
            unfinished = np.flatnonzero(self._column(_ENDED) == 0).tolist()
            found += [(row, "wrote outside its shared memory") for row in unfinished]
        words = self._report.view(np.uint64)
        for name, first, count, first_row in self._sums:
            before, after = words[first : first + count], words[first + count : first + 2 * count]
            for at in np.flatnonzero(before != after).tolist():
                if first_row >= 0:
                    found.append((first_row + at, _WROTE_INPUT.format(name)))
                elif self._blocks[at].checksum != after.item(at):
                    found.append((-1, _WROTE_INPUT.format(self._blocks[at].name)))
        return found

    def outputs(self) -> list[tuple[Ints, Outputs]]:
        results, pieces = [], iter(self._dense)
        for part in self.plan.parts:
            if part.kept_count and self._returns_values:
                kernel = part.bound.kernel
                arrays = tuple(self._arrays(part, n, *next(pieces)) for n in kernel.outputs)
                results.append(
                    (part.bound.part.ids[part.kept], Outputs(kernel.output_names, arrays))
                )
        return results

    def _arrays(self, part: PartPlan, number: int, offset: int, nbytes: int) -> Arrays:
        geometry, data = self.plan.geometry, b""
        if nbytes and self._outputs is None:
            data = self._packed.array[offset : offset + nbytes]
        elif nbytes and self._outputs is not None:
            data = freeze(self._outputs[offset : offset + nbytes])  # type: ignore[assignment]
        numbers: Any = geometry.of(series.pick(part.bound.bindings[number].operands, part.kept))
        used, kinds = (
            ([numbers], None)
            if isinstance(numbers, int)
            else np.unique(numbers, return_inverse=True)
        )
        dtype = part.bound.kernel.parameters[number].dtype.base
        return Arrays(dtype, data, part.kept_count, [geometry.shapes[n] for n in used], kinds)


_WROTE_INPUT = "wrote into its input '{}'. To change an argument, name it in inout="
