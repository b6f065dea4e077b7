"""What every back end must do alike."""

import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mtc
from tests.kernels import bytes_downloaded, mix_kernel, mixed, square_kernel, stencil, words

MORE_BACK_ENDS = ["emulating"]

COPY = """
__global__ void copy(const float* x, int n, float* y) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = x[i];
}"""
BUMP = """
__global__ void bump(int* x, int n, int by) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) x[i] = 3 * x[i] + by;
}"""


@pytest.fixture(scope="module")
def copy():
    return mtc.kernel(COPY, block=32, out={"y": lambda x: x.shape})


@pytest.fixture(scope="module")
def bump():
    return mtc.kernel(BUMP, block=64, grid=lambda n: -(-n // 64), inout=["x"])


def test_a_call_gives_a_numpy_array(engine):
    a, b = words(100), words(100, 1)
    result = mix_kernel()(a, b, 7, 100).result()
    assert (type(result), result.dtype) == (np.ndarray, np.uint32)
    assert_array_equal(result, mixed(a, b, 7))


def test_a_map_gives_a_stack(engine):
    assert_array_equal(square_kernel().map(range(50_000)).result(), np.arange(50_000) ** 2 + 1)


def test_grids_and_blocks_of_three_dimensions_may_differ_by_call(engine):
    where = mtc.kernel(
        """__global__ void where(int g, int b, int* y) {
          int block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
          int thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
          int* mine = y + 6 * (block * blockDim.x * blockDim.y * blockDim.z + thread);
          mine[0] = blockIdx.z; mine[1] = blockIdx.y; mine[2] = blockIdx.x;
          mine[3] = threadIdx.z; mine[4] = threadIdx.y; mine[5] = threadIdx.x;
        }""",
        grid=lambda g: (g, 2, 3),
        block=lambda b: (b, 3, 2),
        out={"y": lambda g, b: (3, 2, g, 2, 3, b, 6)},
    )
    pairs = [(1, 1), (4, 2), (2, 40), (4, 2), (3, 1), (1, 40)]
    results = where.map([g for g, _ in pairs], [b for _, b in pairs]).result()
    for (g, b), result in zip(pairs, results, strict=True):
        assert_array_equal(result, np.moveaxis(np.indices((3, 2, g, 2, 3, b)), 0, -1))


def test_shared_memory_barriers_and_atomics(engine):
    total = mtc.kernel(
        """__global__ void total(const int* x, int n, int threads, int* sum, int* first) {
          extern __shared__ int partial[];
          __shared__ int head;
          int i = blockIdx.x * blockDim.x + threadIdx.x;
          partial[threadIdx.x] = i < n ? x[i] : 0;
          if (threadIdx.x == 0) head = x[i];
          __syncthreads();
          for (int step = blockDim.x / 2; step; step /= 2) {
            if (threadIdx.x < step) partial[threadIdx.x] += partial[threadIdx.x + step];
            __syncthreads();
          }
          if (threadIdx.x == blockDim.x - 1) first[blockIdx.x] = head;
          if (threadIdx.x == 0) atomicAdd(sum, partial[0]);
        }""",
        block=lambda threads: threads,
        grid=lambda n, threads: -(-n // threads),
        shared_bytes=lambda threads: 4 * threads,
        out={"sum": (), "first": lambda n, threads: -(-n // threads)},
    )
    x = np.arange(3000)
    for threads, future in [(t, total(x, len(x), t)) for t in (1, 32, 256, 1024)]:
        result = future.result()
        assert result._fields == ("sum", "first")
        assert (type(result.sum), result.sum) == (np.int32, x.sum())
        assert_array_equal(result.first, x[::threads])


def test_more_dynamic_shared_memory_than_the_default_limit(engine):
    last = mtc.kernel(
        """__global__ void last(int n, int* y) {
          extern __shared__ int s[];
          for (int i = threadIdx.x; i < n; i += blockDim.x) s[i] = i;
          __syncthreads();
          if (threadIdx.x == 0) *y = s[n - 1];
        }""",
        block=64,
        shared_bytes=lambda n: 4 * n,
        out={"y": ()},
    )
    assert last.map([10, 16_000, 100]).result().tolist() == [9, 15_999, 99]


def test_threads_that_return_before_a_barrier_do_not_confuse_a_chain(engine):
    shift = mtc.kernel(
        """__global__ void shift(const int* __restrict__ x, int n, int* y) {
          __shared__ int first;
          if (threadIdx.x >= n) return;
          if (threadIdx.x == 0) first = __ldg(x);
          __syncthreads();
          y[threadIdx.x] = threadIdx.x + 1 < n ? x[threadIdx.x + 1] : first + 1;
        }""",
        block=128,
        out={"y": lambda n: n},
    )
    x = np.zeros(50, np.int32)
    for _ in range(2000):
        x = shift(x, 50)
    assert_array_equal(x.result(), np.full(50, 40))


def test_outputs_and_scratch_start_as_zeros_and_scratch_is_not_returned(engine):
    add = mtc.kernel(
        "__global__ void add(int x, int* work, int* y) { work[1] += x; y[1] += work[1]; }",
        block=1,
        out={"y": 3},
        scratch={"work": lambda y: y.size},
    )
    for _ in range(3):
        assert add.map(range(100)).result().tolist() == [[0, x, 0] for x in range(100)]


@pytest.mark.parametrize(("n", "steps"), [(1, 300), (60, 300), (1000, 100), (300_000, 6)])
def test_inout_changes_a_copy_along_a_chain(engine, bump, n, steps):
    original = np.arange(n, dtype=np.int32)
    expected, futures = [original.copy()], [original]
    for by in range(steps):
        futures.append(bump(futures[-1], n, by))
        expected.append(expected[-1] * np.int32(3) + np.int32(by))
    assert_array_equal(mtc.gather(futures[1:]).result(), expected[1:])
    assert_array_equal(original, np.arange(n))


@pytest.mark.parametrize(("width", "steps", "n"), [(1, 3000, 3), (64, 60, 70), (700, 4, 1)])
def test_stencils(engine, width, steps, n):
    mix, start = mix_kernel(), list(words((width, n)))
    row = stencil(lambda a, b, salt: mix(a, b, salt, n), start, steps)
    assert_array_equal(mtc.gather(row).result(), stencil(mixed, start, steps))


@pytest.mark.parametrize("seed", range(3))
def test_random_graphs_of_several_kernels_and_sizes(engine, seed):
    rng = random.Random(seed)
    pools = {n: [(words(n), words(n))] for n in (1, 33, 200)}
    for salt in range(1500):
        n, block = rng.choice(list(pools)), rng.choice([1, 32, 64])
        (a, a_value), (b, b_value) = (rng.choice(pools[n][-rng.choice([2, 50]) :]) for _ in "ab")
        pools[n].append((mix_kernel(block)(a, b, salt, n), mixed(a_value, b_value, salt, block)))
    for pool in pools.values():
        assert_array_equal(mtc.gather(f for f, _ in pool[1:]).result(), [v for _, v in pool[1:]])


def test_maps_feed_maps_row_by_row(engine):
    mix, a = mix_kernel().partial(n=5), words((3000, 5))
    first = mix.map(a, a[::-1], range(3000))
    second = mix.partial(salt=1).map(first, first[np.arange(3000) // 2])
    expected = [mixed(a[i], a[-1 - i], i) for i in range(3000)]
    assert_array_equal(
        second.result(), [mixed(expected[i], expected[i // 2], 1) for i in range(3000)]
    )


def test_many_small_maps_keep_their_own_arguments(engine):
    mix, shared, futures, expected = mix_kernel(), words(8), [], []
    for turn in range(60):
        rows, salts = words((3, 8 + turn % 2), turn), [turn, 2 * turn, 3]
        other = shared if turn % 3 else words(8, turn + 100)
        first = mix.partial(b=other).map(rows, salt=salts, n=8)
        futures.append(mix.map(first, first[::-1], turn % 4, 8))
        values = [mixed(row[:8], other, salt) for row, salt in zip(rows, salts, strict=True)]
        expected.append([mixed(a, b, turn % 4) for a, b in zip(values, values[::-1], strict=True)])
    assert_array_equal([each.result()[:, :8] for each in futures], expected)


def test_a_scalar_output_feeds_a_scalar_parameter(engine):
    step = mtc.kernel(
        "__global__ void step(long long x, long long* y) { *y = (5 * x + 1) % 1000003; }",
        block=1,
        out={"y": ()},
    )
    x = expected = 1
    for _ in range(1000):
        x, expected = step(x), (5 * expected + 1) % 1000003
    assert x.result() == expected


def test_a_scalar_output_may_be_converted_and_may_shape_a_launch(engine):
    ramp = mtc.kernel(
        "__global__ void ramp(int n, float by, float* y) { y[threadIdx.x] = by * threadIdx.x; }",
        block=lambda n: n,
        out={"y": lambda n: n},
    )
    sizes = square_kernel().map(range(6))
    results = ramp.map(sizes, sizes[::-1]).result()
    for n, by, result in zip([1, 2, 5, 10, 17, 26], [26, 17, 10, 5, 2, 1], results, strict=True):
        assert_array_equal(result, by * np.arange(n))


def test_shapes_that_change_along_a_chain(engine):
    grow = mtc.kernel(
        "__global__ void grow(const int* x, int n, int* y) {"
        " for (int i = 0; i < n; ++i) y[i] = x[i]; y[n] = x[n - 1] + 2; }",
        block=1,
        out={"y": lambda x: x.size + 1},
    )
    x = [0]
    for n in range(1, 200):
        x = grow(x, n)
    assert_array_equal(x.result(), 2 * np.arange(200))


def test_an_array_of_another_type_is_converted_between_kernels(engine, copy, bump):
    assert_array_equal(copy(bump(np.arange(5), 5, 1), 5).result(), 3 * np.arange(5) + 1)


def test_one_output_of_several_feeds_a_kernel(engine, copy):
    both = mtc.kernel(
        "__global__ void both(float x, float* up, float* down) { *up = x + 1; *down = x - 1; }",
        block=1,
        out={"up": 1, "down": 1},
    )
    up, down = both(5)
    assert [copy(down, 1).result(), copy(up, 1).result()] == [4, 6]
    assert copy.partial(n=1).map(both.map([1, 2])["down"]).result().tolist() == [[0], [1]]
    with pytest.raises(TypeError, match=r"several outputs; pick one with \['up'\]"):
        copy(both(1), 1)


def test_a_whole_map_feeds_one_call(engine, copy):
    assert_array_equal(copy(square_kernel().map(range(99)), 99).result(), np.arange(99) ** 2 + 1)
    assert copy([square_kernel()(x) for x in (2, 3)], 2).result().tolist() == [5, 10]
    assert copy([square_kernel()(2), 0.5], 2).result().tolist() == [5, 0.5]


def test_arguments_are_captured_at_the_call(engine, copy):
    for size in (4, 200_000):
        buffer, futures = np.empty(size, np.float32), []
        for value in range(4):
            buffer[:] = 0
            buffer[-1] = value
            futures.append(copy(buffer, size))
        assert [future.result()[-1] for future in futures] == [0, 1, 2, 3]
    table = np.ones((3, 2), np.float32)
    rows, fixed = copy.partial(n=2).map(table), copy.partial(x=table)
    table[:] = 9
    assert rows.result().sum() == fixed(6).result().sum() == 6


def test_changing_a_result_changes_nothing_else(engine, copy):
    for size in (4, 200_000):
        future = copy(np.ones(size), size)
        future.result()[:] = 7
        assert future.result().sum() == copy(future, size).result().sum() == size


AWKWARD = {
    "strided": np.arange(24.0)[::3],
    "reversed": np.arange(8, dtype=np.float32)[::-1],
    "transposed": np.arange(12, dtype=np.float32).reshape(3, 4).T,
    "big-endian": np.arange(5, dtype=">f4"),
    "broadcast": np.broadcast_to(np.float32(2), (3, 2)),
    "empty": np.empty((0, 3), np.float32),
    "0-d": np.array(3.0),
    "list": [[1, 2], [3, 4]],
    "large and transposed": np.arange(300_000, dtype=np.float32).reshape(300, -1).T,
}


@pytest.mark.parametrize("array", AWKWARD.values(), ids=AWKWARD)
def test_awkward_arrays_give_the_same_as_clean_copies(engine, copy, array):
    clean = np.array(array, np.float32)
    assert_array_equal(copy(array, clean.size).result(), clean, strict=True)
    stack = np.stack([np.asarray(array)] * 4)[::2]
    assert_array_equal(copy.partial(n=clean.size).map(stack).result(), [clean] * 2)


def test_a_grid_of_no_blocks_runs_nothing(engine, bump):
    mark = mtc.kernel(
        "__global__ void mark(int blocks, int* y) { *y = 7; }",
        block=1,
        grid=lambda blocks: blocks,
        out={"y": 1},
    )
    marks = mark.map([0, 1, 0, 2])
    assert bump.partial(n=1, by=1).map(marks).result().ravel().tolist() == [1, 22, 1, 22]
    assert mark(0).result() == [0]
    assert bump(bump([4, 5], 0, 1), 2, 0).result().tolist() == [12, 15]


def test_buffers_are_aligned_for_vectors(engine):
    aligned = mtc.kernel(
        """__global__ void aligned(const float* x, float* three, float4* four, bool* ok) {
          three[2] = x[2];
          *four = make_float4(x[0], x[1], x[2], 4);
          *ok = ((size_t)x | (size_t)three | (size_t)four) % 32 == 0;
        }""",
        block=1,
        out={"three": 3, "four": (), "ok": ()},
    )
    rows = np.arange(30.0).reshape(10, 3)
    for result in (aligned.map(rows).result(), mtc.gather(map(aligned, rows)).result()):
        assert result.ok.all()
        assert_array_equal(result.four, np.c_[rows, np.full(10, 4)])


def test_dropping_a_future_that_is_still_needed_changes_nothing(engine):
    a = words(40)
    first = mix_kernel()(a, a, 1, 40)
    second = mix_kernel()(first, first, 2, 40)
    del first
    assert_array_equal(second.result(), mixed(mixed(a, a, 1), mixed(a, a, 1), 2))


def test_arrays_of_a_different_size_in_every_call(engine, copy):
    arrays = [np.arange(n, dtype=np.float32) for n in [*range(200), 150_000, 3]]
    sizes = list(map(len, arrays))
    for result, array in zip(
        copy.map(copy.map(arrays, sizes), sizes).result(), arrays, strict=True
    ):
        assert_array_equal(result, array)


def test_a_bad_launch_fails_alone_with_its_dependents(engine, copy):
    sized = mtc.kernel(
        "__global__ void sized(int n, float* y) { *y = n; }", block=lambda n: n, out={"y": 1}
    )
    first = sized.map([1, 2000, 3, 0])
    second = copy.partial(n=1).map(first)
    errors = second.exceptions()
    assert list(errors) == [1, 3]
    assert isinstance(errors[1], mtc.DependencyFailed)
    assert "sized: block is 2000, but a GPU allows at most" in str(errors[1].__cause__)
    assert second[[0, 2]].result().tolist() == [[1], [3]]


def test_shapes_are_checked_for_futures_too(engine, copy):
    strict = mtc.kernel(COPY, block=32, out={"y": lambda n: n}, shapes={"x": lambda n: n})
    good, bad = strict(copy([1, 2], 2), 2), strict(copy([1, 2], 2), 3)
    with pytest.raises(ValueError, match=r"'x' must have shape \(3,\), not \(2,\)"):
        bad.result()
    assert good.result().tolist() == [1, 2]


def test_a_future_that_does_not_fit_a_parameter_fails_that_call(engine, copy):
    results = square_kernel().map(copy.partial(n=1).map([[2], [2.5]]))
    assert results[0].result() == 5
    with pytest.raises(ValueError, match=r"'x' \(long long\) can't hold the value 2.5"):
        results[1].result()


def test_calls_are_fused_and_intermediates_stay_on_the_device(make_engine):
    mix, a = mix_kernel(), words(1000)
    with make_engine() as engine:
        x = a
        for salt in range(5000):
            x = mix(x, x, salt, 1000)
        x.result()
    report = engine.report()
    assert (report.tasks, report.executions, report.mismatches) == (5000, 10_000, 0)
    assert report.launches < 200
    assert bytes_downloaded(engine) < 5000 * a.nbytes / 20
