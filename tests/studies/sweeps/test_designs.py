import numpy as np
import pytest

import mtc
from mtc.studies.sweeps.designs import row_seeds
from mtc.studies.sweeps.specs import parse_axis


def test_grid_varies_the_last_axis_fastest_and_keeps_each_type():
    table = mtc.grid(n=range(1, 3), rate=np.float32([0.5, 2]), mode="fast", depth=[None])
    assert table.to_dict("list") == {
        "n": [1, 1, 2, 2],
        "rate": [0.5, 2, 0.5, 2],
        "mode": ["fast"] * 4,
        "depth": [None] * 4,
    }
    assert (table.n.dtype, table.rate.dtype) == (np.int64, np.float32)


def test_grid_takes_arrays_and_tuples_as_values():
    table = mtc.grid(x=np.eye(2), shape=[(1, 2), (3, 4)])
    assert table.x[2].tolist() == [0, 1]
    assert table["shape"].tolist() == [(1, 2), (3, 4)] * 2


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({}, "needs an axis"),
        ({"a": []}, "'a' has no values"),
        ({"a": {1, 2}}, "no order"),
        ({"a": range(10**5), "b": range(10**5)}, "10,000,000,000 rows"),
    ],
)
def test_bad_grids_are_refused(axes, message):
    with pytest.raises(mtc.TableError, match=message):
        mtc.grid(**axes)


@pytest.mark.parametrize("method", ["sobol", "halton", "lhs", "random"])
def test_samples_fill_their_ranges_and_repeat(method):
    ranges = {"x": (-1, 3), "rate": (1e-4, 1, "log"), "n": (1, 4, "int")}
    table = mtc.sample(1000, method, **ranges)
    assert table.equals(mtc.sample(1000, method, **ranges))
    assert not table.equals(mtc.sample(1000, method, seed=1, **ranges))
    assert table.x.between(-1, 3).all() and table.x.mean() == pytest.approx(1, abs=0.1)
    assert np.log10(table.rate).median() == pytest.approx(-2, abs=0.2)
    assert table.n.value_counts().to_dict() == pytest.approx(
        dict.fromkeys([1, 2, 3, 4], 250), abs=40
    )


@pytest.mark.parametrize("method", ["sobol", "latin"])
def test_designed_samples_put_one_point_in_each_stratum(method):
    assert sorted(mtc.sample(n=64, method=method, x=(0, 64)).x.astype(int)) == list(range(64))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": (1, 1)}, "low < high"),
        ({"x": (0, 1, "log")}, "above 0"),
        ({"x": (0, 1.5, "int")}, "whole"),
        ({"x": [1, 2, 5]}, "must be .low, high."),
        ({"x": (0, 1), "method": "best"}, "sobol, halton, lhs, random"),
    ],
)
def test_bad_samples_are_refused(arguments, message):
    with pytest.raises(mtc.TableError, match=message):
        mtc.sample(8, **arguments)


def test_seeds_are_distinct_and_independent_of_the_tables_length():
    seeds = row_seeds(1_000_000, 5)
    assert len(np.unique(seeds)) == len(seeds)
    assert seeds.min() >= 0 and seeds.max() < 2**31
    assert (row_seeds(10, 5) == seeds[:10]).all()
    assert not set(row_seeds(100, 6)) & set(seeds[:100])


@pytest.mark.parametrize(
    ("spec", "values"),
    [
        ("x=1, 2,5", ["1", "2", "5"]),
        ('x=a,"b,c"', ["a", "b,c"]),
        ("x=0:1:3", [0.0, 0.5, 1.0]),
        ("x=-2:2:3", [-2, 0, 2]),
        ("x=1:1000:4:log", [1, 10, 100, 1000]),
        ("x=1e-3:1e-1:3:log", [0.001, 0.01, 0.1]),
    ],
)
def test_an_axis_from_the_command_line(spec, values):
    assert repr(parse_axis(spec).frame.x.tolist()) == repr(values)


@pytest.mark.parametrize("spec", ["x", "x=", "x=0:1", "x=0:1:0.1", "x=0:1:3:log", "x=1:2:1e12"])
def test_a_bad_axis_is_refused(spec):
    with pytest.raises(mtc.TableError):
        parse_axis(spec)
