"""Shared memory is filled again, but never while anything can still read it."""

import multiprocessing
import os
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mtc
from mtc.model import segments
from mtc.model.blobs import BLOB_BYTES, Blob
from mtc.model.copying import copy_all
from mtc.model.segments import spares
from tests.scripts import eventually


@pytest.fixture
def keeping():
    spares.keep(keeper := object())
    yield
    spares.stop_keeping(keeper)


def filled(byte, nbytes=BLOB_BYTES):
    return Blob.of(np.full(nbytes, byte, np.uint8))


def inode(blob):
    return os.stat(blob.lend()[1][1]).st_ino


def test_a_free_segment_is_filled_again_at_any_size(keeping):
    first = inode(filled(0))
    for byte, scale in enumerate([1, 1.5, 20, 19, 1, 1.1]):
        blob = filled(byte, int(scale * BLOB_BYTES))
        assert inode(blob) == first
        assert_array_equal(blob.view, np.full(int(scale * BLOB_BYTES), byte))
        del blob


def borrowed(blob):
    rebuild, arguments = blob.lend()
    return rebuild(*arguments).view


@pytest.mark.parametrize("read", [lambda blob: blob.view[5:], Blob.private, borrowed])
def test_a_view_that_outlives_its_blob_keeps_its_bytes(keeping, read):
    view = read(filled(1))
    assert len(spares) == 1
    filled(2)
    assert view.min() == view.max() == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_keeps_the_bytes_that_its_parent_drops(keeping):
    context, held = multiprocessing.get_context("fork"), [filled(1)]
    refilled = context.Event()

    def check():
        refilled.wait()
        assert held[0].view.max() == 1

    (child := context.Process(target=check)).start()
    held.clear()
    filled(2)
    refilled.set()
    child.join()
    assert child.exitcode == 0


def test_spares_go_back_to_the_system(monkeypatch):
    monkeypatch.setattr(segments, "_SPARE_SECONDS", 0.3)
    with mtc.Engine(gpus=0, cpus=1):
        filled(1)
        assert len(spares) == 1
        eventually(lambda: not spares)
        kept = filled(1)
    del kept
    assert not spares


def test_results_stay_right_while_workers_reuse_their_memory():
    add = mtc.task(lambda x, by: x + by)
    with mtc.Engine(gpus=0, cpus=2):
        kept = []
        for by in range(60):
            result = add(add(np.zeros(100_000 + 999 * by), by), by).result()
            kept += [result] * (by % 7 == 0)
            time.sleep(0.001)
    assert [(x.min(), x.max()) for x in kept] == [(2 * by, 2 * by) for by in range(0, 60, 7)]


def test_large_copies_are_whole():
    source = np.random.default_rng(0).random((1001, 1003), np.float32)
    targets = np.zeros((1001, 1003)), np.zeros((1001, 1010), np.float32)[:, :1003]
    copy_all([(target, source) for target in targets])
    for target in targets:
        assert_array_equal(target, source)


def test_a_write_beyond_an_input_never_reaches_an_earlier_result():
    fill = mtc.kernel(
        "__global__ void fill(float v, int n, float* y) { while (n--) y[n] = v; }",
        block=1,
        out={"y": lambda n: n},
    )
    stray = mtc.kernel("__global__ void stray(float* x, int at) { x[at] = 7; }", block=1)
    count = BLOB_BYTES // 2
    with mtc.Engine(gpus=0, cpus=1):
        stray(np.zeros(4, np.float32), 0).exception()
        for _ in range(4):
            fill(0, count).result()
        held = fill(1, count)
        held.result()
        stray(np.zeros(count, np.float32), count).exception()
        assert_array_equal(held.result(), np.ones(count))
