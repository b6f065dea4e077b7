import json

import openpyxl
import pandas as pd
import pytest

import mtc
from mtc.studies.sweeps import reading
from mtc.studies.sweeps.matching import match


@mtc.task
def model(time_step: float, n: int): ...


@mtc.task
def untyped(x): ...


CLEAN = {"id": ["007", "NA"], "time_step": [0.5, 1234.25], "n": [10, 2000]}
SAVED = {
    "clean": "id,time_step,n\n007,0.5,10\nNA,1234.25,2000\n",
    "windows": "\ufeffid,time_step,n\r\n007,0.5,10\r\nNA,1234.25,2000",
    "old mac": "id,time_step,n\r007,0.5,10\rNA,1234.25,2000\r",
    "tabs": "id\ttime_step\tn\n007\t0.5\t10\nNA\t1234.25\t2000\n",
    "decimal commas": "sep=;\nid;time_step;n\n007;0,5;10\nNA;1.234,25;2.000\n",
    "spaced thousands": "id;time_step;n\n007;,5;10\nNA;1\u00a0234,25;2 000\n",
    "thousands": 'id,time_step,n\n007,0.5,10\nNA,"1,234.25","2,000"\n',
    "exponents": "id,time_step,n\n007,+5E-1,10.0\nNA,1.23425e3,2e3\n",
    "names": "id , Time Step ,N\n007,0.5,10\nNA,1234.25,2000\n",
    "spaces": 'id, time_step, n\n "007", 0.5 , 10\nNA, 1234.25, 2000\n',
    "blank rows": "\n\nid,time_step,n,\n007,0.5,10,\n,,,\n  \nNA,1234.25,2000,,,\n\n",
    "title": 'Runs; "new", fast, 3, 4\nn,2\n\nid,time_step,n\n007,0.5,10\nNA,1234.25,2000\n',
}


@pytest.fixture
def saved(tmp_path):
    def save(text, name="table.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("form", SAVED)
def test_text_as_people_save_it(saved, form):
    assert repr(match(model, saved(SAVED[form], "TABLE.CSV")).frame.to_dict("list")) == repr(CLEAN)


@pytest.mark.parametrize("orient", ["records", "list", "dict"])
def test_json_by_rows_or_columns(saved, orient):
    path = saved(json.dumps(pd.DataFrame(CLEAN).to_dict(orient)), "table.json")
    assert match(model, path).frame.to_dict("list") == CLEAN


def test_parquet_with_a_named_index(tmp_path):
    pd.DataFrame(CLEAN).set_index("id").to_parquet(tmp_path / "table.parquet")
    assert match(model, tmp_path / "table.parquet").frame.to_dict("list") == CLEAN


def test_a_workbook_with_notes_a_title_and_a_margin(tmp_path):
    rows = [["Runs"], [], [None, "id", "Time step", "N"], [None, 7, 0.5, "10"], []]
    path = workbook(
        tmp_path / "t.xlsx", notes=[list("abcde")], runs=[*rows, [None, "NA", 1234.25, 2000]]
    )
    book = openpyxl.load_workbook(path)
    book["runs"]["B4"].number_format = "000"
    book.save(path)
    assert match(model, path).frame.to_dict("list") == CLEAN


def test_two_sheets_that_fit_need_a_choice(tmp_path):
    path = workbook(tmp_path / "t.xlsx", old=[["x"], [1]], new=[["x"], [2], ["#DIV/0!"]])
    with pytest.raises(mtc.TableError, match=r"'old' and 'new'.*--sheet"):
        match(untyped, path)
    assert match(untyped, mtc.TableFile(path, sheet="old")).arguments() == {"x": [1]}
    with pytest.raises(mtc.TableError, match="sheet 'new', row 3, column 'x': '#DIV/0!'"):
        match(untyped, mtc.TableFile(path, sheet="new"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\ntime_step,n\n1,2\n\n,3\n", "row 6, column 'time_step': the cell is empty"),
        ("time_step,n\n1,2\n3\n", "row 3, column 'n': the cell is empty"),
        ("time_step,n\n1,2\nn/a,3\n", "row 3, column 'time_step': 'n/a' is not a number"),
        ("time_step,n\n1,2.5\n", "row 2, column 'n': '2.5' is not a whole number"),
        ("time_step,n\n1,1e30\n", "row 2, column 'n'.* outside int64"),
        ("time_step,n\n1e999,1\n", "row 2, column 'time_step'.* too large"),
        ("time_step,n\n0,5,2\n", "row 2 has 3 cells, but the header has 2"),
        ('time_step,n,id\n1,2,"a\n3,4,b\n', "quotation mark"),
        ("time_step;n\n0,5;1\n0.25;2\n", "row 3.*'0.25' has a decimal point, but '0,5'"),
        ("time_step;n\n1.234;1\n", "'1.234' could have decimals or thousands.*--decimal"),
        ('time_step,n\n"1,234",1\n', "'1,234' could have decimals or thousands"),
        ("time_step;n\n1;1,000\n", "'1,000' could have decimals or thousands"),
        ("time_step (s),n\n1,2\n", r"needs the column 'time_step'.*Is 'time_step \(s\)' meant"),
        ("time_step,n,n\n1,2,3\n", "column 2.*column 3.*both name the parameter 'n'"),
        ("id,time_step,n\na,1,2\nb,3,4\nTotal,4,6\n", "row 4 is labelled 'Total'"),
        ("id,time_step,n\na,1,2\nTotal,,2\n", "row 3.*holds: Total | 2"),
        ("time_step,n\n", "no rows"),
        ("", "is empty"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(saved, text, message):
    with pytest.raises(mtc.TableError, match=message):
        match(model, saved(text))


@pytest.mark.parametrize("name", ["t.xlsx", "t.json", "t.parquet", "t.xls"])
def test_a_file_that_is_not_what_its_name_says(saved, name):
    with pytest.raises(mtc.TableError, match=name):
        match(model, saved(SAVED["clean"], name))


def test_the_user_settles_the_decimal_mark_and_the_encoding(tmp_path):
    path = tmp_path / "table.csv"
    path.write_bytes("x;town\n1.234;Zürich\n".encode("cp1252"))
    with pytest.raises(mtc.TableError, match="--encoding"):
        match(untyped, path)
    for mark, value in ((".", 1.234), (",", 1234)):
        frame = match(untyped, mtc.TableFile(path, decimal=mark, encoding="cp1252")).frame
        assert frame.to_dict("list") == {"x": [value], "town": ["Zürich"]}


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("1 2", [1, 2]),
        ("1 2.5", [1.0, 2.5]),
        ("0,5 \u22121,25", [0.5, -1.25]),
        ("1.234 2.345", [1.234, 2.345]),
        ("0.30000000000000004 inf", [0.1 + 0.2, float("inf")]),
        ("18446744073709551615 1", [2**64 - 1, 1]),
        ("TRUE false", [True, False]),
        ("007 100", ["007", "100"]),
        ("euler rk4 2", ["euler", "rk4", "2"]),
    ],
)
def test_cells_decide_the_type_of_a_parameter_that_has_none(saved, cells, values):
    path = saved("\n".join(["x", *cells.split()]))
    assert repr(match(untyped, path).arguments()["x"]) == repr(values)


def test_one_word_among_numbers_does_not_make_them_text(saved):
    with pytest.raises(mtc.TableError, match=r"row 3, column 'x': '2o'.*`str`"):
        match(untyped, saved("x\n1\n2o\n3\n"))


def test_a_long_file_has_one_type_and_true_row_numbers(saved, monkeypatch):
    monkeypatch.setattr(reading, "CHUNK_CELLS", 10)
    codes = [f"{number:02}" for number in range(20)]
    assert match(untyped, saved("\n".join(["x", *codes]))).arguments()["x"] == codes
    with pytest.raises(mtc.TableError, match="row 22, column 'n'"):
        match(model, saved("time_step,n\n" + "1,2\n" * 20 + "1,x\n"))


def test_columns_without_a_name_of_their_own_are_kept(saved):
    frame = match(untyped, saved(",x,note,note\n0,1,a,b\n")).frame
    assert frame.to_dict("list") == {"column 1": ["0"], "x": [1], "note": ["a"], "note_2": ["b"]}
