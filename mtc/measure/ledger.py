"""All that is remembered of a run. Its size is bounded, however many records go in."""

from __future__ import annotations

from collections import defaultdict
from operator import add, attrgetter, itemgetter

from mtc.measure.accounts import DeviceAccount, LabelAccount
from mtc.measure.clocks import Clocks
from mtc.measure.path import NO_WORK, Charges, CriticalPath, Step, Work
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
_KERNEL = WORKER_PHASES.index("kernel")
_NO_PHASES = dict.fromkeys(WORKER_PHASES, 0.0)
_in_order = itemgetter(*WORKER_PHASES)
_count = attrgetter("count")


class Ledger:
    def __init__(self, trace: Trace | None = None) -> None:
        self.labels: dict[tuple[str, str], LabelAccount] = {}
        self.accounts: list[LabelAccount] = []  # The same, by number.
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
            self.accounts.append(self.labels[label])
        return self.labels[label]

    def _device(self, name: str) -> DeviceAccount:
        if name not in self.devices:
            model = "the script's process" if name == DRIVER else ""
            self.devices[name] = DeviceAccount(Device(name, "cpu", model))
        return self.devices[name]

    def _add_submission(self, batch: Submission) -> LabelAccount:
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
        return account

    def _add_seal(self, batches: list[Submission], capturing: float) -> None:
        calls, first_call, sealed = 0, batches[0].submitted, batches[0].sealed
        for batch in batches:
            calls += batch.count
            if batch.submitted < first_call:
                first_call = batch.submitted
        calls = calls or 1
        # Timing each call would double its cost. What is slower than any call is the script's.
        making = capturing + min(max(sealed - first_call, 0), _SEAL_SECONDS + _CALL_SECONDS * calls)
        charges = []
        for batch in batches:
            account, share = self._add_submission(batch), batch.count / calls
            account.work["submit"] += making * share
            charges.append((account.number, share, share))
            self.samples.batches += account.number, batch.count, making / calls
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
        calls = sum(map(_count, bundle.shares)) or 1
        self.bundles += 1
        self.mismatches += bundle.mismatches
        self.reruns += bundle.reruns
        if len(set(bundle.places)) < len(bundle.places):
            self.together += calls

        charges = self._charges(bundle, calls)
        trigger = self.path.trigger(bundle)
        work, shifts = NO_WORK, []
        last_device, last = "", trigger
        for name, timing in bundle.timings:
            device = self._device(name)
            device.mismatches += bundle.mismatches
            shift = self._clocks.shift(device.device.node, bundle, timing)
            shifts.append(shift)
            own: Work = _in_order(_NO_PHASES | timing.phases)
            work = own if work is NO_WORK else tuple(map(add, work, own))
            step = self.path.ran(
                name, trigger, timing.received + shift, timing.finished + shift, own, charges
            )
            self._add_order(device, timing, shift, step)
            if last is None or step.end >= last.end:
                last_device, last = name, step
        self.path.returned(bundle, last_device, last, charges)
        if self._trace:
            self._trace.add_bundle(bundle, shifts)
        if last is not None and bundle.timings:
            self._share_out(bundle, calls, work, last, charges)

    def _share_out(
        self, bundle: BundleRecord, calls: int, work: Work, last: Step, charges: Charges
    ) -> None:
        compiling, transfer, launch, kernel, check = work
        each = compiling / calls, transfer / calls, launch / calls, check / calls
        for share in bundle.shares:
            waited, back = last.start - share.submitted, bundle.returned - last.end
            self.samples.shares += self.account(share.label).number, share.count, waited, back
            self.samples.shares += each
        for number, of_calls, of_time in charges:
            spent = self.accounts[number].work
            spent["compile"] += compiling * of_calls
            spent["transfer"] += transfer * of_calls
            spent["launch"] += launch * of_calls
            spent["kernel"] += kernel * of_time
            spent["check"] += check * of_calls

    def _charges(self, bundle: BundleRecord, calls: int) -> Charges:
        """How the labels in a bundle share its costs."""
        if len(bundle.shares) == 1:
            return [(self.account(bundle.shares[0].label).number, 1.0, 1.0)]
        counts: dict[int, int] = defaultdict(int)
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

    def _add_order(self, device: DeviceAccount, timing: Timing, shift: float, step: Step) -> None:
        name, samples = device.device.name, self.samples
        lanes = samples.timeline.lanes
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
                lane = lanes.setdefault((name, task.slot, replica), len(lanes))
                samples.add_task(lane, account.number, shift, task)
        work, active = step.work, step.end - step.start
        device.executions += executions
        device.active += active
        device.kernel += work[_KERNEL]
        device.injected += timing.injected
        device.bytes_in += timing.bytes_in
        device.bytes_out += timing.bytes_out
        lane = lanes.setdefault((name, WORKER, 0), len(lanes))
        samples.orders += lane, work.index(max(work)), step.start, step.end, active, executions
