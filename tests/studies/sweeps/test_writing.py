import csv
import json
import re
import types

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.sparse

import mtc
from mtc.studies.sweeps import writing
from mtc.studies.sweeps.writing import write_table

TEXTS = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", " =1", "a\r=1", "a;=1", "-0,5", "007"]


def test_csv_keeps_text_from_being_a_formula(tmp_path):
    write_table(pd.DataFrame({"=name": TEXTS, "x": -1.5}), tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "x"]
    assert [row[0] for row in rows] == [f"'{text}" for text in TEXTS[:5]] + TEXTS[5:]
    assert {row[1] for row in rows} == {"-1.5"}


def test_a_workbook_holds_text_as_text_and_long_integers_exactly(tmp_path):
    table = pd.DataFrame({"=name": ["=1+1", "#N/A", "a\0"], "n": [1, 2**60 + 1, 3], "x": np.inf})
    write_table(table, tmp_path / "out.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert {cell.data_type for cell in sheet["A"]} == {"s"}
    assert list(sheet.values)[1:] == [
        ("=1+1", 1, "inf"),
        ("#N/A", str(2**60 + 1), "inf"),
        ("a\\x00", 3, "inf"),
    ]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".json", ".parquet"])
def test_arrays_are_written_whole(tmp_path, suffix):
    array = np.arange(2000.0).reshape(2, -1)
    path = tmp_path / f"out{suffix}"
    write_table(pd.DataFrame({"n": [1, 2], "y": [array, None], "mixed": [1, "a"]}), path)
    if suffix == ".parquet":
        cell = np.stack(pd.read_parquet(path).y[0])
    elif suffix == ".json":
        cell = json.loads(path.read_text())[0]["y"]
    else:
        separator = "\t" if suffix == ".tsv" else ","
        table = pd.read_excel(path) if suffix == ".xlsx" else pd.read_csv(path, sep=separator)
        cell = json.loads(table.y[0])
    np.testing.assert_array_equal(cell, array)


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    def run_out_of_space(frame, path):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setitem(writing.WRITERS, ".csv", run_out_of_space)
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(mtc.TableError, match="No space left"):
        write_table(pd.DataFrame({"x": [1]}), tmp_path / "out.csv")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out.csv", "old")]


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        ({np.int64(1): np.float32(0.5)}, '{"1": 0.5}'),
        (pd.DataFrame({"a": range(100)}), json.dumps({"a": list(range(100))})),
        ("caf\udce9", "caf\\udce9"),
    ],
    ids=["NumPy keys", "table", "undecodable name"],
)
def test_any_result_can_be_written_in_full(cell, text):
    column = pd.Series([None, cell], dtype=object)
    assert writing.to_arrow(column.to_frame("y"))["y"].to_pylist() == [None, text]


def test_masks_and_arrays_of_several_types_survive_in_parquet():
    frame = pd.DataFrame(
        {
            "masked": [np.ma.masked_equal([1, -999], -999), np.ma.array([2])],
            "mixed": [np.float32([0.5]), np.float64([0.1])],
        }
    )
    assert writing.to_arrow(frame).to_pydict() == {
        "masked": [[1, None], [2]],
        "mixed": [[0.5], [0.1]],
    }


def test_no_table_or_array_is_abridged_in_text():
    series = pd.DataFrame({"T": [1, 2]}, pd.Index([0.5, 0.7], name="time"))
    assert json.loads(writing.as_text(series)) == {"time": [0.5, 0.7], "T": [1, 2]}
    assert json.loads(writing.as_text(series.reset_index(drop=True))) == {"T": [1, 2]}
    assert json.loads(writing.as_text(scipy.sparse.eye(300).tocsr()))["col"] == list(range(300))
    assert json.loads(writing.as_text(pd.Index(range(2000)))) == list(range(2000))
    holder = writing.as_text(types.SimpleNamespace(values=np.arange(2000) / 3))
    assert list(map(float, re.findall(r"[\d.]+e[-+]\d+", holder))) == list(np.arange(2000) / 3)


def test_classes_and_arrays_of_clashing_types_become_text():
    dates = np.array(["2020-01-01"], "M8[ns]")
    frame = pd.DataFrame({"kind": [np.float32, scipy.sparse.csr_matrix], "x": [dates, np.ones(1)]})
    written = writing.to_arrow(frame).to_pydict()
    assert (written["kind"][0], written["x"][1]) == ("<class 'numpy.float32'>", "[1.0]")
