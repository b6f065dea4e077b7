"""Stand-ins for the headers that a source includes but that are not the user's own.

No such header is passed on as written. Each is chosen again from the names that the kernel really
uses, so host-only headers vanish and a kernel pays only for what it needs.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from mtc.compiler.cache import INCLUDE
from mtc.compiler.macros import Macros
from mtc.compiler.targets import AMD, CPU, Target
from mtc.compiler.tokens import Token, logical_lines, spell, text_at

TEMPLATE_ARGUMENTS_MACRO = "MTC_TEMPLATE_ARGUMENTS"
COMPILER_MACROS = frozenset(
    {"__global__", "__device__", "__host__", "__shared__", "__constant__", "__forceinline__"}
    | {"__align__", "__launch_bounds__", "__has_include", "NULL", "assert"}
)
_STANDARD_HEADER = re.compile(
    r"[a-z_]+|helper_(cuda|functions|timer|string)\.h|(sys|linux)/.*|(assert|complex|ctype|errno|fcntl|fenv|float|getopt|inttypes|limits"
    r"|malloc|math|memory|mpi|omp|pthread|signal|std[a-z]+|strings?|time|unistd)\.h"
)
_TOOLKIT_HEADER = re.compile(
    r"(cub|thrust|cuda|cooperative_groups|cupy|hip|nv|nvtx3|crt)/.*|("
    r"cuda(_(runtime|runtime_api|device_runtime_api|fp\d+|bf16|profiler_api|pipeline|gl_interop))?"
    r"|cu(Complex|(blas|sparse|solver|fft|rand|dnn)\w*)|cooperative_groups|mma|nccl|nv(rtc|ml|ToolsExt)"
    r"|(device|vector|builtin|driver|texture|math|host|sm_\d+)_(launch_parameters|functions|types"
    r"|constants|defines|intrinsics|atomic_functions|fetch_functions))\.h"
)
TORCH_HEADER = re.compile("(ATen|c10|THC|torch)/.*")
# The C++ library's names that device code may use, by header. Others are the C library's.
_STD_HEADERS = {
    "limits": "numeric_limits|float_(round|denorm)_style|round_to_nearest",
    "cstddef": "byte|nullptr_t|max_align_t",
    "type_traits": r"(is|add)_\w+|remove_(?!if|copy)\w+|(true|false)_type|(integral|bool)_constant"
    r"|(enable_if|conditional|decay|(common|underlying)_type|make_(un)?signed|invoke_result|void"
    r"|aligned_storage|alignment_of|extent|rank|conjunction|disjunction|negation)(_[tv])?",
    "utility": r"move|forward|declval|exchange|as_const|initializer_list"
    r"|(make_)?(pair|(index|integer)_sequence(_for)?)",
    "array": "array",
    "optional": "(make_)?optional|nullopt(_t)?",
    "iterator": r"iterator_traits|\w+_iterator_tag|reverse_iterator|size|begin|end|distance",
    "complex": "complex|polar",
    "tuple": r"(make_|forward_as_)?tuple\w*|get|tie|apply|ignore",
}
_IN_ALGORITHMS_H = (
    "min|max|clamp|swap|plus|minus|multiplies|divides|modulus|(less|greater)(_equal)?"
    "|(not_)?equal_to|logical_(and|or)|bit_(and|or|xor)"
)
_BARE_TEMPLATE = re.compile(
    "numeric_limits|(is_(same|integral|floating_point)|enable_if|conditional)(_[tv])?"
)
# Thrust has copies of these.
_ALSO_IN_THRUST = re.compile(rf"{_IN_ALGORITHMS_H}|(make_)?(pair|tuple\w*)|get|tie")
# Under NVRTC, libcu++ declares these globally, as other types than nvcc's.
_WIDE_INTEGERS = ("int64_t", "uint64_t", "intptr_t", "uintptr_t", "intmax_t", "uintmax_t")


@dataclass(frozen=True)
class _Family:
    title: str
    names: str  # Using a name that matches brings it in.
    nvidia: tuple[str, ...] = ()
    elsewhere: tuple[str, ...] = ()  # Empty: the CPU and AMD lack it.
    passed_on: str = ""  # The source's own includes that NVRTC gets too.
    on_cpu: str = ""  # If given, the CPU has these of its names, and AMD none.


_COMPLEX_FUNCTIONS = "real|imag|abs|arg|norm|conj|exp|log|log10|pow|sqrt|(sin|cos|tan)h?"
TORCH_NAMES = (  # What torch.h has.
    r"Half|BFloat16|\w*TensorAccessor(32|64)?|(Restrict|Default)PtrTraits|(acc|opmath)_type"
    r"|OpMathType|gpuAtomicAdd(NoReturn)?"
)
_FAMILIES = (
    _Family(
        "half",
        r"(__|__nv_|nv_)?half2?|__\w*(2half|half2|_as_half|half_as)\w*|" + TORCH_NAMES,
        ("cuda_fp16.h",),
        ("half.h",),
    ),
    _Family(
        "bfloat16", r"(__|nv_|make_)\w*bfloat16\w*|" + TORCH_NAMES, ("cuda_bf16.h",), ("half.h",)
    ),
    _Family("PyTorch", TORCH_NAMES, ("torch.h",), ("torch.h",)),
    _Family("8-bit floats", r"__nv_(cvt_\w*)?fp[468]\w*", passed_on=r"cuda_fp[468]\.h"),
    _Family(
        "cuComplex",
        r"(make_)?cu(fft)?(Float|Double)?(Complex|Real)\w*"
        r"|cuC(real|imag|onj|add|sub|mul|div|abs|fma)f?",
        ("cuComplex.h", "fft_types.h"),
        ("cu_complex.h", "fft_types.h"),
    ),
    _Family("complex", "complex", (), ("complex_number.h",), "cuda/std/complex"),
    _Family("constants", r"CUDART_\w+", ("math_constants.h",), ("cudart_constants.h",)),
    _Family(
        "cooperative groups",
        "cooperative_groups",
        ("cooperative_groups.h",),
        ("groups.h",),
        "cooperative_groups/.*",
    ),
    _Family(
        "this part of cuRAND",
        r"curand(4|_(init|uniform|normal|log_normal|poisson|discrete|mtgp32)\w*)?"
        r"|curand(State(_t|[A-Z]\w+)?|DirectionVectors\w+_t)",
        ("curand_kernel.h",),
        ("cpu/curand.h",),
        on_cpu=r"curand(4|_init|State(XORWOW|Philox4_32_10)?(_t)?|_(log_)?normal(_double)?"
        r"|_uniform(4|2?_double)?|_normal(2|4|2_double))?",
    ),
    _Family(
        "this part of CUB",
        r"cub::\w*",
        ("gpu/cub.h",),
        ("cpu/cub.h",),
        "cub/(block|warp|thread)/.*",
        r"cub::((Block|Warp)(Reduce|Scan)(Algorithm)?|BLOCK_(REDUCE|SCAN)_\w+|Sum|Min|Max)?",
    ),
    _Family(
        "Thrust",
        rf"thrust::(?!(complex|polar|{_COMPLEX_FUNCTIONS})$)\w+",
        passed_on=r"thrust/(pair|tuple|functional|swap)\.h",
    ),
    _Family("inline PTX", "mtc_ptx", elsewhere=("cpu/ptx.h",)),
    _Family("address spaces", r"__cvta_\w+|__is(Global|Shared|Constant|Local)"),
    _Family(
        "this packed arithmetic",
        r"__v[a-z]+[24]",
        elsewhere=("cpu/packed.h",),
        on_cpu=r"__v(?!set|avgs|absss|negss)\w+",
    ),
    _Family("tensor cores", r"nvcuda::\w*", ("mma.h",), passed_on="cuda_pipeline.h"),
    _Family("asynchronous copies", r"__pipeline_\w+", ("cuda_pipeline.h",)),
    _Family("libcu++", r"cuda::\w*", passed_on="cuda/.*"),
    # Last, because its macros would upset the toolkit's headers.
    _Family(
        "textures",
        "tex(1Dfetch|[123]D|[12]DLayered)|cudaTextureObject_t|CUtexObject|mtc_texture",
        ("texture.h",),
        ("texture.h",),
    ),
)
_UNMASKED_WARP_OPERATION = re.compile("__(shfl(_up|_down|_xor)?|ballot|any|all)")
_NAMESPACES = ("cub", "thrust", "nvcuda", "cuda")
_LIBRARY_MARKS = (
    *("cuda_runtime.h", "cub/cub.cuh", "cupy/complex.cuh", "hip/hip_runtime.h"),
    *("ATen/ATen.h", "torch/all.h"),
)


def is_system_header(name: str) -> bool:
    return any(kind.fullmatch(name) for kind in (_STANDARD_HEADER, _TOOLKIT_HEADER, TORCH_HEADER))


def is_toolkit_file(name: str, path: str) -> bool:
    """Whether an include folder led into a library that we stand in for."""
    folder = path.removesuffix(name)
    is_library = any(os.path.exists(os.path.join(folder, mark)) for mark in _LIBRARY_MARKS)
    return is_library and is_system_header(name)


@functools.cache
def own_lines(header: str) -> list[list[Token]]:
    return logical_lines((INCLUDE / header).read_text(), "<mtc>")


@functools.cache
def _standard_lines() -> dict[str, list[Token]]:
    return {line[2 if line[0].text == "#" else -2].text: line for line in own_lines("standard.h")}


@functools.cache
def standard_macros() -> Macros:
    macros = Macros()
    for line in _standard_lines().values():
        if line[0].text == "#":
            macros.define(line[2:])
    return macros


def standard_types() -> set[str]:
    return {name for name, line in _standard_lines().items() if line[0].text == "typedef"}


def supply(
    tokens: list[Token],
    template_arguments: list[Token],
    declared: set[str],
    included: list[str],
    target: Target,
) -> tuple[str, list[Token]]:
    """The lines that must precede `tokens` on `target`, and the tokens adapted to them."""
    headers: list[str] = []
    tokens = list(_adapt_std(tokens, declared, target, headers))
    template_arguments = list(_adapt_std(template_arguments, declared, target, headers))
    uses: dict[str, Token] = {}
    for name, token in _undeclared_names(tokens + template_arguments, declared):
        uses.setdefault(name, token)
    if all(_STANDARD_HEADER.fullmatch(name) or name.startswith("cuda_run") for name in included):
        for common_word in ("half", "half2", "complex"):
            uses.pop(common_word, None)
    if not any(map(TORCH_HEADER.fullmatch, included)):
        uses = {name: use for name, use in uses.items() if not re.fullmatch(TORCH_NAMES, name)}
    for family in _FAMILIES:
        if used := {name: uses[name] for name in uses if re.fullmatch(family.names, name)}:
            headers += _headers_of(family, used, included, target)
    if target.is_nvidia:
        if "gpu/cub.h" in headers:
            after = headers.index("gpu/cub.h") + 1
            headers[after:after] = _cub_headers(uses)
        # Last, because the toolkit's headers have uses of their own for these names.
        if any(map(_UNMASKED_WARP_OPERATION.fullmatch, uses)):
            headers.append("gpu/unmasked_warps.h")
    lines = [f"#include <{header}>" for header in dict.fromkeys(headers)]
    if target.is_nvidia and lines:
        lines[:0] = [f"#define {name} mtc_toolkit_{name}" for name in _WIDE_INTEGERS]
        lines += [f"#undef {name}" for name in _WIDE_INTEGERS]
    for name, line in _standard_lines().items():
        if name in uses:
            lines += [f"#undef {name}", spell(line)] if line[0].text == "#" else [spell(line)]
    if template_arguments:
        lines.append(f"#define {TEMPLATE_ARGUMENTS_MACRO} {spell(template_arguments)}")
    return "".join(line + "\n" for line in lines), tokens


def _undeclared_names(tokens: list[Token], declared: set[str]) -> Iterator[tuple[str, Token]]:
    """A library's namespace comes with the name after it, as in `cub::Sum`, or `cub::` if none."""
    for index, token in enumerate(tokens):
        word, before, after = token.text, text_at(tokens, index - 1), text_at(tokens, index + 1)
        if token.kind != "name" or word in declared or before in (".", "->"):
            continue
        if word not in _NAMESPACES:
            if word != "complex" or after == "<":
                yield word, token
        elif after == "::":
            yield f"{word}::{text_at(tokens, index + 2)}", token
        elif before == "namespace":
            yield f"{word}::", token


def _headers_of(
    family: _Family, used: dict[str, Token], included: list[str], target: Target
) -> list[str]:
    if not target.is_nvidia:
        lacks_all = not family.elsewhere or (family.on_cpu and target is AMD)
        for name, use in used.items():
            if lacks_all or not re.fullmatch(family.on_cpu or ".*", name):
                raise refusal(replace(use, text=name.removesuffix("::")), family.title, target)
        return list(family.elsewhere)
    if family.title == "complex" and {"cupy/complex.cuh", "thrust/complex.h"} & set(included):
        return ["gpu/cupy_complex.h"]
    return [*family.nvidia, *(name for name in included if re.fullmatch(family.passed_on, name))]


def refusal(use: Token, feature: str, target: Target) -> Exception:
    device, test = ("The CPU", "MTC_CPU") if target is CPU else ("An AMD GPU", "__HIPCC__")
    return use.error(
        f"{device} can't run {feature} ('{use.text}'). Run this kernel on an NVIDIA GPU, "
        f"or give it another way under #ifdef {test}."
    )


def _cub_headers(names: Iterable[str]) -> Iterator[str]:
    """NVRTC refuses <cub/cub.cuh>, so each primitive gets its own header."""
    for name in names:
        match = re.fullmatch(
            "(Block|Warp)(Reduce|Scan|Load|Store|Exchange|MergeSort|RadixSort|RadixRank|Histogram"
            "|Discontinuity|AdjacentDifference|Shuffle|RunLengthDecode)",
            name,
        )
        if match:
            words = re.sub("(?<=.)(?=[A-Z])", "_", name).lower()
            yield f"cub/{match[1].lower()}/{words}.cuh"


def _adapt_std(
    tokens: list[Token], declared: set[str], target: Target, headers: list[str]
) -> Iterator[Token]:
    """Point each `std::name` at what provides it on `target`, and note the headers for that."""
    words = [token.text for token in tokens]
    opened = any(words[i - 1 : i + 1] == ["namespace", "std"] for i in range(len(words)))
    has_complex = any(words[i : i + 3] == ["std", "::", "complex"] for i in range(len(words)))
    index = 0
    while index < len(tokens):
        start = index
        index += words[index] == "::" and _is_global(tokens, index)
        from_libcudacxx = words[index : index + 3] == ["cuda", "::", "std"]
        index += 2 * from_libcudacxx
        space, name = "".join(words[index : index + 2]), text_at(tokens, index + 2)
        is_native = from_libcudacxx and target.is_nvidia and name not in _WIDE_INTEGERS
        is_copy = space == "thrust::" and "thrust" not in declared
        if (space == "std::" and not is_native) or (is_copy and _ALSO_IN_THRUST.fullmatch(name)):
            index += 2
        elif opened and _is_bare_std_template(words, start) and words[start] not in declared:
            index = start
        else:
            yield from tokens[start : index + 1]
            index += 1
            continue
        header, namespace = _std_provider(text_at(tokens, index), target.is_nvidia, has_complex)
        headers += filter(None, [header])
        yield from tokens[start].replaced(f"{namespace}::")
        yield from tokens[index : index + 1]
        index += 1


def _is_bare_std_template(words: list[str], index: int) -> bool:
    """Only names that are unlikely to be a variable's."""
    is_known = _BARE_TEMPLATE.fullmatch(words[index])
    return bool(is_known) and words[index - 1] != "::" and words[index + 1 : index + 2] == ["<"]


def _is_global(tokens: list[Token], colons: int) -> bool:
    """Whether this `::` starts a name, as after `return`, and doesn't continue one."""
    return bool(tokens[colons].space) or tokens[colons - 1].kind != "name"


def _std_provider(name: str, on_nvidia: bool, has_complex: bool) -> tuple[str | None, str]:
    """The header and the namespace in which to find one of the standard library's names."""
    if re.fullmatch(_IN_ALGORITHMS_H, name):
        return "algorithms.h", "::mtc_std"
    if has_complex and re.fullmatch(_COMPLEX_FUNCTIONS, name):
        return "complex_functions.h", "::mtc_real_or_complex"
    if name in ("complex", "polar") and not on_nvidia:
        return "complex_number.h", "::thrust"
    for header, names in _STD_HEADERS.items():
        if re.fullmatch(names, name):
            return (f"cuda/std/{header}", "::cuda::std") if on_nvidia else (header, "::std")
    return None, ""
