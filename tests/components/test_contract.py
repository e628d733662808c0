"""What every learner, class weight, resampler and calibrator must do."""

import pickle
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from mlflow_imbalance.components.calibrators import CALIBRATORS
from mlflow_imbalance.components.registry import LEARNERS
from mlflow_imbalance.components.resamplers import RESAMPLERS
from support import gaussian_table, search

SMALL = {"n_estimators": 10, "iterations": 30, "rounds": 3, "max_rounds": 60, "max_stages": 6}


def space(learner="logistic", class_weight="none", resampler="none", calibration="sigmoid"):
    if LEARNERS[learner].requires and find_spec(LEARNERS[learner].requires) is None:
        pytest.skip(f"the {learner} extra is not installed")
    settings = {name: value for name, value in SMALL.items() if name in LEARNERS[learner].settings}
    return {
        "learners": {learner: settings},
        "class_weights": [class_weight],
        "resamplers": [resampler],
        "calibrations": [calibration],
    }


def awkward_table(rows=700, seed=0):
    """Missing values, infinities, categories, a boolean and names that libraries choke on."""
    random = np.random.default_rng(seed)
    table = gaussian_table(rows, 0.12, shift=4, seed=seed).drop(columns=["x3", "x4"])
    table.loc[::17, "x1"] = np.nan
    table.loc[::41, "x2"] = np.inf
    table['a "city", [b]: <c>'] = random.choice(["north", "south", "east", None], rows)
    table["member?"] = random.random(rows) < 0.3
    return table


def three_classes(seed=0):
    table = awkward_table(seed=seed)
    third = (table["target"] == 0) & (np.arange(len(table)) % 5 == 0)
    table.loc[third, "x0"] -= 4
    return table.assign(target=np.where(third, "low", np.where(table["target"], "high", "usual")))


COMPONENTS = [
    *({"learner": name} for name in LEARNERS),
    *({"resampler": name} for name in RESAMPLERS if name != "none"),
    *({"calibration": name} for name in CALIBRATORS if name != "sigmoid"),
]
each_component = pytest.mark.parametrize("choice", COMPONENTS, ids=lambda c: "=".join(*c.items()))


@each_component
def test_it_learns_an_awkward_table_and_repeats_exactly(choice):
    first, second = (search(awkward_table(), search_space=space(**choice), cv=3) for _ in "12")
    new = awkward_table(seed=1)
    probability = first.predict_proba(new.drop(columns="target"))[:, 1]

    # An anomaly detector is not told which column matters.
    floor = 0.75 if choice.get("learner") == "isolation_forest" else 0.95
    assert roc_auc_score(new["target"], probability) > floor
    assert ((probability > 0) & (probability < 1)).all()
    assert abs(probability.mean() - 0.12) < 0.04
    restored = pickle.loads(pickle.dumps(second))
    assert (restored.predict_proba(new.drop(columns="target"))[:, 1] == probability).all()


@each_component
def test_it_learns_several_classes(choice):
    if choice.get("learner") == "isolation_forest":
        with pytest.raises(ValueError, match="needs two classes"):
            search(three_classes(), search_space=space(**choice))
        return
    fitted = search(three_classes(), search_space=space(**choice), cv=3)
    new = three_classes(seed=1)
    probability = fitted.predict_proba(new.drop(columns="target"))

    np.testing.assert_allclose(probability.sum(axis=1), 1)
    assert roc_auc_score(new["target"], probability, multi_class="ovr") > 0.9


@pytest.mark.parametrize("name", [n for n, each in LEARNERS.items() if each.takes_class_weight])
@pytest.mark.parametrize("class_weight", ["balanced", "ratio"])
def test_class_weight_raises_the_learners_own_scores_for_positives(name, class_weight):
    table = gaussian_table(600, 0.1, shift=1)

    def mean_raw_score(weight):
        learner_space = space(name, weight)
        if "min_samples_leaf" in LEARNERS[name].settings:
            learner_space["learners"][name]["min_samples_leaf"] = 10
        predictor = search(table, search_space=learner_space, cv=2, test_size=0).predictor_
        inputs = predictor.schema.read(table[table["target"] == 1])
        return np.mean([m.score(inputs, {}) - m.offset for m in predictor.members[0].models])

    assert mean_raw_score(class_weight) > mean_raw_score("none") + 0.1


@pytest.mark.slow
def test_every_component_loads_in_another_process_with_equal_predictions(store, tmp_path):
    table = awkward_table()
    rows = table.drop(columns="target").head(50)
    rows.to_pickle(tmp_path / "rows.pkl")
    expected = {}
    for choice in COMPONENTS:
        fitted = search(table, search_space=space(**choice), cv=2, track=True)
        expected[fitted.model_uri_] = fitted.predict_proba(rows)[:, 1]
    script = (
        "import pickle, sys, mlflow, pandas\n"
        "sys.modules['mlflow_imbalance'] = None\n"
        "rows = pandas.read_pickle('rows.pkl')\n"
        "found = {u: mlflow.pyfunc.load_model(u).predict(rows) for u in sys.argv[1:]}\n"
        "pickle.dump(found, open('found.pkl', 'wb'))\n"
    )
    subprocess.run([sys.executable, "-c", script, *expected], cwd=tmp_path, check=True)

    found = pd.read_pickle(tmp_path / "found.pkl")
    for uri, probability in expected.items():
        np.testing.assert_allclose(found[uri]["probability"], probability, rtol=1e-9)
