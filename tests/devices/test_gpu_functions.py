"""`@mtc.task(gpu=True)`, which must also run where there is no GPU."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mtc
from tests import cupy_stand_in
from tests.kernels import bytes_downloaded, mix_kernel, mixed, words

MORE_BACK_ENDS = ["stand-in"]
CUDA = pytest.param("cuda", marks=pytest.mark.gpu)
on_gpu = pytest.mark.parametrize("back_end", [CUDA], indirect=True)
on_gpu_or_stand_in = pytest.mark.parametrize("back_end", [CUDA, "stand-in"], indirect=True)


@mtc.task(gpu=True)
def affine(x, scale=2):
    xp = mtc.array_module()
    assert isinstance(x, xp.ndarray)
    return xp.asarray(x * scale + 1, x.dtype)


def test_arrays_arrive_on_the_device_and_come_back_as_numpy(engine, back_end):
    assert mtc.task(lambda: mtc.array_module().__name__, gpu=True)().result() == (
        "cupy" if back_end in ("cuda", "stand-in") else "numpy"
    )
    x = np.arange(600.0).reshape(200, 3)
    results = affine.map(x, range(200)).result()
    assert type(results) is list
    assert type(results[0]) is np.ndarray
    assert_array_equal(results, x * np.arange(200)[:, None] + 1)


def test_results_may_be_nested_and_may_feed_other_calls(engine):
    @mtc.task(gpu=True)
    def split(x):
        return {"sum": x.sum(), "parts": (x[::2], x[1::2]), "name": "halves"}

    parts = split(affine(np.arange(4)))
    assert parts.result()["sum"] == 16
    joined = mtc.task(lambda found: found["parts"][0] + found["parts"][1], gpu=True)(parts)
    assert joined.result().tolist() == [4, 12]


def test_changes_to_arguments_and_workspaces_reach_no_other_call(engine):
    @mtc.task(gpu=True)
    def spoil(x, by, workspace):
        x += by
        workspace[:] = x
        return workspace

    workspace = mtc.per_worker(lambda: mtc.array_module().zeros(3))
    for shared in (np.zeros(3), affine(np.zeros(3))):
        first = np.asarray(shared.result() if isinstance(shared, mtc.Future) else shared)[0]
        results = spoil.partial(x=shared, workspace=workspace).map(range(300)).result()
        assert [row[0] for row in results] == [first + by for by in range(300)]


@pytest.mark.parametrize("verify", [False, True])
def test_kernels_and_functions_alternate_under_faults(make_engine, back_end, verify):
    x = expected = words(5000)
    function = affine.options(verify=verify)
    with make_engine(faults=mtc.Faults(0.03)):
        for salt in range(60):
            x = function(mix_kernel()(x, x, salt, 5000))
            expected = mixed(expected, expected, salt) * np.uint32(2) + np.uint32(1)
        assert_array_equal(x.result(), expected)


@on_gpu_or_stand_in
def test_arrays_pass_between_kernels_and_functions_on_the_device(make_engine):
    x = words(2000)
    with make_engine() as engine:
        affine(mix_kernel()(x, x, 0, len(x))).result()
        y = x
        for salt in range(200):
            y = affine(mix_kernel()(y, y, salt, len(x)))
        y.result()
    assert bytes_downloaded(engine) < 400 * x.nbytes / 5


def test_a_captured_function_gives_the_same_for_new_shapes_and_values(engine):
    captured = mtc.task(lambda x, scale: (x * scale + 1) ** 2, gpu=True, capture=True)
    rows = [np.arange(3.0 + i % 2) + i for i in range(100)]
    scales = [i % 3 for i in range(100)]
    results = captured.map(captured.map(rows, scales), 1).result()
    for result, x, scale in zip(results, rows, scales, strict=True):
        assert_allclose(result, ((x * scale + 1) ** 2 + 1) ** 2)


def test_a_captured_function_is_replayed_over_whole_columns(engine):
    def blend(x, weights, y, shift):
        return x * weights + y + shift

    x, y = np.random.default_rng(0).random((2, 3000, 5))
    weights = np.arange(5.0)
    blended = mtc.task(blend, gpu=True, capture=True).partial(weights=weights).map(x, y, shift=2)
    assert_allclose(affine.map(blended).result(), 2 * (x * weights + y + 2) + 1)
    assert_allclose(blended.result(), x * weights + y + 2)
    failing = mtc.task(lambda x: x.missing, gpu=True, capture=True).map(x[:100])
    assert {type(error) for error in failing.exceptions().values()} == {AttributeError}


@on_gpu
@pytest.mark.parametrize("capture", [False, True])
def test_calls_do_not_share_the_work_area_of_an_fft_plan(engine, capture):
    rows = np.random.default_rng(0).random((32, 200_003)).astype(np.complex64)
    transform = mtc.task(lambda x: mtc.array_module().fft.fft(x), gpu=True, capture=capture)
    assert_allclose(transform.map(rows).result(), np.fft.fft(rows), atol=0.5)


@on_gpu
@pytest.mark.parametrize("shape", [(1001,), (35, 35)])
def test_rows_of_an_odd_size_suit_cufft(engine, shape):
    rows = np.random.default_rng(0).random((6, *shape), np.float32)
    transform = mtc.task(lambda x: mtc.array_module().fft.rfftn(x), gpu=True)
    assert_allclose(transform.map(rows).result(), list(map(np.fft.rfftn, rows)), atol=0.01)


@on_gpu_or_stand_in
@pytest.mark.parametrize("dtype", [bool, np.float32, np.complex128])
@pytest.mark.parametrize("shape", [(0,), (1,), (3, 5), (32,)])
def test_every_array_arrives_aligned(engine, shape, dtype):
    @mtc.task(gpu=True)
    def inspect(own, shared):
        return own, shared, [x.data.ptr % 16 for x in (own, shared) if x.size]

    rows = np.random.default_rng(0).integers(0, 3, (40, *shape)).astype(dtype)
    own, shared, offsets = zip(*inspect.partial(shared=rows[0]).map(rows).result(), strict=True)
    assert_array_equal(own, rows, strict=True)
    assert_array_equal(shared, rows[[0] * 40], strict=True)
    assert not np.any(offsets)


@pytest.mark.parametrize("back_end", ["stand-in"], indirect=True)
def test_a_recording_waits_for_work_on_other_streams(engine):
    def load_weights():
        weights = mtc.array_module().zeros(3)
        cupy_stand_in.on_other_streams.append(lambda: weights.host.fill(2))
        return weights

    weigh = mtc.task(lambda x, weights: x * weights, gpu=True, capture=True)
    assert weigh(np.ones(3), mtc.per_worker(load_weights)).result().tolist() == [2, 2, 2]


@on_gpu
def test_what_cannot_be_replayed_is_refused(engine):
    import cupy

    draws = mtc.task(lambda x: x + cupy.random.rand(8), gpu=True, capture=True)
    reads = mtc.task(lambda x: x * float(x.sum()), gpu=True, capture=True)
    for task in (draws, reads):
        assert "capture=True" in str(task(np.ones(8)).exception())
    assert affine(np.ones(1)).result() == 3


@on_gpu
def test_pytorch_on_a_stream_of_its_own(engine):
    pytest.importorskip("torch")

    @mtc.task(gpu=True)
    def slow_double(x):
        import torch

        with torch.cuda.stream(torch.cuda.Stream()):
            tensor = torch.as_tensor(x, device="cuda")
            torch.cuda._sleep(20_000_000)
            return tensor * 2

    x = np.ones(1_000_000, np.float32)
    for _ in range(5):
        x = affine(slow_double(x), 1)
    assert (x.result() == 63).all()


@on_gpu_or_stand_in
@pytest.mark.parametrize(("keeper", "needer"), [("kernel", "function"), ("function", "kernel")])
def test_arrays_kept_for_later_give_way_when_memory_runs_out(make_engine, keeper, needer):
    size = 1 << 25

    @mtc.task(gpu=True)
    def leave_free(nbytes):
        pool = mtc.array_module().get_default_memory_pool()
        pool.free_all_blocks()
        pool.set_limit(size=pool.total_bytes() + nbytes)

    source = "__global__ void first(const char* x, char* y, char* work) { *y = *x; }"
    kernel = functools.partial(mtc.kernel, source, block=1, out={"y": ()}, verify=False)
    large = np.ones(size, np.int8)
    keep = {
        "kernel": kernel(scratch={"work": 1}).partial(x=large),
        "function": lambda: mtc.task(lambda n, x: len(x), gpu=True).partial(x=large).map([0, 1]),
    }
    need = {
        "kernel": kernel(scratch={"work": size}).partial(x=[1]),
        "function": mtc.task(lambda: (mtc.array_module().cuda.alloc(size), 1)[1], gpu=True),
    }
    with make_engine():
        keep[keeper]().result()
        leave_free(size // 2).result()
        assert need[needer]().result() == 1


@on_gpu_or_stand_in
def test_a_map_is_shared_among_unlike_devices(make_engine):
    with make_engine() as engine:
        results = affine.options(on="any").map(np.arange(20_000).reshape(-1, 1)).result()
        squares = (
            mix_kernel(on="any").partial(n=1, b=[0], salt=0).map(np.arange(9000).reshape(-1, 1))
        )
        assert_array_equal(squares.result()[:, 0], np.arange(9000, dtype=np.uint32) * 1664525 + 1)
    assert_array_equal(np.ravel(results), 2 * np.arange(20_000) + 1)
    assert set(engine.report().devices) == {"cuda:0", "cpu:0", "cpu:1"}
