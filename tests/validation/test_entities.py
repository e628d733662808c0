"""A score that depends on memorised customers is reported with the score on unseen ones."""

import numpy as np
import pandas as pd
import pytest

from support import gaussian_table, search

FOREST = {"learners": {"extra_trees": {"n_estimators": 30, "min_samples_leaf": 1}}}
NEW_ONES = "cv/average_precision_new_entities"


def customers(ids):
    """150 customers with ten rows and one random label each."""
    random = np.random.default_rng(0)
    who = random.permutation(np.repeat(np.arange(150), 10))
    return pd.DataFrame(
        {
            **{name: np.array(values)[who] for name, values in ids.items()},
            "income": random.normal(size=150)[who],
            "age": random.integers(20, 70, 150)[who],
            "amount": random.normal(size=len(who)),
            "target": (random.random(150) < 0.17)[who],
        }
    )


@pytest.mark.parametrize(
    ("ids", "options", "named"),
    [
        ({"customer_id": range(1000, 1150)}, {}, "customer_id"),
        ({"customer_id": range(1000, 1150)}, {"drop": ["customer_id"]}, "customer_id"),
        ({"e mail": [f"{n}@example.org" for n in range(150)]}, {"drop": ["income"]}, "'e mail'"),
        ({}, {}, "income"),
    ],
    ids=["an id", "a dropped id", "an address", "no id at all"],
)
def test_the_score_on_unseen_customers_is_given(ids, options, named):
    table = customers(ids).drop(columns=options.pop("drop") if named == "'e mail'" else [])
    fitted = search(table, search_space=FOREST, **options)
    assert fitted.metrics_["test/average_precision"] > 0.6
    assert fitted.metrics_[NEW_ONES] == pytest.approx(table["target"].mean(), abs=0.1)
    assert "depend on having seen" in fitted.warnings_[-1]
    assert fitted.warnings_[-1].endswith(f"--group {named}.")


def test_nothing_is_said_where_the_signal_carries_over_to_new_customers():
    table = gaussian_table(300, 0.2, shift=3).rename_axis("customer_id").reset_index()
    table = pd.concat([table] * 5, ignore_index=True)
    table["x0"] += np.random.default_rng(0).normal(0, 0.3, len(table))
    fitted = search(table[["customer_id", "x0", "target"]])
    assert fitted.metrics_[NEW_ONES] > 0.8
    assert fitted.warnings_ == []


def test_nothing_is_refitted_for_a_strong_measurement_or_under_group():
    table = gaussian_table(3000, 0.1, shift=3)
    assert NEW_ONES not in search(table.round(1)).metrics_
    assert (
        NEW_ONES not in search(customers({"customer_id": range(150)}), group="customer_id").metrics_
    )


def test_a_customer_with_several_accounts_is_found_under_group():
    table = customers({"customer_id": range(150)})
    table["account_id"] = table["customer_id"] * 10 + table.groupby("customer_id").cumcount() // 2
    fitted = search(table, search_space=FOREST, group="account_id")
    assert fitted.metrics_["test/average_precision"] > 0.6
    assert fitted.metrics_[NEW_ONES] == pytest.approx(table["target"].mean(), abs=0.1)
    assert fitted.warnings_[-1].endswith("--group customer_id.")


def test_a_column_is_no_entity_for_what_the_rows_of_one_group_share():
    table = customers({"customer_id": range(150), "branch": [f"b{n % 40}" for n in range(150)]})
    assert NEW_ONES not in search(table, group="customer_id").metrics_
