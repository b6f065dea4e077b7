"""Calls whose replicas disagreed: reruns them until two runs agree, and keeps score of devices."""

from __future__ import annotations

import collections
import functools

from mtc.model.batch import edges_of
from mtc.model.errors import Disagreement
from mtc.model.indexing import Ints, distinct, ints
from mtc.model.records import Outvoted, Quarantined
from mtc.model.results import Results, keep_rows, merged
from mtc.model.values import Failure
from mtc.scheduler.bundle import Bundle
from mtc.scheduler.closeness import input_scale
from mtc.scheduler.fleet import Fleet
from mtc.scheduler.graph import Graph
from mtc.scheduler.health import Health
from mtc.scheduler.outcomes import Outcomes
from mtc.scheduler.votes import MOST_RUNS, Ballot, Verdict, elect


class Disputes:
    def __init__(self, graph: Graph, fleet: Fleet, health: Health, outcomes: Outcomes) -> None:
        self._graph = graph
        self._fleet = fleet
        self._health = health
        self._outcomes = outcomes
        self._ballots: dict[int, list[Ballot]] = {}

    def hear(self, bundle: Bundle, verdict: Verdict) -> Results:
        """Count a checked bundle's votes. Returns values that earlier rounds help to commit."""
        for device in bundle.devices:
            judged = len(verdict.committed) + len(verdict.disputed)
            self._health.judged(device.name, judged, bool(verdict.disputed))
        if not verdict.disputed and bundle.lane.disputed_on is None:
            return []
        losers: collections.Counter[str] = collections.Counter()
        if bundle.lane.disputed_on is not None:
            self._close_agreed(bundle, verdict, losers)
        elected: Results = []
        again, hopeless = [], {}
        for call, new in verdict.disputed.items():
            for ballot in new:
                self._health.disputed(ballot.device, +1)
            ballots = self._ballots[call] = self._ballots.get(call, []) + new
            if len(ballots) > 2 and (won := self._elect(bundle, call, ballots)):
                elected.append((ints([call]), won[0]))
                losers.update(ballot.device for ballot in won[1])
                self._close(call)
            elif len(ballots) < MOST_RUNS:
                again.append(call)
            else:
                hopeless[call] = Failure(self._disagreement(call, self._close(call)))
        if again:
            tried = bundle.lane.disputed_on or frozenset(device.name for device in bundle.devices)
            for entry, ids in self._graph.by_entry(ints(again)):
                lane = self._graph.lanes[entry.lane]._replace(disputed_on=tried, verify=True)
                self._outcomes.rerun(ids, self._graph.lanes.number(lane))
        self._outcomes.fail(hopeless)
        self._blame(losers)
        return merged(elected)

    def _elect(self, bundle: Bundle, call: int, ballots: list[Ballot]) -> tuple | None:
        return elect(ballots, bundle.lane, functools.partial(self._input_scale, bundle, call))

    def _input_scale(self, bundle: Bundle, call: int) -> float:
        batch = self._graph.entry_of(call).batch.only(ints([call]))
        return input_scale(batch, keep_rows(bundle.imports, distinct(edges_of([batch])[0])))

    def _close_agreed(
        self, bundle: Bundle, verdict: Verdict, losers: collections.Counter[str]
    ) -> None:
        """Both replicas of a rerun agreed, so earlier runs that differ from them were wrong."""
        for call, new in verdict.agreed.items():
            won = self._elect(bundle, call, self._close(call) + new)
            losers.update(ballot.device for ballot in (won[1] if won else ()))
        for call in verdict.errors:
            self._close(call)

    def _close(self, call: int) -> list[Ballot]:
        ballots = self._ballots.pop(call, [])
        for ballot in ballots:
            self._health.disputed(ballot.device, -1)
        return ballots

    def forget(self, ids: Ints) -> None:
        for call in self._ballots.keys() & set(ids.tolist() if self._ballots else ()):
            self._close(call)

    def _blame(self, losers: collections.Counter[str]) -> None:
        for name, count in losers.items():
            self._health.outvoted(name, count)
            self._outcomes.out.records.append(Outvoted(name, count))
        for name in losers:
            if (seat := self._fleet.seats.get(name)) and seat.usable:
                peers = self._fleet.usable[seat.device.model]
                if len(peers) > 1 and (reason := self._health.verdict(name, peers)):
                    self._fleet.retire(name)
                    self._outcomes.out.records.append(Quarantined(name, reason))

    def _disagreement(self, call: int, ballots: list[Ballot]) -> Disagreement:
        places = sorted({ballot.place for ballot in ballots})
        start = (
            f"{self._graph.entry_of(call).batch.describe(call)} ran {len(ballots)} times on "
            f"{', '.join(places)}, and no two runs"
        )
        if len({(ballot.place, ballot.checksum) for ballot in ballots}) == len(places) > 1:
            return Disagreement(
                f"{start} in different places agreed, although each place repeated itself. "
                "One of them may be faulty: a third device would break the tie. If the task's "
                "result depends on where it runs, set verify=False."
            )
        return Disagreement(
            f"{start} agreed. If its result differs by rounding, set or widen tolerance=. If it "
            "can't repeat itself (a race, a clock, unseeded random numbers, output in the order "
            "of atomics), set verify=False."
        )
