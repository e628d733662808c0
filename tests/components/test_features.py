"""The built-in feature steps find planted structure, learn nothing from noise, and store no row."""

from dataclasses import replace

import mlflow
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from mlflow_imbalance.components.base import Features
from mlflow_imbalance.components.features import FEATURES, microaggregate
from mlflow_imbalance.components.screening import BINS, ResidualScreen
from mlflow_imbalance.model.feature_steps import level_keys
from mlflow_imbalance.model.schema import Inputs
from mlflow_imbalance.model.serialization import serialize
from support import gaussian_table, search

BOOSTER = {"lightgbm": {"learning_rate": 0.15, "num_leaves": 8, "max_rounds": 60}}
STEPS = ["pairs", "rates", "relative"]


def sales(signal=None, rows=4000, seed=0):
    """Simulates sales whose label follows what the step named `signal` can find, or nothing."""
    random = np.random.default_rng(seed)
    product, seller, region = (random.integers(0, levels, rows) for levels in (150, 16, 16))
    price, markup = np.exp(random.normal(2, 1.5, 150))[product], random.normal(0, 0.4, rows)
    quantity, stock = np.exp(random.normal(3, 1.5, rows)), random.normal(0, 1, rows)
    ordered = 1000 * random.normal(size=rows)
    is_odd = {
        None: random.random(rows) < 0.1,
        "pairs": stock > 1.3,
        "rates": (random.random((16, 16)) < 0.1)[seller, region],
        "relative": markup > 0.5,
    }[signal]
    return pd.DataFrame(
        {
            "product": [f"p{each}" for each in product],
            "seller": [f"s{each}" for each in seller],
            "region": [f"r{each}" for each in region],
            "quantity": quantity,
            "value": quantity * price * np.exp(markup),
            "ordered": ordered,
            "shipped": ordered - stock,
            "target": (random.random(rows) < np.where(is_odd, 0.9, 0.01)).astype(int),
        }
    )


def study(table, features, **options):
    return search(table, search_space={"learners": BOOSTER, "features": [features]}, **options)


def training_rows(table, **options):
    """Returns what a feature step is given in a study's last fold."""
    seen = []

    def fit(params, rows):
        seen.append(rows)
        return FEATURES["pairs"].fit(params, rows)

    study(table, {"recorded": {"use": Features(fit)}}, cv=2, **options)
    return seen[1]


@pytest.fixture(scope="module")
def rows():
    return training_rows(sales("rates"))


def fit(name, rows, min_rows=2):
    return FEATURES[name].fit({"min_rows": min_rows}, rows)


def first_step(fitted):
    return fitted.predictor_.members[0].models[0].encoder.features


@pytest.mark.parametrize(
    ("step", "names"),
    [
        ("pairs", {"ordered - shipped", "ordered / shipped"}),
        ("rates", {"target rate of its seller and region", "target rate of its region and seller"}),
        (
            "relative",
            {f"{r}, against its product" for r in ("value / quantity", "quantity / value")},
        ),
    ],
)
def test_a_step_finds_its_kind_of_structure_and_serves_it(store, step, names):
    table = sales(step)
    plain, fitted = study(table, "none"), study(table, step, track=True)
    assert fitted.metrics_["test/average_precision"] > 0.72
    assert (
        fitted.metrics_["test/average_precision"] > plain.metrics_["test/average_precision"] + 0.1
    )
    assert names & set(first_step(fitted).names)
    assert fitted.predictor_.members[0].fit.pickles == []

    new = table.drop(columns="target")[:50].assign(product=["unseen", None] * 25, quantity=0.0)
    new = pd.concat([new, table.drop(columns="target")[50:100]])
    model = mlflow.pyfunc.load_model(fitted.model_uri_)
    served = model.predict(new)["probability"]
    np.testing.assert_allclose(served, fitted.predict_proba(new)[:, 1])
    np.testing.assert_allclose(model.predict(new[-1:])["probability"], served[-1:])


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("rule", [{}, {"group": "when"}, {"time": "when"}])
def test_noise_stays_at_chance(step, rule):
    table = sales().assign(when=np.arange(4000) // 10)
    fitted = study(table if rule else table.drop(columns="when"), step, test_size=0, **rule)
    assert fitted.metrics_["cv/roc_auc"] == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("step", STEPS)
def test_a_step_helps_with_several_classes_and_weights(step):
    table = sales(step)
    table.loc[np.random.default_rng(1).random(len(table)) < 0.1, "target"] = 2
    table["rows"] = 1 + np.arange(len(table)) % 3
    plain, fitted = (study(table, each, weight="rows").metrics_ for each in ("none", step))
    assert fitted["cv/average_precision"] > plain["cv/average_precision"] + 0.03


def test_a_training_rows_rates_do_not_depend_on_its_own_groups_labels(rows):
    group = np.arange(len(rows.inputs)) // 8
    outcomes = replace(rows.outcomes, group=group)
    # A weight changes what a label contributes, and leaves the inner folds as they are.
    heavier = replace(outcomes, weight=np.where(group == 5, 50.0, 1.0))
    (step, before), (other, after) = (
        fit("rates", replace(rows, outcomes=each)) for each in (outcomes, heavier)
    )
    assert step.names == other.names
    np.testing.assert_array_equal(before[group == 5], after[group == 5])
    assert (before != after).any()


def test_a_training_rows_rates_use_only_labels_older_than_the_gap(rows):
    time = np.arange(len(rows.inputs), dtype=float)
    timed = replace(rows, splitter=replace(rows.splitter, gap=100))
    outcomes = replace(rows.outcomes, time=time)
    heavier = replace(outcomes, weight=np.where(time >= 1000, 50.0, 1.0))
    before, after = (fit("rates", replace(timed, outcomes=o))[1] for o in (outcomes, heavier))
    np.testing.assert_array_equal(before[:1100], after[:1100])
    assert np.isfinite(before[1099]).all()
    assert (before[-1] != after[-1]).any()


def test_rates_are_the_smoothed_weighted_rates_of_the_training_rows(rows):
    y, weight = rows.outcomes.y, 1 + np.arange(len(rows.inputs)) % 2 * 2.0
    step, _ = fit("rates", replace(rows, outcomes=replace(rows.outcomes, weight=weight)))
    values = dict(zip(step.names, step(rows.inputs).T, strict=True))
    seller = rows.inputs.codes[:, list(rows.schema.levels).index("seller")]
    own, overall, weight = (
        seller == seller[0],
        np.average(y, weights=weight),
        weight / weight.mean(),
    )
    rate = (weight[own] @ y[own] + 3 * overall) / (weight[own].sum() + 3)
    assert values["target rate of its seller"][0] == pytest.approx(np.log(rate / overall), abs=1e-6)
    assert values["frequency of its seller"][0] == pytest.approx(own.mean())


@pytest.mark.parametrize(
    ("name", "field", "least"), [("rates", "statistics", 2), ("relative", "medians", 4)]
)
def test_levels_of_too_few_rows_are_not_stored(rows, name, field, least):
    step = serialize(fit(name, rows)[0]).load()
    counts = [
        pd.Series(level_keys(rows.inputs, each.columns)).value_counts()[each.keys].min()
        for each in getattr(step, field)
    ]
    assert min(counts) == least


def test_stored_keys_keep_their_values():
    inputs = Inputs(
        np.array([[0.0], [-0.0], [np.nan], [-np.nan], [7]]), np.full((5, 1), 3, np.int32)
    )
    assert level_keys(inputs, [0, 1]).tolist() == [
        553334638,
        553334638,
        4044824630,
        4044824630,
        2010552816,
    ]


def test_screening_gains_are_those_of_a_boosting_step_on_bins(rows):
    screen = ResidualScreen(rows)
    values = expit(screen.gradients[0]) + np.random.default_rng(0).normal(size=len(screen.sample))
    position = values.argsort().argsort()
    bins = np.searchsorted(np.arange(1, BINS) * len(values) // BINS, position)
    sums = pd.DataFrame({"g": screen.gradients[0], "h": screen.hessians[0]}).groupby(bins).sum()
    one_bin = sums["g"].sum() ** 2 / (sums["h"].sum() + 1)
    gains = screen.gains(np.column_stack([values, 0 * values, np.nan * values]))
    assert gains == pytest.approx([(sums["g"] ** 2 / (sums["h"] + 1)).sum(), one_bin, one_bin])


def test_whole_numbers_that_are_codes_get_rates():
    table = sales("rates")
    table["zone"] = pd.factorize(table.pop("seller") + table.pop("region"))[0]
    assert "target rate of its zone" in first_step(study(table, "rates")).names


@pytest.mark.parametrize(("positives", "options"), [(6, {}), (300, {"time": "when", "gap": 550})])
def test_a_step_is_fitted_on_every_fold_or_is_not_searched(positives, options):
    table = sales(rows=3000).assign(when=np.arange(3000))
    table["target"] = (np.arange(3000) % (3000 // positives) == 0).astype(int)
    space = {"learners": BOOSTER, "features": ["none", *STEPS]}
    fitted = search(table, search_space=space, trials=5, test_size=0, cv=2, **options)
    assert set(fitted.cv_results_["state"]) == {"complete"}
    assert set(fitted.cv_results_["param_features"]) == {"none", "pairs"}


def test_only_categories_with_rates_lose_their_indicator_columns():
    table = sales("rates").assign(shop=[f"s{n // 50}" for n in range(4000)])
    table["when"] = np.arange(4000) // 50
    plain, fitted = (study(table, each, group="when") for each in ("none", "rates"))
    encoders = [each.predictor_.members[0].models[0].encoder for each in (plain, fitted)]
    assert "target rate of its product" in encoders[1].features.names
    assert encoders[0].categories.width - encoders[1].categories.width == 40


@pytest.mark.parametrize("name", ["rates", "relative"])
def test_a_category_nested_in_the_groups_gets_no_statistics(name):
    rows = training_rows(sales("relative"))
    product = rows.inputs.codes[:, list(rows.schema.levels).index("product")].astype(np.int64)
    grouped = replace(rows, outcomes=replace(rows.outcomes, group=product))
    assert any("product" in each for each in fit(name, rows)[0].names)
    assert not any("product" in each for each in fit(name, grouped)[0].names)


def test_with_time_few_training_rows_lack_rates(rows):
    outcomes = replace(rows.outcomes, time=np.arange(len(rows.inputs), dtype=float))
    assert 0 < np.isnan(fit("rates", replace(rows, outcomes=outcomes))[1]).mean() < 0.15


def test_microaggregation_averages_neighbours_and_keeps_ties_and_missing_values():
    column = [9, 1, 2, np.nan, 3, 4, *[5] * 8, 6, 7, 8, 10]
    values = microaggregate(np.column_stack([column, np.full(18, np.nan)]))
    np.testing.assert_array_equal(values[:, 0], [8, 2.5, 2.5, np.nan, 2.5, 2.5, *[5] * 8, *[8] * 4])
    assert np.isnan(values[:, 1]).all()


@pytest.mark.parametrize("size", [4000, 60_000])
@pytest.mark.parametrize("name", ["pairs", "relative"])
def test_a_generated_columns_stored_extremes_are_no_rows_values(name, size):
    table = sales(name, rows=size)
    fitted = study(table, name)
    model = fitted.predictor_.members[0].models[0]
    values = model.encoder.features(fitted.predictor_.schema.read(table))
    for extremes in (model.encoder.numbers.lowest, model.encoder.numbers.highest):
        assert not (values == extremes[-values.shape[1] :]).any()


def test_steps_that_the_table_has_no_columns_for_are_not_searched():
    table = gaussian_table(400, 0.2)
    space = {"learners": BOOSTER, "features": ["none", *STEPS]}
    fitted = search(table, search_space=space, trials=6)
    assert set(fitted.cv_results_["param_features"]) == {"none", "pairs"}
    with pytest.raises(ValueError, match=r"no columns for the search space's features \(rates\)"):
        study(table, "rates")


def test_a_default_study_compares_each_step_early_and_reports_it(store):
    table = sales("relative").rename(columns={"product": "<b>product</b>"})
    fitted = search(table, search_space="default", trials=5, track=True)
    assert {"none", *STEPS} == set(fitted.cv_results_["param_features"])
    assert fitted.best_params_["features"] == "relative"
    answer = "Yes. Numbers relative to their category significantly improved average precision."
    assert answer in store.get_run(fitted.run_id_).data.tags["mlflow.note.content"]
    page = mlflow.artifacts.load_text(f"runs:/{fitted.run_id_}/report.html")
    assert answer in page
    assert "against its &lt;b&gt;product&lt;/b&gt;</li>" in page


def test_a_cross_that_adds_no_levels_is_left_out():
    table = sales().assign(country=lambda t: t["region"].str[-1].add(" land"))
    space = {"learners": BOOSTER, "features": ["rates"]}
    names = search(table, search_space=space).predictor_.members[0].models[0].encoder.features.names
    assert any("seller" in name and "region" in name for name in names)
    assert not any("country" in name and "region" in name for name in names)


@pytest.mark.parametrize(("signal", "adopted"), [("relative", "relative"), (None, "none")])
def test_later_starting_trials_take_a_step_that_clearly_won(signal, adopted):
    table = sales(signal, rows=2500)
    table["product"] = table["product"].str[1:].astype(int)
    space = {"learners": BOOSTER | {"logistic": {}, "svc": {}}, "features": ["none", "relative"]}
    trials = search(table, search_space=space, trials=6, cv=3).cv_results_
    assert trials["param_features"] == ["none", "none", "relative", "none", adopted, adopted]
