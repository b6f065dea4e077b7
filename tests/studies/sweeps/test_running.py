import random

import numpy as np
import pandas as pd
import pytest

import mtc

pytestmark = pytest.mark.usefixtures("cpu_engine")


@pytest.fixture(scope="module")
def powers():
    source = """__global__ void powers(double x, int n, double* all, long long* count) {
      for (int i = 0; i < n; i++) all[i] = i ? all[i - 1] * x : 1;
      *count = (1ll << 60) + n;
    }"""
    return mtc.kernel(source, block=1, out={"all": lambda n: n, "count": 1})


@pytest.mark.parametrize("lengths", [[3, 3], [3, 2]])
def test_a_kernels_outputs_join_the_table_which_is_left_alone(powers, lengths):
    table = pd.DataFrame({"id": ["007", "b"], "X": [2, 3], "n": lengths}, index=[5, 5])
    before = table.copy()
    results = mtc.sweep(powers, table)
    assert list(results) == ["id", "X", "n", "all", "count", "error"]
    assert results[list(table)].equals(before) and table.equals(before)
    assert [list(row) for row in results["all"]] == [[1, 2, 4], [1, 3, 9][: lengths[1]]]
    assert results["count"].tolist() == [2**60 + n for n in lengths]
    assert results.error.isna().all()


def test_a_row_with_an_impossible_shape_fails_alone(powers):
    results = mtc.sweep(powers, {"x": [2, 2], "n": [-1, 2]})
    assert "negative" in results.error[0]
    assert list(results["all"][1]) == [1, 2]


def test_a_failed_row_has_its_error_and_integers_stay_exact():
    results = mtc.sweep(mtc.task(lambda n: 2**62 // n + 1), mtc.grid(n=[1, 0, 2]))
    assert results.result.dropna().tolist() == [2**62 + 1, 2**61 + 1]
    assert results.error.notna().tolist() == [False, True, False]
    assert results.error[1].startswith("ZeroDivisionError: ")


def test_python_gets_python_numbers():
    results = mtc.sweep(mtc.task(lambda n, x: f"{type(n)} {type(x)}"), mtc.grid(n=[1], x=[0.5]))
    assert results.result[0] == "<class 'int'> <class 'float'>"


def test_dicts_give_a_column_for_each_key():
    uneven = mtc.task(lambda n: {"a": n} if n else {"b": "none"})
    results = mtc.sweep(uneven, {"n": [1, 0]})
    assert (results.a[0], results.b[1]) == (1, "none")
    assert pd.isna(results.a[1]) and pd.isna(results.b[0])


def test_no_column_hides_another():
    fit = mtc.task(lambda x: {"x": x + 1, "slope": 2, "error": 0.5})
    results = mtc.sweep(fit, {"x": [1], "slope": ["old"], "error": ["old"]})
    assert results.iloc[0].to_dict() == {
        "x": 1,
        "slope_in": "old",
        "error_in": "old",
        "x_out": 2,
        "slope": 2,
        "error_out": 0.5,
        "error": None,
    }


def test_each_row_has_a_seed_that_repeats():
    draw = mtc.task(lambda x, seed: random.Random(seed).random())
    many, few = (mtc.sweep(draw, {"x": [0] * count}, seed=3) for count in (200, 5))
    assert many.result.is_unique and many.head(5).equals(few)
    assert many.result[7] == random.Random(int(many.seed[7])).random()


def test_a_flow_and_a_gpu_function():
    double = mtc.task(lambda x: 2 * x.sum(), gpu=True)
    quadruple = mtc.flow(lambda x: double(np.array([x, x])))
    assert mtc.sweep(quadruple, {"x": [1.0, 2.0]}).result.tolist() == [4, 8]


def test_a_jit_function():
    @mtc.jit
    def both(x: float, n: int):
        return x * n, n + 1

    results = mtc.sweep(both, mtc.grid(x=[0.5], n=[2, 4]))
    assert results[["result_0", "result_1"]].to_numpy().tolist() == [[1, 3], [2, 5]]


def test_a_command(tmp_path):
    @mtc.command(out={"log": f"{tmp_path}/{{word}}.txt"}, stdout="log")
    def say(word: str, log):
        return ["echo", word]

    results = mtc.sweep(say, {"word": ["007", "b"]})
    assert [path.read_text() for path in results.log] == ["007\n", "b\n"]
    with pytest.raises(mtc.TableError, match=r"same\.txt"):
        mtc.sweep(say, {"word": ["same", "same"]})


def test_an_empty_table(powers):
    results = mtc.sweep(powers, mtc.grid(x=[1.0], n=[1]).iloc[:0])
    assert list(results) == ["x", "n", "all", "count", "error"] and results.empty
