"""Steps on LLVM modules that the driver and the workers share."""

from __future__ import annotations

from typing import Any

from llvmlite import binding as llvm


def machine(triple: str, **options: Any) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple).create_target_machine(opt=3, **options)


def optimise(module: Any, target: Any, *, loops: bool) -> None:
    """Without `loops`, nothing is unrolled or vectorised, so the result suits any device."""
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_unrolling = tuning.loop_vectorization = tuning.loop_interleaving = loops
    tuning.slp_vectorization = False
    builder = llvm.create_pass_builder(target, tuning)
    builder.getModulePassManager().run(module, builder)


def undefined(module: Any) -> list[str]:
    """The functions and variables that a module uses but doesn't hold."""
    symbols = (*module.functions, *module.global_variables)
    return [symbol.name for symbol in symbols if symbol.is_declaration]
