"""A kernel's bug fails its own call, by name, and spoils no other."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mtc
from tests.kernels import square_kernel

FILL = """
__global__ void fill(int x, int start, int stop, int* y, int* other) {
  for (int i = start; i < stop; ++i) y[i] = x;
  *other = x;
}"""
SCRIBBLE = """
__global__ void scribble(int* table, int x, int bad, int* y) {
  if (x == bad) table[1] = -1;
  y[0] = x; y[1] = table[1];
}"""


@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize(("start", "stop"), [(0, 5), (0, 3000), (-1, 4)])
def test_an_overrun_is_named(engine, verify, start, stop):
    fill = mtc.kernel(FILL, block=1, out={"y": 4, "other": ()}, verify=verify)
    bad = np.arange(2000) % 700 == 500
    results = fill.map(range(2000), np.where(bad, start, 0), np.where(bad, stop, 4))
    errors = results.exceptions()
    assert list(errors) == [500, 1200, 1900]
    assert isinstance(errors[500], mtc.DeviceFault)
    assert f"fill(x=500, start={start}, stop={stop}) wrote outside the bounds of 'y'" in str(
        errors[500]
    )
    assert_array_equal(results[~bad].result().y, np.arange(2000)[~bad, None].repeat(4, 1))


@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize("size", [2, 200_000])
def test_a_write_into_a_shared_input_is_named(engine, verify, size):
    scribble = mtc.kernel(SCRIBBLE, block=1, out={"y": 2}, verify=verify)
    results = scribble.partial(table=np.arange(size), bad=700).map(range(1000))
    assert list(errors := results.exceptions()) == [700]
    assert "wrote into its input 'table'" in str(errors[700])
    assert (results[np.arange(1000) != 700].result()[:, 1] == 1).all()


def test_the_same_array_is_blamed_whichever_replica_answers_first(engine):
    fill = mtc.kernel(FILL, block=1, out={"y": 4, "other": ()})
    assert all("bounds of 'y'" in str(fill(x, -1, 0).exception()) for x in range(30))


def test_a_systematic_write_well_beyond_a_buffer_is_named(engine):
    source = "__global__ void stride(int x, int* y) { y[0] = x; y[48] = -1; }"
    errors = mtc.kernel(source, block=1, out={"y": 8}, verify=False).map(range(300)).exceptions()
    assert ["bounds of 'y'" in str(error) for error in errors.values()] == [True] * 300


@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize("every", [1, 3])
def test_a_common_overrun_is_not_tried_call_by_call(make_engine, verify, every):
    fill = mtc.kernel(FILL, block=1, out={"y": 4, "other": ()}, verify=verify)
    bad = np.arange(20_000) % every == 0
    with make_engine() as engine:
        results = fill.map(range(20_000), 0, 4 + bad)
        errors = results.exceptions()
        assert list(errors) == np.flatnonzero(bad).tolist()
        assert all("outside the bounds of 'y'" in str(error) for error in errors.values())
        assert "fill(x=0, start=0, stop=5)" in str(errors[0])
        assert results[~bad]["other"].result().tolist() == np.flatnonzero(~bad).tolist()
    assert engine.report().bundles < 1000


def test_a_write_into_an_input_by_every_call_is_not_tried_call_by_call(make_engine):
    scribble = mtc.kernel(SCRIBBLE, block=1, out={"y": 2})
    with make_engine() as engine:
        errors = scribble.partial(table=[0, 1]).map(range(20_000), range(20_000)).exceptions()
    assert ["into its input 'table'" in str(error) for error in errors.values()] == [True] * 20_000
    assert engine.report().bundles < 1000


def test_the_neighbours_of_many_long_overruns_are_not_blamed(engine):
    fill = mtc.kernel(FILL, block=1, out={"y": 4, "other": ()}, verify=False)
    fill.map(range(5000), 0, 4).result()  # So that bundles are large.
    bad = np.arange(300) < 200
    assert list(fill.map(range(300), 0, np.where(bad, 30_000, 4)).exceptions()) == [*range(200)]


CASTING = SCRIBBLE.replace("(int* table", "(const int* table").replace(
    "table[1] =", "((int*)table)[1] ="
)


@pytest.mark.parametrize("text", [SCRIBBLE, CASTING], ids=["plain", "cast"])
def test_a_write_into_another_calls_output_is_named(engine, text):
    scribble = mtc.kernel(text, block=1, out={"y": 2}, verify=False)
    scribble.partial(table=[0, 1], bad=-1).map(range(5000)).result()  # So that bundles are large.
    source = scribble([0, 5], 0, -1)
    readers = [scribble(source, x, 3) for x in range(6)]
    assert "wrote into its input 'table'" in str(readers.pop(3).exception())
    assert [future.result()[1] for future in [source, *readers]] == [5] * 6


def test_one_crashing_call_among_many_is_found(make_engine):
    crash = mtc.kernel(
        "__global__ void crash(int x, int* y) { *(x == 77777 ? (volatile int*)8 : y) = x; }",
        block=1,
        out={"y": ()},
    )
    with make_engine() as engine:
        results = crash.map(range(100_000))
        assert list(errors := results.exceptions()) == [77_777]
        good = np.arange(100_000) != 77_777
        assert_array_equal(results[good].result(), np.flatnonzero(good))
    assert isinstance(errors[77_777], mtc.DeviceFault)
    assert "crash(x=77777) crashed its worker" in str(errors[77_777])
    assert 2 <= engine.report().restarts <= 12


def test_a_timeout_stops_a_spinning_kernel(make_engine):
    spin = mtc.kernel(
        "__global__ void spin(int x, int* y) { while (*(volatile int*)y == x) {} *y = x; }",
        block=1,
        out={"y": ()},
        timeout=0.3,
    )
    with make_engine():
        results = spin.map([1, 0, 2])
        assert list(errors := results.exceptions()) == [1]
        assert results[[0, 2]].result().tolist() == [1, 2]
    assert isinstance(errors[1], mtc.TaskTimeout)


def test_a_call_too_big_for_the_device_fails_alone(engine):
    hungry = mtc.kernel(
        "__global__ void hungry(long long n, char* work, long long* y) { *y = n; }",
        block=1,
        out={"y": ()},
        scratch={"work": lambda n: n},
    )
    results = hungry.map([1, 2**42, 3])
    assert list(errors := results.exceptions()) == [1]
    assert "needs more memory than" in str(errors[1])
    assert results[[0, 2]].result().tolist() == [1, 3]


@pytest.mark.parametrize("back_end", ["small card"], indirect=True)
def test_calls_that_fit_only_one_at_a_time_all_run(engine):
    hungry = mtc.kernel(
        "__global__ void hungry(int x, int n, char* work, int* y) { work[n - 1] = 1; *y = x; }",
        block=1,
        out={"y": ()},
        scratch={"work": lambda n: n},
    )
    assert hungry.partial(n=30_000_000).map(range(40)).result().tolist() == list(range(40))


def test_a_map_too_big_for_one_bundle_just_runs(engine, back_end):
    hungry = mtc.kernel(
        "__global__ void hungry(int x, int n, char* work, int* y) { work[n - 1] = 1; *y = x; }",
        block=1,
        out={"y": ()},
        scratch={"work": lambda n: n},
        verify=False,
    )
    calls, each = (2000, 200_000_000) if back_end == "cuda" else (80, 20_000_000)
    assert hungry.partial(n=each).map(range(calls)).result().tolist() == list(range(calls))


def test_a_crash_on_an_outvoted_input_is_not_the_dependents_failure(make_engine, back_end):
    if back_end == "cuda":
        pytest.skip("each crash costs a GPU a second")
    fragile = mtc.kernel(
        "__global__ void fragile(long long x, long long* y) {"
        " *(x == 2 ? y : (volatile long long*)8) = x; }",
        block=1,
        out={"y": ()},
    )
    with make_engine(faults=mtc.Faults(0.02, seed=3)) as engine:
        square_kernel().map(range(3000)).result()
        fragile.map([2] * 3000).result()
        assert fragile.map(square_kernel().map([1] * 100)).result().tolist() == [2] * 100
    assert engine.report().failed == 0
