"""One run of a planned leg: its tables, and the work put on its streams."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from mtc.devices.backend import Backend, Event, Stream
from mtc.model.faults import Flips
from mtc.node.kernels import series
from mtc.node.kernels.arena import FRONT_BYTES, Arena, Word
from mtc.node.kernels.packer import OutputPacker
from mtc.node.kernels.plan import PartPlan, Plan
from mtc.node.kernels.readout import Readout
from mtc.node.kernels.series import Series
from mtc.node.kernels.table import Operation, Place, Span, Table

_PATTERNS = (0xA5, 0x5A)  # They differ, so that a read beyond a buffer makes the replicas differ.
_LAST_BIT = 62
_PHASES_PER_TURN = 60

PHASES = ("transfer", "check", "kernel", "check", "transfer")


class ReplicaRun:
    """Making one does all that can run out of memory, and issues no work."""

    def __init__(
        self,
        plan: Plan,
        backend: Backend,
        number: int,
        quiet: Sequence[Series],
        flips: Sequence[Flips | None],
        returns_values: bool,
        stays_on_device: bool,
    ) -> None:
        """`quiet` says, part by part, which calls must not print."""
        self.plan = plan
        self.number = number
        self.flipped = np.zeros(plan.leg.count, bool) if any(flips) else None
        # The last ends its work. If it is timed, the others divide it by PHASES.
        self.marks: list[Event] = []
        self.bytes_in = self.bytes_out = 0
        self._backend = backend
        self._arena = Arena(plan, backend, backwards=bool(number))
        self._table = Table()
        self._before: list[Span] = []  # Swept before the kernels, and after them.
        self._after: list[Span] = []

        self._places = [self._describe(i, quiet[i], flips[i]) for i in range(len(plan.parts))]
        self._guard_front()
        self._watch_inputs()
        self.packer = (
            OutputPacker(self._arena, backend, stays_on_device) if returns_values else None
        )
        self._after += self.packer.spans if self.packer else []
        self._sweeps = self._table.sweep(self._before), self._table.sweep(self._after)
        self._table.stage(backend)
        self._report = backend.pinned(self._arena.report_bytes)
        # Valid once the last event is done.
        self.readout = Readout(self._arena, self._report, runs_every_call=backend.kind == "gpu")

    def _describe(self, index: int, quiet: Series, flips: Flips | None) -> Place:
        """Write one `Part` of the table."""
        table, arena, part = self._table, self._arena, self.plan.parts[index]
        bound, arrangement = part.bound, part.arrangement
        addresses = [
            arena.buffers[index, number] if number in part.room else arena.address_of(binding)
            for number, binding in enumerate(bound.bindings)
        ]
        chores = self._chores(part, addresses)
        self._check(part, addresses)
        links = (*bound.bindings, *part.copied.values())
        waits = [binding.producers for binding in links if binding.producers is not None]
        extents = [
            Span(Operation.SUM, part.count, addresses[number], nbytes)
            for number, nbytes in (part.nbytes.items() if self._backend.sanitizing else ())
        ]
        lists = (
            table.series([*addresses, *self._array_lengths(part)]),
            *(len(waits), table.series(waits)),
            *(len(chores), table.sweep(chores).spans if chores else 0),
            *(len(extents), table.sweep(extents).spans if extents else 0),
        )
        flip = self._flip(part, addresses, flips)
        layout = (arrangement.order, arrangement.first_block, arrangement.helpers, *part.grid)
        place = table.series((*layout, quiet, flip))
        words = map(arena.word, (Word.STARTED, Word.ENDED, Word.DAMAGED))
        tracked = len(self.plan.leg.sources) or arrangement.helped or not isinstance(flip, int)
        table.numbers(bound.part.first_row, *words, arena.finished if tracked else 0, *lists)
        return place

    def _array_lengths(self, part: PartPlan) -> list[Series]:
        """A jit function knows the shapes of its arrays."""
        jit = part.bound.kernel.program.jit
        return [
            self.plan.geometry.lengths(part.bound.bindings[number].operands, axis)
            for number, rank in (jit.ranks if jit else ())
            for axis in range(rank)
        ]

    def _chores(self, part: PartPlan, addresses: list[Series]) -> list[Span]:
        """What must wait for a call's producers, and come before the call itself."""
        arena, bound, count = self._arena, part.bound, part.count
        chores = [
            Span(Operation.COPY, count, arena.address_of(source), part.nbytes[n], addresses[n])
            for n, source in part.copied.items()
        ]
        for number, nbytes in part.watched.items():
            name = bound.kernel.parameters[number].name
            before, after = arena.watch(count, name, bound.part.first_row)
            chores.append(Span(Operation.SUM, count, addresses[number], nbytes, before))
            self._after.append(chores[-1]._replace(target=after))
        return chores

    def _check(self, part: PartPlan, addresses: list[Series]) -> None:
        arena, count = self._arena, part.count
        for bit, number in enumerate(arena.owned(part)):
            end = series.shifted(addresses[number], part.nbytes[number])
            width = part.room[number] - part.nbytes[number]
            self._guard(end, width, count, arena.words(Word.DAMAGED, part), bit)
        sums = arena.words(Word.CHECKSUM, part)
        self._after += [
            Span(Operation.SUM, count, addresses[number], part.nbytes[number], sums, salt)
            for salt, number in enumerate(part.bound.kernel.outputs)
            if self.plan.leg.verified
        ]

    def _guard(self, address: Series, nbytes: Series, rows: int, damaged: Series, bit: int) -> None:
        """If these bytes change, `bit` is set in each row's word at `damaged`."""
        pattern = _PATTERNS[self.number]
        self._before.append(Span(Operation.FENCE, rows, address, nbytes, 0, pattern))
        salt = min(bit, _LAST_BIT) << 8 | pattern
        self._after.append(Span(Operation.INSPECT, rows, address, nbytes, damaged, salt))

    def _guard_front(self) -> None:
        """Every other buffer has its neighbour's guard before it."""
        arena = self._arena
        if arena.buffers:
            rows = self.plan.parts[next(iter(arena.buffers))[0]].bound.part.rows
            damaged = arena.word(Word.DAMAGED, rows.stop - 1 if arena.backwards else rows.start)
            self._guard(arena.first_buffer - FRONT_BYTES, FRONT_BYTES, 1, damaged, 0)

    def _watch_inputs(self) -> None:
        if blocks := self._arena.inputs:
            before, after = self._arena.watch(len(blocks))
            address = np.array([block.address for block in blocks])
            nbytes = np.array([block.nbytes for block in blocks])
            fresh = np.where([block.checksum is None for block in blocks], nbytes, 0)
            self._before.append(Span(Operation.SUM, len(blocks), address, fresh, before))
            self._after.append(Span(Operation.SUM, len(blocks), address, nbytes, after))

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
            starts = series.dense(addresses[number], part.count)
            flip[rows[here]] = 8 * starts[rows[here]] + bit[here]
            bit = bit - size
        assert self.flipped is not None
        self.flipped[part.bound.part.rows] = flip != 0
        return flip

    def issue(self, streams: Sequence[Stream], inputs_ready: Event, timed: bool) -> Iterator[None]:
        """Pauses among many launches, so that the other replica needn't wait for them all."""
        main, table, arena = streams[0], self._table, self._arena
        marks = self.marks = []
        mark = (lambda stream: marks.append(stream.mark())) if timed else (lambda stream: None)
        main.wait(inputs_ready)
        mark(main)
        self.bytes_in = table.upload(main)
        mark(main)
        main.zero(arena.address, arena.nbytes)
        table.run(main, self._sweeps[0])
        mark(main)
        yield from self._launch(streams)
        marks.append(main.mark())
        # Else the next bundle's kernels would hold this one's results up until they too had run.
        (last := main.urgent).wait(marks[-1])
        table.run(last, self._sweeps[1])
        mark(last)
        last.download(self._report, arena.address)
        self.bytes_out = self.packer.download(last) if self.packer else 0
        marks.append(last.mark())

    def _launch(self, streams: Sequence[Stream]) -> Iterator[None]:
        main, parts, ticket = streams[0], self.plan.parts, self._arena.tickets
        launchers = [part.loaded.launch for part in parts]
        tables = [self._table.address(place) for place in self._places]
        stateful = [part.bound.kernel.program.stateful for part in parts]
        for number, phase in enumerate(self.plan.phases, 1):
            if not number % _PHASES_PER_TURN and self._backend.overlaps:
                yield
            if len(phase) == 1:
                index, launch = phase[0]
                launchers[index](main, tables[index], launch, ticket if launch.waits else 0)
                ticket += 4 * launch.waits
                continue
            sides, ready = streams[1 : len(phase)], main.mark()
            for side in sides:
                side.wait(ready)
            for turn, (index, launch) in enumerate(phase):
                stream = main if stateful[index] else streams[turn % len(streams)]
                launchers[index](stream, tables[index], launch, ticket if launch.waits else 0)
                ticket += 4 * launch.waits
            for side in sides:
                main.wait(side.mark())
