"""All that is remembered of a run. Its size is bounded, however many records go in."""

from __future__ import annotations

from collections import Counter
from operator import attrgetter

from mtc.measure.accounts import DeviceAccount, LabelAccount
from mtc.measure.clocks import Clocks
from mtc.measure.path import Charges, CriticalPath, Step
from mtc.measure.phases import WORKER_PHASES
from mtc.measure.samples import Samples
from mtc.measure.timeline import WORKER
from mtc.measure.trace import Trace
from mtc.model.messages import DRIVER, Crashed, Device, Draining, Joined, Left, Timing
from mtc.model.records import (
    BundleRecord,
    Label,
    Outvoted,
    Quarantined,
    Record,
    Settlement,
    Submission,
)

# Past this many pairs of task and stage, new stages share one name. Past twice as many, tasks do.
LABEL_LIMIT = 2000
OTHER_STAGES = "(other stages)"
OTHER_TASKS = "(other tasks)"
_CALL_SECONDS = 20e-6
_SEAL_SECONDS = 200e-6


class Ledger:
    def __init__(self, trace: Trace | None = None) -> None:
        self.labels: dict[tuple[str, str], LabelAccount] = {}
        self.devices: dict[str, DeviceAccount] = {}
        self.edges: set[tuple[int, int]] = set()  # Which label's values fed which.
        self.path = CriticalPath()
        self.samples = Samples()
        self.scheduling = 0.0
        self._captured = 0.0
        self.last_settlement: Settlement | None = None
        self.unsettled = 0
        self.bundles = 0
        self.mismatches = 0
        self.reruns = 0
        self.together = 0  # Calls whose replicas ran in one place.
        self.second_runs = 0.0  # Device seconds spent on replicas after the first.
        self._clocks = Clocks()
        self._trace = trace

    @property
    def began(self) -> float | None:
        """When the first call was made."""
        return self.path.began

    def add(self, records: list[Record], now: float, capturing: float) -> None:
        """One step's records. `capturing`: all the time so far spent on maps' columns and seals."""
        batches = []
        for record in records:
            if type(record) is BundleRecord:
                self._add_bundle(record)
            elif type(record) is Settlement:
                account = self.account(record.label)
                account.outcomes[record.outcome] += record.count
                account.last = record.time
                self.unsettled -= record.count
                self.last_settlement = record
            elif type(record) is Submission:
                self._add_submission(record)
                batches.append(record)
            else:
                self._add_device_news(record, now)
        if batches:
            self._add_seal(batches, capturing - self._captured)
            self._captured = capturing
        self.samples.digest_if_many()

    def account(self, label: tuple[str, str]) -> LabelAccount:
        if (account := self.labels.get(label)) is not None:
            return account
        if len(self.labels) >= LABEL_LIMIT:
            label = (label[0], OTHER_STAGES)
            if label not in self.labels and len(self.labels) >= 2 * LABEL_LIMIT:
                label = (OTHER_TASKS, OTHER_STAGES)
        if label not in self.labels:
            self.labels[label] = LabelAccount(Label(*label), len(self.labels))
        return self.labels[label]

    def _device(self, name: str) -> DeviceAccount:
        if name not in self.devices:
            model = "the script's process" if name == DRIVER else ""
            self.devices[name] = DeviceAccount(Device(name, "cpu", model))
        return self.devices[name]

    def _add_submission(self, batch: Submission) -> None:
        account = self.account(batch.label)
        account.calls += batch.count
        account.family = batch.family
        account.first = min(account.first, batch.submitted)
        account.unfusable = batch.unfusable or account.unfusable
        account.stateful |= batch.stateful
        self.unsettled += batch.count
        if batch.fed_by and len(self.edges) < 4 * LABEL_LIMIT:
            self.edges.update((self.account(one).number, account.number) for one in batch.fed_by)
        if self._trace:
            self._trace.add_submission(batch)

    def _add_seal(self, batches: list[Submission], capturing: float) -> None:
        calls = max(sum(batch.count for batch in batches), 1)
        first_call, sealed = min(batch.submitted for batch in batches), batches[0].sealed
        # Timing each call would double its cost. What is slower than any call is the script's.
        making = capturing + min(max(sealed - first_call, 0), _SEAL_SECONDS + _CALL_SECONDS * calls)
        charges = []
        for batch in batches:
            account, share = self.account(batch.label), batch.count / calls
            account.work["submit"] += making * share
            charges.append((account.number, share, share))
            self.samples.batches.append((account.number, batch.count, making / calls))
        self.path.submitted(charges, first_call, sealed, making)

    def _add_device_news(self, record: Record, now: float) -> None:
        match record:
            case Joined(device):
                account = self.devices.setdefault(device.name, DeviceAccount(device, joined=now))
                account.state, account.left = "ready", float("inf")
            case Draining(name):
                self._device(name).state = "draining"
            case Left(name):
                self._device(name).state, self._device(name).left = "gone", now
            case Outvoted(name, count):
                self._device(name).outvoted += count
            case Quarantined(name, reason):
                self._device(name).state, self._device(name).reason = "quarantined", reason
            case Crashed(name, cause):
                self._device(name).restarts += 1
                self._device(name).cause = cause
                self.path.restarted(name)
        if self._trace:
            self._trace.add_news(record, now)

    def _add_bundle(self, bundle: BundleRecord) -> None:
        if not bundle.shares:
            return
        accounts = [self.account(share.label) for share in bundle.shares]
        calls = max(sum(share.count for share in bundle.shares), 1)
        self.bundles += 1
        self.mismatches += bundle.mismatches
        self.reruns += bundle.reruns
        if len(set(bundle.places)) < len(bundle.places):
            self.together += calls

        charges = self._charges(bundle, accounts, calls)
        trigger = self.path.trigger(bundle)
        work = dict.fromkeys(WORKER_PHASES, 0.0)
        shifts = []
        last_device, last = "", trigger
        for name, timing in bundle.timings:
            device = self._device(name)
            device.mismatches += bundle.mismatches
            shifts.append(self._clocks.shift(device.device.node, bundle, timing))
            step = self._add_order(device, timing, shifts[-1], trigger, charges)
            if last is None or step.end >= last.end:
                last_device, last = name, step
            for phase, seconds in timing.phases.items():
                work[phase] += seconds
        self.path.returned(bundle, last_device, last, charges)
        if self._trace:
            self._trace.add_bundle(bundle, shifts)
        if last is None or not bundle.timings:
            return

        each = [work[phase] / calls for phase in ("compile", "transfer", "launch", "check")]
        for share, account in zip(bundle.shares, accounts, strict=True):
            waited, back = last.start - share.submitted, bundle.returned - last.end
            self.samples.shares.append((account.number, share.count, waited, *each, back))
        by_number = {account.number: account for account in accounts}
        for number, of_calls, of_time in charges:
            spent = by_number[number].work
            for phase, seconds in work.items():
                spent[phase] += seconds * (of_time if phase == "kernel" else of_calls)

    def _charges(self, bundle: BundleRecord, accounts: list[LabelAccount], calls: int) -> Charges:
        """How the labels in a bundle share its costs."""
        if len(accounts) == 1:
            return [(accounts[0].number, 1.0, 1.0)]
        counts: Counter[int] = Counter()
        for share in sorted(bundle.shares, key=attrgetter("first_id")):
            counts[self.account(share.label).number] += share.count
        busy = dict.fromkeys(counts, 0.0)
        for _, timing in bundle.timings:
            for task in timing.tasks:
                if (number := self.account((task.name, task.stage)).number) in busy:
                    busy[number] += task.busy
        total = sum(busy.values())
        return [
            (number, count / calls, busy[number] / total if total else count / calls)
            for number, count in counts.items()
        ]

    def _add_order(
        self,
        device: DeviceAccount,
        timing: Timing,
        shift: float,
        trigger: Step | None,
        charges: Charges,
    ) -> Step:
        name, timeline = device.device.name, self.samples.timeline
        received, finished = timing.received + shift, timing.finished + shift
        step = self.path.ran(name, trigger, received, finished, timing.phases, charges)
        executions = 0
        for task in timing.tasks:
            account = self.account((task.name, task.stage))
            account.executions += task.calls
            account.launches += task.launches
            account.running += task.seconds
            executions += task.calls
            device.launches += task.launches
            device.busy += task.busy
            if task.replica:
                self.second_runs += task.busy
            if len(task.starts):
                replica = task.replica if device.device.kind == "gpu" else 0
                lane = timeline.lane(name, task.slot, replica)
                self.samples.tasks.append((lane, account.number, shift, task))
        work = step.work or {}
        active = step.end - step.start
        device.executions += executions
        device.active += active
        device.kernel += work.get("kernel", 0.0)
        device.injected += timing.injected
        device.bytes_in += timing.bytes_in
        device.bytes_out += timing.bytes_out
        main = WORKER_PHASES.index(max(work, key=work.__getitem__))
        lane = timeline.lane(name, WORKER)
        self.samples.orders.append((lane, main, step.start, step.end, active, executions))
        return step
