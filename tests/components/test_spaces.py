import itertools
import re

import pytest
from sklearn.linear_model import LogisticRegression

from mlflow_imbalance import InputError
from mlflow_imbalance.components.base import Calibrator, Learner, Resampler
from mlflow_imbalance.components.ranges import Number
from mlflow_imbalance.components.search_space_file import parse_space, space_document
from mlflow_imbalance.model.calibration import Sigmoid
from support import gaussian_table, search


def read(source):
    return parse_space(space_document(str(source)))


@pytest.mark.parametrize("preset", ["default", "fast", "linear", "classic"])
def test_each_preset_runs_a_study(preset):
    fitted = search(gaussian_table(600, 0.1, shift=3), search_space=preset, trials=2, cv=2)
    assert fitted.cv_results_["state"] == ["complete"] * 2
    assert fitted.cv_results_["param_class_weight"][0] == "none"
    assert fitted.cv_results_["param_resampler"][0] == "none"
    assert fitted.metrics_["test/average_precision"] > 0.7


def test_classic_is_exactly_the_48_combinations():
    kinds = ("learner", "class_weight", "resampler", "calibration")
    found = [tuple(config.flat()[kind] for kind in kinds) for config in read("classic").grid()]
    assert found == list(
        itertools.product(
            ["logistic", "lightgbm"],
            ["none", "balanced"],
            ["none", "under", "over", "smote"],
            ["none", "sigmoid", "isotonic"],
        )
    )


def test_a_users_file_sets_the_ranges_that_are_searched(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("learners:\n  logistic:\n    C: {low: 1e-3, high: 1e-2, log: true}\n")
    fitted = search(gaussian_table(400, 0.1), search_space=file, trials=8, no_prune=True)
    tried = set(fitted.cv_results_["param_learner.C"])
    assert len(tried) > 4
    assert all(1e-3 <= value <= 1e-2 for value in tried)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learner: [logistic]", "no key 'learner'. Did you mean 'learners'?"),
        ("learners: [lightgmb]", "no choice 'lightgmb'. Did you mean 'lightgbm'?"),
        ("learners: {lightgbm: {leaves: 3}}", "no setting 'leaves'. Did you mean 'num_leaves'?"),
        ("learners: {lightgbm: {num_leaves: 2.5}}", "must be a whole number of at least 2"),
        ("learners: {logistic: {C: {low: 9, high: 1}}}", "runs from 9.0 to 1.0"),
        ("learners: {logistic: {C: {min: 1, max: 2}}}", "an interval has low, high"),
        ("learners: {logistic: {C: []}}", "is an empty list"),
        ("learners: {logistic: {scaling: none}}", "Choose from squashed, standard"),
        ("learners: {mlp: {alpha: {low: 0, high: 1, log: true}}}", "needs a low above 0"),
        ("learners: [svc]\nresamplers: {smote: {ratio: 2}}", "and at most 1"),
        ("learners: {mine: {use: no_such_module:Model}}", "cannot be imported"),
        ("resamplers: [smote]", "has no learners"),
        ("learners: [logistic", "is not valid YAML"),
        ("- logistic", "A search space is a mapping"),
    ],
)
def test_a_mistake_in_a_file_is_named(tmp_path, text, message):
    (tmp_path / "space.yaml").write_text(text)
    with pytest.raises(InputError, match=re.escape(message)):
        read(tmp_path / "space.yaml")


def test_an_unknown_preset_lists_the_real_ones():
    with pytest.raises(InputError, match="classic, default, fast, linear"):
        read("defualt")


def test_components_can_be_added_without_editing_the_package():
    from imblearn.under_sampling import NearMiss

    learner = Learner(
        lambda params, _: LogisticRegression(C=params["C"]), {"C": Number(1.0, 0.5, 2.0)}
    )
    resampler = Resampler([lambda params, _: NearMiss(sampling_strategy=0.2)])
    calibrator = Calibrator(lambda score, y, weight: Sigmoid(1.0, 0.25))
    space = {
        "learners": {"ridge": {"use": learner}},
        "resamplers": {"near_miss": {"use": resampler}},
        "calibrations": {"raised": {"use": calibrator}},
    }
    table = gaussian_table(500, 0.1, shift=3)
    fitted = search(table, search_space=space)

    assert fitted.best_params_["resampler"] == "near_miss"
    assert fitted.predictor_.members[0].calibrator.inner == Sigmoid(1.0, 0.25)
    assert fitted.metrics_["test/average_precision"] > 0.7
