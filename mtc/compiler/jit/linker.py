"""NVIDIA's linker, which makes a cubin of PTX without a GPU or a driver."""

from __future__ import annotations

from mtc.model.errors import CompileError


def link(architecture: str, ptx: str, *cubins: bytes) -> bytes:
    from cuda.bindings import nvjitlink

    try:
        linker = nvjitlink.create(1, [f"-arch={architecture}"])
    except (RuntimeError, nvjitlink.nvJitLinkError) as error:
        raise CompileError(
            f"This needs nvJitLink for {architecture}, which comes with mtc's cuda13 and cuda12 "
            f"extras: {error}"
        ) from None
    inputs = [(nvjitlink.InputType.CUBIN, cubin) for cubin in cubins]
    inputs.append((nvjitlink.InputType.PTX, ptx.encode() + b"\0"))
    try:
        for kind, data in inputs:
            nvjitlink.add_data(linker, kind, data, len(data), kind.name)
        nvjitlink.complete(linker)
        linked = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, linked)
        return bytes(linked)
    except nvjitlink.nvJitLinkError:
        log = bytearray(nvjitlink.get_error_log_size(linker))
        nvjitlink.get_error_log(linker, log)
        reason = log.rstrip(b"\0").decode(errors="replace")
        raise CompileError(f"The code could not be linked for the GPU:\n{reason}") from None
    finally:
        nvjitlink.destroy(linker)
