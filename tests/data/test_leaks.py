import numpy as np
import pytest

from mlflow_imbalance.data.leakage import leakage_warnings
from mlflow_imbalance.model.columns import Column

ROWS = 40_000
RANDOM = np.random.default_rng(0)
Y = (RANDOM.random(ROWS) < 0.01).astype(np.int64)
NOISE = RANDOM.normal(size=ROWS)
CODES = RANDOM.integers(0, 20_000, ROWS).astype(str).astype(object)


def warnings_for(values, y=Y):
    kind = "category" if values.dtype == object else "number"
    return leakage_warnings([Column("x", kind)], [values], y)


@pytest.mark.parametrize(
    ("values", "how"),
    [
        (Y.astype(float), "its value alone"),
        (NOISE - 12 * Y, "its value alone"),
        (np.where(Y, NOISE / 100, NOISE + 9 * np.sign(NOISE)), "its value alone"),
        (np.where(Y, CODES, "none"), "its value alone"),
        (np.where(Y, NOISE, np.nan), "filled in for only one class"),
        (np.where(Y & (NOISE > -0.5), CODES, None), "filled in for only one class"),
        (np.where(Y, np.nan, NOISE), "only one class"),
        (np.where(Y & (NOISE > -1), np.exp(NOISE), 0), "values that only one class takes"),
        (np.where(Y & (NOISE > 0), -np.exp(NOISE), 0), "values that only one class takes"),
        (np.where(Y & (NOISE > 0), 60 + NOISE, NOISE), "values that only one class takes"),
        (
            np.where(Y & (NOISE > 0), "disputed", np.sign(NOISE).astype(str)).astype(object),
            "only one class takes",
        ),
        (np.where(Y & (NOISE > 0), 2, np.arange(ROWS) % 2 * 3.0), "only one class takes"),
    ],
)
def test_a_leak_is_named(values, how):
    (warning,) = warnings_for(values)
    assert warning.startswith("Column 'x' gives away the label")
    assert how in warning


@pytest.mark.parametrize(
    "values",
    [
        NOISE + 3 * Y,
        CODES,
        np.arange(ROWS).astype(str).astype(object),
        np.where(NOISE > -1, np.nan, NOISE),
        np.full(ROWS, np.nan),
        np.maximum(NOISE + 2 * Y - 1, 0),
        np.where(NOISE > 0, np.inf, -np.inf),
    ],
)
@pytest.mark.parametrize("rows", [800, ROWS])
def test_no_false_alarm(values, rows):
    assert warnings_for(values[:rows], Y[:rows]) == []


def test_multiclass():
    y = RANDOM.choice(4, ROWS, p=[0.9, 0.06, 0.03, 0.01])
    assert len(warnings_for(y + NOISE / 20, y)) == 1
    assert warnings_for(y + NOISE, y) == []


@pytest.mark.parametrize(("share", "warned"), [(1, True), (0.6, False), (0, False)])
def test_a_word_that_nearly_every_positive_has_is_a_leak(share, warned):
    y, random = Y[:8000], np.random.default_rng(1)
    words = np.char.add("w", random.integers(300, size=(len(y), 6)).astype(str)).astype(object)
    words[(y == 1) & (random.random(len(y)) < share), 2] = "Chargeback"
    notes = np.array([None, *map(" ".join, words[1:])], dtype=object)
    found = leakage_warnings([Column("notes", "text")], [notes], y)
    assert ["one word" in each for each in found] == ([True] if warned else [])
