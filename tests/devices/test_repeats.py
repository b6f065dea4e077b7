"""Work that comes again and again reuses plans and launches, and must still be its own."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mtc
from mtc.devices.backend import Launch
from tests.kernels import mix_kernel, mixed, words

PEEK = "__global__ void peek(const unsigned* x, int at, int to, unsigned* y) { y[to] = x[at]; }"


def test_calls_one_at_a_time_get_their_own_values_and_shapes(engine):
    mix = mix_kernel()
    for salt, n in enumerate([40] * 6 + [70, 40, 70, 70, 40, 70, 41]):
        a, b = words(n, salt), words(n, salt + 100)
        b = a if salt in (4, 10) else b
        assert_array_equal(mix(a, b, salt, n).result(), mixed(a, b, salt))


def test_graphs_that_differ_only_in_their_edges_are_not_confused(engine):
    mix, start = mix_kernel(), words(8)
    for turn in range(8):
        values, futures = [start], [start]
        for salt in range(4):
            left, right = (-1, salt // 2) if turn % 2 else (salt // 2, -1)
            futures.append(mix(futures[left], futures[right], salt + turn, 8))
            values.append(mixed(values[left], values[right], salt + turn))
        assert_array_equal(futures[-1].result(), values[-1])


def test_a_large_array_that_changes_between_calls_is_read_anew(engine):
    peek, table = mtc.kernel(PEEK, block=1, out={"y": 1}), words(200_000)
    for at in range(16):
        table[at] += at % 5 == 4
        assert peek(table, at, 0).result()[0] == table[at]


def test_an_overrun_is_caught_after_many_good_calls(engine):
    peek, table = mtc.kernel(PEEK, block=1, out={"y": 1}), words(16)
    for at in range(16):
        if (future := peek(table, at, int(at == 9))).exception():
            assert (at, type(future.exception())) == (9, mtc.DeviceFault)
        else:
            assert future.result()[0] == table[at]
    assert engine.report().failed >= 1


@pytest.mark.parametrize("blocks", [(32, 16), (8, 32, 16), (32,) * 6 + (16,)])
def test_kernels_that_alternate_along_one_chain(engine, blocks):
    future = value = words(40)
    for salt in range(3000):
        block = blocks[salt % len(blocks)]
        future = mix_kernel(block)(future, future, salt, 40)
        value = mixed(value, value, salt, block)
    assert_array_equal(future.result(), value)


@pytest.mark.gpu
def test_replayed_launches_keep_to_their_half_of_the_gpu():
    import cupy

    from mtc.devices.gpu import Gpu

    source = """extern "C" __global__ void place(int* y, long long, long long count, int*, int*) {
      if (!count) y = *(int**)y;
      asm("mov.u32 %0, %%smid;" : "=r"(y[blockIdx.x]));
    }"""
    place, gpu = cupy.RawKernel(source, "place").kernel, Gpu(0, 1, False)
    places = cupy.full((2, 300, 256), -1, np.int32)
    cupy.cuda.runtime.deviceSynchronize()
    for half, rows in enumerate(places):
        for row in rows:
            launch = Launch(0, 1, len(row), (1024, 1, 1), 0, False)
            gpu.streams(half)[0].queue.add(place.ptr, row.data.ptr, launch, 0)
        gpu.streams(half)[0].mark().event.synchronize()
    one, other = (set(np.unique(half).tolist()) for half in places.get())
    assert min(one | other) >= 0
    assert one.isdisjoint(other)


def test_large_arrays_that_pass_once_or_come_again(engine):
    peek = mtc.kernel(PEEK, block=1, out={"y": 1})
    tables = [words(140_000, seed) for seed in range(12)]
    peeks = [peek.partial(x=table, to=0) for table in tables]
    peek.map([tables[0][:9]] * 500, 0, 0).result()  # So that bundles are large.
    for at in range(3):
        results = mtc.gather([each(at) for each in peeks]).result()
        assert_array_equal(results.ravel(), [table[at] for table in tables])
