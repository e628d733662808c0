import numpy as np
import pandas as pd
import pytest
from labels import outcomes_of

from mlflow_imbalance.data.features import Source, choose_features
from mlflow_imbalance.data.roles import Roles
from mlflow_imbalance.data.type_inference import infer_column, infer_features
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.settings import ReadOptions, Settings

ROWS = 400
COUNT = np.arange(ROWS)
RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("kind", "cells"),
    [
        ("number", ["1", "0", "NA"]),
        ("number", ["1.5", "inf", "#DIV/0!"]),
        ("number", ["36 months", "60 months"]),
        ("number", pd.to_timedelta([1, 2], unit="D")),
        ("boolean", ["Yes", "no", "?"]),
        ("boolean", [True, None]),
        ("category", ["yes", "no", "unknown"]),
        ("category", ["F", "M"]),
        ("category", ["007", "12"]),
        ("category", [*map(str, range(5000)), "00501"]),
        ("category", ["0", "1", "2", "3+"]),
        ("category", ["250.83", "V57", "E909", "V45", *map(str, range(400, 500))]),
        ("category", ["1.2.10", "1.3.11"]),
        ("category", ["2010-11", "2011-12", "2012-13", "2009-10", "2008-09", "2013-14", "2014-15"]),
        ("category", pd.Categorical([1, 2, 3])),
        ("category", [f"shop {n % 3000}" for n in range(9000)]),
        ("category", [f"Bank transfer number {n % 12}" for n in COUNT]),
        ("date", ["31/01/2024", "01/02/2024", ""]),
        ("date", ["2024-01", "2024-02"]),
        ("text", [f"please call me back about order {n}" for n in COUNT]),
        ("text", [f"请尽快给我回电话谈谈订单{n}" for n in COUNT]),
    ],
)
def test_kinds(kind, cells):
    assert infer_column("x", pd.Series(cells), ReadOptions()).kind == kind


@pytest.mark.parametrize(
    ("cells", "typo"),
    [
        ([*map(str, COUNT), "twelve"], "twelve"),
        (["1.5", "2.5", "3,5"], "3,5"),
        (["2024-01-30", "2024-01-31", "soon"], "soon"),
        (["31/01/2024", "30/01/2024", "01/29/2024"], "01/29/2024"),
    ],
)
def test_a_typo_does_not_turn_measurements_into_a_category(cells, typo):
    with pytest.raises(InputError, match=f"'{typo}'.*--kinds x=category"):
        infer_column("x", pd.Series(cells), ReadOptions())
    assert infer_column("x", pd.Series(cells), ReadOptions(), "category").kind == "category"


def test_ids_indexes_and_constants_are_left_out():
    left_out = {
        "Unnamed: 0": (COUNT % 300, "an index column"),
        "n": (COUNT + 1, "a different value in every row"),
        "customerID": (RANDOM.choice(10**9, ROWS, False), "a different value in every row"),
        "account": (RANDOM.choice(2000, ROWS, False), "a different value in every row"),
        "card_id": (COUNT + 2**60, "a different value in every row"),
        "ref": ([f"A-{n}" for n in COUNT], "a different value in every row"),
        "order": ([f"A-{n % 395}" for n in COUNT], "a different value in nearly every row"),
        "one": (1.5, "the same value in every row"),
        "word": ("x", "the same value in every row"),
        "blank": (" ", "no values"),
        "nothing": (np.nan, "no values"),
    }
    kept = {
        "measured": RANDOM.normal(size=ROWS),
        "income": RANDOM.choice(10**6, ROWS, False),
        "created": 1_700_000_000 + COUNT,
        "odometer": np.cumsum(RANDOM.integers(1, 9, ROWS)),
        "hour": COUNT,
        "opened": pd.date_range("2024-01-01", periods=ROWS),
        "shop_id": COUNT % 50,
        "ticked": np.where(COUNT % 2, 1, np.nan),
        "ratio [a/b]": np.where(COUNT % 2, np.inf, 1),
    }
    frame = pd.DataFrame({name: cells for name, (cells, _) in left_out.items()} | kept)
    features, ignored = infer_features(frame, ReadOptions(), {})
    assert ignored == {name: reason for name, (_, reason) in left_out.items()}
    assert [column.name for column in features] == list(kept)
    assert infer_features(frame, ReadOptions(), {}, keep_all=True)[1] == {}


def test_an_override_keeps_a_column():
    features, ignored = infer_features(pd.DataFrame({0: COUNT}), ReadOptions(), {"0": "category"})
    assert (features[0].name, features[0].kind, ignored) == ("0", "category", {})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"y": "text"}, "--kinds names 'y'"),
        ({"x": "string"}, "--kinds is 'string', but it should be 'number', 'boolean'"),
        ({"x": "number"}, "should hold numbers, but 'a'"),
        ({"x": "date"}, "should hold dates, but 'a'"),
        ({"x": "boolean"}, "'a', which is not true or false"),
    ],
)
def test_an_impossible_override_is_refused(overrides, message):
    source = Source("table", pd.DataFrame({"x": ["a", "b"], "label": [0, 1]}))
    with pytest.raises(InputError, match=message):
        choose_features(
            source,
            Settings.parse({"kinds": overrides}),
            Roles("label", (0, 1)),
            outcomes_of([0, 1]),
            False,
        )
