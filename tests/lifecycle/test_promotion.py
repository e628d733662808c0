import mlflow
import numpy as np
import pandas as pd
import pytest
from lifecycle.tables import FEATURES, NEW, TABLE, blurred, saved_sklearn, shuffled, worded
from sklearn.linear_model import LogisticRegression

from mlflow_imbalance.workflows import promote as workflow
from support import gaussian_table, search

pytestmark = pytest.mark.usefixtures("no_new_process")
OLD = blurred(gaussian_table(1500, 0.1, seed=2))


@pytest.fixture
def promote(cli, name):
    def run(model, *options):
        answer = cli("promote", model, "--name", name, "--json", *options)
        assert answer.status in (0, 3), answer.err
        assert answer.json["promoted"] == (answer.status == 0)
        return answer.json

    return run


@pytest.fixture
def aliases(store, name):
    return lambda: {k: int(v) for k, v in store.get_registered_model(name).aliases.items()}


def test_a_better_model_takes_the_alias_and_the_attempt_is_recorded(
    train, promote, aliases, store, name
):
    assert promote(train(OLD))["version"] == 1
    found = promote(train(TABLE))
    assert (found["promoted"], found["verdict"], found["version"]) == (True, "better", 2)
    assert 0 < found["low"] < found["difference"] < found["high"]
    assert aliases() == {"champion": 2}
    version, run = store.get_model_version(name, 2), store.get_run(found["run_id"])
    assert version.source == train(TABLE)
    assert version.tags["imbalance.gate"] == "passed"
    assert "better than the champion" in version.description
    assert run.info.status == "FINISHED"
    assert run.data.metrics["gate/difference"] == pytest.approx(
        run.data.metrics["challenger/average_precision"]
        - run.data.metrics["champion/average_precision"]
    )


def test_pitfall_25_shuffled_labels_and_a_twin_are_refused(
    train, promote, aliases, store, name, file
):
    promote(train(TABLE))
    for number, (model, verdict) in enumerate(
        [(train(shuffled(NEW)), "worse"), (train(TABLE, no_blend=True), "not proven")], start=2
    ):
        found = promote(model, "--data", file(gaussian_table(1500, 0.1, seed=5)))
        assert (found["promoted"], found["verdict"]) == (False, verdict)
        assert aliases() == {"champion": 1, "challenger": number}
        assert store.get_model_version(name, number).tags["imbalance.reason"] == found["reason"]
        assert store.get_run(found["run_id"]).data.tags["imbalance.reason"] == found["reason"]


@pytest.mark.slow
def test_repeats_make_no_version_and_the_champion_changes_nothing(
    train, promote, store, name, aliases, file
):
    first = promote(train(TABLE))
    assert promote(train(OLD), "--data", file(NEW))["version"] == 2
    assert promote(f"models:/{name}@challenger", "--data", file(NEW))["version"] == 2
    experiment = store.get_run(first["run_id"]).info.experiment_id
    runs = len(store.search_runs([experiment]))
    for same in (train(TABLE), f"models:/{name}/1"):
        assert promote(same, "--force")["outcome"] == "unchanged"
    assert len(store.search_runs([experiment])) == runs
    assert len(store.search_model_versions(f"name = '{name}'")) == 2
    assert aliases() == {"champion": 1, "challenger": 2}


@pytest.mark.slow
def test_force_rollback_and_history_across_several_moves(
    cli, train, promote, aliases, store, name, file
):
    promote(train(TABLE))
    forced = promote(train(OLD), "--force", "--data", file(NEW))
    assert (forced["outcome"], forced["verdict"]) == ("forced", "worse")
    promote(train(shuffled(NEW)), "--force")
    store.delete_run(forced["run_id"])
    assert [cli("rollback", name, "--json").json["version"] for _ in range(2)] == [2, 1]
    assert aliases() == {"champion": 1}
    assert cli("rollback", name).status == 2
    moves = cli("history", name, "--json").json["moves"]
    assert [(m["action"], m["previous"], m["version"]) for m in moves] == [
        ("promoted", None, 1),
        ("forced", 1, 2),
        ("forced", 2, 3),
        ("rolled back", 3, 2),
        ("rolled back", 2, 1),
    ]


def test_a_floor_may_be_on_a_subgroup(train, promote, file):
    # Few positives with a low x0 are predicted positive.
    rows = file(NEW.assign(side=np.where(NEW["x0"] > 1.5, "high", "low")))
    refused = promote(train(TABLE), "--data", rows, "--floor", "subgroup/side/recall_gap=0.1")
    assert "above the ceiling of 0.1" in refused["reason"]
    assert refused["metrics"]["challenger/subgroup/side/recall_gap"] > 0.5
    assert promote(train(TABLE), "--data", rows, "--floor", "subgroup/side/high/recall=0.7")[
        "promoted"
    ]


def test_a_constraint_that_the_study_missed_is_not_passed_off_as_met(train, promote, store, name):
    found = promote(train(TABLE, min_recall=0.8, min_precision=0.8), "--force")
    assert "NOT met" in found["warnings"][-1]
    version = store.get_model_version(name, 1)
    assert version.tags["imbalance.limits"] == "not met"
    assert "NOT met" in version.description


def test_a_copied_version_brings_no_history(cli, train, promote, store, name):
    promote(train(TABLE))
    store.copy_model_version(f"models:/{name}/1", f"{name}-copy")
    assert cli("history", f"{name}-copy", "--json").json["moves"] == []


@pytest.mark.slow
def test_rollback_skips_a_deleted_version(cli, train, promote, store, name):
    for table in (TABLE, OLD, shuffled(NEW)):
        promote(train(table), "--force")
    store.delete_model_version(name, 2)
    answer = cli("rollback", name)
    assert "version 1 is" in answer.out
    assert "Version 2 is deleted" in answer.out


def test_rows_that_either_model_trained_on_are_left_out(train, promote, file):
    promote(train(TABLE))
    both = pd.concat([TABLE, NEW])
    # Loaded and saved again, as last month's table would be.
    resaved = pd.read_csv(file(both))
    data = promote(train(NEW), "--data", file(resaved))["data"]
    assert data["trained_on"] == {"the challenger": 1200, "the champion": 1200}
    assert (data["rows"], data["excluded"]) == (600, 2400)


@pytest.mark.parametrize("role", ["group", "time"])
@pytest.mark.slow
def test_rows_are_left_out_by_group_or_date(train, promote, role, file):
    model = train(TABLE.assign(key=np.arange(1500) // 5), **{role: "key"})
    later = NEW.assign(key=np.r_[np.zeros(100, int), 1000 + np.arange(1400) // 5])
    if role == "group":
        later.loc[:99, "key"] = np.arange(100)
    excluded = promote(model, "--data", file(later))["data"]["excluded"]
    assert excluded == 100 if role == "time" else 65 < excluded < 95


def test_with_too_few_unseen_rows_it_says_what_to_supply(train, promote, aliases, file):
    promote(train(TABLE, test_size=0), "--data", file(NEW))
    found = promote(train(TABLE))
    assert (found["promoted"], found["data"]["rows"]) == (False, 0)
    assert "Supply --data" in found["reason"]
    assert aliases()["champion"] == 1


@pytest.mark.slow
def test_held_out_rows_are_checked_against_their_digest(cli, train, promote, file, name):
    path = file(TABLE)
    model = train(path)
    pd.concat([TABLE, NEW]).to_csv(path, index=False)
    assert promote(model, "--alias", "grown")["data"]["rows"] == 300
    for change, words in (
        (lambda: shuffled(TABLE).to_csv(path, index=False), "has changed"),
        (path.unlink, "is gone"),
    ):
        change()
        answer = cli("promote", model, "--name", name)
        assert answer.status == 2
        assert words in answer.err
    assert promote(model, "--force")["outcome"] == "forced"


@pytest.mark.slow
def test_models_with_different_positive_classes_can_be_compared(cli, train, file):
    models = train(worded(TABLE)), train(worded(TABLE), positive="ok")
    compared = cli("compare", *models, "--data", file(worded(NEW)), "--json").json
    found = compared["models"][1]
    assert "Its positive class is 'ok'" in compared["warnings"][0]
    assert found["difference"] == pytest.approx(0, abs=0.01)


def test_the_champion_may_be_an_external_model(train, promote, store, name, tmp_path, aliases):
    fitted = LogisticRegression().fit(OLD[FEATURES], worded(OLD)["target"])
    store.create_registered_model(name)
    store.create_model_version(name, saved_sklearn(fitted, tmp_path / "theirs").as_uri())
    store.set_registered_model_alias(name, "champion", 1)
    assert promote(f"models:/{name}@champion")["outcome"] == "unchanged"
    found = promote(train(worded(TABLE)))
    assert found["verdict"] == "better"
    assert found["metrics"]["champion/roc_auc"] > 0.6
    assert "training rows of the champion are unknown" in found["warnings"][1]


@pytest.mark.slow
def test_an_external_challenger_is_held_to_the_champions_costs(train, promote, tmp_path, file):
    promote(train(TABLE, cost_fp="1", cost_fn="19"))
    fitted = LogisticRegression().fit(OLD[FEATURES], OLD["target"])
    found = promote(saved_sklearn(fitted, tmp_path / "theirs"), "--data", file(NEW))
    assert (found["metric"], found["verdict"]) == ("cost", "worse")


@pytest.mark.slow
def test_a_folder_is_copied_into_the_store(promote, name, tmp_path, file):
    fitted = LogisticRegression().fit(TABLE[FEATURES], TABLE["target"])
    folder = saved_sklearn(fitted, tmp_path / "theirs")
    assert promote(folder, "--data", file(NEW), "--target", "target")["promoted"]
    folder.rename(tmp_path / "gone")
    served = mlflow.pyfunc.load_model(f"models:/{name}@champion").predict(NEW[FEATURES])
    assert (served == fitted.predict(NEW[FEATURES])).all()


@pytest.mark.slow
def test_a_champion_that_cannot_score_the_rows_is_not_replaced_unasked(train, promote):
    promote(train(OLD.rename(columns={"x4": "old"})))
    found = promote(train(TABLE))
    assert not found["promoted"]
    assert "'old'" in found["reason"]


@pytest.mark.parametrize("force", [(), ("--force",)])
@pytest.mark.slow
def test_it_stops_if_the_alias_moved_meanwhile(
    train, promote, store, name, aliases, monkeypatch, force
):
    promote(train(shuffled(NEW)), "--force")
    promote(train(OLD), "--force")
    monkeypatch.setattr(
        workflow, "serving_error", lambda *_: store.set_registered_model_alias(name, "champion", 1)
    )
    assert "moved while the gate ran" in promote(train(TABLE), *force)["reason"]
    assert aliases()["champion"] == 1


@pytest.mark.slow
def test_a_refusal_does_not_move_the_alias_that_was_asked_for(train, promote, aliases, file):
    promote(train(TABLE), "--alias", "challenger")
    assert not promote(train(OLD), "--alias", "challenger", "--data", file(NEW))["promoted"]
    assert aliases() == {"challenger": 1}


def test_a_name_with_a_quote_is_only_a_name(cli, train, store):
    assert cli("promote", train(TABLE), "--name", "it's' OR name != '").status == 0
    assert len(cli("history", "it's' OR name != '", "--json").json["moves"]) == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--name", "a/b"], "model name"),
        (["--name", "a", "--alias", "latest"], "--alias"),
        (["--name", "a", "--margin", "-1"], "--margin"),
        (["--name", "a", "--margin", "nan"], "--margin"),
        (["--name", "a", "--floor", "recal=0.5"], "--floor"),
        (["--name", "a", "--data", "absent.csv", "--force"], "no such file"),
    ],
)
def test_bad_options_register_nothing(cli, train, store, options, words):
    answer = cli("promote", train(TABLE), *options)
    assert answer.status == 2
    assert words in answer.err
    assert not store.search_registered_models("name = 'a'")


@pytest.mark.parametrize(
    "model", ["f" * 32, "models:/absent/1", "models:/m-" + "f" * 32, "typo", "."]
)
def test_an_unknown_model_gets_one_message(cli, model):
    answer = cli("promote", model, "--name", "a")
    assert (answer.status, answer.err.count("\n")) == (2, 1)


def test_unknown_names_have_no_history(cli):
    for command in ("history", "rollback"):
        assert "no registered model 'absent'" in cli(command, "absent").err


@pytest.mark.slow
def test_tune_registers_and_trials_and_blends_can_be_promoted(cli, file, name, store, promote):
    arguments = ["tune", file(TABLE), "--target", "target", "--search-space", "linear"]
    refused = cli(*arguments, "--test-size", 0, "--register", name)
    assert refused.status == 2
    assert "--test-size 0" in refused.err
    study = cli(*arguments, "--trials", 4, "--folds", 2, "--register", name, "--json").json
    assert study["promotion"]["promoted"]
    evaluated = study["promotion"]["metrics"]["challenger/average_precision"]
    assert evaluated == pytest.approx(study["metrics"]["test/average_precision"])
    children = store.search_runs([study["experiment_id"]], "tags.`imbalance.model_uri` != ''")
    for child in children:
        if child.info.run_id != study["run_id"]:
            assert promote(child.info.run_id, "--margin", 0.5)["data"]["rows"] == 300
    assert len(children) > 2
    assert cli(*arguments, "--trials", 1, "--folds", 2, "--register", name).status == 3


@pytest.mark.slow
def test_the_estimator_registers_and_its_model_is_promoted_on_a_file(
    cli, file, name, aliases, promote
):
    fitted = search(TABLE, track=True, register=name, cv=2)
    assert aliases() == {"champion": 1}
    assert "Supply --data" in cli("promote", fitted.model_uri_, "--name", name, "--alias", "b").err
    both = file(pd.concat([TABLE, NEW]))
    found = promote(fitted.model_uri_, "--alias", "b", "--data", both, "--target", "target")
    assert found["data"]["excluded"] == 1200
