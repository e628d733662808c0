"""Files as people save them give the table that a clean file gives, or one clear message."""

import bz2
import datetime
import gzip
import json
import lzma
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal

from mlflow_imbalance.data.type_inference import infer_features
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.io import delimited, files, size_limits, streams
from mlflow_imbalance.io.files import read_chunks, read_table
from mlflow_imbalance.settings import ReadOptions

CLEAN = """amount,city,zip,opened,label
1234.5,Zürich,00712,2024-01-31,no
12.25,NA,10001,2024-02-03,yes
,Málaga,90210,2024-03-28,no
-7.5,Zürich,90210,2024-04-02,no
"""
EXPECTED = pd.DataFrame(
    {
        "amount": [1234.5, 12.25, None, -7.5],
        "city": ["Zürich", "NA", "Málaga", "Zürich"],
        "zip": ["00712", "10001", "90210", "90210"],
        "opened": [1706659200.0, 1706918400.0, 1711584000.0, 1712016000.0],
        "label": [0.0, 1.0, 0.0, 0.0],
    }
)
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def parsed_table(path, **options):
    """Returns the values that a model would be trained on."""
    table = read_table(path, ReadOptions(**options))
    columns, _ = infer_features(table, ReadOptions(**options), {}, keep_all=True)
    return pd.DataFrame({column.name: column.read(table[column.name]) for column in columns})


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


AS_SAVED = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "declared separator": "sep=;\n" + SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "thousands spaces": SEMICOLONS.replace(".", ",").replace("1234", "1\u00a0234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "separate accents": CLEAN.replace("ü", "u\u0308", 1),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "padding": CLEAN.replace(",", " , "),
    "padded quotes": CLEAN.replace(",Zürich", ', "Zürich" '),
    "empty rows": CLEAN.replace("yes\n", "yes\n\n  \n,,,,\n") + ",,,,\n\n",
    "separator rows": CLEAN + ",,,,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators on data": CLEAN.replace("no\n", "no,\n").replace("yes\n", "yes,\n"),
    "title": "Claims, by city\n\n" + SEMICOLONS,
    "title with another separator": "Claims, by city\n\n" + CLEAN.replace(",", "|"),
    "padded title": "Claims,,,,\nExported,2024-05-01,,,\n,,,,\n" + CLEAN,
    "group names": "money,place,,other,\n" + CLEAN,
    "question mark": CLEAN.replace("\n,", "\n?,"),
    "N/A": CLEAN.replace("\n,", "\nN/A,"),
    "NA": CLEAN.replace("\n,", "\nNA,"),
    "brackets": CLEAN.replace("-7.5", "(7.5)"),
    "currency": CLEAN.replace("1234.5", "$1234.5").replace("12.", "$12.").replace("-7.", "-$7."),
    "month names": CLEAN.replace("2024-01-31", "31 Jan 2024"),
    "letter case": CLEAN.replace("-7.5,Zürich", "-7.5,ZÜRICH").replace("yes", "YES"),
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_saved_file_reads_as_the_clean_one(saved, form):
    assert_frame_equal(parsed_table(saved(AS_SAVED[form])), EXPECTED)


@pytest.mark.parametrize(
    ("name", "compress"),
    [
        ("t.CSV.GZ", gzip.compress),
        ("t.csv.bz2", bz2.compress),
        ("t.csv.xz", lzma.compress),
        ("t.csv.zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
    ],
)
def test_compressed(saved, name, compress):
    assert_frame_equal(parsed_table(saved(compress(CLEAN.encode()), name)), EXPECTED)


def test_a_zip_must_hold_one_table(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.csv", CLEAN)
        archive.writestr("__MACOSX/._t.csv", "")
    assert_frame_equal(parsed_table(tmp_path / "t.zip"), EXPECTED)
    with zipfile.ZipFile(tmp_path / "t.zip", "a") as archive:
        archive.writestr("u.csv", CLEAN)
    with pytest.raises(InputError, match="holds 2 files"):
        parsed_table(tmp_path / "t.zip")


def test_typed_formats_read_as_the_text_does(saved, tmp_path):
    table = read_table(saved(CLEAN), ReadOptions())
    table.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    table["opened"] = pd.to_datetime(table["opened"])
    table.to_parquet(tmp_path / "t.parquet")
    rows = table.astype(object).where(table.notna(), None).to_numpy().tolist()
    workbook(tmp_path / "t.xlsx", claims=[["Claims"], [], list(table), *rows[:2], [], *rows[2:]])
    for name in ("t.jsonl", "t.parquet", "t.xlsx"):
        assert_frame_equal(parsed_table(tmp_path / name), EXPECTED)


def test_json_records_may_nest_and_leave_keys_out(saved):
    records = [{"a": 1, "user": {"age": 30}}, {"a": "2", "b": True}]
    table = parsed_table(saved("\n\n".join(map(json.dumps, records)), "t.jsonl"))
    expected = {"a": [1.0, 2.0], "user.age": [30.0, None], "b": [None, 1.0]}
    assert_frame_equal(table, pd.DataFrame(expected))


def test_several_sheets_need_a_choice(tmp_path):
    day = datetime.date(1970, 1, 2)
    path = workbook(tmp_path / "t.xlsx", old=[["a"], [1]], new=[["b"], [day]])
    with pytest.raises(InputError, match=r"several sheets: 'old', 'new'.*--sheet"):
        parsed_table(path)
    with pytest.raises(InputError, match="no sheet 'newer'"):
        parsed_table(path, sheet="newer")
    assert parsed_table(path, sheet="new").to_dict("list") == {"b": [86400.0]}


def test_text_in_a_workbook_may_have_thousands_points(tmp_path):
    path = workbook(tmp_path / "t.xlsx", claims=[["a", "b"], ["4.201", 0.5], ["675", 1.234]])
    with pytest.raises(InputError, match="--decimal"):
        parsed_table(path)
    assert parsed_table(path, decimal=",").to_dict("list") == {"a": [4201, 675], "b": [0.5, 1.234]}


def test_repeated_text_in_parquet_is_unpacked_a_little_at_a_time(tmp_path):
    notes = pa.DictionaryArray.from_arrays([0] * 100_000, ["x" * 500_000])
    pq.write_table(pa.table({"note": notes}), tmp_path / "t.parquet", store_schema=False)
    first = next(read_chunks(tmp_path / "t.parquet", ReadOptions()))
    assert 0 < first["note"].str.len().sum() <= 64_000_000


AMBIGUOUS = [
    ('a,b\n"1,234",x\n"5,678",y\n', "--decimal", {"decimal": "."}, [1234, 5678]),
    ("a;b\n1,234;x\n5,678;y\n", "--decimal", {"decimal": ","}, [1.234, 5.678]),
    ("a;b\n1.234;x\n5.000;y\n", "--decimal", {"decimal": ","}, [1234, 5000]),
    ("a,b\n01/02/1970,x\n", "--date-order", {"date_order": "dmy"}, [31 * 86400]),
    ("a,b\n01/02/1970,x\n", "--date-order", {"date_order": "mdy"}, [86400]),
    ("1,x\n2,y\n3,x\n", "--no-header", {"header": False}, [1, 2, 3]),
    ("2024,x\n2,y\n3,z\n", "--header", {"header": True}, [2, 3]),
    ("ab,x\ncd,y\nab,x y\n", "--no-header", {"header": False}, ["ab", "cd", "ab"]),
    ("a,b\n1,x\n2,y\n3,Total\n", "--skip-last-rows", {"skip_last_rows": 1}, [1, 2]),
    ("a,b\n1,x\n2,y\n3,Total\n", "--skip-last-rows", {"skip_last_rows": 0}, [1, 2, 3]),
    ("a,b\n1,x\n2,y\nPage 1\n\nEnd\n", "--skip-last-rows 2", {"skip_last_rows": 2}, [1, 2]),
]


@pytest.mark.parametrize(("text", "option", "settled", "first_column"), AMBIGUOUS)
def test_an_ambiguous_file_names_the_option_that_settles_it(
    saved, text, option, settled, first_column
):
    with pytest.raises(InputError, match=option):
        parsed_table(saved(text))
    assert parsed_table(saved(text), **settled).iloc[:, 0].tolist() == first_column


@pytest.mark.parametrize(
    ("text", "first_column"),
    [
        ("a;b\n1,234;0,5\n5,678;12,25\n", [1.234, 5.678]),
        ("a;b\n1.234;0,5\n5.000;12,25\n", [1234, 5000]),
        ("a;b\n1,234;0.5\n5,678;12.25\n", [1234, 5678]),
        ("a,b\n1.234,x\n5.678,y\n", [1.234, 5.678]),
    ],
)
def test_the_rest_of_the_file_settles_a_decimal_mark(saved, text, first_column):
    assert parsed_table(saved(text))["a"].tolist() == first_column


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "", "it is empty"),
        ("t.csv", "a,b\n", "no rows"),
        ("t.csv", "ab,cd\n1,2\n".encode("utf-16-le"), "--encoding utf-16-le"),
        ("t.csv", "a,b, a\n1,2,3\n", "2 columns are named 'a'"),
        ("t.csv", CLEAN.replace("12.25", "12,25"), "line 3, .* has 6 cells where the table has 5"),
        ("t.csv", CLEAN.replace("NA,", ""), "line 3, .* has 4 cells"),
        ("t.csv", CLEAN.replace("yes", '"yes'), "line 3 opens a quote"),
        ("t.csv", CLEAN.replace("label\n", "label\nEUR,,,,\n"), "looks like units"),
        ("t.csv", CLEAN.replace("12.25", "about 12"), "'about 12'.*--kinds amount=category"),
        ("t.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-20], "damaged"),
        ("t.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:10] + b"\xff" * 50, "damaged"),
        ("t.csv", "a,n\n東京、大阪,1\n".encode("shift_jis"), "another encoding.*--encoding"),
        ("t.csv", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not text in UTF-8"),
        ("t.parquet", CLEAN, "damaged"),
        ("t.xlsx", CLEAN, "damaged"),
        ("t.xls", CLEAN, "not supported"),
        ("t.jsonl", '{"a": 1}\n[2]\n', "line 2, '.2.', is not a JSON object"),
        ("t.jsonl", '{"a": [1]}\n', "not a single value.*--drop"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(saved, name, content, message):
    with pytest.raises(InputError, match=message):
        parsed_table(saved(content, name))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: there is no such file"):
        parsed_table(tmp_path / "absent.csv")


def test_another_encoding_can_be_named(saved):
    path = saved("город,n\nМосква,1\n".encode("cp1251"))
    assert parsed_table(path, encoding="cp1251")["город"].tolist() == ["Москва"]
    with pytest.raises(InputError, match="--encoding"):
        parsed_table(path, encoding="utf-8")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("cells", [["€", "£5"], ["±", "±"], ["À", "½"]])
def test_symbols_without_words_are_decoded(saved, encoding, cells):
    path = saved("a,b\n3839,{}\n80,{}\n".format(*cells).encode(encoding))
    assert read_table(path, ReadOptions())["b"].tolist() == cells


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_far_down_the_file_is_decoded(saved, encoding):
    text = "city,n\n" + "Oslo and the towns around it,1\n" * 40_000 + "Málaga,2\n"
    assert read_table(saved(text.encode(encoding)), ReadOptions())["city"].iloc[-1] == "Málaga"


def test_a_first_accent_that_straddles_two_blocks_is_decoded(saved, monkeypatch):
    monkeypatch.setattr(streams, "_BLOCK_BYTES", len("city,n\nM") + 1)
    assert read_table(saved("city,n\nMálaga,2\n"), ReadOptions())["city"].tolist() == ["Málaga"]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (",a\n0,x\n1,y\n", ["Unnamed: 0", "a"]),
        ("a,,c\n1,2,x\n3,4,y\n", ["a", "Unnamed: 1", "c"]),
        ("0,1,2,label\n5,6,7,x\n8,9,1,y\n", ["0", "1", "2", "label"]),
        ("n,2023,2024\n5,6,7\n8,9,1\n", ["n", "2023", "2024"]),
        ('note\n"a, b"\nc\n', ["note"]),
        ('n,code\n1,"a; b\nc; d\ne; f"\n2,"g; h\ni; j"\n', ["n", "code"]),
        ("a,tags\n1,x|y\n2,y|z\n", ["a", "tags"]),
        ("a,b,c\nx|z|x,y|y|z,0\nx|y,z|z|x|y,1\n", ["a", "b", "c"]),
        ("a;cost, net\n1;2,5\n2;3,5\n", ["a", "cost, net"]),
    ],
)
def test_unusual_headers(saved, text, names):
    table = read_table(saved(text), ReadOptions())
    assert (list(table), len(table)) == (names, 2)


def test_a_single_column_of_text_may_hold_other_separators(saved):
    notes = ["late; again", "fine", "x|y", "paid", "sent"]
    assert read_table(saved("\n".join(["note", *notes])), ReadOptions())["note"].tolist() == notes


def test_only_plain_numbers_lose_their_text(saved):
    path = saved("a,b,c,d\n1.50,1.50,007,9007199254740993\n2,2,8,\n")
    table = read_table(path, ReadOptions(), as_text=["b"])
    assert table.iloc[0].tolist() == [1.5, "1.50", "007", "9007199254740993"]


@pytest.mark.parametrize(
    ("late_row", "is_fast"),
    [
        ("NA,007,x", True),
        ("1e3, 2 , x ", True),
        ('"1,234.5",2,x', False),
        ('1.5,2, "x"', False),
        ('1.5,2,"x\ny"', False),
        ("NA,,", False),
        (",,", False),
    ],
)
def test_the_fast_reader_changes_nothing(saved, monkeypatch, late_row, is_fast):
    path = saved("Title\n\na,b,c\n" + "0.25,1,x\n-1.5,2,y\n" * 600 + late_row + "\n")
    assert (files.read_delimited_fast(path, ReadOptions(), ()) is not None) == is_fast
    table = parsed_table(path)
    monkeypatch.setattr(files, "read_delimited_fast", lambda *arguments: None)
    assert_frame_equal(table, parsed_table(path))


def test_a_short_file_is_read_as_the_training_file_was(saved):
    training = read_table(saved("n;day\n1.234,5;31/01/1970\n7;01/02/1970\n"), ReadOptions())
    columns, _ = infer_features(training, ReadOptions(), {})
    (chunk,) = read_chunks(saved("n;day\n1.234;01/02/1970\n"), ReadOptions())
    assert [column.read(chunk[column.name])[0] for column in columns] == [1234, 31 * 86400]


def test_chunks_are_bounded_and_have_no_row_limit(saved, monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_CHARACTERS", 1000)
    monkeypatch.setattr(size_limits, "MAX_ROWS", 100)
    path = saved("a,b\n" + "".join(f"{n},x\n" for n in range(2000)))
    chunks = list(read_chunks(path, ReadOptions(skip_last_rows=3)))
    assert max(map(len, chunks)) < 400
    assert pd.concat(chunks)["a"].tolist() == [str(n) for n in range(1997)]


@pytest.mark.parametrize(
    ("limit", "unit"),
    [
        ("MAX_ROWS", "rows"),
        ("MAX_COLUMNS", "columns"),
        ("MAX_CELLS", "cells"),
        ("MAX_BYTES", "bytes"),
        ("MAX_CELL_CHARACTERS", "characters in one cell"),
    ],
)
@pytest.mark.parametrize("name", ["t.csv.gz", "t.parquet", "t.jsonl"])
def test_limits(tmp_path, monkeypatch, limit, unit, name):
    table, path = EXPECTED, tmp_path / name
    {
        "t.csv.gz": lambda: table.to_csv(path, index=False),
        "t.parquet": lambda: table.to_parquet(path),
        "t.jsonl": lambda: table.to_json(path, orient="records", lines=True),
    }[name]()
    monkeypatch.setattr(size_limits, limit, 2)
    with pytest.raises(InputError, match=f"more than 2 {unit}"):
        read_table(path, ReadOptions())


@pytest.mark.parametrize(("piece", "unit"), [(b"1\n", "rows"), (b"11", "characters in one line")])
def test_a_small_archive_past_the_limits_is_refused_unparsed(saved, monkeypatch, piece, unit):
    monkeypatch.delattr(delimited, "read_file_start")
    path = saved(gzip.compress(piece * 1_000_000) * 500, "t.csv.gz")
    with pytest.raises(InputError, match=unit):
        read_table(path, ReadOptions())


def test_a_zip_past_the_limit_is_refused_by_its_own_record(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "t.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("t.csv", CLEAN * 100)
    monkeypatch.setattr(size_limits, "MAX_BYTES", 1000)
    monkeypatch.delattr(streams, "open_bytes")
    with pytest.raises(InputError, match="more than 1,000 bytes"):
        read_table(tmp_path / "t.zip", ReadOptions())


def test_a_stray_cell_far_away_in_a_sheet_is_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD100000"] = "a", 1
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="cells in a sheet"):
        read_table(tmp_path / "t.xlsx", ReadOptions())


@pytest.mark.parametrize(
    "option",
    [
        {"separator": "::"},
        {"decimal": ";"},
        {"date_order": "ymd"},
        {"skip_last_rows": -1},
        {"encoding": "klingon"},
    ],
)
def test_bad_options_are_refused_by_name(option):
    with pytest.raises(InputError, match="--" + next(iter(option)).replace("_", "-")):
        ReadOptions.parse(option)
