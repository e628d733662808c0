"""Whatever a table holds and however it is saved, the same values come back."""

import csv
import datetime
import io
from contextlib import suppress
from unittest.mock import patch

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from mlflow_imbalance.data.type_inference import infer_column, infer_features
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.io import streams
from mlflow_imbalance.io.files import read_chunks, read_table
from mlflow_imbalance.model.cells import FEW_CELLS
from mlflow_imbalance.model.columns import Column
from mlflow_imbalance.settings import ReadOptions

WORDS = st.text("ab é,;|\t\"'\n07.", max_size=8).map(str.strip)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "table.csv"


@given(
    rows=st.lists(st.tuples(WORDS, WORDS), min_size=1, max_size=20),
    separator=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    block=st.sampled_from([30, 60, 10_000]),
)
def test_cells_come_back_whole_and_in_chunks(
    path, rows, separator, line_end, quoting, encoding, block
):
    written = [[str(n), *row] for n, row in enumerate([("x", "y"), *rows])]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=line_end, quoting=quoting)
    writer.writerows([["n", "a", "b"], *written])
    path.write_bytes(text.getvalue().encode(encoding))
    options = ReadOptions(header=True)
    with patch.object(streams, "BLOCK_CHARACTERS", block):
        whole = read_table(path, options, as_text=["n", "a", "b"])
        chunks = pd.concat(read_chunks(path, options))
    for table in (whole, chunks):
        assert table.fillna("").to_numpy().tolist() == written


@given(
    cents=st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=10),
    marks=st.sampled_from([("", "."), (",", "."), ("'", "."), ("", ","), (".", ","), (" ", ",")]),
    copies=st.sampled_from([1, FEW_CELLS + 1]),
)
def test_numbers_come_back_in_any_format(cents, marks, copies):
    form = str.maketrans(dict(zip(",.", marks, strict=True)))
    numbers = [amount / 100 for amount in cents] * copies
    values = pd.Series([f"{number:,.2f}".translate(form) for number in numbers])
    assert infer_column("x", values, ReadOptions()).read(values).tolist() == numbers


@given(
    days=st.lists(st.dates(datetime.date(1969, 1, 1), datetime.date(2068, 1, 1)), min_size=1),
    form=st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%b %d, %Y"]),
    copies=st.sampled_from([1, FEW_CELLS + 1]),
)
def test_dates_are_read_correctly_or_refused_as_ambiguous(days, form, copies):
    values = pd.Series([day.strftime(form) for day in days] * copies)
    ambiguous = form[:2] in ("%d", "%m") and all(day.day <= 12 for day in days)
    if ambiguous and any(day.day != day.month for day in days):
        with pytest.raises(InputError, match="--date-order"):
            infer_column("x", values, ReadOptions())
    else:
        seconds = [(day - datetime.date(1970, 1, 1)).total_seconds() for day in days] * copies
        options = ReadOptions(last_year=2068 if "%y" in form else None)
        assert infer_column("x", values, options).read(values).tolist() == seconds


@given(
    cell=st.text("0123456789.,-+e' ", max_size=7) | st.datetimes().map(str),
    column=st.sampled_from(
        [Column("x", "number"), Column("x", "number", ","), Column("x", "date")]
    ),
)
def test_one_row_and_many_rows_agree(cell, column):
    def outcome(rows):
        try:
            return column.read(pd.Series([cell] * rows))[0]
        except InputError as refusal:
            return str(refusal)

    assert_array_equal(outcome(1), outcome(FEW_CELLS + 1))


@given(st.binary(max_size=60) | st.text('a1,;"\n\t .-/\0', max_size=60).map(str.encode))
def test_any_bytes_give_a_valid_table_or_an_input_error(path, content):
    path.write_bytes(content)
    with suppress(InputError):
        table = read_table(path, ReadOptions())
        assert table.columns.is_unique
        assert table.index.equals(pd.RangeIndex(len(table)))
        for column in infer_features(table, ReadOptions(), {}, keep_all=True)[0]:
            assert len(column.read(table[column.name])) == len(table)
