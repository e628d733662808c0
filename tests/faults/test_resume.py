import math
import shutil

import mlflow
import numpy as np
import pandas as pd
import pytest
from faults.harness import GridStudy, assert_fully_logged, children, trial_runs
from sklearn.tree import DecisionTreeClassifier

from mlflow_imbalance import InputError
from mlflow_imbalance.tracking import study_log
from mlflow_imbalance.tracking.store import Run
from support import gaussian_table, search


def interrupt_at(monkeypatch, owner, name, call, error=KeyboardInterrupt):
    """Raises in place of the `call`th call from now."""
    real, calls = getattr(owner, name), iter(range(1, 10**6))

    def interrupted(*arguments, **options):
        if next(calls) == call:
            raise error
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, interrupted)


def test_a_finished_study_is_extended_from_a_moved_table(cli, store, tmp_path, monkeypatch):
    grid = GridStudy(tmp_path, range(4))
    first = cli(*grid.tune, "--trials=2", "--json").json
    run_id, fitted = first["run_id"], len(grid.fits())
    store.log_metric(run_id, "test/of_the_first_model_only", 0.9)
    store.log_metric(run_id, "a_users_own", 0.5)
    (tmp_path / "elsewhere").mkdir()
    moved = shutil.move(grid.data, tmp_path / "elsewhere" / "moved.csv")
    grid.space.unlink()
    monkeypatch.chdir(moved.parent)

    second = cli("tune", "moved.csv", "--resume", run_id, "--trials=4", "--json").json

    assert second["run_id"] == run_id
    assert grid.actions_fitted(since=fitted) == {"2", "3"}
    assert_fully_logged(store, run_id, 4)
    assert len(children(store, run_id, "blend")) <= 1
    assert any("scored 2 times" in warning for warning in second["warnings"])
    assert not any("scored" in warning for warning in first["warnings"])
    parent = store.get_run(run_id).data
    assert parent.tags["study.trials"] == "4"
    assert "study.trials" not in parent.params
    assert parent.tags["imbalance.model_uri"] == second["model_uri"] != first["model_uri"]
    assert {name: parent.metrics[name] for name in second["metrics"]} == second["metrics"]
    assert math.isnan(parent.metrics["test/of_the_first_model_only"])
    assert parent.metrics["a_users_own"] == 0.5
    old = store.get_logged_model(first["model_uri"].removeprefix("models:/"))
    assert old.tags["imbalance.superseded"] == "true"
    assert len(mlflow.pyfunc.load_model(first["model_uri"]).predict(pd.read_csv(moved))) == 300

    again = cli("tune", "--resume", run_id, "--json").json
    assert again["metrics"] == second["metrics"]
    assert again["warnings"] == second["warnings"]
    assert_fully_logged(store, run_id, 4)


def test_a_stored_search_space_keeps_its_types(cli, tmp_path):
    grid = GridStudy(tmp_path, range(2))
    grid.space.write_text(
        "learners: {tree: {use: 'sklearn.tree:DecisionTreeClassifier', max_depth: [1, 2], "
        "class_weight: [{0: 1, 1: 3}]}}"
    )
    run_id = cli(*grid.tune, "--trials=1", "--json").json["run_id"]
    assert cli("tune", "--resume", run_id, "--trials=2", "--json").json["trials"]["complete"] == 2


def test_changes_are_refused_by_name(cli, store, tmp_path):
    grid = GridStudy(tmp_path, range(1))
    run_id = cli(*grid.tune, "--json").json["run_id"]
    trial = trial_runs(store, run_id)[0].info.run_id
    table = pd.read_csv(grid.data)
    table.iloc[1:].to_csv("shorter.csv", index=False)
    table.assign(x1=table["x1"].where(table.index != 7, 0.0)).to_csv("edited.csv", index=False)
    table.rename(columns={"x2": "age"}).to_csv("renamed.csv", index=False)
    for arguments, expected in [
        ([run_id, "--folds=3", "--seed=1"], "--folds was 2 and is now 3; --seed was 0 and is now"),
        ([run_id, "--min-recall=0.5"], "--min-recall was not given and is now 0.5"),
        ([run_id, "--search-space=linear"], "--search-space has changed"),
        ([run_id, "--experiment=other"], "Omit --experiment"),
        ([run_id, "shorter.csv"], "it had 300 rows and now has 299"),
        ([run_id, "edited.csv"], "edited.csv has changed since the study began: some values"),
        ([run_id, "renamed.csv"], "the columns 'x2', 'age' differ"),
        ([trial], f"Its study is {run_id}"),
        (["0" * 32], "has no such run"),
        (["x' OR 1=1"], "has no such run"),
    ]:
        answer = cli("tune", "--resume", *arguments)
        assert (answer.status, expected in answer.err) == (2, True), answer.err
    store.set_tag(run_id, "imbalance.format_version", "3")
    assert "Upgrade mlflow-imbalance" in cli("tune", "--resume", run_id).err
    assert_fully_logged(store, run_id, 1)


def test_what_a_kill_left_half_written_is_cleaned_up(cli, store, tmp_path):
    grid = GridStudy(tmp_path, range(3))
    run_id = cli(*grid.tune, "--trials=2", "--json").json["run_id"]
    runs, fitted = trial_runs(store, run_id), len(grid.fits())
    for run in (run_id, runs[0].info.run_id, runs[1].info.run_id):
        store.update_run(run, "RUNNING")
    store.delete_tag(runs[1].info.run_id, "imbalance.state")

    assert cli("tune", "--resume", run_id, "--trials=3").status == 0

    assert grid.actions_fitted(since=fitted) == {"1", "2"}
    assert_fully_logged(store, run_id, 3)
    sources = {m.source_run_id for m in store.search_logged_models([runs[0].info.experiment_id])}
    assert runs[0].info.run_id in sources
    assert runs[1].info.run_id not in sources


def test_a_study_stopped_before_storing_its_settings_needs_them_again(
    cli, store, tmp_path, monkeypatch
):
    grid = GridStudy(tmp_path, range(1))
    interrupt_at(monkeypatch, Run, "log_files", 1, OSError("gone"))
    run_id = cli(*grid.tune).err.rpartition("--resume ")[2].strip()
    assert "Give DATA and its options again" in cli("tune", "--resume", run_id).err
    assert cli(*grid.tune, "--resume", run_id).status == 0
    assert_fully_logged(store, run_id, 1)


def test_the_estimator_resumes_to_the_model_of_an_unbroken_study(store, monkeypatch):
    table = gaussian_table(400, 0.15)
    options = {
        "estimator": DecisionTreeClassifier(random_state=0),
        "param_distributions": {
            "min_samples_leaf": {"low": 1, "high": 60},
            "max_features": [1, 1.0, "sqrt"],
            "class_weight": [None, {0: 1, 1: 3}],
        },
        "trials": 9,
        "cv": 3,
    }
    unbroken = search(table, **options)
    interrupt_at(monkeypatch, study_log, "log_model", 5)
    with pytest.raises(KeyboardInterrupt) as stop:
        search(table, **options, track=True)
    run_id = stop.value.__notes__[-1].partition("resume='")[2][:32]
    assert_fully_logged(store, run_id, len(trial_runs(store, run_id)), "KILLED")
    assert 5 <= len(trial_runs(store, run_id)) < 9

    with pytest.raises(InputError, match="has changed"):
        search(
            table, **options | {"estimator": DecisionTreeClassifier()}, track=True, resume=run_id
        )
    resumed = search(table, **options, track=True, resume=run_id)

    assert_fully_logged(store, run_id, 9)
    assert repr(resumed.cv_results_["params"]) == repr(unbroken.cv_results_["params"])
    assert resumed.cv_results_["state"] == unbroken.cv_results_["state"]
    features = table.drop(columns="target")
    assert np.array_equal(resumed.predict_proba(features), unbroken.predict_proba(features))
    assert resumed.metrics_ == unbroken.metrics_
    assert not any("scored" in warning for warning in resumed.warnings_)


def test_an_untracked_study_cannot_resume():
    with pytest.raises(InputError, match="needs track=True"):
        search(gaussian_table(200, 0.2), resume="0" * 32)


@pytest.mark.slow
def test_two_workers_give_the_same_model_again_and_across_a_resume(store):
    table = gaussian_table(1500, 0.1)
    features = table.drop(columns="target")
    options = {"search_space": "fast", "n_jobs": 2, "cv": 3}
    unbroken = search(table, **options, trials=24)
    run_id = search(table, **options, trials=13, track=True).run_id_
    # As if it had been killed while later trials had overtaken this one.
    store.delete_run(trial_runs(store, run_id)[10].info.run_id)

    resumed = search(table, **options, trials=24, track=True, resume=run_id)

    assert_fully_logged(store, run_id, 24)
    for column in ("params", "state"):
        assert resumed.cv_results_[column] == unbroken.cv_results_[column]
    assert np.array_equal(resumed.predict_proba(features), unbroken.predict_proba(features))
