import numpy as np
from numpy.testing import assert_array_equal

import mtc

VALUES = [
    np.arange(6.0).reshape(2, 3),
    np.arange(6.0).reshape(2, 3).T,
    np.arange(9, dtype=np.int16)[::2],
    np.zeros((0, 4), np.float32),
    np.array(2.5),
    np.array([True, False]),
    np.arange(3, dtype=">f4"),
    np.array(["a", "bc"]),
    np.ma.masked_array([1, 2], [0, 1]),
    np.float32(3),
    None,
]


def described(value):
    flags = getattr(value, "flags", None)
    return type(value), repr(value), flags and (flags.fnc, flags.writeable)


def test_results_come_back_just_as_they_were_returned():
    make, same = mtc.task(lambda at: VALUES[at]), mtc.task(lambda value: value)
    with mtc.Engine(gpus=0, cpus=1):
        made = make.map(list(range(len(VALUES))) * 20)
        for results in (made.result(), same.map(made).result(), [x.result() for x in made]):
            assert list(map(described, results)) == list(map(described, VALUES)) * 20


def test_a_consumer_that_changes_an_array_changes_only_its_own():
    def spoil(x):
        x += 1
        return x

    with mtc.Engine(gpus=0, cpus=1):
        first = mtc.task(np.zeros)(3)
        assert_array_equal(mtc.task(spoil).map([first] * 50).result(), np.ones((50, 3)))
        assert_array_equal(first.result(), np.zeros(3))


def test_an_array_that_is_no_whole_number_of_vectors_is_refused():
    total = mtc.kernel(
        "__global__ void f(const float4* x, float* y) { *y = x->w; }", block=1, out={"y": ()}
    )
    ones = mtc.task(lambda n: np.ones(n, np.float32))
    with mtc.Engine(gpus=0, cpus=1):
        errors = total.map(ones.map([4, 3, 8])).exceptions()
    assert {row: type(error) for row, error in errors.items()} == {1: ValueError}
