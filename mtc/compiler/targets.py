"""The kinds of device that a source may tell apart with `#if`."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Target:
    test: str  # The condition that selects it, once all earlier targets' have failed.
    macros: dict[str, int]
    is_nvidia: bool = False


def _nvidia(architecture: int) -> Target:
    return Target(f"__CUDA_ARCH__ >= {architecture}", {"__CUDA_ARCH__": architecture}, True)


# The CPU and AMD pose as an A100: without `__CUDA_ARCH__`, guarded kernels would be empty.
CPU = Target("defined(MTC_CPU)", {"MTC_CPU": 1, "__CUDA_ARCH__": 800})
AMD = Target(
    "defined(__HIPCC_RTC__)",
    {"__CUDA_ARCH__": 800}
    | dict.fromkeys(("__HIP__", "__HIPCC__", "__HIPCC_RTC__", "__HIP_DEVICE_COMPILE__"), 1)
    | dict.fromkeys(("__HIP_PLATFORM_AMD__", "__HIP_PLATFORM_HCC__", "__AMDGCN__"), 1),
)
_ARCHITECTURES = (1210, 1200, 1100, 1030, 1000, 900, 890, 870, 860, 800, 750, 700, 610, 600, 500)
NVIDIA = {architecture: _nvidia(architecture) for architecture in _ARCHITECTURES}
TARGETS = (CPU, AMD, *NVIDIA.values())
TARGET_MACROS = frozenset(name for target in TARGETS for name in target.macros)


def nvidia_target(architecture: str) -> Target:
    """For a name such as `sm_90` or `sm_100a`."""
    number = 10 * int(architecture.removeprefix("sm_").rstrip("af"))
    return next(target for oldest, target in NVIDIA.items() if oldest <= number)
