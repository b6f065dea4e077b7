from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from mtc.compiler import Toolchain, describe, hiprtc, nvrtc
from mtc.compiler.declarations import split
from mtc.compiler.reach import reachable
from mtc.compiler.tokens import lex
from mtc.model.errors import CompileError

MISSING = Toolchain("compiler", None, None, "Install it.")


@pytest.fixture(params=["NVRTC", "host"])
def compiler(request, monkeypatch, tmp_path):
    """A machine that has only this compiler."""
    monkeypatch.setenv("MTC_CACHE_DIR", str(tmp_path / "cache"))
    if request.param == "host":
        monkeypatch.setattr(nvrtc, "toolchain", lambda: MISSING)
    elif nvrtc.toolchain().version:
        monkeypatch.setenv("CXX", "no-such-compiler")
    else:
        pytest.skip("needs NVRTC")


def test_parameters(compiler):
    program = describe(
        """
        #include <cuda_fp16.h>
        typedef unsigned long long seed_t;
        enum class Mode : char { fast, exact };
        struct Base { short id; };
        template <class T> struct Body : Base { T mass; float3 at[2]; __device__ T get(); };
        namespace physics {
        constexpr int steps = 8;
        template <class T> __global__ void k(const T* __restrict__ x, seed_t seed, float4 rows[],
            const void* raw, half* h, Body<T> body, float (*tiles)[2][3], bool,
            Mode mode = Mode::exact, const T rate = T(1) / steps);
        template <class T> __global__ void k(const T* __restrict__ x, seed_t seed, float4 rows[],
            const void* raw, half* h, Body<T> body, float (*tiles)[2][3], bool,
            Mode mode, const T rate) {}
        }""",
        "k<double>",
    )
    body = np.dtype([("id", "i2"), ("mass", "f8"), ("at", "f4", (2, 3))], align=True)
    assert [(p.name, p.dtype, p.pointer, p.const, p.default) for p in program.parameters] == [
        ("x", "f8", True, True, None),
        ("seed", "u8", False, False, None),
        ("rows", ("f4", (4,)), True, False, None),
        ("raw", "u1", True, True, None),
        ("h", "f2", True, False, None),
        ("body", body, False, False, None),
        ("tiles", ("f4", (2, 3)), True, False, None),
        ("unnamed_7", "?", False, False, None),
        ("mode", "i1", False, False, 1),
        ("rate", "f8", False, False, 0.125),
    ]
    assert [p.type_name for p in program.parameters[:3]] == ["const T*", "seed_t", "float4[]"]


@pytest.mark.parametrize(
    ("parameter", "message"),
    [
        ("float*** rows", r"'rows' \(float\*\*\*\)"),
        ("Outer* o", "'o'.*member 'inner.data'"),
        ("Link l", "'l'.*member 'next.next'"),
        ("Either e", "'e'.*member"),
        ("int (*f)(int)", "'f'"),
        ("Outer& o", "'o'"),
        ("Log log", "'log'.*member 'text'"),
    ],
)
def test_unusable_parameters_are_refused_by_name(compiler, parameter, message):
    structs = (
        "class Inner { float* data; }; struct Outer { int n; Inner inner; }; "
        "struct Link { Link* next; }; union Either { float* x; long n; }; "
        "struct Log { std::string text; };"
    )
    with pytest.raises(CompileError, match=f"<kernel>:2: error: parameter {message}"):
        describe(f"{structs}\n__global__ void k({parameter}) {{ int data, inner, next, text; }}")


def test_a_table_of_pointers_is_read_only(compiler):
    with pytest.raises(CompileError, match=r"T\*\* parameter.*can't change them"):
        describe("__global__ void k(float** rows) { rows[0] = rows[1]; }")


def test_no_member_is_left_out_of_a_type(compiler):
    program = describe("""
        class Hidden { int mode; protected: float rate; };
        struct Bits { int count; unsigned mode : 3; };
        __global__ void k(Hidden hidden, Bits* bits) {}""")
    assert [p.dtype.names for p in program.parameters] == [("mode", "rate"), ("bytes",)]


def test_errors_give_the_users_file_and_line(compiler, tmp_path):
    (tmp_path / "help.cuh").write_text("/* a\nb */\n__device__ int f() { return oops; }")
    source = tmp_path / 'my "first" file.cu'
    source.write_text('#include "help.cuh"\n' + "\n" * 20 + "__global__ void k() { f(); typo; }")
    with pytest.raises(CompileError, match=r"(?s)help\.cuh:3:.*oops.*file\.cu:22:.*typo"):
        describe(source)


def test_float_atomics_are_told_from_integer_ones(compiler):
    source = "template <class T> __global__ void k(T* sum) { atomicAdd(sum, T(1)); }"
    found = [describe(source, f"k<{kind}>").float_atomics for kind in ("float", "double", "int")]
    assert found == [True, True, False]


def test_no_compiler_gives_the_remedy(monkeypatch, tmp_path):
    monkeypatch.setenv("MTC_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr(nvrtc, "toolchain", lambda: MISSING)
    monkeypatch.setattr(hiprtc, "toolchain", lambda: MISSING)
    with pytest.raises(CompileError, match=r"No compiler.*no-such-compiler.*apt install g\+\+"):
        describe("__global__ void k() {}")


SEVERAL = """
    __global__ void a(int n) {}
    __global__ void a(float* x) {}
    namespace ns { template <int N> __global__ void b() {} }
    __global__ void broken() { std::cout << 1; }"""


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        (SEVERAL, None, "several kernels.*a, ns::b, broken"),
        (SEVERAL, "c", "no kernel named 'c'.*a, ns::b, broken"),
        (SEVERAL, "b", r'template over <int N>.*name="ns::b<...>"'),
        (SEVERAL, "a", r'overloaded.*"a\(int\)" or "a\(float\*\)"'),
        ("int main() {}", None, "defines no __global__ function"),
        (
            "int f() { return 1; }\n__global__ void k() { f(); } int main() {}",
            None,
            r"'f' \(<kernel>:1\) is the host's. Mark it __device__",
        ),
        ("kernel.cu", None, r"Pass Path\('kernel.cu'\)"),
        (Path("absent.cu"), None, "Can't read.*absent.cu"),
        ("\n__global__ void k() { if (1) {", None, "<kernel>:2: .*never closed"),
        ("__global__ void k(int n) {\nk<<<1, 1>>>(n); }", None, ":2: .*can't launch another"),
        ("__global__ void k(cudaSurfaceObject_t s) {}", None, "no surfaces"),
    ],
)
def test_bad_sources_and_names(source, name, message):
    with pytest.raises(CompileError, match=message):
        describe(source, name)


def test_one_kernel_is_chosen_and_the_others_do_not_matter():
    assert describe(SEVERAL, "a(float *)").parameters[0].name == "x"
    assert describe(SEVERAL, "b<3>").entry == "::ns::b<3>"


def test_raw_kernels_bring_their_name_and_options():
    raw = SimpleNamespace(
        code=SEVERAL + "__global__ void c(T x) {}", name="c", options=("-DT=short",)
    )
    assert describe(raw).parameters[0].dtype == "i2"


def test_unknown_flags_are_refused():
    with pytest.raises(CompileError, match="Unknown compiler flag '--use_fast_maths'"):
        describe(SEVERAL, "b<1>", flags=["--use_fast_maths"])
    for flags in ("-O2", iter(["-O2"])):
        with pytest.raises(TypeError, match="list of strings"):
            describe(SEVERAL, "b<1>", flags=flags)


@pytest.mark.parametrize(
    ("body", "cooperative", "state"),
    [
        ("*out = table[*out] + limit;", False, None),
        ("wait();", True, None),
        ("table[*out] += 1;", False, "table"),
        ("atomicAdd(table + 1, 1);", False, "table"),
        ("bump(table[0]);", False, "table"),
        ("atomicAdd(&limit, 1);", False, "limit"),
        ("static int a, calls; *out = a + calls++;", False, "calls"),
        ("static __shared__ int s; static const int c[] = {1}; s = *c;", False, None),
    ],
)
def test_traits_follow_what_the_kernel_reaches(body, cooperative, state):
    program = describe(
        f"""
        __device__ int table[2] = {{1, 2}};
        __device__ int limit = 3;
        __device__ void wait() {{ __syncthreads(); }}
        __device__ void bump(int& x) {{ ++x; }}
        __global__ void other() {{ wait(); ++limit; }}
        __global__ void k(int* out) {{ {body} }}""",
        "k",
    )
    assert (program.cooperative, program.stateful) == (cooperative, state is not None)
    assert program.unfusable == (state and f"it keeps state in the mutable variable '{state}'")


@pytest.mark.skipif(not nvrtc.toolchain().version, reason="needs NVRTC")
@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("cg::grid_group g = cg::this_grid(); *out = g.thread_rank() + g.size();", None),
        ("cg::this_grid().sync();", "it synchronises the whole grid"),
        ("auto g = cg::this_grid(); cg::sync(g);", "it synchronises the whole grid"),
        ('asm("mov.u32 %0, %%nctaid.x;" : "=r"(*out));', "it reads the hardware block index"),
    ],
)
def test_grid_wide_kernels_are_unfusable(body, reason):
    header = "#include <cooperative_groups.h>\nnamespace cg = cooperative_groups;"
    program = describe(f"{header} __global__ void k(int* out) {{ {body} }}")
    assert (program.unfusable, program.grid_sync) == (reason, "sync" in body)


CONSTANTS = """
    struct Pair { char tag; double value; };
    __constant__ float weights[2][2]; __constant__ unsigned char level; __constant__ Pair pairs[2];
    __global__ void k() {}"""


def test_constants_take_the_variables_types():
    values = {"weights": np.array([[1, 2], [3, 4]]).T, "level": 200.0, "pairs": [(1, 0.5)]}
    pairs = np.zeros(2, np.dtype("i1,f8", align=True))
    pairs[0] = (1, 0.5)
    assert dict(describe(CONSTANTS, constants=values).constants) == {
        "weights": np.float32([1, 3, 2, 4]).tobytes(),
        "level": bytes([200]),
        "pairs": pairs.tobytes(),
    }


@pytest.mark.parametrize(
    ("constants", "error", "message"),
    [
        ({"level": 256}, ValueError, "'level' takes uint8 values, and 256 is none"),
        ({"level": 2.5}, ValueError, "2.5"),
        ({"level": "1"}, TypeError, "'level' takes uint8"),
        ({"weights": [1e60]}, ValueError, "float32"),
        ({"weights": range(5)}, ValueError, r"shape \(2, 2\)"),
        ({"pairs": [{"tag": 1}]}, TypeError, "tag, value"),
        ({"weight": 1}, CompileError, "'weight'.*weights, level, pairs"),
    ],
)
def test_bad_constants(constants, error, message):
    with pytest.raises(error, match=message):
        describe(CONSTANTS, constants=constants)


def test_a_missing_header_matters_only_if_the_kernel_may_depend_on_it():
    source = """#include "config.h"
        #ifdef VERBOSE
        void log() { puts("hello"); }
        #endif
        #ifdef USE_DOUBLE
        typedef double real;
        #else
        typedef float real;
        #endif
        #ifndef SIZE
        #define SIZE 4
        #endif
        __global__ void k(real x, int n = SIZE) {}"""
    with pytest.raises(CompileError, match=r'find "config.h", which may define USE_DOUBLE.*SIZE'):
        describe(source)
    assert describe(source, flags=["-UUSE_DOUBLE", "-USIZE"]).parameters[0].dtype == "f4"
    with pytest.raises(CompileError, match=r"(?s)helper.*not found: tools\.h.*-I"):
        describe('#include "tools.h"\n__global__ void k() { helper(); }')


def test_operators_are_kept_beside_a_class_whose_methods_the_parser_took_for_its_names():
    source = """struct Misread {};
    struct Pair { int a, b; };
    __device__ int operator+(Pair x, Pair y) { return x.b + y.b; }
    __global__ void k(int* out) { *out = Pair{1, 2} + Pair{3, 4}; }"""
    misread, _, plus, kernel = declarations = list(split(lex(source)))
    misread.names.append("operator")
    assert plus in reachable(declarations, [kernel], [], [])
