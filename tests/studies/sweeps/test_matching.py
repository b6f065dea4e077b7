import enum
import typing
from pathlib import Path

import numpy as np
import numpy.typing
import pandas as pd
import pytest

import mtc
from mtc.studies.sweeps.matching import match, match_crossed
from mtc.studies.sweeps.specs import parse_axis


@pytest.fixture(scope="module")
def scale():
    source = """__global__ void scale(const float* x, float rate, short n, bool on, float* y) {
      *y = on ? rate * x[n] : 0;
    }"""
    return mtc.kernel(source, block=1, out={"y": ()})


@mtc.task
def cool(t: float, T: float, seed: int = 0, damping=1.0): ...


def test_an_exact_name_wins_over_letter_case():
    assert match(cool, {"T": [300], "t": [1]}).arguments() == {"t": [1], "T": [300]}
    with pytest.raises(mtc.TableError, match="needs the column 'T'"):
        match(cool, {"t": [1]})


def test_a_kernels_cells_take_its_types(scale, tmp_path):
    (tmp_path / "t.csv").write_text('x,rate,n,on\n"[1, 2]",2,1.0,yes\n[3],4,0,FALSE\n')
    arguments = match(scale, tmp_path / "t.csv").arguments()
    assert {name: list(values) for name, values in arguments.items()} == {
        "x": [[1, 2], [3]],
        "rate": [2, 4],
        "n": [1, 0],
        "on": [True, False],
    }


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("rate", np.nan, "is empty or NaN"),
        ("rate", None, "is empty or NaN"),
        ("rate", "fast", "'fast' is not a number"),
        ("rate", 1e39, "too large for float32"),
        ("n", 0.5, "0.5 is not a whole number"),
        ("n", 40_000, "outside int16's range"),
        ("on", 2, "2 is not true, false"),
        ("x", "data.npy", "not an array of numbers"),
    ],
)
def test_a_bad_cell_of_a_frame_is_named_by_its_label(scale, column, cell, message):
    good = {"x": [1.0], "rate": 1.0, "n": 0, "on": True}
    table = pd.DataFrame([good, good | {column: cell}], index=["a", "b"])
    with pytest.raises(mtc.TableError, match=f"row 'b', column '{column}': .*{message}"):
        match(scale, table)


def test_missing_columns_come_with_remedies(scale):
    with pytest.raises(mtc.TableError, match=r"columns 'x', 'rate'.*partial\(x=.*Is 'rates' meant"):
        match(scale, {"rates": [1], "n": [0], "on": [1]})


def test_a_misspelt_optional_parameter_warns():
    with pytest.warns(UserWarning, match="'dampening' is not passed"):
        match(cool, {"t": [1], "T": [2], "dampening": [3]})


def test_a_function_with_keywords_gets_every_column():
    anything = mtc.task(lambda **columns: None)
    table = mtc.grid(a=[1], b=[None, "x"])
    assert match(anything, table).arguments() == {"a": [1, 1], "b": [None, "x"]}


def test_tables_and_axes_are_crossed():
    matched = match_crossed(cool, [{"t": [1, 2], "id": ["a", "b"]}, parse_axis("T=5,6")], seed=1)
    assert matched.frame[["t", "id", "T"]].to_numpy().tolist() == [
        [1, "a", 5],
        [1, "a", 6],
        [2, "b", 5],
        [2, "b", 6],
    ]
    assert matched.arguments()["seed"] == matched.frame.seed.tolist()


def test_nothing_may_be_given_twice():
    with pytest.raises(mtc.TableError, match="both the table and --grid t=3 give 't'"):
        match_crossed(cool, [{"t": [1], "T": [2]}, parse_axis("t=3")])
    with pytest.raises(mtc.TableError, match="its own 'seed' column"):
        match(cool, {"t": [1], "T": [2], "Seed": [3]}, seed=0)


@pytest.mark.parametrize(
    ("annotation", "cells", "expected"),
    [
        (bool | None, ["no", "yes", ""], [False, True, None]),
        ("typing.Optional[str]", ["1.10", "", "2"], ["1.10", None, "2"]),
        ("Union[int, None]", ["9007199254740993", "", ""], [2**53 + 1, None, None]),
        (float | None, ["", "", ""], [None, None, None]),
        (typing.Annotated[float, "m, s"], ["1", "2", "3"], [1.0, 2.0, 3.0]),
        (int | str, ["a", "b", "c"], ["a", "b", "c"]),
        (list[str], ['["a"]', "[]", "[]"], [["a"], [], []]),
        (tuple[int, ...] | None, ["[1, 2]", "", "[]"], [(1, 2), None, ()]),
        (np.typing.NDArray[np.float64], ["[1.5]"] * 3, [np.array([1.5])] * 3),
        (Path, ["a.txt", "007", "b"], [Path("a.txt"), Path("007"), Path("b")]),
        (complex, ["1+2j", "3", "1 - 1j"], [1 + 2j, 3 + 0j, 1 - 1j]),
        (None, ["[1, 2]", "[3]", "[]"], [[1, 2], [3], []]),
        (None, ["[m]", "[s]", "[1]"], ["[m]", "[s]", "[1]"]),
    ],
)
def test_a_functions_cells_take_its_annotations(tmp_path, annotation, cells, expected):
    def function(value): ...

    function.__annotations__ = {"value": annotation} if annotation else {}
    pd.DataFrame({"value": cells, "case": range(3)}).to_csv(tmp_path / "t.csv", index=False)
    assert repr(match(mtc.task(function), tmp_path / "t.csv").arguments()["value"]) == repr(
        expected
    )


def test_a_cell_that_does_not_fit_its_annotation_is_named(tmp_path):
    @mtc.task
    def mix(weights: list[float] | None): ...

    (tmp_path / "t.csv").write_text("case,weights\na,\nb,[1]\nc,1 2\n")
    with pytest.raises(mtc.TableError, match=r"row 4, column 'weights': '1 2' .* write a list"):
        match(mix, tmp_path / "t.csv")


def test_a_named_index_is_passed_like_a_column():
    table = pd.DataFrame({"t": [1, 2], "T": [3, 4], "damping": [5, 6]}).set_index(["T", "damping"])
    assert match(cool, table).arguments() == {"t": [1, 2], "T": [3, 4], "damping": [5, 6]}


@pytest.mark.parametrize("table", [[{"depth": None}, {"depth": 3}], {"depth": [None, 3]}])
def test_none_in_a_list_is_a_value(table):
    assert repr(match(mtc.task(lambda depth: 0), table).arguments()) == "{'depth': [None, 3]}"


def test_text_given_in_python_stays_as_it_is():
    class Mode(str, enum.Enum):  # noqa: UP042
        FAST = "fast"

    @mtc.task
    def run(mode: str | None): ...

    given = [Mode.FAST, "", None]
    assert repr(match(run, {"mode": given}).arguments()["mode"]) == repr(given)


def test_parquets_lists_take_a_functions_annotations(tmp_path):
    @mtc.task
    def run(sizes: list, weights: np.ndarray): ...

    pd.DataFrame({"sizes": [[1, 2]], "weights": [[[1, 2], [3, 4]]]}).to_parquet(tmp_path / "t.pq")
    (sizes,), (weights,) = match(run, tmp_path / "t.pq").arguments().values()
    assert (type(sizes), sizes, weights.shape) == (list, [1, 2], (2, 2))


def test_an_optional_column_keeps_its_type_through_a_long_file(tmp_path, monkeypatch):
    @mtc.task
    def run(code: int | str | None): ...

    monkeypatch.setattr("mtc.studies.sweeps.reading.CHUNK_CELLS", 12)
    codes = ["", "", "", "", "007", "12", "12", "12", "12"]
    pd.DataFrame({"case": 1, "code": codes}).to_csv(tmp_path / "t.csv", index=False)
    assert match(run, tmp_path / "t.csv").arguments()["code"] == [code or None for code in codes]
