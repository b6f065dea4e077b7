"""Decides which results of a bundle count."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mtc.model.indexing import NO_IDS, Array, Ints, Mask, join, locate, nonzero, spread
from mtc.model.messages import Run
from mtc.model.results import Results, keep_rows
from mtc.model.values import Failure, Values
from mtc.scheduler.bundle import Bundle
from mtc.scheduler.closeness import close
from mtc.scheduler.lanes import Lane

MOST_RUNS = 12  # Of one call, before it fails with Disagreement.
_RUNS_TO_CALL_IT_NOISE = 6


class Ballot(NamedTuple):
    """One execution of a disputed call."""

    device: str
    place: str
    checksum: int
    values: Values | None  # One row, if it came back.


@dataclass
class Verdict:
    committed: Ints
    values: Results  # Of the committed calls; some have none.
    returned: Ints = field(default_factory=lambda: NO_IDS)  # To run again, or for the first time.
    wasted: Ints = field(default_factory=lambda: NO_IDS)  # Returned, although they ran.
    errors: dict[int, Failure] = field(default_factory=dict)
    disputed: dict[int, list[Ballot]] = field(default_factory=dict)
    agreed: dict[int, list[Ballot]] = field(default_factory=dict)  # Of calls disputed earlier.
    reruns: int = 0


class _Tally:
    """One replica's results, lined up with the bundle's calls."""

    def __init__(self, ids: Ints, device: str, run: Run) -> None:
        self.device, self.run = device, run
        ran = join(run.ids)
        self.checksums: Array = join(run.checksums)
        if len(ran) == len(ids):
            self.ran: Mask = ran == ids
            if np.count_nonzero(self.ran) == len(ids):
                return
        rows = locate(ids, ran)
        self.ran = np.zeros(len(ids), bool)
        self.ran[rows] = True
        if run.checksums:
            checksums, self.checksums = self.checksums, np.zeros(len(ids), np.uint64)
            self.checksums[rows] = checksums

    def ballots(self, ids: Ints, rows: Ints) -> list[Ballot]:
        values: list[Values | None] = [None] * len(rows)
        for held, piece in self.run.values:
            at = locate(ids[rows], held)
            for slot in nonzero(at >= 0).tolist():
                values[at[slot]] = piece[slot : slot + 1]
        return [
            Ballot(self.device, self.run.place, checksum, value)
            for checksum, value in zip(self.checksums[rows].tolist(), values, strict=True)
        ]


def judge(bundle: Bundle) -> Verdict:
    """A call commits if its replicas agree, and so did those of every call that it comes from."""
    ids = bundle.ids
    tallies = [_Tally(ids, reply.device, run) for reply in bundle.replies for run in reply.runs]
    if len(tallies) < 1 + bundle.checked:
        return Verdict(NO_IDS, [], returned=ids)
    first, last = tallies[0], tallies[-1]
    ran = good = first.ran
    if bundle.checked:
        ran = first.ran & last.ran
        good = ran & (first.checksums == last.checksums) if np.count_nonzero(ran) else ran
        if bundle.lane.by_value:
            _accept_close(good, ids, first.run, last.run, bundle.lane.tolerance)
    values = max((tally.run.values for tally in tallies), key=len)
    reruns = 0
    if bundle.tries is not None:
        for tally in tallies:
            failed = locate(ids, np.fromiter(tally.run.errors, np.int64, len(tally.run.errors)))
            reruns += sum(int(np.count_nonzero(bundle.tries[rows])) for rows in (tally.ran, failed))
    agreed = _ballots(tallies, ids, good) if bundle.lane.disputed_on is not None else {}
    if np.count_nonzero(good) == len(ids):
        return Verdict(ids, values, agreed=agreed, reruns=reruns)

    spoiled = spread(~good, bundle.sources, bundle.targets)
    tainted = np.zeros(len(ids), bool)
    tainted[bundle.targets[spoiled[bundle.sources]]] = True
    errors = {**last.run.errors, **first.run.errors}
    raised = locate(ids, np.fromiter(errors, np.int64, len(errors)))
    raised = raised[~tainted[raised]]
    disputed = ran & ~good & ~tainted

    # A value that stayed on the device is gone, so its call runs again for consumers that do.
    valueless = np.ones(len(ids), bool)
    valueless[locate(ids, join([held for held, _ in values]))] = False
    lost = valueless[bundle.sources]
    undone = spread(spoiled, bundle.targets[lost][::-1], bundle.sources[lost][::-1])
    returned = undone.copy()
    returned[raised] = returned[disputed] = False

    return Verdict(
        committed=ids[~undone],
        values=keep_rows(values, ids[~undone]),
        returned=ids[returned],
        wasted=ids[returned & (first.ran | last.ran)],
        errors={call: errors[call] for call in ids[raised].tolist()},
        disputed=_ballots(tallies, ids, disputed),
        agreed=agreed,
        reruns=reruns,
    )


def _ballots(tallies: list[_Tally], ids: Ints, chosen: Mask) -> dict[int, list[Ballot]]:
    rows = nonzero(chosen)
    if not len(rows):
        return {}
    by_call = zip(*(tally.ballots(ids, rows) for tally in tallies), strict=True)
    return dict(zip(ids[rows].tolist(), map(list, by_call), strict=True))


def _accept_close(good: Mask, ids: Ints, one: Run, other: Run, tolerance: float | None) -> None:
    for (held, values), (also_held, other_values) in zip(one.values, other.values, strict=False):
        rows = locate(ids, held)
        if np.array_equal(held, also_held) and not good[rows].all():
            good[rows] |= close(values, other_values, tolerance)


def elect(
    ballots: list[Ballot], lane: Lane, input_scale: Callable[[], float]
) -> tuple[Values, list[Ballot]] | None:
    """The value on which two runs of a disputed call agree, and the ballots that it outvotes."""

    def agree(one: Ballot, other: Ballot, floor: float | None) -> bool:
        if one.checksum == other.checksum:
            return True
        if floor is None or one.values is None or other.values is None:
            return False
        return bool(close(one.values, other.values, lane.tolerance, floor)[0])

    # A stuck device agrees with itself, so where there are two places both must be heard.
    apart = ballots[-1].place != ballots[-2].place
    tolerant = lane.tolerance is not None or lane.rounds_freely
    winner = next(
        (
            one
            for one, other in itertools.permutations(ballots, 2)
            if one.values is not None
            and (one.place != other.place or not apart)
            and agree(one, other, 0.0 if lane.by_value else None)
        ),
        None,
    )
    # The CPU repeats itself exactly, so there a tolerance is only the last resort.
    enough = _RUNS_TO_CALL_IT_NOISE if lane.by_value else MOST_RUNS
    if winner is None and not (tolerant and len(ballots) >= enough):
        return None
    floor = input_scale() if tolerant else None
    if winner is None:
        for one in ballots:
            backers = [other for other in ballots if agree(one, other, floor)]
            places = {backer.place for backer in backers}
            if one.values is not None and 2 * len(backers) > len(ballots) and len(places) > apart:
                winner = one
                break
        else:
            return None
    assert winner.values is not None
    return winner.values, [ballot for ballot in ballots if not agree(winner, ballot, floor)]
