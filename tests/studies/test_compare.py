import copy
import dataclasses
import json
import random

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import mtc
from mtc.studies.differences import Tolerance, gaps

SMOOTH = """
__global__ void NAME(const float* x, float weight, int n, float* y) {
  int i = threadIdx.x;
  if (i < n) y[i] = x[i] + weight * x[NEXT];
}"""


def smoother(name, following):
    flags = [f"-DNAME={name}", f"-DNEXT={following}"]
    return mtc.kernel(SMOOTH, block=32, out={"y": lambda n: n}, flags=flags)


smooth = smoother("smooth", "(i+1)%n")
ported = smoother("ported", "(i+1)%min(n,6)")  # Right up to n = 6.


def in_numpy(x, weight, n):
    return x[:n] + weight * np.roll(x[:n], -1).astype(float)


@mtc.jit
def total(y: np.ndarray):
    return y.sum()


@mtc.task
def ramp(n):
    return np.arange(1.0, n + 1)


X = np.arange(1.0, 11)


def test_a_kernel_agrees_with_numpy_within_rounding(engine):
    table = mtc.grid(weight=np.linspace(0, 1, 30), n=[1, 7, 10])
    found = mtc.compare(smooth.partial(x=X), in_numpy, table)
    assert found and found.first is None
    assert found.stages["result"].calls == 90
    assert 0 < found.stages["result"].largest_error < 1e-6
    assert "smooth agrees with in_numpy on 90 rows" in str(found)
    assert not mtc.compare(smooth.partial(x=X), in_numpy, table, tolerance=0)


@pytest.mark.parametrize(
    "reference", [in_numpy, smooth, mtc.task(in_numpy)], ids=["function", "kernel", "task"]
)
def test_the_first_row_and_element_are_named(cpu_engine, reference, tmp_path):
    table = {"n": [4, 6, 8, 5, 7], "note": list("abcde")}
    found = mtc.compare(ported.partial(x=X, weight=0.5), reference, table)
    first = found.first
    assert not found and found.differing_rows == [2, 4]
    assert (first.row, first.call, first.element, first.count) == (2, "ported(n=8)", (5,), 3)
    assert (first.value, first.reference) == ("6.5", "9.5")
    found.save(tmp_path / "found.json")
    assert json.loads((tmp_path / "found.json").read_text())["first"]["element"] == [5]


def test_a_reference_may_take_other_columns_and_change_its_arguments(cpu_engine):
    def careless(y, extra):
        y += 1
        return y.sum() - len(y) + extra

    table = {"y": np.ones((40, 3)), "extra": [0] * 39 + [1]}
    assert mtc.compare(total, careless, table).differing_rows == [39]


def test_a_reference_that_changes_a_bound_array_spoils_no_later_row(cpu_engine):
    def in_place(x, weight, n):
        x[:n] += weight * np.roll(x[:n], -1)
        return x[:n]

    assert mtc.compare(smooth.partial(x=X, n=10), in_place, {"weight": [1, 2, 3]})


def workflow(kernel):
    def run(n):
        with mtc.stage("load"):
            x = ramp(n)
        with mtc.stage("smooth"):
            ys = kernel.partial(x=x, n=n).map(weight=[0, 0.5, 1])
        with mtc.stage("sum"):
            return total.map(ys)

    return run


def test_a_workflows_first_stage_and_call_are_named(engine):
    found = mtc.compare(workflow(ported), workflow(smooth), {"n": [3, 8]})
    first = found.first
    assert (first.row, first.stage, first.element) == (1, "smooth", (5,))
    assert first.call == "call 1 of ported(x=<future>, weight=0.5, n=8)"
    counts = {name: (stage.calls, stage.differing) for name, stage in found.stages.items()}
    assert counts == {"load": (2, 0), "smooth": (6, 2), "sum": (6, 2), "result": (2, 1)}


def test_a_workflow_agrees_with_itself_on_the_cpu(engine):
    found = mtc.compare(mtc.flow(workflow(smooth)), "cpu", {"n": [3, 8]})
    assert found and found.stages["smooth"].calls == 6
    assert mtc.compare(smooth.partial(x=X), "cpu", {"n": [9], "weight": [0.3]})
    assert mtc.current_engine() is engine


def test_returned_dicts_name_stages_for_a_numpy_reference(cpu_engine):
    def ours(n):
        y = ported(ramp(n), 0.5, n)
        return {"smoothed": y, "total": total(y)}

    def theirs(n):
        y = in_numpy(np.arange(1.0, n + 1), 0.5, n)
        return {"smoothed": y, "total": y.sum()}

    found = mtc.compare(ours, theirs, {"n": [2, 9]})
    assert (found.first.stage, found.first.call) == ("smoothed", "ours(n=9)")


def test_calls_without_a_partner_are_counted(cpu_engine):
    def looping(turns):
        def run(n):
            y = ramp(n)
            for _ in range(turns):
                y = smooth(y, 0, n)
            return y

        return run

    found = mtc.compare(looping(2), looping(5), {"n": [4]})
    assert found
    assert sum(stage.unpaired for stage in found.stages.values()) == 3


def test_a_failure_is_a_difference_and_does_not_fail_the_engine():
    @mtc.jit
    def share(n: int):
        return 12 // n

    def twice(n):
        share(n)
        return share(n)

    with mtc.Engine(gpus=0, cpus=1):
        found = mtc.compare(share, lambda n: 12 // max(n, 1), {"n": [3, 0]})
        assert mtc.compare(twice, "cpu", {"n": [3, 0]}).differing_rows == [1]
    assert found.first.value.startswith("ZeroDivisionError")


def test_bad_input_is_refused(cpu_engine):
    table = {"y": [X]}
    with pytest.raises(ValueError, match="tolerance must be"):
        mtc.compare(total, total, table, tolerance=-1)
    with pytest.raises(ValueError, match="A reference device is"):
        mtc.compare(total, "tpu", table)
    with pytest.raises(TypeError, match="a task or a function"):
        mtc.compare(total, 3, table)
    with pytest.raises(mtc.TableError, match="needs the column 'z'"):
        mtc.compare(total, lambda y, z: 0, table)


@pytest.mark.parametrize(
    ("value", "reference", "count"),
    [
        (np.array([np.nan, np.inf, 1e-9, 1]), np.array([np.nan, np.inf, 0, 1]), 0),
        (np.array([np.nan, 1]), np.array([1.0, 1]), 1),
        (np.array([1e300, 1.1]), np.array([1.0, 1]), 2),
        (np.array([-np.inf, 2]), np.array([np.inf, 1]), 2),
        (np.float32(0.1), 0.1, 0),
        (np.float64(0.1 + 1e-7), 0.1, 1),
        (2**62 + 1, 2**62, 1),
        (10**30, 10**30 + 1, 1),
        (1 + 1e-3j, 1, 1),
        (np.arange(6), np.arange(6).reshape(2, 3), 0),
        (np.arange(6).reshape(3, 2), np.arange(6).reshape(2, 3), 1),
        (np.zeros(0), [], 0),
        ((1e9, 1.0), (1e9, 1.1), 1),
        ((1, 2), (1, 2, 3), 1),
        ((1, 2), np.array([1, 2]), 0),
        ({"a": "text", "b": None}, {"b": None, "a": "text"}, 0),
        ({"a": 1}, 1, 1),
        (np.zeros(2, "i4,f4"), np.array([(0, 0), (0, 1)], "i4,f4"), 1),
    ],
)
def test_what_counts_as_a_difference(value, reference, count):
    assert sum(gap.count for gap in gaps(value, reference, Tolerance(None))) == count


@dataclasses.dataclass
class Fit:
    values: object


@pytest.mark.parametrize(
    "make",
    [
        lambda x: Fit([np.full(3, x), float("nan")]),
        lambda x: scipy.sparse.eye(3, format="csr") * x,
        lambda x: pd.DataFrame([[1.0, x]], columns=["a", "a"]),
        lambda x: pd.DataFrame({"t": [pd.NaT], "s": pd.array([None], "string"), "x": [x]}),
        lambda x: pd.Series([1.0, 2.0], index=["a", f"{x:.3f}"]),
        lambda x: np.ma.array([1.0, 2.0], mask=[False, x > 1.5]),
    ],
)
def test_ordinary_results_are_compared_part_by_part(make):
    def differs(x):
        return any(gap.count for gap in gaps(make(x), make(1.0), Tolerance(None)))

    assert not differs(1 + 1e-12) and differs(2.0)


def test_labels_on_one_side_alone_do_not_count():
    table = pd.DataFrame({"x": [1.0, 2.0]}, index=["a", "b"])
    for value, reference in [(np.array([1.0, 2.0]), table.x), ({"x": [1, 2]}, table)]:
        assert not any(gap.count for gap in gaps(value, reference, Tolerance(None)))


@dataclasses.dataclass
class Other:
    values: object


class Slotted:
    __slots__ = ("hidden",)


def test_no_part_of_an_objects_state_is_overlooked():
    def with_extra(value, x):
        value.hidden, value.shown = x, 0
        return value

    class Open(Slotted):
        pass

    for one, other in [
        (Fit(1.0), Other(1.0)),
        (with_extra(Fit(0), 1.0), with_extra(Fit(0), 9.0)),
        (with_extra(Open(), 1.0), with_extra(Open(), 9.0)),
        (random.Random(1), random.Random(2)),
        (pd.DataFrame([[1, 2], [3, 4]]), np.array([[1, 3], [2, 4]])),
    ]:
        assert any(gap.count for gap in gaps(one, other, Tolerance(None)))
        assert not any(gap.count for gap in gaps(one, copy.deepcopy(one), Tolerance(None)))
