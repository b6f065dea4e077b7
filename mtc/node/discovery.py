"""Finds this machine's cores and GPUs."""

from __future__ import annotations

import functools
import importlib.util
import json
import math
import os
import platform
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

from mtc.model.copying import allowed_cores
from mtc.model.errors import SiteError

_NO_DEVICE = 100
_OLDEST_DRIVER = 12000


class Vendor(NamedTuple):
    device_files: tuple[str, ...]
    library: str
    prefix: str
    variables: tuple[str, ...]  # The first that is set lists the devices; workers get the first.
    tool: str


VENDORS = (
    Vendor(
        ("/dev/nvidiactl", "/dev/dxg"),
        "libcuda.so.1",
        "cu",
        ("CUDA_VISIBLE_DEVICES",),
        "nvidia-smi",
    ),
    # These count among the cards that ROCR_VISIBLE_DEVICES has left, so that is passed on as it is.
    Vendor(
        ("/dev/kfd",),
        "libamdhip64.so",
        "hip",
        ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
        "rocm-smi",
    ),
)


class FoundGpu(NamedTuple):
    index: int  # type: ignore[assignment]
    name: str
    visible: str  # Its entry in `variable`.
    variable: str


def usable_cores() -> int:
    """The cores that this process may use, within its affinity mask and its container's quota."""
    limit = Path("/sys/fs/cgroup/cpu.max")
    quota, period = limit.read_text().split() if limit.exists() else ("max", "")
    most = sys.maxsize if quota == "max" else math.ceil(int(quota) / int(period))
    return min(allowed_cores(), most)


@functools.cache
def cpu_model() -> str:
    if os.path.exists("/proc/cpuinfo"):
        with open("/proc/cpuinfo") as lines:
            for line in lines:
                if line.startswith("model name"):
                    return line.partition(":")[2].strip()
    return f"{platform.machine()} CPU"


def find_gpus() -> list[FoundGpu]:
    """The visible GPUs. Raises `SiteError`, with the remedy, if some can't be used."""
    for vendor in VENDORS:
        listed = next((os.environ[name] for name in vendor.variables if name in os.environ), None)
        present = listed not in ("", "-1") and any(map(os.path.exists, vendor.device_files))
        if present and (found := _probe(vendor, listed)):
            return list(found)
    return []


@functools.cache
def _probe(vendor: Vendor, listed: str | None) -> tuple[FoundGpu, ...]:
    script = str(Path(__file__).with_name("gpu_probe.py"))
    command = [sys.executable, "-I", "-S", script, vendor.library, vendor.prefix]
    probe = subprocess.run(command, capture_output=True, text=True, check=False)
    answer: dict[str, Any] = (
        json.loads(probe.stdout) if probe.stdout else {"error": probe.stderr or "it crashed"}
    )
    # Any recent AMD graphics driver makes /dev/kfd, so without ROCm it promises nothing.
    if answer.get("status") == _NO_DEVICE or (
        vendor.prefix == "hip" and answer.keys() == {"error"}
    ):
        return ()
    if "error" in answer:
        raise SiteError(
            f"A GPU is present, but its driver doesn't work: {answer['error']}. "
            f"Check it with `{vendor.tool}`, or pass gpus=0 to use the CPU."
        )
    names = answer["names"]
    if names and vendor.prefix == "cu" and answer["version"] < _OLDEST_DRIVER:
        raise SiteError(
            f"Found {names[0]}, but its driver is for CUDA {answer['version'] // 1000}. Update it "
            "to one for CUDA 12 or later, or pass gpus=0 to use the CPU."
        )
    if names and importlib.util.find_spec("cupy") is None:
        extra = "rocm" if vendor.prefix == "hip" else f"cuda{min(answer['version'] // 1000, 13)}"
        raise SiteError(
            f"Found {names[0]}, but CuPy is not installed. In mtc's folder, run "
            f"`pip install '.[{extra}]'`; or pass gpus=0 to use the CPU."
        )
    # The driver has already cut the list at its first bad entry, in whatever form.
    entries = [entry.strip() for entry in listed.split(",")] if listed else range(len(names))
    return tuple(
        FoundGpu(i, name, str(entries[i]), vendor.variables[0]) for i, name in enumerate(names)
    )
