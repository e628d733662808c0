"""A trial's own feature step: fitted inside each fold, allowed the labels, and stored."""

import pickle
import subprocess
import sys
from dataclasses import dataclass
from functools import partial

import mlflow
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from mlflow_imbalance.components.base import Features
from mlflow_imbalance.components.ranges import Number
from support import gaussian_table, search


def rates(codes, y, levels, smoothing):
    counts, positives = (np.bincount(codes + 1, weights, levels + 1) for weights in (None, y))
    return (positives + smoothing * y.mean()) / (counts + smoothing)


def target_rate(seen=None):
    @dataclass
    class TargetRate:
        by_level: np.ndarray
        names = ("rate of shop",)

        def __call__(self, inputs):
            return self.by_level[inputs.codes[:, :1] + 1]

    def fit(params, rows):
        if seen is not None:
            seen.append(rows)
        codes, y = rows.inputs.codes[:, 0], rows.outcomes.y
        arguments = len(rows.schema.levels["shop"]), params["smoothing"]
        values = np.full((len(y), 1), np.nan)
        for known, own in rows.splitter.folds(rows.outcomes, 4).splits:
            values[own, 0] = rates(codes[known], y[known], *arguments)[codes[own] + 1]
        return TargetRate(rates(codes, y, *arguments)), values

    return Features(fit, {"smoothing": Number(3.0, 1.0, 9.0)})


def product(first, second):
    def step(inputs):
        return inputs.numbers[:, [first]] * inputs.numbers[:, [second]]

    step.names = [f"x{first} * x{second}"]
    return Features(lambda params, rows: (step, step(rows.inputs)))


def shops(rows=4000, signal=True, seed=0):
    """Risky shops are too small to get a one-hot column, and no smaller than most others."""
    random = np.random.default_rng(seed)
    shop = random.choice(np.append(np.arange(200), 1 + np.arange(50) * 4), rows)
    risk = np.where(shop % 10 == 0, 0.7, 0.03) if signal else 0.1
    table = pd.DataFrame({"x": random.normal(size=rows), "shop": [f"s{n}" for n in shop]})
    return table.assign(target=(random.random(rows) < risk).astype(int))


def space(resampler="none", **steps):
    features = {name: step and {"use": step} for name, step in steps.items()}
    return {"learners": {"logistic": {"C": 1}}, "resamplers": [resampler], "features": features}


@pytest.mark.parametrize("resampler", ["none", "under", "smote"])
def test_a_step_that_uses_the_labels_finds_what_the_learner_cannot(resampler):
    plain = search(shops(), search_space=space(resampler, none=None))
    fitted = search(shops(), search_space=space(resampler, rate=target_rate()))
    assert plain.best_params_["features"] == "none"
    assert fitted.best_params_["features"] == "rate"
    assert fitted.best_params_["features.smoothing"] == 3
    assert fitted.metrics_["test/roc_auc"] > max(0.78, plain.metrics_["test/roc_auc"] + 0.1)


def test_a_step_sees_only_its_folds_training_rows_so_noise_stays_at_chance():
    table, seen = shops(signal=False).assign(x=np.arange(4000) + 0.5), []
    fitted = search(table, search_space=space(rate=target_rate(seen)), cv=4, kinds={"x": "number"})

    assert len(seen.pop().inputs) == 4000, "the refit comes last"
    assert [len(rows.inputs) for rows in seen] == [2400] * 4
    _, folds = np.unique([rows.inputs.numbers[:, 0] for rows in seen], return_counts=True)
    assert (len(folds), set(folds)) == (3200, {3})
    assert fitted.metrics_["cv/roc_auc"] == pytest.approx(0.5, abs=0.04)


def test_a_steps_inner_folds_keep_the_studys_gap():
    table, seen = shops().assign(day=np.arange(4000) // 10), []
    search(table, search_space=space(rate=target_rate(seen)), time="day", gap=5)
    for rows in seen:
        for known, own in rows.splitter.folds(rows.outcomes, 2).splits:
            assert rows.outcomes.time[own].min() - rows.outcomes.time[known].max() > 5
    assert seen


def test_members_with_different_steps_are_blended_stored_and_resumed(store):
    table = gaussian_table(3000, 0.1, shift=0)
    odds = 2 * table["x0"] * table["x1"] + 2 * table["x2"] * table["x3"] - 3
    table["target"] = (np.random.default_rng(1).logistic(size=3000) < odds).astype(int)
    steps = space(first=product(0, 1), second=product(2, 3))
    steps["learners"]["logistic"]["scaling"] = "standard"
    options = {"search_space": steps, "sampler": "grid", "no_prune": True, "track": True}
    begun = search(table, trials=1, **options)
    fitted = search(table, trials=2, resume=begun.run_id_, **options)
    rows = table.drop(columns="target")

    names = [member.models[0].encoder.features.names for member in fitted.predictor_.members]
    assert sorted(names) == [["x0 * x1"], ["x2 * x3"]]
    assert fitted.metrics_["test/roc_auc"] > begun.metrics_["test/roc_auc"] + 0.05
    served = mlflow.pyfunc.load_model(fitted.model_uri_).predict(rows)
    np.testing.assert_allclose(served["probability"], fitted.predict_proba(rows)[:, 1])


def test_a_users_own_pipeline_is_given_no_step():
    steps = {"learners": {"own": {"use": make_pipeline(LogisticRegression())}}}
    steps["features"] = {"first": {"use": product(0, 1)}}
    assert search(gaussian_table(400, 0.2), search_space=steps).best_params_["features"] == "none"


def test_a_step_of_the_wrong_shape_fails_its_trial():
    step = product(0, 1).fit
    wrong = Features(lambda params, rows: (step(params, rows)[0], rows.inputs.numbers))
    with pytest.raises(RuntimeError, match="the feature step gave the shape"):
        search(gaussian_table(400, 0.2), search_space=space(wrong=wrong))


def test_a_step_that_changes_its_input_harms_no_other_trial_and_no_other_fold():
    def step(inputs, in_place):
        column = inputs.numbers[:, :1] if in_place else inputs.numbers[:, :1].copy()
        column /= 100
        return np.tanh(column)

    def fitted(in_place):
        own = partial(step, in_place=in_place)
        own.names = ["tanh"]
        steps = space(own=Features(lambda params, rows: (own, own(rows.inputs))), none=None)
        return search(gaussian_table(600, 0.2), search_space=steps, sampler="grid", trials=2)

    copying, changing = fitted(False), fitted(True)
    assert changing.metrics_ == copying.metrics_
    assert changing.cv_results_["log_loss"] == copying.cv_results_["log_loss"]


def test_folds_with_equal_statistics_keep_their_own_steps():
    rows = np.tile([[0.0, 1.0], [1.0, 0.0]], (200, 1))
    table = pd.DataFrame(rows, columns=["x0", "x1"]).assign(target=np.arange(400) % 2)
    kinds = {"x0": "number", "x1": "number"}
    fitted = search(table, search_space=space(own=product(0, 1)), kinds=kinds, cv=4, no_refit=True)
    assert len({model.encoder.digest for model in fitted.predictor_.members[0].models}) == 4


def test_the_libraries_of_a_step_in_a_script_are_recorded_and_found_in_another_process(tmp_path):
    script = """
import pickle, sys, yaml
from scipy.special import expit
from mlflow_imbalance.model.serialization import serialize
stored = serialize(lambda text: expit(yaml.safe_load(text)))
sys.stdout.buffer.write(pickle.dumps(stored))
"""
    stored = pickle.loads(subprocess.check_output([sys.executable, "-c", script]))
    assert "yaml" in stored.modules
    assert stored.load()("0") == 0.5


def test_a_step_cannot_be_named_none():
    with pytest.raises(ValueError, match="another name"):
        search(gaussian_table(400, 0.2), search_space=space(none=product(0, 1)))
