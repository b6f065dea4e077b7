"""CUDA's features through `mtc.kernel`, on every back end."""

import numpy as np
import pytest

import mtc
from tests.compiler.cases import CASES, ON_CPU

CALLS = 5


def kernel_of(case):
    return mtc.kernel(
        case.source,
        case.name,
        block=case.block,
        grid=case.grid,
        shared_bytes=case.shared_bytes,
        constants=case.constants,
        out={"out": case.expected.shape},
    )


def check_several_calls(case):
    kernel = kernel_of(case)
    for future in [kernel(**case.arguments) for _ in range(CALLS)]:
        case.check(future.result())


@pytest.mark.parametrize("name", ON_CPU)
def test_features(engine, name):
    check_several_calls(CASES[name])


@pytest.mark.gpu
@pytest.mark.parametrize("name", [name for name in CASES if name not in ON_CPU])
def test_features_of_nvidia_gpus(name):
    with mtc.Engine(gpus=1):
        check_several_calls(CASES[name])


@pytest.mark.gpu
@pytest.mark.parametrize("options", [(), ("--use_fast_math",)])
def test_a_raw_kernel_gives_the_bits_that_cupy_gets(options):
    import cupy

    source = """extern "C" __global__ void k(const float* x, float* out) {
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      out[2 * i] = expf(x[i]) * x[i] + sinf(x[i]) / (1 + sqrtf(x[i]));
      out[2 * i + 1] = x[i] * 1e-38f;
    }"""
    raw = cupy.RawKernel(source, "k", options)
    x, expected = np.random.default_rng(0).random(256, np.float32), cupy.zeros(512, "f4")
    raw((4,), (64,), (cupy.asarray(x), expected))
    with mtc.Engine(gpus=1):
        result = mtc.kernel(raw, block=64, grid=4, out={"out": 512})(x).result()
    assert result.tobytes() == expected.get().tobytes()


def test_structs_and_defaults(engine):
    kernel = mtc.kernel(
        """
        struct Body { char tag; double mass; float2 at; };
        __global__ void k(Body one, const Body* others, Body* out, float scale = 0.5f) {
          *out = {one.tag, (one.mass + others[1].mass) * scale, others[0].at};
        }""",
        block=1,
        out={"out": 1},
    )
    others = np.array(
        [(0, 0, (7, 8)), (0, 4, (0, 0))], [("tag", "i1"), ("mass", "f8"), ("at", "f4", 2)]
    )
    (body,) = kernel((3, 2.0, (0, 0)), others).result()
    assert (body["tag"], body["mass"], body["at"].tolist()) == (3, 3.0, [7, 8])


def test_a_struct_may_hold_inputs_and_outputs(engine):
    source = """
        struct Vector { int n; float* data; };
        __global__ void k(const Vector a, Vector b, int a_n) {
          for (int i = 0; i < a.n; ++i) b.data[i] = a.data[i] * b.n + a_n;
        }"""
    kernel = mtc.kernel(source, block=1, out={"b_data": lambda a_n: a_n})
    rows = kernel.partial(a_n=2, a_data=[1, 2], a_n_=10).map(b_n=range(3))
    assert rows.result().tolist() == [[10, 10], [11, 12], [12, 14]]


def test_a_file_with_local_headers_runs_after_they_are_gone(engine, tmp_path):
    header, source = tmp_path / "physics.cuh", tmp_path / "main.cu"
    header.write_text("#pragma once\n__device__ int answer() { return ANSWER; }")
    source.write_text('#include "physics.cuh"\n__global__ void k(int* out) { *out = answer(); }')
    kernel = mtc.kernel(source, block=1, out={"out": ()}, flags=["-DANSWER=42"])
    header.unlink()
    source.unlink()
    assert kernel().result() == 42


def test_the_cpu_refuses_by_name(cpu_engine):
    with pytest.raises(mtc.CompileError, match="The CPU can't run this inline PTX"):
        kernel_of(CASES["hardware block index"])().result()


def test_an_uneven_barrier_fails_its_own_call_with_its_arguments(cpu_engine):
    source = """__global__ void k(int split, int* out) {
      if (threadIdx.x < split) __syncthreads();
      else __syncthreads();
      *out = split;
    }"""
    calls = mtc.kernel(source, block=32, out={"out": ()}).map([0, 17, 32])
    assert list(calls.exceptions()) == [1]
    with pytest.raises(mtc.DeviceFault, match=r"(?s)(?=.*split=17).*<kernel>:3: .*unevenly"):
        calls[1].result()
    assert calls[2].result() == 32


def test_sanitising_gives_the_line_of_a_read_past_an_input():
    source = "__global__ void k(const int* x, int i, int* out) {\n*out = x[i]; }"
    kernel = mtc.kernel(source, block=1, out={"out": ()})
    with mtc.Engine(cpus=1, sanitize=True):
        assert kernel([5, 6, 7], 2).result() == 7
        with pytest.raises(mtc.DeviceFault, match="<kernel>:2"):
            kernel([5, 6, 7], 3).result()
