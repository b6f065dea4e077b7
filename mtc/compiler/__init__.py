"""From CUDA source to a description of its kernel, and to code for the CPU or a GPU."""

from mtc.compiler.build import EMPTY_PROGRAM, build_for_cpu, build_for_gpu, toolchains
from mtc.compiler.cache import cache_directory
from mtc.compiler.description import describe
from mtc.compiler.host import sanitizer_environment
from mtc.compiler.textures import texture
from mtc.compiler.toolchain import Toolchain

__all__ = [
    "EMPTY_PROGRAM",
    "Toolchain",
    "build_for_cpu",
    "build_for_gpu",
    "cache_directory",
    "describe",
    "sanitizer_environment",
    "texture",
    "toolchains",
]
