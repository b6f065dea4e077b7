"""Turns a jit program's LLVM IR into code for this processor, or for an NVIDIA GPU."""

from __future__ import annotations

import ctypes
import re
from typing import Any

import llvmlite
from llvmlite import binding as llvm

from mtc.compiler import nvrtc
from mtc.compiler.cache import cached
from mtc.compiler.flags import Flags
from mtc.compiler.jit import externals, modules
from mtc.compiler.jit.linker import link
from mtc.model.errors import CompileError
from mtc.model.program import Program

_NVPTX = "nvptx64-nvidia-cuda"
_NEWEST_TARGET = 80  # Every llvmlite knows it, and the linker compiles for the real card.
_INSTRUCTIONS = {"ceil", "copysign", "floor", "rint", "round", "sqrt", "trunc"}  # A GPU has these.


def _optimised(text: str, target: Any) -> Any:
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = target.triple, str(target.target_data)
    modules.optimise(module, target, loops=True)
    return module


def load_on_cpu(program: Program, wrapper: ctypes.CDLL) -> tuple[int, object]:
    """The entry's address, and what must stay alive while it is used."""
    assert program.jit
    processor = {"cpu": llvm.get_host_cpu_name(), "features": _host_features()}
    target = modules.machine(llvm.get_process_triple(), **processor, jit=True)
    key = ("jit for cpu", program.text, processor, llvmlite.__version__)
    code = cached(key, lambda: target.emit_object(_optimised(program.text, target)))
    for name in program.jit.externals:
        if name.startswith("mtc_"):
            llvm.add_symbol(name, ctypes.cast(wrapper[name], ctypes.c_void_p).value)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine.get_function_address(externals.ENTRY), engine


def _host_features() -> str:
    try:
        return str(llvm.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM can't list them on every processor. Its name then implies them.
        return ""


def build_for_gpu(program: Program, wrapper: str, architecture: str) -> bytes:
    """A cubin for an architecture like `sm_90`. The wrapper calls the entry."""
    if not architecture.startswith("sm_"):
        raise CompileError(
            f"{program.name}: jit functions run on NVIDIA GPUs and on the CPU, not on "
            f"{architecture}. Give it the option on='cpu'."
        )

    def build() -> bytes:
        body, forwarded = _ptx(program.text, architecture)
        flags = Flags(nvrtc=["-rdc=true"])
        caller, _ = nvrtc.compile_source(wrapper + forwarded, flags, architecture)
        return link(architecture, body, caller)

    tools = llvmlite.__version__, nvrtc.toolchain().require()
    return cached(("jit for gpu", program.text, wrapper, architecture, tools), build)


def _ptx(text: str, architecture: str) -> tuple[str, str]:
    """The function's PTX, and C++ that forwards its maths to CUDA's library."""
    number = min(int(architecture.removeprefix("sm_")), _NEWEST_TARGET)
    target = modules.machine(_NVPTX, cpu=f"sm_{number}", features="+ptx70")
    # Multiplying and adding fuse, as in any CUDA kernel.
    text = re.sub(r"= (fadd|fsub|fmul) ", r"= \1 contract ", text)
    module = llvm.parse_assembly(_exact_remainders(str(_optimised(text, target))))
    forwarders = []
    for index, symbol in enumerate(modules.undefined(module)):
        name, single = externals.maths_function(symbol) or ("", False)
        if name and not (symbol.startswith("llvm.") and name in _INSTRUCTIONS):
            module.get_function(symbol).name = own = f"mtc_{name}_{index}"
            forwarders.append(_forwarder(own, name, single))
        elif kind := re.fullmatch(r"llvm\.(ldexp|powi)\.f(32|64)\.i32", symbol):
            module.get_function(symbol).name = f"mtc_llvm_{kind[1]}_{kind[2]}"
    return target.emit_assembly(module), "".join(forwarders)


def _exact_remainders(text: str) -> str:
    """LLVM would divide and subtract, which loses digits when the quotient is large."""
    for kind, name in (("double", "fmod"), ("float", "fmodf")):
        pattern = rf"= frem (?:[a-z]+ )*?{kind} ([^,]+), ([^,\n]+)"
        text, count = re.subn(pattern, rf"= call {kind} @{name}({kind} \1, {kind} \2)", text)
        if count and not re.search(rf"(?m)^declare .*@{name}\(", text):
            text += f"\ndeclare {kind} @{name}({kind}, {kind})\n"
    return text


def _forwarder(symbol: str, name: str, single: bool) -> str:
    kind, variables = "float" if single else "double", "xy"[: externals.MATHS[name]]
    parameters = ", ".join(f"{kind} {variable}" for variable in variables)
    call = f"{name}{'f' * single}({', '.join(variables)})"
    return f"MTC_EXPORT {kind} {symbol}({parameters}) {{ return {call}; }}\n"
