"""From the ledger to a report: the whole run first, then the same by task and by stage."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from mtc.measure.accounts import DeviceAccount, LabelAccount
from mtc.measure.advice import advise, verdict
from mtc.measure.figures import DeviceUse, Node, Part, Phase
from mtc.measure.ledger import Ledger
from mtc.measure.phases import CALL_PHASES, PHASES, WORKER_PHASES
from mtc.measure.report import Report
from mtc.model.records import Label

NO_STAGE = "(no stage)"
_OVERHEADS = ("submit", "queue", "transfer", "launch", "check")


def summarise(ledger: Ledger) -> Report:
    ledger.samples.digest()
    run = _Run(ledger)
    whole = run.parts(lambda label: "").get("") or run.part([], {}, {})
    devices = ledger.devices
    nodes = [run.node(account) for account in run.accounts]
    report = Report(
        tasks=whole["tasks"],
        failed=whole["failed"],
        cancelled=whole["cancelled"],
        restored=whole["restored"],
        unfinished=int(ledger.unsettled),
        executions=whole["executions"],
        launches=whole["launches"],
        bundles=ledger.bundles,
        injected=int(sum(device.injected for device in devices.values())),
        mismatches=int(ledger.mismatches),
        reruns=int(ledger.reruns),
        restarts=sum(device.restarts for device in devices.values()),
        quarantined=[name for name, device in devices.items() if device.reason],
        devices={name: int(one.executions) for name, one in devices.items() if one.executions},
        began=ledger.began,
        wall=run.wall,
        overhead_per_call=whole["overhead_per_call"],
        verification=run.verification(),
        round_trips=run.trips,
        device_use={name: run.use(device) for name, device in devices.items()},
        phases=whole["phases"],
        by_task=run.parts(lambda label: label.task),
        stages=run.parts(lambda label: label.stage or NO_STAGE),
        critical_path=[nodes[number] for number in run.path if nodes[number]["wall"] > 0],
        graph={"nodes": nodes, "edges": sorted(map(list, ledger.edges))},
        timeline=copy.copy(ledger.samples.timeline),
    )
    report.timeline.lanes = dict(report.timeline.lanes)
    report.verdict = verdict(report)
    report.advice = list(advise(report, ledger))
    return report


class _Run:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.accounts = ledger.accounts
        self.calls = max(sum(account.calls for account in self.accounts), 1)
        self.path, self.trips = ledger.path.totals()
        last = ledger.last_settlement
        if last is not None and self.path and last.time > ledger.path.end:
            phase = "return" if last.outcome in ("committed", "restored") else "lost"
            entry = self.path.setdefault(ledger.account(last.label).number, defaultdict(float))
            entry[phase] += last.time - ledger.path.end
        self.wall = float(sum(sum(phases.values()) for phases in self.path.values()))

    def parts(self, name_of: Callable[[Label], str]) -> dict[str, Part]:
        """The labels, grouped by name."""
        members: dict[str, list[LabelAccount]] = defaultdict(list)
        for account in self.accounts:
            members[name_of(account.label)].append(account)
        count = len(CALL_PHASES)
        groups = np.zeros((len(self.accounts), count), np.int64)
        for index, accounts in enumerate(members.values()):
            groups[[account.number for account in accounts]] = index * count + np.arange(count)
        medians = self.ledger.samples.histograms.quantiles(groups.ravel(), 0.5)
        tails = self.ledger.samples.histograms.quantiles(groups.ravel(), 0.99)

        def by_phase(quantiles: dict[int, float], index: int) -> dict[str, float | None]:
            return {phase: quantiles.get(index * count + i) for i, phase in enumerate(CALL_PHASES)}

        return {
            name: self.part(accounts, by_phase(medians, index), by_phase(tails, index))
            for index, (name, accounts) in enumerate(members.items())
        }

    def part(
        self,
        accounts: list[LabelAccount],
        medians: dict[str, float | None],
        tails: dict[str, float | None],
    ) -> Part:
        calls = int(sum(account.calls for account in accounts))
        executions = int(sum(account.executions for account in accounts))
        running = float(sum(account.running for account in accounts))
        walls = dict.fromkeys(PHASES, 0.0)
        work = dict.fromkeys(("submit", *WORKER_PHASES), 0.0)
        for account in accounts:
            for phase, seconds in self.path.get(account.number, {}).items():
                walls[phase] += float(seconds)
            for phase, seconds in account.work.items():
                work[phase] += float(seconds)
        # The scheduler's time isn't measured by task, so each call bears an equal part of it.
        work["queue"] = self.ledger.scheduling * calls / self.calls
        overhead = sum(work[phase] for phase in _OVERHEADS)
        first = min((account.first for account in accounts), default=0.0)
        last = max((account.last for account in accounts), default=0.0)

        def outcomes(outcome: str) -> int:
            return int(sum(account.outcomes.get(outcome, 0) for account in accounts))

        return Part(
            tasks=calls,
            failed=outcomes("failed"),
            cancelled=outcomes("cancelled"),
            restored=outcomes("restored"),
            executions=executions,
            launches=int(sum(account.launches for account in accounts)),
            wall=sum(walls.values()),
            share=self._share(sum(walls.values())),
            span=max(last - first, 0.0),
            running=running,
            mean=running / max(executions, 1),
            overhead_per_call=overhead / max(calls, 1),
            phases={
                phase: Phase(
                    wall=wall,
                    share=self._share(wall),
                    work=work.get(phase),
                    median=medians.get(phase),
                    p99=tails.get(phase),
                )
                for phase, wall in walls.items()
            },
        )

    def node(self, account: LabelAccount) -> Node:
        phases = self.path.get(account.number) or defaultdict(float)
        wall = float(sum(phases.values()))
        return Node(
            task=account.label.task,
            stage=account.label.stage or NO_STAGE,
            tasks=int(account.calls),
            wall=wall,
            share=self._share(wall),
            main_phase=max(phases, key=phases.__getitem__) if wall else None,
        )

    def use(self, device: DeviceAccount) -> DeviceUse:
        began = self.ledger.began or 0.0
        present = min(device.left, began + self.wall) - max(device.joined, began)
        present = max(present, device.active, 1e-9)
        return DeviceUse(
            kind=device.device.kind,
            model=device.device.model,
            state=device.state,
            executions=int(device.executions),
            launches=int(device.launches),
            utilisation=min(float(device.busy / present), 1.0),
            active=float(device.active / present),
            bytes_in=int(device.bytes_in),
            bytes_out=int(device.bytes_out),
            injected=int(device.injected),
            mismatches=int(device.mismatches),
            outvoted=int(device.outvoted),
            restarts=device.restarts,
        )

    def verification(self) -> float:
        busy = sum(device.busy for device in self.ledger.devices.values())
        if not self.ledger.second_runs or not busy:
            return 0.0
        kernel = sum(account.work.get("kernel", 0.0) for account in self.accounts)
        check = sum(account.work.get("check", 0.0) for account in self.accounts)
        second = self.ledger.second_runs / busy
        return float((second * kernel + check) / (kernel + check) if kernel else second)

    def _share(self, seconds: float) -> float:
        return seconds / self.wall if self.wall else 0.0
