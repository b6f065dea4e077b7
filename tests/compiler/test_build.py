import re
import subprocess
import sys

import numpy as np
import pytest

import mtc.compiler
from mtc.compiler import EMPTY_PROGRAM, build_for_cpu, build_for_gpu, describe, nvrtc
from mtc.devices.wrapper import wrapper
from mtc.model.errors import CompileError
from tests.compiler.cases import CASES, ON_CPU
from tests.compiler.launching import OnCpu, gpu_wrapper

needs_nvrtc = pytest.mark.skipif(not nvrtc.toolchain().version, reason="needs NVRTC")
HINTED_LOAD = """__global__ void k(int* x, long policy) {
  asm("ld.global.L2::cache_hint.s32 %0, [%1], %2;" : "=r"(x[1]) : "l"(x), "l"(policy));
}"""


@pytest.mark.parametrize("name", ON_CPU)
def test_features_on_the_cpu(name):
    case = CASES[name]
    out = np.zeros_like(case.expected)
    launch = {"grid": case.grid, "block": case.block, "shared_bytes": case.shared_bytes}
    assert OnCpu(CASES[name].program())(*case.arguments.values(), out, **launch) is None
    case.check(out)


@needs_nvrtc
@pytest.mark.parametrize("name", CASES)
def test_features_compile_for_nvidia(name):
    program = CASES[name].program()
    cubin = build_for_gpu(program, wrapper("gpu", program), "sm_80")
    assert cubin.startswith(b"\x7fELF")
    assert all(b"\0%s\0" % symbol.encode() in cubin for symbol, _ in program.constants)


@needs_nvrtc
@pytest.mark.parametrize(
    ("source", "feature"),
    [
        ("__global__ void k(int* x) { cub::BlockRadixSort<int, 32, 1> sort; }", "this part of CUB"),
        ("__global__ void k(curandStateMRG32k3a* s) { curand(s); }", "this part of cuRAND"),
        (CASES["hardware block index"].source, "this inline PTX"),
        (CASES["grid synchronisation"].source, "grid-wide synchronisation"),
        ("__global__ void k(long* x) { *x = __cvta_generic_to_global(x); }", "address spaces"),
        (HINTED_LOAD, "this inline PTX"),
    ],
    ids=["CUB", "cuRAND", "PTX", "grid", "addresses", "operands"],
)
def test_the_cpu_refuses_by_name(source, feature):
    with pytest.raises(CompileError, match=rf"^<kernel>:\d+: error: The CPU can't run {feature} "):
        OnCpu(describe(source))


@needs_nvrtc
def test_a_source_for_newer_gpus_is_read_as_its_flag_says():
    source = "#if __CUDA_ARCH__ < 1000\n#error too old\n#endif\n__global__ void k() {}"
    program = describe(source, flags=["-arch=sm_100a"])
    assert build_for_gpu(program, gpu_wrapper(program), "sm_100")
    with pytest.raises(CompileError, match="too old"):
        build_for_gpu(program, gpu_wrapper(program), "sm_90")


@needs_nvrtc
def test_each_device_takes_its_own_branch():
    program = describe("""
        #if defined(MTC_CPU)
        #define LANE 1111
        #elif __CUDA_ARCH__ >= 900
        #define LANE 2222
        #else
        __device__ int lane() { int id; asm("mov.u32 %0, %%laneid;" : "=r"(id)); return id; }
        #define LANE lane()
        #endif
        __global__ void k(int* out) { *out = LANE; }""")
    out = np.zeros(1, np.int32)
    OnCpu(program)(out)
    new, old = (
        build_for_gpu(program, gpu_wrapper(program), a, ptx=True) for a in ("sm_90", "sm_86")
    )
    assert (out[0], b"2222" in new, b"laneid" in new, b"laneid" in old) == (1111, True, False, True)


@needs_nvrtc
@pytest.mark.parametrize(("state", "reads_hardware"), [("", False), ("++calls;", True)])
def test_only_fusable_kernels_get_their_block_index_from_the_wrapper(state, reads_hardware):
    program = describe(
        f"__device__ int calls; __global__ void k(int* out) {{ {state} *out = blockIdx.x; }}"
    )
    ptx = build_for_gpu(program, gpu_wrapper(program), "sm_90", ptx=True)
    assert (b"%ctaid" in ptx) == reads_hardware


@needs_nvrtc
def test_nvrtc_gets_cupys_settings_and_the_users_flags():
    def instructions(*flags):
        program = describe("__global__ void k(float* x) { x[0] = x[1] / x[2]; }", flags=flags)
        return build_for_gpu(program, gpu_wrapper(program), "sm_90", ptx=True)

    assert b"div.rn.ftz.f32" in instructions("-O0", "--maxrregcount", "32", "-Xcompiler", "-fPIC")
    assert b"div.approx.ftz.f32" in instructions("--use_fast_math")


@needs_nvrtc
def test_an_empty_program_serves_utility_kernels():
    assert build_for_cpu(EMPTY_PROGRAM, 'extern "C" int seven() { return 7; }').seven() == 7
    assert b"clear" in build_for_gpu(EMPTY_PROGRAM, "__global__ void clear() {}", "sm_90")
    with pytest.raises(CompileError, match="can't compile for sm_11"):
        build_for_gpu(EMPTY_PROGRAM, "", "sm_11")


def test_flags_reach_the_host_compiler(tmp_path):
    (tmp_path / "first.h").write_text("template <class T> concept Any = true;")
    flags = ["--std=c++20", "-G", "-include", str(tmp_path / "first.h"), "-D", "TWICE(x)=2*x"]
    source = "template <Any T> __global__ void k(T* out) { *out = TWICE(4); }"
    out = np.zeros(1, np.int32)
    OnCpu(describe(source, "k<int>", flags=flags))(out)
    assert out[0] == 8


def test_programs_that_differ_in_constants_share_nothing():
    source = "__constant__ int c; __global__ void k(int* out) { *out = c; }"
    kernels = [OnCpu(describe(source, constants={"c": value})) for value in (1, 2)]
    out = np.zeros(2, np.int32)
    kernels[0](out[:1])
    kernels[1](out[1:])
    assert out.tolist() == [1, 2]
    assert kernels[0].program.digest != kernels[1].program.digest


def test_quiet_printf_prints_nothing_but_evaluates_its_arguments(capfd):
    kernel = OnCpu(describe('__global__ void k(int* n) { printf("run %d\\n", ++*n); }'))
    count = np.zeros(1, np.int32)
    kernel(count)
    kernel(count, quiet=True)
    assert (capfd.readouterr().out, count[0]) == ("run 1\n", 2)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("assert(t < n);", r"assertion failed: t < n, in thread \(5, 0, 0\) of block \(0, 0, 0\)"),
        ("__syncthreads(); assert(t < n);", "assertion failed: t < n"),
        ("if (t == n) __trap();", "__trap was called"),
        ("if (t >= n) __syncthreads(); else\n__syncthreads();", "barrier unevenly.*<kernel>:4"),
        ("if (t < n) __syncwarp(); __syncthreads();", "warp operation unevenly"),
    ],
)
def test_faults_name_their_line_and_spoil_no_later_call(statement, message):
    kernel = OnCpu(describe(f"__global__ void k(int n) {{\nint t = threadIdx.x;\n{statement} }}"))
    assert re.match(f"<kernel>:3: .*{message}", kernel(5, block=32, grid=2))
    assert kernel(32, block=32, grid=2) is None


def test_a_grid_of_millions_of_blocks():
    out = np.zeros(2, np.uint32)
    source = "__global__ void k(unsigned* out) { out[0] += 1, out[1] = blockIdx.x; }"
    OnCpu(describe(source))(out, grid=3_000_000, block=2)
    assert out.tolist() == [6_000_000, 2_999_999]


def test_special_functions_on_the_cpu():
    special = pytest.importorskip("scipy.special")
    expected = {
        "erfinv(x)": special.erfinv,
        "erfcinv(x * x * x)": lambda x: special.erfcinv(x * x * x),
        "normcdfinv(x)": special.ndtri,
        "erfcx(30 * x - 3)": lambda x: special.erfcx(30 * x - 3),
        "cyl_bessel_i0(50 * x)": lambda x: special.i0(50 * x),
        "cyl_bessel_i1(-9 * x)": lambda x: special.i1(-9 * x),
        "j1(x) + y0(x)": lambda x: special.j1(x) + special.y0(x),
        "cospi(-7 * x)": lambda x: special.cosdg(-7 * x * 180),
        "ldexp(fma(x, 2, 1), 3)": lambda x: (2 * x + 1) * 8,
    }
    stores = "".join(f"*out++ = {call};" for call in expected)
    kernel = OnCpu(describe(f"__global__ void k(double x, double* out) {{ {stores} }}"))
    out = np.zeros(len(expected))
    for x in [0, 1e-100, 1e-9, 0.01, 0.3, 0.5, 0.8, 1 - 1e-9, 1]:
        kernel(x, out)
        np.testing.assert_allclose(out, [function(x) for function in expected.values()], rtol=1e-12)


def test_directed_rounding_on_the_cpu():
    kernel = OnCpu(
        describe("""__global__ void k(float one, float* out) {
          out[0] = __fadd_ru(one, 1e-20f), out[1] = __fsub_rz(one, 1e-20f);
          out[2] = __fdiv_rd(one, 3), out[3] = __fmaf_ru(one, one, 1e-20f);
          out[4] = __int2float_ru(16777217), out[5] = __fmul_rd(one, 2);
        }""")
    )
    out = np.zeros(6, np.float32)
    kernel(1, out)
    above, below, third = np.nextafter(np.float32([1, 1, 1 / 3]), np.float32([2, 0, 0]))
    assert out.tolist() == [above, below, third, above, 16777218, 2]


@pytest.mark.parametrize("barrier", ["", "__syncthreads();"])
@pytest.mark.parametrize("memory", ["__shared__ int tile[8];", "extern __shared__ int tile[];"])
def test_sanitising_gives_the_line_of_a_bad_access(barrier, memory, monkeypatch):
    source = f"__global__ void k(int n) {{ {memory} {barrier}\ntile[threadIdx.x + n] += 1; }}"
    script = f"""if True:
        from mtc.compiler import describe
        from tests.compiler.launching import OnCpu
        kernel = OnCpu(describe({source!r}, flags=["-fsanitize=address,undefined"]))
        print(kernel(0, block=8, grid=3, shared_bytes=32), flush=True)
        kernel(1, block=8, shared_bytes=32)"""
    describe(source, flags=["-fsanitize=address,undefined"])
    for name, value in mtc.compiler.sanitizer_environment().items():
        monkeypatch.setenv(name, value)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "None\n")
    assert "<kernel>:2" in done.stderr


def test_sanitising_needs_its_environment():
    with pytest.raises(CompileError, match="sanitize=True"):
        OnCpu(describe("__global__ void k() {}", flags=["-fsanitize=address"]))


def test_what_another_file_defines_is_never_taken_for_zero(tmp_path):
    (tmp_path / "other.cu").write_text(
        "__constant__ int base = 5; __device__ int f() { return 1; }"
    )
    source = """extern __constant__ int base; extern __device__ int out; __device__ int f();
        __global__ void k(int* out) { *out = base + F; }"""
    with pytest.raises(
        CompileError, match=r"'base' \(<kernel>:1\) is extern.*-include.*constants="
    ):
        describe(source, flags=["-DF=0"])
    if nvrtc.toolchain().version:
        with pytest.raises(CompileError, match=r"'f' is only declared.*-include"):
            describe(source, flags=["-DF=f()"], constants={"base": 7})
    out = np.zeros(2, np.int32)
    OnCpu(describe(source, flags=["-DF=0"], constants={"base": 7}))(out)
    OnCpu(describe(source, flags=["-DF=f()", "-include", str(tmp_path / "other.cu")]))(out[1:])
    assert out.tolist() == [7, 6]
