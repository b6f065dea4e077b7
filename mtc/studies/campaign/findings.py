"""What a campaign found, and the statistics of it."""

from __future__ import annotations

import collections
import math
import statistics
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from mtc.measure.tables import Table
from mtc.measure.units import counted, duration
from mtc.studies.results import StudyResult

Outcome: TypeAlias = Literal["masked", "corrupted", "crashed", "hung"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)

_MODELS = {
    "memory": "Each fault flips one bit of a call's arguments, on the way to the device.",
    "registers": "Each fault flips one bit in the result of one PTX instruction of one thread.",
}
_CAVEAT = (
    "MEBF is the mean number of executions between silent corruptions: speed divided by error "
    "rate, where the error rate is the exposed bits times the share of faults that corrupt. This "
    "is software injection, not a beam test: every bit is taken to be equally likely to flip, and "
    "ECC, caches and control logic are left out."
)


class Estimate(NamedTuple):
    """A figure with its confidence interval. Infinity or NaN: the trials set no bound."""

    value: float
    low: float
    high: float

    def times(self, factor: float) -> Estimate:
        return Estimate(*(factor * figure for figure in self))

    def to_dict(self) -> dict[str, float | None]:
        return {name: x if math.isfinite(x) else None for name, x in self._asdict().items()}


def share(count: int, trials: int, confidence: float) -> Estimate:
    """Wilson's interval, which stays honest at counts of zero."""
    z = statistics.NormalDist().inv_cdf((1 + confidence) / 2)
    middle = (count + z * z / 2) / (trials + z * z)
    reach = z * math.sqrt(count * (trials - count) / trials + z * z / 4) / (trials + z * z)
    low, high = middle - reach if count else 0.0, middle + reach if count < trials else 1.0
    return Estimate(count / trials, low, high)


def ratio(top: Estimate, bottom: Estimate) -> Estimate:
    """Of two independent shares, with their intervals joined on a logarithmic scale."""
    if not (top.value and bottom.value):
        value = 0.0 if bottom.value else math.inf if top.value else math.nan
        return Estimate(
            value, top.low / bottom.high, top.high / bottom.low if bottom.low else math.inf
        )
    value = top.value / bottom.value
    down = math.hypot(math.log(top.value / top.low), math.log(bottom.high / bottom.value))
    up = math.hypot(math.log(top.high / top.value), math.log(bottom.value / bottom.low))
    return Estimate(value, value * math.exp(-down), value * math.exp(up))


class Trial(NamedTuple):
    row: int
    fault: str
    outcome: Outcome


@dataclass
class Variant:
    name: str
    device: str
    seconds: float  # Of one execution, alone on the device.
    exposed_bits: float
    trials: list[Trial]
    jitter: float = 1.0  # The median of its timings divided by the least.

    @property
    def counts(self) -> dict[Outcome, int]:
        found = collections.Counter(trial.outcome for trial in self.trials)
        return {outcome: found[outcome] for outcome in OUTCOMES}


@dataclass(repr=False)
class Campaign(StudyResult):
    """Speed, error rate and MEBF are relative to the first variant."""

    into: str
    seed: int
    confidence: float
    variants: dict[str, Variant]

    @property
    def _base(self) -> Variant:
        return next(iter(self.variants.values()))

    def share(self, name: str, *outcomes: Outcome) -> Estimate:
        """The share of a variant's faults that had one of these outcomes."""
        variant = self.variants[name]
        count = sum(variant.counts[outcome] for outcome in outcomes)
        return share(count, len(variant.trials), self.confidence)

    def speed(self, name: str) -> float:
        return self._base.seconds / self.variants[name].seconds

    def _against(self, name: str, other: str, failures: tuple[Outcome, ...]) -> Estimate:
        if name == other:
            return Estimate(1.0, 1.0, 1.0)
        exposure = self.variants[name].exposed_bits / self.variants[other].exposed_bits
        return ratio(self.share(name, *failures), self.share(other, *failures)).times(exposure)

    def error_rate(self, name: str) -> Estimate:
        """Silent corruptions in a second of running."""
        return self._against(name, self._base.name, ("corrupted",))

    def mebf(self, name: str, *, any_failure: bool = False) -> Estimate:
        """Executions between silent corruptions; with `any_failure`, crashes and hangs too."""
        failures = OUTCOMES[1:] if any_failure else OUTCOMES[1:2]
        value, low, high = self._against(self._base.name, name, failures).times(self.speed(name))
        if name == self._base.name:
            return Estimate(value, low, high)
        return Estimate(value, low / self.variants[name].jitter, high * self._base.jitter)

    def verdict(self, name: str) -> str:
        mebf, base = self.mebf(name), self._base.name
        if mebf.low > 1:
            return f"{name} completes more executions between corruptions than {base}."
        if mebf.high < 1:
            return f"{name} completes fewer executions between corruptions than {base}."
        return f"These trials can't tell {name} from {base}."

    def sections(self) -> list[str | Table]:
        outcomes: list[Any] = [
            [name, *(_percentages(self.share(name, outcome)) for outcome in OUTCOMES)]
            for name in self.variants
        ]
        figures: list[Any] = [
            [
                name,
                variant.device,
                duration(variant.seconds),
                f"{variant.exposed_bits:,.0f}",
                _number(self.speed(name)),
                _factors(self.error_rate(name)),
                _factors(self.mebf(name)),
            ]
            for name, variant in self.variants.items()
        ]
        headers = ["Variant", "Device", "Time", "Exposed bits", "Speed", "Error rate", "MEBF"]
        return [
            f"{counted(len(self._base.trials), 'fault')} into the {self.into} of each variant, "
            f"with {100 * self.confidence:g}% confidence intervals",
            Table(["Variant", "Masked", "Silent corruption", "Crash", "Hang"], outcomes),
            Table(headers, figures, words=(0, 1)),
            *[" ".join(map(self.verdict, list(self.variants)[1:]))] * (len(self.variants) > 1),
            self.model,
        ]

    @property
    def model(self) -> str:
        return f"{_MODELS[self.into]} {_CAVEAT}"

    def to_dict(self) -> dict[str, Any]:
        variants = {
            name: {
                "device": variant.device,
                "seconds": variant.seconds,
                "jitter": variant.jitter,
                "exposed_bits": variant.exposed_bits,
                "counts": variant.counts,
                "shares": {outcome: self.share(name, outcome).to_dict() for outcome in OUTCOMES},
                "speed": self.speed(name),
                "error_rate": self.error_rate(name).to_dict(),
                "mebf": self.mebf(name).to_dict(),
                "mebf_any_failure": self.mebf(name, any_failure=True).to_dict(),
                "trials": [trial._asdict() for trial in variant.trials],
            }
            for name, variant in self.variants.items()
        }
        settings = {"into": self.into, "seed": self.seed, "confidence": self.confidence}
        return settings | {"model": self.model, "variants": variants}


def _percentages(estimate: Estimate) -> str:
    return "{:.1%} ({:.1%} to {:.1%})".format(*estimate).replace("% to ", "-")


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"


def _factors(estimate: Estimate) -> str:
    value, low, high = map(_number, estimate)
    if math.isinf(estimate.high):
        return f"over {low}" if estimate.low else "unknown"
    return value if low == high else f"{value} ({low}-{high})"
