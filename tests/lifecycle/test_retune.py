import numpy as np
import pandas as pd
import pytest
from lifecycle.tables import NEW, TABLE, predictions
from scipy.special import logit

from mlflow_imbalance.search import trials
from support import gaussian_table

FUTURE = gaussian_table(20_000, 0.1, seed=9)


def priced(table):
    return table.assign(amount=np.random.default_rng(0).lognormal(3, 1, len(table)).round(2))


@pytest.fixture
def retune(cli, monkeypatch):
    def run(model, *options):
        with monkeypatch.context() as patch:
            patch.setattr(trials, "fit_trial", lambda *_: pytest.fail("a learner was fitted"))
            answer = cli("retune", model, "--json", *options)
        assert answer.status == 0, answer.err
        return answer.json

    return run


def recall_of(uri):
    return predictions(uri, FUTURE[FUTURE["target"] == 1])["prediction"].mean()


def test_new_costs_change_only_the_threshold_and_can_be_traced(train, retune, store):
    old = train(TABLE)
    new = retune(old, "--cost-fp", 1, "--cost-fn", 19)
    before, after = predictions(old, NEW), predictions(new["model_uri"], NEW)
    assert new["threshold"] == pytest.approx(0.05)
    assert after["probability"].equals(before["probability"])
    assert (after["prediction"] == (after["probability"] >= 0.05)).all()
    assert store.get_run(new["run_id"]).data.tags["imbalance.retuned_from"] == old
    assert retune(new["run_id"], "--cost-fn", 99)["threshold"] == pytest.approx(0.01)
    undone = retune(new["run_id"], "--unset", "costs")
    assert "tuning/savings" not in undone["metrics"]


def test_new_costs_are_not_overruled_by_an_old_objective(train, retune):
    found = retune(train(TABLE, objective="f1"), "--cost-fp", 1, "--cost-fn", 9)
    assert found["threshold"] == pytest.approx(0.1)


@pytest.mark.slow
def test_prevalence_shifts_the_log_odds_and_can_be_undone(train, retune):
    old = train(TABLE)
    rare = retune(old, "--prevalence", 0.01)["model_uri"]
    back = retune(rare, "--unset", "prevalence")["model_uri"]
    before, after, restored = (predictions(uri, NEW)["probability"] for uri in (old, rare, back))
    np.testing.assert_allclose(logit(after) - logit(before), logit(0.01) - logit(0.1), atol=1e-6)
    np.testing.assert_allclose(restored, before)


def test_a_constraint_is_guaranteed_only_on_the_threshold_set_or_new_data(cli, train, retune, file):
    refused = cli("retune", train(TABLE), "--min-recall", 0.8)
    assert refused.status == 2
    assert "--data" in refused.err
    plain = retune(train(TABLE), "--min-recall", 0.8, "--confidence", 0)
    assert plain["limits"]["confidence"] == 0
    for guaranteed in (
        retune(train(TABLE, min_recall=0.6), "--min-recall", 0.8),
        retune(train(TABLE), "--min-recall", 0.8, "--data", file(NEW)),
    ):
        assert guaranteed["limits"]["met"]
        assert guaranteed["limits"]["confidence"] == 0.9
        assert 0.8 <= recall_of(guaranteed["model_uri"]) < 0.99


@pytest.mark.slow
def test_precision_is_guaranteed_on_rows_that_did_not_plan_the_test(train, retune, file):
    found = retune(train(TABLE), "--min-precision", 0.3, "--data", file(NEW))
    assert found["limits"]["met"]
    assert "750 rows" in found["limits"]["text"]
    alerts = predictions(found["model_uri"], FUTURE)["prediction"] == 1
    assert FUTURE["target"][alerts].mean() >= 0.3


def test_recalibration_follows_drift_and_keeps_the_ranking(train, retune, file):
    old, recent = train(TABLE), gaussian_table(3000, 0.03, seed=3)
    data = file(pd.concat([TABLE, recent]))
    found = retune(old, "--data", data)
    assert found["data"]["excluded"] == len(TABLE)
    before, after = (predictions(uri, recent)["probability"] for uri in (old, found["model_uri"]))
    assert before.mean() > 0.07
    assert after.mean() == pytest.approx(0.033, abs=0.005)
    assert after.rank().equals(before.rank())
    threshold_only = retune(old, "--data", data, "--no-recalibrate")["model_uri"]
    assert predictions(threshold_only, recent)["probability"].equals(before)


@pytest.mark.usefixtures("no_new_process")
@pytest.mark.slow
def test_the_gate_knows_the_rows_that_retuned_a_model(cli, train, retune, file, name):
    new = retune(train(TABLE), "--data", file(NEW))["model_uri"]
    assert (
        cli("promote", new, "--name", name, "--data", file(NEW), "--json").json["data"]["rows"] == 0
    )
    assert cli("promote", new, "--name", name).status == 0


@pytest.mark.usefixtures("no_new_process")
@pytest.mark.slow
def test_per_row_costs_may_come_from_any_number_column(cli, train, retune, name):
    old, costs = train(priced(TABLE)), ["--cost-fp", 2, "--cost-fn", "amount"]
    new = retune(old, *costs)["model_uri"]
    printed = cli("retune", old, *costs).out
    by_row = "when, by the row's own costs, that lowers the expected cost."
    assert f"New rule: Predicts target = 1 {by_row}" in printed
    assert "Old rule: Predicts target = 1 when the probability is at least 0." in printed
    rows = priced(NEW)
    scored = predictions(new, rows)
    gain = scored["probability"] * rows["amount"] - (1 - scored["probability"]) * 2
    assert (scored["prediction"] == (gain > 0)).all()
    assert cli("promote", new, "--name", name, "--json").json["metric"] == "cost"


@pytest.mark.slow
def test_several_classes_take_a_cost_matrix_and_recalibrate(cli, train, retune, file, tmp_path):
    three = [
        t.assign(target=t["target"] + 2 * (t["x1"] > 1.3) * (1 - t["target"])) for t in (TABLE, NEW)
    ]
    matrix = tmp_path / "costs.csv"
    matrix.write_text("true,0,1,2\n0,0,1,1\n1,500,0,500\n2,1,1,0\n")
    old = train(three[0])
    new = retune(old, "--cost-matrix", matrix, "--data", file(three[1]))["model_uri"]
    matrix.unlink()
    alerts = [(predictions(uri, NEW)["prediction"] == 1).mean() for uri in (old, new)]
    assert alerts[1] > 0.6 > alerts[0]
    assert cli("compare", new, old, "--json").json["models"][1]["verdict"] == "worse"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "Say what changes"),
        (["--cost-fp", 1], "--cost-fn"),
        (["--cost-fp", 1, "--cost-fn", "amuont"], "'amuont'"),
        (["--unset", "colour"], "--unset"),
        (["--min-recall", 1.5], "--min-recall"),
    ],
)
def test_bad_options(cli, train, options, words):
    answer = cli("retune", train(TABLE), *options)
    assert answer.status == 2
    assert words in answer.err
