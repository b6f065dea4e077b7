"""What the figures mean, and what to change."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from mtc.measure.figures import Advice
from mtc.measure.ledger import Ledger
from mtc.measure.report import Report
from mtc.measure.units import counted, duration, percent, size
from mtc.model.messages import DRIVER

_LIMITS = {
    "The tasks' own work is the limit": ("kernel",),
    "Copies are the limit": ("transfer",),
    "The engine is the limit": ("submit", "queue", "launch", "check", "return"),
    "Starting up is the limit": ("start", "compile"),
    "The script is the limit": ("script",),
    "Lost work is the limit": ("lost",),
}
_NOTABLE = 0.2  # A smaller share of the wall time earns no advice.
_NAMED = 5


def verdict(report: Report) -> str:
    if not report.tasks:
        return "No calls were made."
    if report.unfinished == report.tasks:
        return "No call has finished yet."
    limit = max(_LIMITS, key=lambda limit: _share(report, *_LIMITS[limit]))
    return f"{limit}: {percent(_share(report, *_LIMITS[limit]))} of the wall time."


def advise(report: Report, ledger: Ledger) -> Iterator[Advice]:
    """Trouble first, then speed, then how far the results were checked."""
    if report.unfinished == report.tasks:
        return
    for source in (_on_health, _on_overheads, _on_devices, _on_verification):
        for topic, text in source(report, ledger):
            yield Advice(topic=topic, text=text)


def _on_health(report: Report, ledger: Ledger) -> Iterator[tuple[str, str]]:
    if report.failed:
        names = _names(name for name, part in report.by_task.items() if part["failed"])
        yield "failed", f"{counted(report.failed, 'call')} failed, in {names}."
    for name in report.quarantined:
        reason = ledger.devices[name].reason.rstrip(".")
        yield "quarantined", f"{name} was quarantined: {reason}. Have it checked."
    if report.restarts:
        name, device = max(ledger.devices.items(), key=lambda item: item[1].restarts)
        text = f"{counted(report.restarts, 'worker')} had to be restarted."
        yield "restarts", f"{text} The last one on {name} {device.cause}."
    if report.mismatches and not report.injected:
        text = (
            f"The two runs of a call disagreed {counted(report.mismatches, 'time')}, with no "
            "faults injected. Look for a race in the kernel, or for a device often outvoted."
        )
        yield "mismatches", text


def _on_overheads(report: Report, ledger: Ledger) -> Iterator[tuple[str, str]]:
    def took(*phases: str) -> str:
        seconds = sum(report.phases[phase]["wall"] for phase in phases)
        return f"took {duration(seconds)} ({percent(_share(report, *phases))})"

    if _share(report, "start", "compile") > _NOTABLE:
        text = (
            f"Starting workers and compiling {took('start', 'compile')}. That is paid once for "
            "each engine and compiled kernels are cached, so keep one engine for the whole script."
        )
        yield "start", text
    if _share(report, "submit") > _NOTABLE:
        text = (
            f"Making calls {took('submit')}. `task.map(...)` makes a whole column of calls at "
            "once, and `task.partial(...)` captures a shared array once."
        )
        yield "submit", text
    if _share(report, "script") > _NOTABLE:
        text = (
            f"The script's own code {took('script')}, and the next calls had to wait for it. "
            "Make those calls earlier, or turn that code into a `@mtc.task`."
        )
        yield "script", text
    if _share(report, "transfer") > _NOTABLE:
        sent = sum(use["bytes_in"] for use in report.device_use.values())
        fetched = sum(use["bytes_out"] for use in report.device_use.values())
        text = (
            f"Copying {size(sent + fetched)} to and from the devices {took('transfer')}. An output "
            "stays on its device if you pass its future on and keep no reference to it, and an "
            "array bound with `partial` is sent once."
        )
        yield "transfer", text
    handling = ("queue", "launch", "return")
    if _share(report, *handling) > _NOTABLE:
        if report.round_trips >= 10 and report.tasks < 100 * report.round_trips:
            text = (
                f"{report.round_trips:,} round trips to a device, one after another, "
                f"{took(*handling)}. Pass futures as arguments instead of waiting for results, "
                "so that dependent calls travel together."
            )
            yield "round trips", text
        elif report.tasks >= 1000:
            text = (
                f"Scheduling and launching {took(*handling)}. Give each call more work, "
                "so that there are fewer of them."
            )
            yield "short calls", text


def _on_devices(report: Report, ledger: Ledger) -> Iterator[tuple[str, str]]:
    accounts = ledger.accounts
    unfused = {one.label.task: one.unfusable for one in accounts if one.unfusable}
    for name, reason in list(unfused.items())[:_NAMED]:
        yield "unfused", f"{name} was not fused, so each call is a launch: {reason.rstrip('.')}."

    devices = [device for name, device in ledger.devices.items() if name != DRIVER]
    gpus = [device for device in devices if device.device.kind == "gpu"]
    if not gpus and any(one.family == "kernel" and one.executions for one in accounts):
        text = (
            "Kernels ran on the CPU, because this engine has no GPU. "
            "`mtc doctor` shows what was found."
        )
        yield "no gpu", text
    if _share(report, "kernel") < 0.5:
        return
    kernel = report.phases["kernel"]["wall"]
    on_gpus = sum(device.kernel for device in gpus)
    filled = sum(device.busy for device in gpus) / on_gpus if on_gpus else 1.0
    if on_gpus > kernel / 2 and filled < 0.5:
        text = (
            f"While kernels ran, they filled {percent(filled)} of the GPU. Make more independent "
            "calls before you wait, or give each call a larger grid."
        )
        yield "gpu not full", text
    workers = gpus if on_gpus > kernel / 2 else [d for d in devices if d.device.kind == "cpu"]
    at_once = sum(device.kernel for device in workers) / kernel
    if len(workers) > 1 and 0.5 < at_once < 0.6 * len(workers):
        text = (
            f"Tasks kept {at_once:.1f} of {len(workers)} devices at work. Too few calls were "
            "ready at a time: split the work further, or shorten the chains of dependent calls."
        )
        yield "idle devices", text


def _on_verification(report: Report, ledger: Ledger) -> Iterator[tuple[str, str]]:
    if report.verification:
        text = f"Verification took {percent(report.verification)} of the devices' work"
        if report.mismatches:
            text += f" and caught {counted(report.mismatches, 'mismatch', 'mismatches')}."
        else:
            text += " and found no mismatch."
            if _share(report, "kernel", "check") > _NOTABLE:
                text += ' `verify="sample"` checks trusted devices less often.'
        yield "verification", text
    if ledger.together:
        text = (
            f"Both runs of {counted(ledger.together, 'call')} were in one place. That catches "
            "transient faults, but not a device that is always wrong in the same way."
        )
        yield "one place", text
    stateful = [account.label.task for account in ledger.accounts if account.stateful]
    if stateful:
        text = (
            f"{_names(stateful)} ran once, unverified: a second run would change the mutable "
            "`__device__` variables twice. State in `inout` parameters can be checked."
        )
        yield "unverified", text


def _share(report: Report, *phases: str) -> float:
    return sum(report.phases[phase]["share"] for phase in phases)


def _names(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    rest = f" and {len(distinct) - _NAMED:,} more" if len(distinct) > _NAMED else ""
    return ", ".join(distinct[:_NAMED]) + rest
