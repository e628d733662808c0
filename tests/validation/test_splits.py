"""No split, inner ones included, lets a group or the future through."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from mlflow_imbalance.data.features import Source
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.periods import parse_period
from mlflow_imbalance.data.splits import Splitter
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.columns import Column
from mlflow_imbalance.search.problem import define_problem
from mlflow_imbalance.settings import Settings
from support import LOGISTIC, gaussian_table, search

DAY = 86_400


def visits(rows=3000, seed=0):
    """Shuffled rows over two years, of customers who each stay for a few weeks."""
    random = np.random.default_rng(seed)
    customer = random.integers(rows // 5, size=rows)
    day = random.integers(700, size=rows // 5)[customer] + random.integers(60, size=rows)
    return gaussian_table(rows, 0.15, seed=seed).assign(
        customer=[f"c{n}" for n in customer],
        date=pd.Timestamp("2022-01-01") + pd.to_timedelta(day, unit="D"),
    )


def problem_for(table, test=None, **options):
    settings = Settings.parse({"target": "target", "search_space": LOGISTIC, **options})
    return define_problem(
        settings, Source("table", table), None if test is None else Source("t", test)
    )


def frame_of(part):
    return part.source.frame.iloc[part.rows]


def every_split(problem):
    """Returns every pair of rows that something is fitted on and rows that it is evaluated on."""
    train, folds = frame_of(problem.train), problem.folds
    scored = train.iloc[folds.validation_rows]
    return [
        (train, frame_of(problem.test)),
        (train, frame_of(problem.threshold_set)),
        (frame_of(problem.threshold_set), frame_of(problem.test)),
        *((train.iloc[fitted], train.iloc[held_out]) for fitted, held_out in folds.splits),
        *((scored.iloc[fitted], scored.iloc[held_out]) for fitted, held_out in folds.steps),
    ]


@pytest.mark.parametrize("options", [{}, {"time": "date"}], ids=["alone", "with time"])
def test_no_customer_is_on_both_sides_of_any_split(options):
    splits = every_split(problem_for(visits(), group="customer", min_recall=0.5, **options))
    assert len(splits) >= 12
    for trained, evaluated in splits:
        assert not set(trained["customer"]) & set(evaluated["customer"])


@pytest.mark.parametrize("options", [{}, {"group": "customer"}], ids=["alone", "with groups"])
@pytest.mark.parametrize("gap", [0, 14])
def test_everything_is_evaluated_on_later_rows(gap, options):
    table = visits()
    problem = problem_for(table, time="date", gap=f"{gap}D", min_recall=0.5, **options)
    for trained, evaluated in every_split(problem):
        assert evaluated["date"].min() - trained["date"].max() > pd.Timedelta(days=gap)
    assert frame_of(problem.test)["date"].min() >= table["date"].quantile(0.79)
    assert all(c.date_parts == ("weekday",) for c in problem.schema.columns if c.name == "date")


@given(
    seed=st.integers(0, 1000),
    groups=st.sampled_from([None, 4, 30, 200]),
    periods=st.sampled_from([None, 3, 12, 1000]),
    classes=st.integers(2, 4),
    gap=st.integers(0, 1),
)
def test_any_table_is_split_soundly_or_refused(seed, groups, periods, classes, gap):
    random = np.random.default_rng(seed)
    y = random.choice(classes, 300, p=random.dirichlet(np.full(classes, 2.0)))
    assume(np.bincount(y, minlength=classes).min() > 0)
    group = groups and random.integers(groups, size=300)
    time = periods and random.integers(periods, size=300).astype(float)
    try:
        folds = Splitter(seed, gap).folds(Outcomes(y, classes, np.ones(300), group, time), 5)
    except InputError:
        assert groups or periods or np.bincount(y).min() < 4
        return
    rows = folds.validation_rows
    assert len(set(rows)) == len(rows)
    for fitted, held_out in [*folds.splits, *((rows[a], rows[b]) for a, b in folds.steps)]:
        assert not set(fitted) & set(held_out)
        assert group is None or not set(group[fitted]) & set(group[held_out])
        assert time is None or time[fitted].max() + gap < time[held_out].min()


def test_customers_are_not_memorised():
    customers = gaussian_table(150, 0.2, shift=0).assign(customer=range(150))
    table = customers.loc[customers.index.repeat(6)]
    forest = {"learners": {"extra_trees": {"n_estimators": 10}}}
    leaky = search(table, search_space=forest, drop=["customer"])
    assert leaky.metrics_["cv/average_precision"] > 0.9
    assert any("--group" in warning for warning in leaky.warnings_)
    grouped = search(table, search_space=forest, group="customer")
    assert grouped.metrics_["cv/average_precision"] < 0.35
    assert grouped.metrics_["test/average_precision"] < 0.5


def test_the_served_model_learns_from_the_latest_training_rows():
    table = gaussian_table(2000, 0.2).assign(day=range(2000))
    # The signal in x1 starts after the last fold's training rows end.
    table["x1"] += 4 * table["target"] * (table["day"] >= 1780)
    found = search(table, time="day", test_size=0)
    probe = pd.DataFrame(0.0, range(2), [f"x{n}" for n in range(5)]).assign(x1=[0, 4])
    low, high = found.predict_proba(probe)[:, 1]
    assert high > 1.5 * low


def test_a_panel_keeps_rows_on_both_sides():
    table = gaussian_table(3000, 0.2).assign(
        person=np.arange(3000) % 500, year=2015 + np.arange(3000) // 500
    )
    problem = problem_for(table, group="person", time="year")
    train, test = frame_of(problem.train), frame_of(problem.test)
    assert not set(train["person"]) & set(test["person"])
    assert train["year"].max() < test["year"].min()
    assert min(len(train), 4 * len(test)) > 1000
    assert len(problem.folds.steps) >= 1
    assert problem.warnings[0].startswith(f"{3000 - len(train) - len(test):,} of the 3,000 rows")


def test_a_test_file_loses_the_groups_that_training_has():
    table = visits(1000)
    problem = problem_for(
        table[:600],
        table[600:].assign(customer=[*table["customer"][:50], *range(350)]),
        group="customer",
    )
    assert len(problem.test.rows) == 350
    assert "50 test rows share a group" in problem.warnings[0]
    with pytest.raises(InputError, match="Split the files by group"):
        problem_for(table, table[:200], group="customer")


def test_a_test_file_must_be_later_and_keeps_the_gap():
    table = visits().sort_values("date")
    early, late = table[:2000], table[2000:]
    problem = problem_for(early, late, time="date", gap="month")
    assert (late["date"].min() - frame_of(problem.train)["date"].max()).days > 31
    with pytest.raises(InputError, match="must be later"):
        problem_for(late, early, time="date")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"date": pd.Timestamp("2024-01-01")}, {}, "Use a finer time column"),
        ({}, {"gap": "3 years"}, "Shorten the gap"),
        ({}, {"gap": "3m"}, "3 months"),
        ({}, {"gap": "30"}, "30D"),
        ({"date": lambda table: table["date"].mask(table.index == 4)}, {}, "first in row 5"),
    ],
)
def test_unusable_times_are_refused(change, options, message):
    with pytest.raises(InputError, match=message):
        problem_for(visits(500).assign(**change), time="date", **options)


@pytest.mark.parametrize(
    ("text", "days"),
    [
        ("30D", 30),
        ("12h", 0.5),
        ("2 weeks", 14),
        ("Week", 7),
        ("3 months", 93),
        ("43200 seconds", 0.5),
        ("0", 0),
    ],
)
def test_lengths_of_time(text, days):
    assert parse_period("--gap", text, Column("date", "date")).length == days * DAY


def test_folds_shrink_for_few_positives():
    found = search(gaussian_table(300, 10 / 300, shift=3))
    assert any("Using 4 folds, not 5" in warning for warning in found.warnings_)


@pytest.mark.parametrize("options", [{}, {"test_size": 0}, {"test_size": 0.5}, {"test_size": 0.1}])
def test_too_few_positives_are_refused_with_a_number_that_is_enough(options):
    with pytest.raises(InputError, match=r"needs at least \d+") as refusal:
        problem_for(gaussian_table(400, 4 / 400), **options)
    needed = int(str(refusal.value).partition("needs at least ")[2].split()[0])
    assert problem_for(gaussian_table(400, needed / 400), **options).counts[1] == needed


def test_weights_restore_a_sampled_tables_prevalence():
    full = gaussian_table(20_000, 0.02)
    sampled = full[(full["target"] == 1) | (full.index % 20 == 0)]
    found = search(
        sampled.assign(stands_for=np.where(sampled["target"], 1, 20)), weight="stands_for"
    )
    assert found.predict_proba(full)[:, 1].mean() == pytest.approx(0.02, abs=0.003)
    assert found.metrics_["baseline/average_precision"] == pytest.approx(0.02, abs=0.003)


def test_a_rare_class_that_weighs_most_is_pointed_out():
    table = gaussian_table(300, 0.4)
    table["stands_for"] = np.where(table["target"], 50, 1)
    assert "pass --positive" in problem_for(table, weight="stands_for").warnings[0]
    assert not problem_for(table, weight="stands_for", positive=0).warnings


def test_rows_without_a_label_or_a_weight_are_counted_and_left_out():
    table = gaussian_table(300, 0.4).assign(w=[0] * 5 + [1] * 295)
    problem = problem_for(table.assign(target=table["target"].mask(table.index >= 293)), weight="w")
    assert problem.counts.sum() == 288
    assert problem.warnings[0].startswith("12 rows")
