"""Votes, on every back end, with real bit flips."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mtc
from tests.kernels import mix_kernel, mixed, square_kernel, stencil, words

SQUARES = np.arange(20_000) ** 2 + 1


@pytest.mark.parametrize("devices", [1, 2])
def test_flipped_bits_never_reach_a_result(make_engine, devices):
    faults, mix = mtc.Faults(0.05, seed=devices), mix_kernel()
    starts = [list(words((width, 40))) for width in (1, 16)]
    with make_engine(devices, faults=faults) as engine:
        squares = square_kernel().map(range(20_000))
        rows = [stencil(lambda a, b, s: mix(a, b, s, 40), row, 300 // len(row)) for row in starts]
        assert_array_equal(squares.result(), SQUARES)
        for row, start in zip(rows, starts, strict=True):
            assert_array_equal(mtc.gather(row).result(), stencil(mixed, start, 300 // len(row)))
    report = engine.report()
    assert report.injected == faults.injected == pytest.approx(0.05 * report.executions, rel=0.15)
    assert 1500 < report.mismatches <= report.injected
    assert report.executions == 2 * report.tasks + report.reruns
    assert (report.failed, report.quarantined) == (0, [])


def test_without_verification_the_flips_are_real(make_engine):
    faults = mtc.Faults(0.1)
    with make_engine(verify=False, faults=faults) as engine:
        wrong = square_kernel().map(range(20_000)).result() ^ SQUARES
    assert np.bitwise_count(wrong.view(np.uint64)).max() == 1
    assert np.count_nonzero(wrong) == faults.injected > 1500
    assert engine.report().executions == 20_000


def test_runs_that_never_agree_end_in_disagreement(make_engine):
    with make_engine(faults=mtc.Faults(1.0)) as engine:
        future = square_kernel()(3)
        dependent = square_kernel()(future)
        with pytest.raises(mtc.Disagreement, match=r"square\(x=3\) ran 12 times.*verify=False"):
            future.result()
        assert dependent.exception().__cause__ is future.exception()
    assert engine.report().quarantined == []


def test_one_device_runs_replicas_on_different_multiprocessors(make_engine, back_end):
    if back_end != "cuda":
        pytest.skip("only a GPU has multiprocessors")
    place = mtc.kernel(
        '__global__ void place(int call, int* y) { asm("mov.u32 %0, %%smid;" : "=r"(*y)); }',
        block=1,
        out={"y": ()},
    )
    with make_engine():
        errors = place.map(range(300)).exceptions()
    assert [type(error) for error in errors.values()] == [mtc.Disagreement] * 300


def test_a_stuck_device_is_outvoted_and_quarantined(make_engine, back_end):
    name = "cuda:0.1" if back_end == "cuda" else "cpu:1"
    with (
        pytest.warns(RuntimeWarning, match=f"stopped using {name}"),
        make_engine(3, faults=mtc.Faults(1.0, device=name, stuck=True)) as engine,
    ):
        for _ in range(6):
            assert_array_equal(square_kernel().map(range(300)).result(), SQUARES[:300])
    assert engine.report().quarantined == [name]


def test_two_devices_that_keep_disagreeing_give_no_guess(make_engine, back_end):
    name = "cuda:0" if back_end == "cuda" else "cpu:0"
    with make_engine(2, faults=mtc.Faults(1.0, device=name, stuck=True)):
        errors = square_kernel().map(range(5)).exceptions()
    assert len(errors) == 5
    assert all("a third device would break the tie" in str(error) for error in errors.values())


SUM = """
__global__ void total(const float* x, int n, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) atomicAdd(y, x[i]);
}"""


def test_rounding_from_float_atomics_passes_near_zero_and_along_a_chain(make_engine):
    total = mtc.kernel(SUM, block=128, grid=lambda n: -(-n // 128), out={"y": 1})
    x = np.random.default_rng(0).normal(size=(40, 4096)).astype(np.float32)
    x[20:] -= x[20:].mean(axis=1, keepdims=True)
    with make_engine() as engine:
        sums = total.partial(n=4096).map(x)
        again = total.partial(n=1).map(sums)
        assert_allclose(sums.result()[:, 0], x.sum(axis=1, dtype=float), atol=0.01)
        assert_array_equal(again.result(), sums.result())
    assert engine.report().quarantined == []


def test_a_tolerance_still_catches_a_flipped_exponent(make_engine):
    total = mtc.kernel(SUM, block=32, out={"y": ()}, tolerance=1e-4)
    x = 1 + np.arange(2000 * 32).reshape(-1, 32) % 7
    with make_engine(faults=mtc.Faults(0.1)) as engine:
        assert_allclose(total.partial(n=32).map(x).result(), x.sum(axis=1), rtol=3e-4)
    assert 100 < engine.report().mismatches < engine.report().injected


def test_a_kernel_that_cannot_repeat_itself_blames_no_device(make_engine):
    clock = mtc.kernel(
        "__global__ void tick(int call, long long* y) { *y = clock64(); }", block=1, out={"y": ()}
    )
    with make_engine(2) as engine:
        errors = clock.map(range(20)).exceptions()
        assert clock.options(verify=False)(0).result() > 0
    assert len(errors) == 20
    assert "verify=False" in str(errors[0])
    assert engine.report().quarantined == []


def test_spot_checks_thin_out_and_return_at_a_mismatch(make_engine):
    for faults, low, high in [(None, 1.0, 1.3), (mtc.Faults(0.05), 2.0, 2.5)]:
        calls = 20_000 if faults else 400_000
        with make_engine(verify="sample", faults=faults) as engine:
            assert_array_equal(square_kernel().map(range(calls)).result()[:20_000], SQUARES)
        assert low < engine.report().executions / calls < high


def test_printf_appears_once_per_call(make_engine, capsys):
    say = mtc.kernel(
        '__global__ void say(int x, int* y) { printf("call %d\\n", x); *y = x; }',
        block=1,
        out={"y": ()},
    )
    with make_engine(faults=mtc.Faults(0.2)):
        say.map(range(50)).result()
    assert sorted(capsys.readouterr().out.splitlines()) == sorted(f"call {x}" for x in range(50))


def test_calls_that_share_device_state_run_in_the_order_in_which_they_were_made(engine):
    source = "__device__ int turns; __global__ void turn(int a, int b, int* y) { *y = turns++; }"
    turn = mtc.kernel(source, block=1, out={"y": ()})
    futures = []
    for step in range(300):
        futures += [*turn.map(range(2), step % 2), turn(1, 2), turn.options(retries=1)(1, 2)]
        with mtc.stage("other"):
            futures.append(turn(1, 2))
    assert mtc.gather(futures).result().tolist() == list(range(1500))


def test_device_state_is_updated_once_when_later_calls_of_a_bundle_lack_memory(engine):
    source = """__device__ int calls;
    __global__ void grow(int n, char* work, int* y, int* next) { *y = ++calls; *next = 2e7; }"""
    grow = mtc.kernel(source, block=1, out={"y": (), "next": ()}, scratch={"work": lambda n: n})
    mtc.gather([grow(1)["y"] for _ in range(2000)]).result()  # So that bundles are large.
    assert grow.map(grow.map([1] * 60)["next"])["y"].result().max() == 2120


def test_device_state_is_updated_once_per_call_even_for_equal_calls(make_engine):
    count = mtc.kernel(
        "__device__ int calls; __global__ void count(int* y) { *y = atomicAdd(&calls, 1); }",
        block=1,
        out={"y": ()},
    )
    with make_engine(2):
        assert mtc.gather([count() for _ in range(300)]).result().tolist() == list(range(300))
