"""A model is JSON and arrays, and all of it is checked when it opens."""

import json
import shutil
import subprocess
import sys
from dataclasses import fields

import mlflow
import numpy as np
import pytest
from lifecycle.tables import mixed_table, predictions
from sklearn.linear_model import RidgeClassifier

from mlflow_imbalance import InputError
from mlflow_imbalance.components.registry import LEARNERS
from mlflow_imbalance.model.serialization import STORED_CLASSES, serialize
from mlflow_imbalance.model.storage import read_predictor
from mlflow_imbalance.tracking.model_loading import StoredModel

TABLE = mixed_table()
SMALL = {"n_estimators": 5, "iterations": 10, "rounds": 3, "max_rounds": 20, "max_stages": 2}
# Changing one of these changes the stored format.
STORED_FIELDS = """
    beta low_slope high_slope intercept;
    catboost model floor;
    category_statistics starts indicator width rarity many_levels;
    column name kind decimal unit date_order levels missing_level has_thousands last_year has_zone
        date_parts salt na_is_missing profile;
    cost factor column;
    cost_matrix cells;
    costs fp fn tp tn;
    easy_ensemble members floor;
    encoder numbers categories sparse trained_on_array features features_key;
    estimator_label estimator classes;
    estimator_margin estimator;
    estimator_probability estimator floor;
    fold_model fold encoder view scorer offset;
    forest trees floor;
    isolation_forest trees;
    isotonic scores probabilities;
    level_statistics columns keys values;
    lightgbm model;
    member fit calibrator weight;
    minimum_cost_rule costs;
    network weights biases;
    number_statistics lowest highest median spread mean deviation squashed_mean
        squashed_deviation with_missing floor ceiling with_outliers resolution;
    one_vs_rest maps;
    pair_features names left right operations;
    predictor schema labels members rule final_calibrator prior_shift cost_columns;
    profile missing quantiles magnitudes decimals level_counts patterns advances_with_time
        is_cyclic outliers;
    rate_features names statistics;
    rbf_kernel support coefficients intercept gamma;
    relative_features names quantities medians as_ratio;
    schema columns levels layout sparse_width keeps_raw categorical_dtypes numeric_categories;
    sigmoid slope intercept;
    sparse_statistics kept scale is_text;
    strictly_increasing inner;
    temperature slope biases;
    threshold_rule threshold row_costs;
    trees roots feature threshold children leaf_values;
    xgboost model floor
"""


def space(learner):
    if LEARNERS[learner].requires:
        pytest.importorskip(LEARNERS[learner].requires)
    settings = {name: value for name, value in SMALL.items() if name in LEARNERS[learner].settings}
    return {"learners": {learner: settings}, "calibrations": ["isotonic"]}


@pytest.fixture
def copy(train, tmp_path):
    """Gives the data folder of a copy of a model, which a test may damage."""

    def make(search_space):
        stored = StoredModel(train(TABLE, search_space=search_space))
        return shutil.copytree(stored.folder, tmp_path / "model") / "data" / "predictor"

    return make


def edit(data, old, new):
    text = (data / "predictor.json").read_text()
    assert old in text
    (data / "predictor.json").write_text(text.replace(old, new))


def document(data):
    def refuse(constant):
        pytest.fail(f"{constant} is not JSON")

    return json.loads((data / "predictor.json").read_text(), parse_constant=refuse)


def test_the_stored_names_and_fields_are_those_of_format_2():
    found = {name: [field.name for field in fields(kind)] for name, kind in STORED_CLASSES.items()}
    entries = (entry.split() for entry in STORED_FIELDS.split(";"))
    assert found == {name: names for name, *names in entries}


@pytest.mark.parametrize("learner", LEARNERS)
def test_no_built_in_learner_needs_a_pickle_or_scikit_learn(learner, copy):
    stored = document(copy(space(learner)))
    assert [part["pickles"] for part in stored["parts"]] == [[], []]
    assert set(stored["libraries"]) == {learner} & {"lightgbm", "xgboost", "catboost"}


@pytest.mark.slow
def test_a_forest_is_served_without_importing_scikit_learn(copy, file):
    program = (
        "import sys, mlflow, pandas; sys.modules['sklearn'] = sys.modules['imblearn'] = None; "
        "print(mlflow.pyfunc.load_model(sys.argv[1]).predict(pandas.read_csv(sys.argv[2])).shape)"
    )
    model = copy(space("balanced_bagging")).parents[1]
    printed = subprocess.check_output(
        [sys.executable, "-c", program, model, file(TABLE)], text=True
    )
    assert printed.strip() == f"({len(TABLE)}, 2)"


def test_a_users_own_estimator_is_labelled_as_a_pickle(copy):
    data = copy({"learners": {"ridge": {"use": "sklearn.linear_model:RidgeClassifier"}}})
    assert document(data)["parts"][1]["pickles"] == [
        f"{RidgeClassifier.__module__}.RidgeClassifier"
    ]
    assert "scikit-learn==" in (data.parents[1] / "requirements.txt").read_text()

    edit(data, "scikit-learn==", "scikit-learn==0.")
    with pytest.warns(UserWarning, match=r"holds a pickle. It was saved with scikit-learn==0\."):
        read_predictor(data)


@pytest.mark.parametrize(
    "value",
    [(1, -np.inf, "é\udc80", None, True), {None: 0, 1.0: 1, "1": 2}, b"\0bytes", {"type": "array"}],
)
def test_values_that_json_lacks_come_back_as_they_were(value):
    stored = serialize(value)
    assert json.loads(json.dumps(stored.document, allow_nan=False)) == stored.document
    assert (repr(stored.load()), stored.pickles) == (repr(value), [])


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('"prior_shift"', '"shift"', "predictor has missing or unknown fields: prior_shift, shift"),
        ('"floor": 0.04', '"leaves": 0.04', "forest has missing or unknown fields"),
        ('"type": "forest"', '"type": "jungle"', "unknown type 'jungle'"),
        ('"name": "20"', '"name": "2000"', "2000 is not a file"),
    ],
)
def test_a_damaged_document_is_refused_on_opening(copy, old, new, named):
    edit(data := copy(space("extra_trees")), old, new)
    with pytest.raises(InputError, match=named):
        read_predictor(data)


@pytest.mark.parametrize("length", [0, 500, None])
def test_missing_or_cut_arrays_are_refused_on_opening_by_every_route(copy, cli, file, length):
    arrays = copy(space("extra_trees")) / "arrays_1.npz.zst"
    arrays.unlink() if length is None else arrays.write_bytes(arrays.read_bytes()[:length])
    with pytest.raises(ValueError, match="Check that its files are complete"):
        mlflow.pyfunc.load_model(arrays.parents[2])
    answer = cli("predict", arrays.parents[2], file(TABLE))
    assert (answer.status, "Check that its files are complete" in answer.err) == (2, True)


@pytest.mark.parametrize("name", ["training_rows_0.npz", "held_out.npz", "tuning_scores.npz"])
@pytest.mark.parametrize("is_missing", [True, False])
def test_a_model_without_all_of_its_metadata_is_not_evaluated(copy, cli, file, name, is_missing):
    path = copy(space("logistic")) / name
    path.unlink() if is_missing else path.write_bytes(path.read_bytes()[:-1])
    answer = cli("evaluate", path.parents[2], file(TABLE))
    assert (answer.status, name in answer.err) == (2, True)


def test_under_another_library_version_a_model_must_predict_as_it_did(copy):
    data = copy(space("lightgbm"))
    expected = predictions(str(data.parents[1]), TABLE)
    edit(data, "lightgbm==", "lightgbm==0.")
    assert predictions(str(data.parents[1]), TABLE).equals(expected)

    edit(data, '"prior_shift": 0.0', '"prior_shift": 0.1')
    with pytest.raises(
        InputError, match=r"no longer gives .* saved with lightgbm==0\..* \(this is"
    ):
        read_predictor(data)


def test_a_champion_whose_library_is_missing_is_named_and_can_be_replaced(
    cli, train, name, monkeypatch, no_new_process
):
    assert cli("promote", train(TABLE, search_space=space("lightgbm")), "--name", name).status == 0
    challenger = train(TABLE)
    monkeypatch.setitem(sys.modules, "lightgbm", None)

    refused = cli("promote", challenger, "--name", name)
    assert (refused.status, "needs lightgbm==" in refused.out) == (3, True)
    assert cli("promote", challenger, "--name", name, "--force", "--json").json["promoted"]
