"""A trained column gives the same result for the same value, however it arrives."""

import datetime
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from labels import outcomes_of
from numpy.testing import assert_array_equal

from mlflow_imbalance.data.profiling import fit_column
from mlflow_imbalance.data.type_inference import infer_column
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.columns import Column
from mlflow_imbalance.model.parsing import ScoringParser
from mlflow_imbalance.settings import ReadOptions

NAN = np.nan


@pytest.fixture(params=[1, 100], ids=["few rows", "many rows"])
def check(request):
    """Short and long columns take different paths."""

    def check(column, values, expected):
        repeated = pd.concat([pd.Series(values)] * request.param)
        result = column.read(repeated)
        assert result.dtype == (object if column.kind in ("category", "text") else np.float64)
        assert_array_equal(result, np.array(expected * request.param, dtype=result.dtype))

    return check


THREE_AND_MISSING = [
    pd.Series([3, None], dtype=dtype)
    for dtype in ("float64", "float32", "Int64", "Float64", "int64[pyarrow]", "category", object)
] + [
    pd.Series(["3", None], dtype="str"),
    pd.Series([" 3.0 ", ""], dtype="string"),
    pd.Series(["3", "?"], dtype="category"),
    pd.Series(["'3'", pd.NA], dtype=object),
    pd.Series([Decimal("3.00"), "N/A"]),
]


@pytest.mark.parametrize("values", THREE_AND_MISSING)
def test_any_dtype(check, values):
    check(Column("x", "number"), values, [3, NAN])
    check(Column("x", "category"), values, ["3", None])


@pytest.mark.parametrize("kind", ["number", "boolean", "date", "category", "text"])
@pytest.mark.parametrize("dtype", ["float64", "str", object])
def test_only_missing_values(check, kind, dtype):
    missing = None if kind in ("category", "text") else NAN
    check(Column("x", kind), pd.Series([None], dtype=dtype), [missing])
    assert len(Column("x", kind).read(pd.Series([], dtype=dtype))) == 0


@pytest.mark.parametrize(
    "values",
    [
        [False, True, None],
        ["false", "TRUE", ""],
        ["No", "y", "NA"],
        [0.0, 1.0, NAN],
        pd.array([False, True, None], dtype="boolean"),
    ],
)
def test_booleans(check, values):
    check(Column("x", "boolean"), values, [0, 1, NAN])


def test_number_formats(check):
    cells = ["1,234.5", "1 234", "1'234", "1,23,456", "−2", "(2)", "2-", "１２", "1e3", "-inf", "-"]
    expected = [1234.5, 1234, 1234, 123456, -2, -2, -2, 12, 1000, -np.inf, NAN]
    check(Column("x", "number"), cells, expected)
    check(Column("x", "number", unit="%"), ["12.5 %", "3"], [12.5, 3])


def test_a_decimal_comma_does_not_touch_typed_or_plain_numbers(check):
    column = Column("x", "number", decimal=",")
    check(column, ["1.234", "1.000", "2,5", 1.234], [1234, 1000, 2.5, 1.234])
    new = pd.DataFrame({"x": ["1.234", "12.5"]})
    assert ScoringParser().parse([column], new)["x"].tolist() == [1.234, 12.5]


@pytest.mark.parametrize(
    "moment",
    [
        "2024-02-01T15:30:00",
        "2024-02-01T15:30:00.000Z",
        "2024-02-01 16:30:00+01:00",
        "2024/02/01 15:30",
        "01/02/2024 3:30 PM",
        "1.2.2024 15:30",
        "Thu, 01 Feb 2024 15:30:00 GMT",
        "February 1st, 2024 15:30",
        "01-FEB-24 15:30",
        datetime.datetime(2024, 2, 1, 15, 30),
        pd.Timestamp("2024-02-01 10:30", tz="America/New_York"),
    ],
)
@pytest.mark.parametrize("dtype", [None, object, "category"])
def test_dates(check, moment, dtype):
    values = pd.Series([moment, None], dtype=dtype)
    check(Column("x", "date", date_order="dmy"), values, [1706801400, NAN])


@pytest.mark.parametrize("dtype", ["M8[s]", "M8[ns]", "timestamp[ms][pyarrow]", "date32[pyarrow]"])
def test_typed_dates(check, dtype):
    values = pd.Series(pd.to_datetime(["1970-01-02", None])).astype(dtype)
    check(Column("x", "date"), values, [86400, NAN])


@pytest.mark.parametrize(
    ("kind", "cell"),
    [
        ("number", "lots"),
        ("number", "1,2,3"),
        ("number", "10²"),
        ("number", "12 kg"),
        ("boolean", 2),
        ("date", "2024-02-30"),
        ("date", "01/02/2024"),
        ("date", 45000),
        ("category", [1]),
    ],
)
@pytest.mark.parametrize("rows", [1, 100])
def test_an_unreadable_value_is_never_read_as_missing(kind, cell, rows):
    with pytest.raises(InputError) as refusal:
        Column("price", kind).read(pd.Series([cell] * rows))
    assert f"Column 'price' holds '{cell}'" in str(refusal.value)


@pytest.mark.parametrize(
    "levels",
    [
        ["007", "012"],
        ["NA", "EU"],
        ["TRUE", "FALSE", "MAYBE"],
        ["250.10", "V57", "1.0"],
        ["0012345678", "12E3"],
    ],
)
@pytest.mark.parametrize("may_hash", [False, True])
def test_levels_survive_the_scoring_servers_csv_parser(levels, may_hash):
    column = infer_column("x", pd.Series(levels), ReadOptions(), "category")
    column = fit_column(
        column, column.read(pd.Series(levels)), outcomes_of([0] * len(levels)), may_hash
    )
    for level, trained in zip(levels, column.read(pd.Series(levels)), strict=True):
        request = pd.read_csv(io.StringIO(f"x,y\n{level},0\n"))
        assert column.read(request["x"]).tolist() == [trained]
        assert trained is not None


def test_a_level_is_not_guessed_when_two_fit(check):
    column = infer_column("x", pd.Series(["007", "07", "NA", None]), ReadOptions())
    check(column, pd.Series([7, None, "007", "new"], dtype=object), ["7", None, "007", "new"])
