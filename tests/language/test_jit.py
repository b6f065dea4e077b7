import cmath
import inspect
import math
import random
from typing import NamedTuple

import numba
import numpy as np
import pytest
from numpy.typing import NDArray

import mtc
from mtc.compiler import nvrtc
from mtc.devices.jit import gpu_cubin
from mtc.engine.journal import fingerprint
from tests.scripts import run_script


@mtc.jit
def pendulum(angle: float, steps: int = 100):
    speed = 0.0
    for _ in range(steps):
        speed += 0.01 * pull(angle)
        angle += 0.01 * speed
    return angle, speed


def pull(angle):
    return -math.sin(angle)


@mtc.jit
def scramble(x: int, y: int):
    return (31 * x + y) % 1_000_003


@mtc.jit
def trace(matrix: NDArray[np.float32], weights: np.ndarray, picks: numba.int32[:]):
    total = 0.0
    for i in picks:
        total += matrix[i, i] * weights[i]
    return total + matrix[0].sum(), matrix.shape[0], matrix.shape[1]


@mtc.jit
def draws(seed: int):
    rng, others = np.random.default_rng(seed), [stream(seed, number) for number in range(2)]
    extra = others[0].random() - others[1].random() + stream(seed, 3).integers(0, 1000)
    return walk(rng), rng.integers(0, 10), rng.integers(0, 10), rng.gamma(2.5), extra


def stream(seed, number):
    return np.random.default_rng((seed, 2**40, 7, number))


def walk(rng):
    position = 0.0
    for _ in range(50):
        position += rng.normal()
    return position


@mtc.jit
def old_draws(seed: int):
    np.random.seed(seed)
    total = 0.0
    for _ in range(700):
        total += np.random.random()
    return total, np.random.normal()


@mtc.jit
def maths(x: float, n: int, small: np.float32):
    z = cmath.exp(complex(x, 1)) ** 1.5
    return (
        math.exp(x) + math.log(x) + x**1.5 + 2**x + x**n + math.atan2(x, 2) + np.power(x, n),
        math.gamma(x) + math.erf(x) + math.lgamma(x) + np.tanh(x) + math.log1p(x) + np.cbrt(x),
        (1e15 + x) % 0.7 + x // 0.3 + math.floor(x) + round(x) + min(x, 1) + math.sqrt(x),
        math.ldexp(x, 3) + math.frexp(x)[0] + z.real + abs(z),
        np.sin(small) * np.sqrt(small),
    )


@mtc.jit
def orbit(start: np.ndarray, steps: int):
    state = start.copy()
    for _ in range(steps):
        state = state + 0.01 * rotated(state + 0.005 * rotated(state))
    return np.sqrt(np.sum(state**2)), state.max()


def rotated(state):
    items = [-state[-1]]
    for value in state[:-1]:
        items.append(value)
    change = np.empty((1, len(state)))
    change[:] = np.array(items)
    return change[0]


class TooBig(Exception):
    pass


@mtc.jit
def checked(table: np.ndarray, index: int, divisor: int):
    if divisor > 100:
        raise TooBig("divisor", divisor)
    return table[index] + 10 // divisor


def in_python(task, *columns):
    return np.array([task.py_func(*row) for row in zip(*columns, strict=True)]).T


def test_a_map_gives_what_python_gives(engine):
    angles = np.linspace(0, 3, 1000)
    result = pendulum.map(angles).result()
    assert result._fields == ("result_0", "result_1")
    np.testing.assert_allclose(result, in_python(pendulum, angles), atol=1e-12)
    assert tuple(pendulum(1.0, steps=0).result()) == (1.0, 0.0)


def test_calls_wait_for_each_other(engine):
    ours, expected = scramble.map(range(300), 1), scramble.py_func(np.arange(300), 1)
    left = np.roll(np.arange(300), 1)
    for _ in range(20):
        ours, expected = scramble.map(ours, ours[left]), scramble.py_func(expected, expected[left])
    link, last = ours[0], expected[0]
    for step in range(2000):
        link, last = scramble(link, step), scramble.py_func(last, step)
    assert link.result() == last
    np.testing.assert_array_equal(ours.result(), expected)


def test_kernels_and_functions_feed_each_other(engine):
    source = "__global__ void fill(long long n, double* y) { y[threadIdx.x] = n + threadIdx.x; }"
    fill = mtc.kernel(source, block=4, out={"y": 4})
    assert checked(fill(scramble(1, 2)), scramble(0, 3), 5).result() == 38


def test_arrays_bring_their_shapes(engine):
    matrices = [np.arange(n * (n + 1)).reshape(n, n + 1) for n in (3, 5, 4)]
    result = trace.partial(weights=np.arange(3.0), picks=[1, 2]).map(matrices).result()
    expected = [trace.py_func(matrix, np.arange(3.0), [1, 2]) for matrix in matrices]
    np.testing.assert_array_equal(np.transpose(result), expected)


def test_an_array_with_other_axes_is_refused(cpu_engine):
    with pytest.raises(ValueError, match=r"'matrix' must have 2 axes, not shape \(3,\)"):
        trace(np.ones(3), np.ones(3), [0])
    with pytest.raises(ValueError, match="'table' must have 1 axis"):
        checked(scramble(1, 1), 0, 1).result()


def test_seeded_numbers_are_numpys(engine):
    seeds = [0, 1, 2**31, 2**32, 2**62 + 5, *range(100, 400)]
    np.testing.assert_allclose(draws.map(seeds).result(), in_python(draws, seeds), atol=1e-10)
    seeds = range(200)
    np.testing.assert_allclose(old_draws.map(seeds).result(), in_python(old_draws, seeds), 1e-10)


def test_drawing_before_seeding_fails_the_call(engine):
    @mtc.jit
    def careless(seed: int):
        if seed:
            random.seed(seed)
        return random.gauss(0.0, 1.0)

    errors = careless.map([1, 0, 2]).exceptions()
    assert list(errors) == [1]
    assert "before their generator was seeded" in str(errors[1])


def test_maths(engine):
    columns = np.linspace(0.1, 4, 40), np.arange(40) % 5, np.linspace(0, 3, 40, dtype=np.float32)
    result, expected = maths.map(*columns).result(), in_python(maths, *columns)
    np.testing.assert_allclose(result[:4], expected[:4], rtol=1e-12)
    np.testing.assert_allclose(result[4], expected[4], rtol=1e-6)
    assert result[4].dtype == np.float32


def test_small_local_arrays_are_reused_and_large_ones_fail_their_call(engine):
    starts = [np.linspace(1, 2, length) for length in (2, 7, 2000, 60)]
    calls = orbit.map(starts, 500)
    ((row, error),) = calls.exceptions().items()
    assert (row, type(error)) == (2, MemoryError)
    assert "8,192 bytes" in str(error)
    for row in (0, 1, 3):
        assert tuple(calls[row].result()) == pytest.approx(orbit.py_func(starts[row], 500), 1e-11)


def test_an_exception_fails_its_own_call(engine):
    calls = checked.partial(table=[1.0, 2.0]).map(index=[0, 2, 1, 1, -1], divisor=[1, 1, 0, 200, 5])
    after = pendulum.map(calls)
    errors = calls.exceptions()
    assert {row: type(error) for row, error in errors.items()} == {
        1: IndexError,
        2: ZeroDivisionError,
        3: TooBig,
    }
    assert f"test_jit.py:{line_of(checked, 'raise')}" in "".join(errors[3].__notes__)
    assert errors[3].args == ("divisor", "...")
    assert (calls[0].result(), calls[4].result()) == (11, 4)
    assert {type(error) for error in after.exceptions().values()} == {mtc.DependencyFailed}
    assert list(after.exceptions()) == [1, 2, 3]


def test_injected_faults_are_outvoted(make_engine):
    with make_engine(faults=mtc.Faults(0.05)) as engine:
        result = scramble.map(scramble.map(range(5000), 1), 2).result()
    np.testing.assert_array_equal(result, scramble.py_func(scramble.py_func(np.arange(5000), 1), 2))
    assert engine.report().injected > 0


class Summary(NamedTuple):
    half: np.float32
    odd: bool
    root: complex


def test_a_named_tuple_names_and_types_the_outputs(engine):
    @mtc.jit(verify=False)
    def summarise(n: np.uint8, flip: bool = False, *, turn: complex = 1j) -> Summary:
        return Summary(n / 2, (n % 2 == 1) != flip, turn * n)

    result = summarise.map(n=[3, 4], flip=[False, True]).result()
    assert [column.dtype for column in result] == [np.float32, bool, np.complex128]
    assert (result.half[0], list(result.odd), result.root[1]) == (1.5, [True, True], 4j)
    with pytest.raises(ValueError, match="can't hold the value 256"):
        summarise(256)


def test_changed_captures_are_seen_through_every_kind_of_helper(cpu_engine):
    rate, table = 2.0, np.arange(6.0)[::2]

    @numba.njit
    def scaled(x):
        return rate * x

    @mtc.jit
    def inner(x: float):
        return scaled(x) + table[1]

    @mtc.jit
    def outer(x: float, y: float):
        return inner(x) + y

    bound = outer.partial(y=100)
    first = bound(1)
    rate = 3.0
    second = bound(1)
    table[1] = 20
    assert [call.result() for call in (first, second, bound(1))] == [104, 105, 123]


def test_a_digest_follows_the_code_but_not_its_place():
    def digest(helper, blank_lines=0):
        scope = {"numba": numba, "__name__": "script"}
        exec("\n" * blank_lines + f"{helper}\ndef f(x: float): return g(x)", scope)
        return mtc.jit(scope["f"]).definition.program.digest

    plain, ufunc = "def g(x): return x + {}", "@numba.vectorize\ndef g(x): return x + {}"
    assert digest(plain.format(1)) == digest(plain.format("1  # one"), blank_lines=3)
    assert digest(plain.format(1)) != digest(plain.format(1.0))
    assert digest(ufunc.format(1)) != digest(ufunc.format(2))


def test_a_journal_restores_calls_with_equal_bound_values(tmp_path):
    restored = []
    for y in (1, 1, 2):
        with mtc.Engine(gpus=0, cpus=1, journal=tmp_path / "journal") as engine:
            assert scramble.partial(y=y)(1).result() == 31 + y
        restored.append(engine.report().restored)
    assert restored == [0, 1, 0]
    assert len({fingerprint(scramble.partial(y=y)) for y in (1, 1, 2)}) == 2


def factorial(n):
    if n < 2:
        return 1
    return n * factorial(n - 1)


def test_a_helper_may_recurse(engine):
    @mtc.jit
    def ways(n: int):
        return factorial(n)

    assert ways(10).result() == math.factorial(10)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(number for number, line in enumerate(lines) if text in line)


def untyped(x: np.ndarray):
    y = x[0, 0]
    return y + open("file")  # here


def missing(x: float):
    x += 1
    return nowhere(x)  # here  # noqa: F821


def writes(x: np.ndarray):
    x[0] = 1  # here
    return 0


def multiplies(x: np.ndarray):
    total = x[0]
    total += np.dot(x, x)  # here
    return total


LARGE = np.zeros(200_000)


def reads_large(x: int):
    x += 1
    return LARGE[x]  # here


def prints(x: float):
    print(x)  # here
    return x


def unseeded(x: float):
    x += np.random.normal()  # here
    return x


def seedless(x: float):
    rng = np.random.default_rng()  # here
    return rng.normal()


def lacks_an_argument(seed: int):
    return np.random.default_rng(seed).integers(5)  # here


def returns_array(x: np.ndarray):
    return x  # here


def truncates(x: float) -> int:
    return x  # here


def imports(x: float):
    import os  # here

    return os.getpid()


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (untyped, "open"),
        (missing, "nowhere"),
        (writes, "read-only"),
        (multiplies, "BLAS"),
        (reads_large, "LARGE is over 1 MB"),
        (prints, "prints"),
        (unseeded, "without a seed"),
        (seedless, "needs a seed"),
        (lacks_an_argument, "compiled: a call is missing a required argument: 'high'"),
        (returns_array, "a number or a tuple of numbers"),
        (truncates, "annotation says int64"),
        (imports, "IMPORT_NAME"),
    ],
)
def test_what_cannot_be_compiled_is_refused_with_its_line(function, reason):
    with pytest.raises(mtc.CompileError, match=reason) as caught:
        mtc.jit(function).definition  # noqa: B018
    assert str(caught.value).startswith(f"{__file__}:{line_of(function, '# here')}: ")


@pytest.mark.parametrize("helper", [missing, prints, reads_large])
def test_an_error_in_a_helper_has_the_helpers_line(helper):
    @mtc.jit
    def caller(x: int):
        helper(x)
        return x

    with pytest.raises(mtc.CompileError) as caught:
        caller(1)
    assert str(caught.value).startswith(f"{__file__}:{line_of(helper, '# here')}: ")


def test_bad_definitions_are_refused_at_once():
    def text(name: str):
        return 0

    with pytest.raises(TypeError, match="parameter 'x' needs an annotation"):
        mtc.jit(lambda x: x)
    with pytest.raises(TypeError, match="parameter 'name' is annotated as <class 'str'>"):
        mtc.jit(text)
    with pytest.raises(TypeError, match="a Python function of your own"):
        mtc.jit(math.sin)


@pytest.mark.skipif(not nvrtc.toolchain().version, reason="needs NVRTC")
@pytest.mark.parametrize("task", [pendulum, trace, draws, old_draws, maths, orbit], ids=repr)
def test_it_links_for_gpus(task):
    assert gpu_cubin(task.definition.program, "sm_90").startswith(b"\x7fELF")


def test_amd_is_refused_with_the_remedy():
    with pytest.raises(mtc.CompileError, match="on='cpu'"):
        gpu_cubin(pendulum.definition.program, "gfx90a")


def test_the_cache_spares_numba_until_a_helpers_module_changes(tmp_path):
    script = """
        import sys
        import mtc, physics

        @mtc.jit
        def energy(mass: float):
            return physics.weigh(mass)

        with mtc.Engine(gpus=0, cpus=1):
            print(energy(2).result(), "numba" in sys.modules)
    """
    outputs = []
    for gravity in ("9", "9", "10"):
        module = f"G = {gravity}\ndef weigh(mass):\n    return G * mass\n"
        (tmp_path / "physics.py").write_text(module)
        printed, _ = run_script(tmp_path, script, MTC_CACHE_DIR=str(tmp_path / "cache"))
        outputs.append(printed.strip())
    assert outputs == ["18.0 True", "18.0 False", "20.0 True"]
