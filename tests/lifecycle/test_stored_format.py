"""Every study that a release stored still opens, scores alike, promotes, retunes and resumes."""

import io
import json
import re
from dataclasses import replace
from unittest.mock import patch

import mlflow
import pandas as pd
import pytest
from lifecycle.stored_format import FIXTURES, contents, fit_own_estimator, restore, table_in
from lifecycle.tables import predictions

from mlflow_imbalance.components import search_space_file
from mlflow_imbalance.components.ranges import Number
from mlflow_imbalance.production import format_1
from support import gaussian_table

EVERY_FIXTURE = sorted(FIXTURES.glob("*/*.tar.xz"))
each_fixture = pytest.mark.parametrize(
    "fixture", EVERY_FIXTURE, ids=lambda path: f"{path.parent.name}-{path.name.partition('.')[0]}"
)
FORMAT_1_CLASSES = """
    Sigmoid Beta Isotonic KeepsRanking Temperature EachClass Column Schema Encoder NumberStatistics
    CategoryStatistics SparseStatistics Packed FoldModel Member Predictor Cost Costs CostMatrix Cut
    LeastCost ProbabilityScorer MarginScorer LabelScorer AnomalyScorer ForestScorer BoosterScorer
    NetworkScorer KernelScorer
"""


@pytest.fixture
def edit_defaults(monkeypatch):
    """As a later release might: another learner first in every preset, and other ranges."""

    def edit():
        now = search_space_file.Defaults.current()
        presets = {
            name: {
                **space,
                "learners": {"isolation_forest": None, "logistic": None},
                "resamplers": ["over"],
            }
            for name, space in now.presets.items()
        }
        learners = {
            **now.ranges["learners"],
            "logistic": {**now.ranges["learners"]["logistic"], "C": Number(5.0, 2.0, 9.0)},
        }
        later = replace(now, presets=presets, ranges={**now.ranges, "learners": learners})
        monkeypatch.setattr(search_space_file.Defaults, "current", lambda: later)

    return edit


def restored(fixture, store, folder):
    return restore(fixture, store, store.create_experiment(folder.name), folder)


@each_fixture
def test_a_fixture_is_small_and_tells_nothing_of_its_machine(fixture):
    assert fixture.stat().st_size < 150_000
    for name, content in contents(fixture).items():
        assert not re.search(rb"/(tmp|home|root|work|Users|var)/", content), name


def test_the_format_1_fixtures_hold_every_class_that_it_stored():
    seen = set()

    class Noting(format_1.ConvertingUnpickler):
        def find_class(self, module, name):
            seen.update([name] if module.startswith("mlflow_imbalance") else [])
            return super().find_class(module, name)

    with patch.object(format_1, "ConvertingUnpickler", Noting):
        for fixture in FIXTURES.glob("1/*.tar.xz"):
            for name, content in contents(fixture).items():
                if name.endswith("predictor.pkl"):
                    format_1.unpickle(content)
    assert len(FORMAT_1_CLASSES.split()) == 29
    assert seen == set(FORMAT_1_CLASSES.split())


@each_fixture
def test_every_model_scores_as_it_did(fixture, cli, store, tmp_path):
    study = restored(fixture, store, tmp_path)
    recorded = {path.stem: path for path in tmp_path.glob("answers/*.csv")}
    chosen = store.get_run(study).data.tags["imbalance.model_uri"].removeprefix("models:/")
    for model, path in (recorded or {chosen: tmp_path / "answers.csv"}).items():
        by_this_release = cli("predict", model, "table.csv")
        assert by_this_release.status == 0, by_this_release.err
        by_its_own_code = predictions(f"models:/{model}", table_in(tmp_path))
        for answers in (pd.read_csv(io.StringIO(by_this_release.out)), by_its_own_code):
            pd.testing.assert_frame_equal(answers, pd.read_csv(path), check_dtype=False, rtol=1e-6)


@pytest.mark.slow
@each_fixture
def test_an_old_study_promotes_retunes_and_resumes(
    fixture, cli, store, name, tmp_path, edit_defaults
):
    study = restored(fixture, store, tmp_path)
    record = json.loads((tmp_path / study / "study.json").read_text())
    data, from_python = record["data"], record["settings"]["data"] is None
    rows = ["table.csv", "--target", "target"] if from_python else ["table.csv"]
    edit_defaults()

    promoted = cli(
        "promote", study, "--name", name, *(["--data", *rows] * from_python), "--json"
    ).json
    assert (promoted["promoted"], promoted["data"]["rows"]) == (True, data["test_rows"]), promoted[
        "reason"
    ]
    assert (
        cli("evaluate", study, *rows, "--json").json["data"]["excluded"]
        == data["rows"] - data["test_rows"]
    )
    if len(data["classes"]) == 2:
        floor = ["--min-recall", 0.6, *(["--confidence", 0] * (not data["limit_rows"]))]
        assert cli("retune", study, *floor, "--json").json["limits"]["met"]
    else:
        assert cli("retune", study, "--unset", "costs", "--json").json["metrics"]["tuning/f1"] > 0.5

    trials = record["settings"]["trials"] + 3 * (record["settings"]["sampler"] != "grid")
    if from_python:
        fitted = fit_own_estimator(pd.read_csv("table.csv"), resume=study, trials=trials)
        assert (fitted.run_id_, fitted.cv_results_["state"]) == (study, ["complete"] * trials)
        return
    resumed = cli("tune", "--resume", study, "--trials", trials, "--json")
    assert resumed.status == 0, resumed.err
    assert (resumed.json["run_id"], resumed.json["trials"]["complete"]) == (study, trials)
    assert resumed.json["data"]["features"] == data["features"]
    assert cli("predict", study, "table.csv").status == 0


def test_an_old_model_refuses_a_broken_batch(cli, store, tmp_path):
    study = restored(FIXTURES / "1" / "recall_floor.tar.xz", store, tmp_path)
    table = table_in(tmp_path)
    for broken in (None, 100 * table["size"]):
        table.assign(size=broken).to_csv("broken.csv", index=False)
        answer = cli("predict", study, "broken.csv")
        assert (answer.status, "'size'" in answer.err) == (2, True)


def test_an_old_model_claims_no_share_of_missing_values_that_it_did_not_store(cli, store, tmp_path):
    study, table = (
        restored(FIXTURES / "1" / "fast_preset.tar.xz", store, tmp_path),
        table_in(tmp_path),
    )
    table.assign(size=table["size"].where(table.index % 50 == 0)).to_csv("few.csv", index=False)
    answer = cli("predict", study, "few.csv")
    assert (answer.status, "in training" in answer.err) == (0, False), answer.err


def test_a_study_resumes_with_the_preset_and_ranges_that_it_began_with(cli, file, edit_defaults):
    tune = ["tune", file(gaussian_table(300, 0.2)), "--target=target", "--search-space=linear"]
    tune += ["--folds=2", "--jobs=1", "--json"]
    unbroken, begun = (cli(*tune, f"--trials={trials}").json for trials in (12, 2))
    edit_defaults()

    resumed = cli("tune", "--resume", begun["run_id"], "--trials=12", "--json").json

    assert (resumed["best_trial"], resumed["metrics"]) == (
        unbroken["best_trial"],
        unbroken["metrics"],
    )
    assert cli(*tune, "--trials=1").json["best_trial"]["resampler"] == "over"


def test_alias_moves_that_format_1_wrote_as_sentences_are_rolled_back(
    cli, train, store, name, no_new_process
):
    for seed in (0, 1):
        cli("promote", train(gaussian_table(600, 0.2, seed=seed)), "--name", name, "--force")
    for version, origin in ((1, ""), (2, " from 1")):
        sentence = f"2026-05-01T10:00:00Z {name}@champion promoted to version {version}{origin}"
        store.set_model_version_tag(
            name, str(version), f"imbalance.move.{version}", f"{sentence}, run abc"
        )
    store.set_model_version_tag(name, "1", "imbalance.move.7", "a note of someone's own")

    assert cli("rollback", name, "--json").json["version"] == 1
    moves = cli("history", name, "--json").json["moves"]
    assert [(move["previous"], move["version"]) for move in moves] == [(None, 1), (1, 2), (2, 1)]
    assert json.loads(store.get_model_version(name, "1").tags["imbalance.move.8"]) == moves[-1]


def test_a_study_records_the_space_that_it_searched(cli, file, store):
    tune = ["tune", file(gaussian_table(300, 0.2)), "--target=target", "--search-space=linear"]
    run_id = cli(*tune, "--folds=2", "--trials=1", "--json").json["run_id"]
    space = mlflow.artifacts.load_dict(f"runs:/{run_id}/study.json")["search_space"]
    assert list(space["learners"]) == ["logistic"]
    assert space["learners"]["logistic"]["C"]["high"] == 100
