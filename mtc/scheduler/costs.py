"""What calls have cost so far, and so how many belong in a bundle."""

from __future__ import annotations

import collections
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mtc.model.blobs import BLOB_BYTES
from mtc.model.indexing import Array
from mtc.model.messages import Device, Timing

_MOST_CALLS = {"cpu": 1 << 16, "gpu": 1 << 18}
_FIRST_CALLS = {"cpu": 1, "gpu": 256}  # While a task's cost is unknown.
_RAMP = 32  # A bundle holds at most this many times the calls measured so far.
_MOST_PLANNING = 2e-6  # Seconds a call.
_MOST_GROWTH = 8
_NO_SHARES = np.empty(0)
# Of a bundle's time: less work than this isn't split among devices.
_WORTH_A_MESSAGE = {"cpu": 1 / 16, "gpu": 1 / 5}


@dataclass(slots=True)
class Cost:
    """One task on one model of device, as sums that favour recent bundles."""

    calls: float = 0.0
    seconds: float = 0.0
    busy: float = 0.0
    nbytes: float = 0.0
    seen: int = 0

    @property
    def each(self) -> float:
        """Seconds of the whole device for one call."""
        return max(self.busy / self.calls, 1e-9)

    @property
    def latency(self) -> float:
        """Seconds from one call's start to its end. A GPU overlaps many such."""
        return max(self.seconds / self.calls, self.each)


class Quota(NamedTuple):
    seeds: int  # How many ready calls to start a bundle with.
    depth: float  # How many calls it may hold for each of those.


class Costs:
    def __init__(self) -> None:
        self._profiles: dict[str, int] = {}
        self._costs: dict[str, dict[int, Cost]] = collections.defaultdict(dict)
        self._growth: dict[int, float] = {}
        self._shares: dict[str, dict[float, Array]] = collections.defaultdict(dict)

    def profile(self, identity: str) -> int:
        return self._profiles.setdefault(identity, len(self._profiles))

    def known(self, model: str, profile: int) -> Cost | None:
        return self._costs[model].get(profile)

    @property
    def profiles(self) -> int:
        return len(self._profiles)

    def is_brief(self, device: Device, profile: int) -> bool:
        """Whether a bundle of these calls is known not to hold up another for long."""
        cost = self.known(device.model, profile)
        return cost is not None and (device.kind == "gpu" or cost.latency <= device.bundle_seconds)

    def is_bulky(self, device: Device, profile: int) -> bool:
        cost = self.known(device.model, profile)
        return cost is not None and cost.nbytes >= BLOB_BYTES * cost.calls

    def learn(self, device: Device, timing: Timing) -> None:
        # Copying and planning grow with the calls too. But much of planning is paid once for each
        # task in a bundle, and counting that would keep the bundles of a varied graph small.
        calls, phases = max(sum(task.calls for task in timing.tasks), 1), timing.phases
        extra = (phases.get("transfer", 0) + phases.get("check", 0)) / calls
        extra += min(phases.get("launch", 0) / calls, _MOST_PLANNING)
        costs, profiles = self._costs[device.model], set()
        for task in timing.tasks:
            if task.calls:
                profiles.add(profile := self.profile(task.identity))
                cost = costs.get(profile) or costs.setdefault(profile, Cost())
                cost.calls = cost.calls / 2 + task.calls
                cost.seconds = cost.seconds / 2 + task.seconds
                cost.busy = cost.busy / 2 + task.busy + extra * task.calls
                cost.nbytes = cost.nbytes / 2 + task.nbytes
                cost.seen += task.calls
        self._refresh(device, *profiles)

    def grew(self, profile: int, growth: float) -> None:
        """A bundle that began with these calls came to weigh this many times as much."""
        self._growth[profile] = min(growth, _MOST_GROWTH)

    def refused(self, device: Device, profile: int, count: int) -> None:
        """These calls failed before they ran. Without this, the rest would go one at a time."""
        cost = self._costs[device.model].setdefault(profile, Cost())
        cost.calls += count
        cost.seen += count
        self._refresh(device, profile)

    def shrink(self, device: Device, profile: int, count: int) -> None:
        """`count` calls didn't fit in the device's memory: halve the next bundle."""
        cost = self._costs[device.model].setdefault(profile, Cost(1, 0, 0, 0, count))
        cost.nbytes = max(cost.nbytes, 2 * device.bundle_bytes * cost.calls / count)
        self._refresh(device, profile)

    def _refresh(self, device: Device, *profiles: int) -> None:
        shares = self.shares(device)
        for profile in profiles:
            shares[profile] = self._share(device, profile)
        self._shares[device.model] = {device.bundle_seconds: shares}  # The others are out of date.

    def shares(self, device: Device) -> Array:
        """For each profile, the part of a bundle that one call fills."""
        known = self._shares[device.model]
        shares = known.get(device.bundle_seconds, _NO_SHARES)
        if len(shares) < len(self._profiles):
            new = range(len(shares), len(self._profiles))
            shares = np.append(shares, [self._share(device, profile) for profile in new])
            known[device.bundle_seconds] = shares
        return shares

    def _share(self, device: Device, profile: int) -> float:
        cost = self.known(device.model, profile)
        if cost is None:
            return 1 / _FIRST_CALLS[device.kind]
        by_time = cost.each / self._seconds(device, cost)
        by_memory = cost.nbytes / cost.calls / device.bundle_bytes
        return max(by_time, by_memory, 1 / min(_MOST_CALLS[device.kind], _RAMP * cost.seen))

    @staticmethod
    def _seconds(device: Device, cost: Cost) -> float:
        # Long calls still need enough company to fill a GPU.
        return max(device.bundle_seconds, 2 * cost.latency if device.kind == "gpu" else 0)

    def quota(
        self,
        device: Device,
        profile: int,
        ready: int,
        rivals: Mapping[str, float],
        chained: bool,
        idle: bool,
    ) -> Quota:
        """Size a bundle. `rivals` counts, by model, the bundles that could run side by side."""
        full = max(1 / self.shares(device).item(profile), 1.0)
        cost = self.known(device.model, profile)
        if cost is None:
            return Quota(min(int(full), math.ceil(ready / sum(rivals.values()))), math.inf)
        speed = sum(
            count * cost.each / (self.known(model, profile) or cost).each
            for model, count in rivals.items()
        )
        fair = ready / max(speed, 1)
        if fair < 0.5 and len(rivals) > 1 and self._faster_elsewhere(profile, cost, ready, rivals):
            return Quota(0, 0)
        wave = cost.latency / cost.each
        # Half a fair share at a time, so that devices end together whatever the calls' lengths.
        fewest = _WORTH_A_MESSAGE[device.kind] * device.bundle_seconds / cost.each
        seeds = max(fair / 2, min(fair, wave), fewest)
        # Leave room for consumers; and let an idle GPU start while the next bundle is planned.
        parts = self._growth.get(profile, _MOST_GROWTH) if chained else 1
        parts = _MOST_GROWTH if idle and device.kind == "gpu" else parts
        full = min(full, max(full / parts, wave))
        depth = 4 * self._seconds(device, cost) / cost.latency
        return Quota(min(int(full), math.ceil(seeds)), max(depth, 1))

    def _faster_elsewhere(
        self, profile: int, cost: Cost, ready: int, rivals: Mapping[str, float]
    ) -> bool:
        """Whether another model would finish every ready call before this one finishes one."""
        others = ((self.known(model, profile), count) for model, count in rivals.items())
        return any(
            other and 2 * (other.latency + ready * other.each / count) < cost.latency
            for other, count in others
        )

    def seconds(self, models: list[str], profile: int, calls: int) -> float:
        """A guess at the device time of some calls: a second each if none was measured."""
        costs = [cost.each for model in models if (cost := self.known(model, profile))]
        return calls * (min(costs) if costs else 1.0)
