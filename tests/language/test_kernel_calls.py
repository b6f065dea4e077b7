"""Defining and calling kernels, and what is said about mistakes."""

import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mtc

pytestmark = pytest.mark.usefixtures("cpu_engine")

SCALE = """
__global__ void scale(const float* x, float by, int n, float* y) {
  if (threadIdx.x < n) y[threadIdx.x] = by * x[threadIdx.x];
}"""


@pytest.fixture(scope="module")
def scale():
    return mtc.kernel(SCALE, block=32, out={"y": lambda n: n}, shapes={"x": lambda n: n})


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"n": 2.5}, ValueError, r"argument 'n' \(int\) can't hold the value 2.5"),
        ({"n": 2**40}, ValueError, r"'n' \(int\) can't hold the value 1099511627776"),
        ({"n": 2**70}, ValueError, r"'n' \(int\)"),
        ({"n": float("nan")}, ValueError, r"'n' \(int\) can't hold the value nan"),
        ({"by": "2"}, TypeError, r"'by' \(float\) must be a number, not .*2"),
        ({"by": None}, TypeError, r"'by' \(float\) must be a number"),
        ({"by": 1e300}, ValueError, r"'by' \(float\) can't hold"),
        ({"by": 1j}, TypeError, "can't take complex"),
        ({"by": [1, 2]}, TypeError, "must be one value"),
        ({"x": 3.0}, TypeError, r"'x' \(const float ?\*\) must be an array"),
        ({"x": ["a", "b"]}, TypeError, "must be an array"),
        ({"x": [[1], [2, 3]]}, ValueError, "argument 'x'"),
        ({"x": np.ma.array([1, 2], mask=[0, 1])}, ValueError, "masked"),
        ({"x": [1, 2, 3]}, ValueError, r"'x' must have shape \(2,\), not \(3,\)"),
        ({"y": [0, 0]}, TypeError, "'y'"),
        ({"bye": 1}, TypeError, "'bye'"),
    ],
)
def test_a_wrong_argument_is_refused_at_the_call(scale, arguments, error, message):
    good = {"x": [1, 2], "by": 2, "n": 2}
    with pytest.raises(error, match=message):
        scale(**good | arguments)
    with pytest.raises(error, match=message):
        scale.map(**{name: [value] for name, value in (good | arguments).items()})
    assert scale(**good).result().tolist() == [2, 4]


def test_a_missing_argument_is_named(scale):
    with pytest.raises(TypeError, match=r"scale.*'n'"):
        scale([1], 2)
    with pytest.raises(TypeError, match=r"scale.*'n'"):
        scale.map([[1]], [2])


@pytest.mark.parametrize("n", [2, 2.0, np.uint8(2), np.float32(2), np.array(2), np.array([2])])
def test_numbers_that_fit_are_converted(scale, n):
    assert scale(np.array([True, False]), n, n).result().tolist() == [2, 0]


def test_64_bit_integers_arrive_exactly():
    echo = mtc.kernel(
        "__global__ void echo(unsigned long long x, bool flip, unsigned long long* y)"
        "{ *y = flip ? ~x : x; }",
        block=1,
        out={"y": ()},
    )
    values = [1, 2**63 + 1, 2**64 - 1]
    assert echo.map(values, False).result().tolist() == values
    assert [echo(x, 1).result() for x in values] == [2**64 - 1 - x for x in values]
    assert echo.map([2**53 + 1, 2.0], False).result().tolist() == [2**53 + 1, 2]
    with pytest.raises(ValueError, match="'x'"):
        echo.map(np.array([-1]), False)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"out": {"why": 1}}, ValueError, "no parameter 'why'"),
        ({"out": {"n": 1}}, ValueError, "not a pointer"),
        ({"out": {"x": 1}}, ValueError, "const"),
        ({"out": ["y"]}, TypeError, "dict of shapes"),
        ({"out": {"y": 1}, "inout": ["y"]}, ValueError, "both out and inout"),
        ({"out": {"y": -1}}, ValueError, "negative"),
        ({"out": {"y": 1.5}}, TypeError, "int or a tuple"),
        ({"out": {"y": lambda m: m}}, TypeError, "'m', which is no parameter"),
        ({"out": {"y": lambda y: y.size}}, ValueError, "depend on themselves"),
        ({"block": (64, 32)}, ValueError, "1 to 1024 threads"),
        ({"grid": (1, 70_000)}, ValueError, "at most"),
        ({"shared_bytes": 2**20}, ValueError, "shared_bytes"),
        ({"verfy": True}, TypeError, "Did you mean 'verify'"),
        ({"verify": "twice"}, ValueError, "True, False or 'sample'"),
        ({"timeout": 0}, ValueError, "timeout"),
    ],
)
def test_a_wrong_definition_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        mtc.kernel(SCALE, **{"block": 1} | options)


def test_a_compile_error_has_the_users_line():
    with pytest.raises(mtc.CompileError, match=r"(?s)[:(]3\b.*oops"):
        mtc.kernel("__global__ void k(int* y) {\n  *y = 1;\n  *y += oops;\n}", block=1)


def test_partial_fixes_by_name_and_may_be_overridden(scale):
    double = scale.partial(by=2).partial(n=1)
    assert [double([3]).result(), double([3], by=3).result()] == [6, 9]
    assert scale.partial(x=[1, 2]).map([1, 2], 2).result().tolist() == [[1, 2], [2, 4]]
    with pytest.raises(TypeError, match="Did you mean 'by'"):
        scale.partial(bye=2)


def test_every_kind_of_column(scale):
    pandas = pytest.importorskip("pandas")
    one = scale.partial(x=[1], n=1)
    series = pandas.Series([0, 1, 2], index=[9, 8, 7])
    for column in ([0, 1, 2], range(3), iter(range(3)), np.arange(3), series, one.map(range(3))):
        assert one.map(column).result().tolist() == [[0], [1], [2]]
    assert one.map([0, one(1), 2.0]).result().tolist() == [[0], [1], [2]]
    assert one.map([]).result().shape == (0,)
    assert scale.map((1, 2), [1, 2], 2).result().tolist() == [[1, 2], [2, 4]]


def test_columns_of_different_lengths_or_none_at_all(scale):
    with pytest.raises(ValueError, match=r"x has 2, by has 3.*partial"):
        scale.map(np.ones(2), [1, 2, 3], 2)
    with pytest.raises(TypeError, match="at least one column"):
        scale.map((1, 2), 1, 2)


def test_parameters_named_like_python_keywords():
    source = "__global__ void k(const int* in, int lambda, int* out) { *out = *in + lambda; }"
    k = mtc.kernel(source, block=1, out={"out": lambda in_: in_.shape})
    assert k([1], lambda_=2).result() == k(**{"in": [1], "lambda": 2}).result() == 3


def test_a_formula_sees_its_variables_as_they_were_at_the_call():
    length = 1
    k = mtc.kernel("__global__ void k(int* y) {}", block=1, out={"y": lambda: length})
    first = k()
    length = 5
    assert [len(first.result()), len(k().result())] == [1, 5]


@pytest.mark.parametrize(("size", "calls"), [(1000, 100_000), (200_000, 2000)])
def test_an_unchanged_array_is_stored_once(size, calls):
    first = mtc.kernel(
        "__global__ void first(const float* x, int gate, float* y) { *y = *x; }",
        block=1,
        out={"y": ()},
    )
    x, cells = np.ones(size, np.float32), set()
    for _ in range(50):
        cells.add(id(first._arguments["x"].literal(x)[1]))
        first(x, 0)
    assert len(cells) == 1
    tracemalloc.start()
    futures = [first(x, 0) for _ in range(calls)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < calls * x.nbytes / 8
    assert_array_equal(mtc.gather(futures).result(), 1)


def test_an_inout_call_dropped_unused_warns_once():
    bump = mtc.kernel("__global__ void bump(int* x) { ++*x; }", block=1, inout=["x"])
    with warnings.catch_warnings(record=True) as caught, mtc.Engine(gpus=0):
        warnings.simplefilter("always")
        assert bump(bump([0])).result() == 2
        assert mtc.gather([bump([1])]).result() == bump.map([[1]]).result()
        mtc.current_engine().wait()
        assert not caught
        for _ in range(3):
            bump([0])
    assert ["x = bump(x)" in str(warning.message) for warning in caught] == [True]


def test_a_bare_number_is_not_spread_over_a_struct():
    source = """struct Pair { int a, b; };
    __global__ void pick(const Pair* pairs, Pair at, int* y) { *y = pairs[at.a].b; }"""
    pick = mtc.kernel(source, block=1, out={"y": ()})
    assert pick([(1, 2), (3, 4)], (1, 0)).result() == 4
    for pairs, at in (([1, 2], (1, 0)), ([(1, 2)], 0), (np.zeros(2), (1, 0))):
        with pytest.raises(TypeError, match="struct"):
            pick(pairs, at)


def test_masks_inside_a_list_are_refused(cpu_engine):
    first = mtc.kernel(
        "__global__ void k(const int* x, int* y) { *y = *x; }", block=1, out={"y": 1}
    )
    with pytest.raises(ValueError, match="masked"):
        first([[np.ma.masked_equal([-999, 1], -999)]])


@pytest.mark.parametrize("neighbour", [1.0, np.float32(1), np.uint64(1)])
def test_no_neighbour_in_a_list_rounds_an_integer(cpu_engine, neighbour):
    same = mtc.kernel("__global__ void k(long x, long* y) { *y = x; }", block=1, out={"y": ()})
    assert same.map([np.int64(2**62 + 1), neighbour]).result().tolist() == [2**62 + 1, 1]


def test_an_iterator_that_refills_one_array_gives_each_row_what_it_held(cpu_engine):
    def frames(buffer):
        for buffer[0] in range(3):
            yield buffer

    source = "__global__ void k(const int* x, int2 v, int* y) { *y = 10 * *x + v.x; }"
    first = mtc.kernel(source, block=1, out={"y": ()})
    assert first.map(frames(np.zeros(1)), frames([0, 0])).result().tolist() == [0, 11, 22]
    assert mtc.task(lambda x: x[0]).map(frames({})).result() == [0, 1, 2]
