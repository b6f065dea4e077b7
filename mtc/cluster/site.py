"""Site files: their keys, and the reading and checking of them."""

from __future__ import annotations

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import pydantic
import tomli_w
from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

from mtc.cluster.catalog import ALLOCATION, find_site, suggestion
from mtc.cluster.durations import format_duration, parse_duration
from mtc.cluster.systems import SYSTEMS, System, enclosing_job
from mtc.model.errors import SiteError

Launcher = Literal[
    "srun", "pbsdsh", "blaunch", "mpiexec", "cray-mpiexec", "mpirun", "aprun", "jsrun"
]
GpuRequest = Literal["per-node", "total", "gres", "none"]

_CHOICES = {
    "scheduler": tuple(SYSTEMS),
    "launcher": get_args(Launcher),
    "gpu_request": get_args(GpuRequest),
}
# What other tools call our keys.
_SYNONYMS = {
    "queue": "partition",
    "project": "account",
    "time": "walltime",
    "nodes": "nodes_per_job",
    "nodes_per_block": "nodes_per_job",
    "max_blocks": "max_jobs",
    "min_blocks": "min_jobs",
    "cores": "cpus_per_node",
    "cpus": "cpus_per_node",
    "gpus": "gpus_per_node",
    "worker_init": "setup",
    "modules": "setup",
    "scheduler_options": "directives",
    "constraint": "directives",
    "memory": "directives",
    "mem": "directives",
    "provider": "scheduler",
}
_ADDED_TO = ("directives", "setup")  # A file adds to these lists of the site that it extends.
_LONGEST_DRAIN = 300.0
_GPU_REQUEST = re.compile(r"--gres.*gpu|--gpus|(^|\s)(-G|-gpu\s)|gpus=")


def word(text: str) -> str:
    """Parsl puts values into shell commands unquoted, so nothing in them may be special."""
    if not re.fullmatch(r"[\w@/][\w@/.:,+=-]*", text, re.ASCII):
        raise ValueError(f"{text!r} must be one word of letters, digits and _ @ / . : , + = -")
    return text


def _line(text: str) -> str:
    if not text.isprintable():
        raise ValueError(f"{text!r} must be a single line")
    return text


def _provider_options(options: dict[str, Any]) -> dict[str, Any]:
    for name, value in options.items():
        if isinstance(value, str):
            (word if name in ("clusters", "select_options") else _line)(value)
    return options


Word = Annotated[str, AfterValidator(word)]
Line = Annotated[str, AfterValidator(_line)]
Count = Annotated[int, Field(ge=1, le=100_000)]
Seconds = Annotated[float, BeforeValidator(parse_duration), PlainSerializer(format_duration)]


class Site(pydantic.BaseModel):
    """A machine and what to ask of it. docs/sites.md describes each key."""

    model_config = pydantic.ConfigDict(extra="forbid", strict=True, frozen=True)

    description: Line = ""
    scheduler: str
    allocation: bool = False
    partition: Word | None = None
    account: Word | None = None
    qos: Word | None = None
    nodes_per_job: Count = 1
    min_jobs: Annotated[int, Field(ge=0)] = 0
    max_jobs: Count = 1
    walltime: Seconds | None = None
    cpus_per_node: Count | None = None
    gpus_per_node: Annotated[int, Field(ge=0, le=1024)] | None = None
    gpu_request: GpuRequest = "per-node"
    directives: list[Line] = []
    setup: list[str] = []
    python: Line | None = None
    launcher: Launcher | None = None
    launcher_options: list[Line] = []
    provider_options: Annotated[dict[str, Any], AfterValidator(_provider_options)] = {}
    job_dir: Line | None = None
    interface: Word | None = None
    address: Word | None = None
    port: Annotated[int, Field(ge=0, le=65_535)] = 0
    drain: Seconds | None = None
    grow_after: Seconds = 10.0
    idle_timeout: Seconds = 120.0
    start_timeout: Seconds = 900.0
    node_timeout: Seconds = 60.0

    @property
    def system(self) -> System:
        return SYSTEMS[self.scheduler]

    @property
    def submits(self) -> bool:
        """Whether jobs go through a queue."""
        return self.scheduler != "local" and not self.allocation

    @property
    def asks_for_gpus(self) -> bool:
        if self.gpus_per_node is not None:
            return self.gpus_per_node > 0
        requests = [*self.directives, *(f"--{k}={v}" for k, v in self.provider_options.items())]
        return any(map(_GPU_REQUEST.search, requests))

    @property
    def drain_seconds(self) -> float:
        """How long before its walltime a job stops taking work."""
        return self.drain or min((self.walltime or 0) / 6, _LONGEST_DRAIN)

    def to_toml(self) -> str:
        return tomli_w.dumps(self.model_dump(exclude_defaults=True))

    def conflicts(self) -> dict[str, str]:
        """What is wrong with each key, given the others."""
        if self.scheduler not in SYSTEMS:
            return {"scheduler": _bad_choice("scheduler", self.scheduler)}
        prefix = self.system.prefix
        stray = [line for line in self.directives if not line.removeprefix(prefix).startswith("-")]
        spreads = self.launcher or self.system.launcher or self.scheduler == "local"
        rules = [
            ("min_jobs", self.min_jobs > self.max_jobs, f"is above max_jobs ({self.max_jobs})"),
            ("address", self.address and self.interface, "can't be given together with interface"),
            ("walltime", self.submits and not self.walltime, 'is missing; write, say, "30m"'),
            (
                "drain",
                self.walltime and self.drain_seconds > self.walltime / 2,
                "is more than half of the walltime",
            ),
            (
                "directives",
                prefix and stray,
                f"{stray[:1]} is not an option of {self.system.program}, which would begin with "
                '"-". Shell commands belong in setup',
            ),
            ("qos", self.qos and self.scheduler != "slurm", "is for Slurm only; use directives"),
            (
                "gpu_request",
                self.gpu_request in ("total", "gres") and self.scheduler != "slurm",
                f"{self.gpu_request!r} is for Slurm only; write 'per-node' or 'none'",
            ),
            (
                "nodes_per_job",
                self.nodes_per_job > 1 and not spreads,
                f"above 1 needs a launcher, since {self.scheduler} has none of its own",
            ),
            (
                "allocation",
                self.allocation and not self.system.job_variable,
                "works with Slurm, PBS and LSF only",
            ),
        ]
        return {key: problem for key, broken, problem in rules if broken}


def load_site(site: str | os.PathLike[str]) -> Site:
    """Read and check a site, given its name or its file."""
    if site == ALLOCATION:
        return Site(scheduler=enclosing_job()[0], allocation=True)
    path = find_site(site)
    values, sources = _read(path, [])
    try:
        loaded = Site.model_validate(values)
        problems = loaded.conflicts()
    except pydantic.ValidationError as error:
        problems = {str(detail["loc"][0]): _explain(detail) for detail in error.errors()}
    if not problems and loaded.submits and (loaded.provider_options or not loaded.system.launcher):
        from mtc.cluster.providers import provider_arguments  # Only Parsl knows what these take.

        try:
            provider_arguments(loaded, spread=True)
        except SiteError as error:
            key, _, text = str(error).partition(": ")
            problems = {key: text}
    if problems:
        lines = (f"{sources.get(key, path)}: {key}: {text}" for key, text in problems.items())
        raise SiteError("\n".join(lines))
    return loaded


def _read(path: Path, extenders: list[Path]) -> tuple[dict[str, Any], dict[str, Path]]:
    """A file's values on top of those that it extends, and the file that each came from."""
    if path in extenders:
        raise SiteError(f"{extenders[-1]}: extends: it leads back to {path}")
    try:
        own = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SiteError(f"{path} can't be read as TOML: {error}") from None
    values: dict[str, Any] = {}
    sources: dict[str, Path] = {}
    if "extends" in own:
        chain = [*extenders, path]
        try:
            parent = find_site(str(own.pop("extends")), path.parent, chain)
        except SiteError as error:
            raise SiteError(f"{path}: extends: {error}") from None
        values, sources = _read(parent, chain)
    if "interface" in own or "address" in own:
        values.pop("interface", None)
        values.pop("address", None)
    for key, value in own.items():
        inherited = values.get(key)
        if key in _ADDED_TO and isinstance(value, list) and isinstance(inherited, list):
            value = inherited + value
        elif isinstance(value, dict) and isinstance(inherited, dict):
            value = inherited | value
        values[key] = value
        sources[key] = path
    return values, sources


def _explain(detail: Any) -> str:
    key, value = detail["loc"][0], detail["input"]
    match detail["type"]:
        case "extra_forbidden":
            keys = [_SYNONYMS[key]] if key in _SYNONYMS else [*Site.model_fields, "extends"]
            return f"there is no such key. {suggestion(key, keys)}"
        case "missing":
            return f"is missing; write one of {', '.join(SYSTEMS)}, or extend another site"
        case "literal_error":
            return _bad_choice(key, value)
        case "value_error":
            return str(detail["ctx"]["error"])
        case "list_type":
            return f"must be a list; write [{value!r}]"
        case "string_type":
            return f'must be text; write "{value}"'
    return f"{detail['msg'].replace('Input should', 'must')}, not {value!r}"


def _bad_choice(key: str, value: object) -> str:
    choices = _CHOICES[key]
    return f"{value!r} is not one of {', '.join(choices)}. {suggestion(value, choices)}"
