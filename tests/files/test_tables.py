import csv
import gzip
import io
import json
import unicodedata
from datetime import timedelta
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.files.samples import TABLE, assert_is_the_table, changed, columns, spec, text
from tightrope.files.formats import delimited
from tightrope.files.rounds import read_rounds
from tightrope.files.tables import read_table

CLEAN = text(TABLE)
HEADER, *ROWS = TABLE
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
LINES = "\n".join(map(json.dumps, RECORDS))
DOLLARS = changed(changed(TABLE, 2, "usd:small", "$0.0001"), 3, "usd:small", "$0.0002")
FRAME = pl.DataFrame(columns(TABLE), strict=False)


def workbook(rows, top=0, left=0, cover=None):
    out = io.BytesIO()
    with xlsxwriter.Workbook(out) as book:
        if cover:
            book.add_worksheet().write(0, 0, cover)
        sheet = book.add_worksheet()
        for place, row in enumerate(rows):
            sheet.write_row(top + place, left, row)
    return out.getvalue()


def parquet():
    FRAME.write_parquet(out := io.BytesIO())
    return out.getvalue()


FORMS = {
    "clean": CLEAN,
    "tabs": text(TABLE, delimiter="\t"),
    "bars": text(TABLE, delimiter="|"),
    "semicolons": text(TABLE, delimiter=";"),
    "decimal commas": text(TABLE, delimiter=";").replace(".", ","),
    "quoted decimal commas": text(TABLE, quoting=csv.QUOTE_ALL).replace(".", ","),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": text(TABLE, delimiter="\t").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "thousands": changed(TABLE, 1, "prompt_tokens", "1,200"),
    "thousands with decimal commas": text(TABLE, delimiter=";").replace(".", ",").replace("1200", "1.200"),
    "dollars": DOLLARS,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "separate accents": unicodedata.normalize("NFD", CLEAN),
    "empty rows": [[], HEADER, [], ROWS[0], ["  "], ROWS[1], [""] * 6, ROWS[2], [], []],
    "title": [["Prompts, March"], [], *TABLE],
    "padded notes": [["Exported by", "me", "", "", "", ""], [""] * 6, *TABLE],
    "sep line": "sep=;\n" + text(TABLE, delimiter=";"),
    "header case": [[name.upper() for name in HEADER], *ROWS],
    "header words": [[" " + name.replace("_", " ").replace(":", ": ").title() + " " for name in HEADER], *ROWS],
    "spaces after commas": text(TABLE, quoting=csv.QUOTE_NONNUMERIC).replace('",', '", ').replace('"", ', '"",'),
    "spaces in cells": [[f" {cell} " for cell in row] for row in TABLE],
    "trailing separators": [HEADER, *([*row, ""] for row in ROWS)],
    "reversed columns": [row[::-1] for row in TABLE],
    "pandas index": pd.DataFrame(RECORDS).to_csv(),
    "pandas index saved twice": pd.read_csv(io.StringIO(pd.DataFrame(RECORDS).to_csv())).to_csv(),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "parquet": parquet(),
    "gzipped parquet": gzip.compress(parquet(), mtime=0),
    "json lines": LINES,
    "json lines from Windows": (LINES + "\n\n").replace("\n", "\r\n").encode("utf-8-sig"),
    "json array": json.dumps(RECORDS, indent=2),
    "xlsx": workbook(TABLE),
    "xlsx with a cover sheet": workbook(TABLE, cover="Exported in March"),
    "xlsx with a title": workbook([["Prompts"], [], *TABLE], top=2, left=1),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(save, form):
    assert_is_the_table(read_rounds(save(FORMS[form]), spec()))


@pytest.mark.parametrize(
    "source",
    [
        FRAME,
        FRAME.lazy(),
        FRAME.cast({"topic": pl.Categorical}),
        pd.DataFrame(RECORDS, index=[7, 3, 5]),
        pd.DataFrame(RECORDS).astype({"topic": "category", "prompt_tokens": "Int64"}),
        columns(TABLE),
        {name: np.array(cells) for name, cells in columns(TABLE).items()},
        RECORDS,
    ],
    ids=lambda source: type(source).__name__,
)
def test_frames_work_wherever_a_file_does(source):
    assert_is_the_table(read_rounds(source, spec()))


REFUSED = {
    "it is empty": b"",
    "has no rows": [HEADER],
    "it is not text": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
    "damaged or cut short": gzip.compress(CLEAN.encode(), mtime=0)[:-20],
    "it is damaged": parquet()[:-20],
    "cannot be read as a workbook": workbook(TABLE)[:-200],
    "line 3 is not JSON": LINES[:-5],
    "line 1 is not JSON": "// prompts\n" + LINES,
    "more than one column named 'topic'": changed(TABLE, 0, "prompt_tokens", "topic"),
    "row 3: it has 5 cells, and the header has 6": [HEADER, ROWS[0], ROWS[1][:-1], ROWS[2]],
    "row 4: it has 7 cells": [*TABLE[:3], [*ROWS[2], 1]],
    "row 5: a quotation mark is not closed": CLEAN + 'a,1,1,1,1,"1\nb,1,1,1,1,1\n',
    "row 6, column 'usd:small': 'free' is not a finite": [["Title"], [], *changed(TABLE, 3, "usd:small", "free")],
    "row 5, column 'usd:small': 'free'": workbook(changed(TABLE, 2, "usd:small", "free"), top=2),
    "row 3, column 'usd:small': an empty cell": changed(TABLE, 2, "usd:small", ""),
    "row 3, column 'usd:small': 'NaN' is not a number": changed(TABLE, 2, "usd:small", "NaN"),
    "row 3, column 'usd:small': inf is not a finite": changed(TABLE, 2, "usd:small", "1e999"),
    "row 2, column 'usd:small': nan is not a number": LINES.replace("0.0001", "NaN"),
    "row 2, column 'prompt_tokens': '12,00' could be misread": changed(TABLE, 1, "prompt_tokens", "12,00"),
    "'€2' could be misread: give the whole column in one unit": changed(DOLLARS, 3, "usd:small", "€2"),
    "'#REF!' is not a finite number; if the column holds labels": changed(TABLE, 1, "prompt_tokens", "#REF!"),
    "is not a whole array": [[*HEADER, "vector"], *([*row, np.arange(2000.0)] for row in ROWS)],
    "'80 ms'": changed(changed(TABLE, 2, "prompt_tokens", "80 ms"), 3, "prompt_tokens", "7 ms"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_file_that_cannot_be_read_names_the_cause(save, message):
    with pytest.raises(ValueError, match=r"table \[copy\].CSV") as caught:
        read_rounds(save(REFUSED[message]), spec())
    assert message in str(caught.value)


def test_a_mark_that_could_be_either_is_not_guessed(save):
    with pytest.raises(ValueError, match="'1,200' could be misread"):
        read_rounds(save("quality:small;quality:llama3:8b;usd:small;usd:llama3:8b\n1;0;1,200;3\n"), spec())


def test_columns_get_their_types(save):
    frame = read_table(save("n,x,flag,word,formula\n1,0.5,TRUE,NA,'=1+1\nn/a,,false,b,'tis\n3.0,2,,,-\n"))
    assert frame.dtypes == [pl.Int64, pl.Float64, pl.Boolean, pl.String, pl.String]
    assert frame.rows() == [(1, 0.5, True, "NA", "=1+1"), (None, None, False, "b", "'tis"), (3, 2, None, None, "-")]


def test_arrays_saved_as_text_are_arrays(save):
    frame = read_table(save([["n", "vector"], [1, [1, 2.5e-7]], [2, np.array([3.0, -4.0])], [3, None], [4, [1, None]]]))
    np.testing.assert_equal(frame["vector"].to_list(), [[1, 2.5e-7], [3, -4], None, [1, np.nan]])


def test_a_duration_is_its_seconds_and_any_other_object_its_text():
    frame = read_table(
        pd.DataFrame({"wait": pd.Series([timedelta(minutes=1.5)], dtype="m8[ns]"), "user": [UUID(int=0)]})
    )
    assert frame.rows() == [(90.0, "00000000-0000-0000-0000-000000000000")]


def test_nested_json_gives_columns_and_arrays(save):
    frame = read_table(save('{"request": {"user": {"plan": "a"}, "vector": [1, 2.5], "usd": 0}, "usd": 1}\n'))
    assert frame.to_dicts() == [{"request.user.plan": "a", "request.vector": [1, 2.5], "request.usd": 0, "usd": 1}]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$1,204.50", "-$3", "($0.25)", "$-1"], [1204.5, -3, -0.25, -1]),
        (["1.204,50 €", "1.000 €"], [1204.5, 1000]),
        ([" $-   ", " $ -   ", " $1,204.50 ", " $(3.00)"], [0, 0, 1204.5, -3]),
        ([" -   € ", " -   € ", " 5,00 € "], [0, 0, 5]),
        (["1\u202f204,5", "7"], [1204.5, 7]),
        (["CHF 1’204.50", "3"], [1204.5, 3]),
        (["₹12,34,567", "−2"], [1234567, -2]),
        (["$1,200", "$950"], [1200, 950]),
        (["1,200", "1,200,000"], [1200, 1200000]),
        (["12.5%", "100 %"], [0.125, 1]),
        (["1,200", "3"], ["1,200", "3"]),
        (["5%", "5"], ["5%", "5"]),
        (["1234567890123456789", "1234567890123456790"], ["1234567890123456789", "1234567890123456790"]),
    ],
    ids=str,
)
def test_amounts_are_numbers_where_they_can_mean_only_one_thing(save, cells, values):
    assert read_table(save([["n", "x"], *enumerate(cells)]))["x"].to_list() == values


def test_a_dash_in_a_workbook_costs_its_column_no_digits(save):
    values = [4e-10, "-", 0.1234567890123]
    assert read_table(save(workbook([["n", "x"], *enumerate(values)])))["x"].to_list() == [4e-10, None, values[2]]


def test_an_object_that_is_keyed_by_ids_is_left_out(save):
    with pytest.warns(UserWarning, match="4,001 keys"):
        assert read_table(save("".join(f'{{"n": 1, "s": {{"id{n}": 1}}}}\n' for n in range(4000)))).columns == ["n"]


def stray_cell():
    with xlsxwriter.Workbook(out := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["a", "b"])
        sheet.write("XFD1048576", 1)
    return out.getvalue()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (stray_cell, "row 1048576 and column XFD"),
        (lambda: '{"a":' * 20_000 + "1" + "}" * 20_000, "limit of 32 levels"),
        (lambda: '{"a":' * 40 + "1" + "}" * 40, "limit of 32 levels"),
        (lambda: '{"a":' + "[" * 20_000 + "]" * 20_000 + "}", "limit of 32 levels"),
        (lambda: gzip.compress(b"1,2\n" * 2_500_000, mtime=0) * 500, "unpacks to over"),
    ],
)
def test_a_small_file_that_would_fill_the_memory_is_refused(save, monkeypatch, make, message):
    monkeypatch.setattr("tightrope.files.formats.content._MOST_UNPACKED", 10**7)
    with pytest.raises(ValueError, match=message):
        read_table(save(make()))


def test_a_fault_far_below_the_sample_is_found(save, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 1000)
    rows = changed([HEADER, [], *ROWS * 200], 590, "usd:small", "?!")
    with pytest.raises(ValueError, match="row 591, column 'usd:small'"):
        read_rounds(save(rows), spec())


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.text("ab \"',;\n", max_size=12), min_size=1, max_size=8), st.sampled_from(",;\t"))
def test_any_quoted_text_survives_being_read_in_blocks(tmp_path_factory, prompts, separator):
    rows = [(place, f"<{prompt}>", 0.25) for place, prompt in enumerate(prompts)]
    path = tmp_path_factory.getbasetemp() / "prompts.csv"
    path.write_text(text([("n", "prompt", "x"), *rows], delimiter=separator))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_BLOCK_CHARACTERS", 20)
        assert read_table(path).rows() == rows


def test_a_stray_quotation_mark_swallows_no_rows(save):
    assert read_table(save('n,size\n1,5" disk\n2,none\n3,8" disk\n'))["size"].to_list() == [
        '5" disk',
        "none",
        '8" disk',
    ]


@pytest.mark.parametrize(
    ("source", "message"),
    [(np.ones((2, 2)), "a table must be"), ({"a": [1], "b": [1, 2]}, "'b' has 2 rows"), ({"a": 3}, "'a' must be")],
)
def test_what_is_no_table_is_refused(source, message):
    with pytest.raises((TypeError, ValueError), match=message):
        read_table(source)


@pytest.mark.parametrize("error", ["#DIV/0!", "#REF!", "#N/A"])
def test_a_failed_formula_does_not_take_the_default(save, error):
    with xlsxwriter.Workbook(out := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        for place, row in enumerate(TABLE):
            sheet.write_row(place, 0, row)
        sheet.write_formula(2, 2, "=IF(A1<B1,1/0)", None, error)
    path, lenient = save(out.getvalue()), spec("defaults = {quality = 0}")
    if error == "#N/A":
        assert read_rounds(path, lenient).outcomes["quality"][:, 0].tolist() == [0.25, 0, 1]
    else:
        with pytest.raises(ValueError, match=f"row 3, column 'quality:small': '{error}' is not a finite number"):
            read_rounds(path, lenient)
