"""Labels and costs keep their meaning between rows, files and models."""

import io

import numpy as np
import pandas as pd
import pytest
from lifecycle.tables import FEATURES, NEW, TABLE, predictions, saved_sklearn, shuffled
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier

from mlflow_imbalance.data.features import Source
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.production.classifiers import ModelOutput
from mlflow_imbalance.production.eval_set import EvalOptions, evaluate_outputs, make_eval_set
from mlflow_imbalance.production.gate import CHALLENGER, CHAMPION, GateCriteria, run_gate
from mlflow_imbalance.tracking.registry import Registry
from support import gaussian_table, search

pytestmark = pytest.mark.usefixtures("no_new_process")
SHORT = ["--target=target", "--search-space=linear", "--trials=1", "--folds=2", "--json"]
COSTS = ["--cost-fp", 1, "--cost-fn", 30]
RARE, LATER = gaussian_table(4000, 0.03, 1.2), gaussian_table(8000, 0.03, 1.2, seed=1)


def with_amounts(table):
    return table.assign(amount=np.random.default_rng(0).lognormal(4, 1, len(table)).round(2))


def test_register_takes_the_champions_positive_class(cli, file, name):
    january, february = gaussian_table(1000, 0.49, 1), gaussian_table(1000, 0.51, 3, seed=1)
    options = [*SHORT, "--cost-fp=1", "--cost-fn=5", "--register", name]
    studies = [cli("tune", file(month), *options).json for month in (january, february)]

    assert [study["data"]["positive"] for study in studies] == ["1", "1"]
    assert studies[1]["promotion"]["promoted"]
    assert (
        predictions(f"models:/{name}@champion", january[:1].assign(x0=4.0))["probability"][0] > 0.9
    )
    resumed = cli("tune", "--resume", studies[1]["run_id"], "--trials=2", "--json").json
    assert resumed["data"]["positive"] == "1"


@pytest.mark.parametrize("other", ["the other class", "several classes"])
def test_an_alias_changes_its_positive_class_only_by_force(cli, train, name, other):
    strong = gaussian_table(1500, 0.1, 3, seed=2)
    three = strong.assign(target=strong["target"].mask(strong["x1"] > 1.5, 2))
    challenger = train(strong, positive=0) if other == "the other class" else train(three)
    assert cli("promote", train(TABLE), "--name", name).status == 0

    refused = cli("promote", challenger, "--name", name)

    assert (refused.status, "--positive 1" in refused.out) == (3, True)
    assert cli("promote", challenger, "--name", name, "--force").status == 0


def test_a_model_with_one_probability_for_every_row_passes_no_gate():
    eval_set = make_eval_set(Source("t", NEW), None, EvalOptions(target="target"))
    ranked = 0.03 + 1e-9 * NEW["x0"].rank(pct=True).to_numpy()
    collapsed = ModelOutput(Prediction(ranked, np.zeros(len(NEW), dtype=np.int64)))
    noise = ModelOutput(
        Prediction(NEW["x1"].rank(pct=True).to_numpy() / 2, collapsed.prediction.decision)
    )
    for outputs in ({CHALLENGER: collapsed}, {CHALLENGER: collapsed, CHAMPION: noise}):
        gate_result = run_gate(evaluate_outputs(eval_set, outputs), GateCriteria())
        assert (gate_result.passed, "same probability" in gate_result.reason) == (False, True)


@pytest.mark.parametrize("word", ["NA", "n/a", "#N/A", "#VALUE!", "None", "unknown", "-", "nan"])
@pytest.mark.parametrize("positive", [None, "fraud"])
def test_a_missing_label_is_no_class(word, positive):
    labels = TABLE["target"].map({0: "ok", 1: "fraud"}).mask(TABLE.index < 24, word)
    fitted = search(TABLE.assign(target=labels), pos_label=positive)
    assert list(fitted.classes_) == ["fraud", "ok"]
    assert "24 rows of X have no label" in fitted.warnings_[0]


def test_a_word_that_was_taken_for_no_label_is_named_and_can_be_kept(cli, file):
    data = file(
        TABLE.assign(
            target=np.array(["ok", "damaged", "missing"])[np.digitize(TABLE["x0"], [0, 1])]
        )
    )
    assert (
        "'missing'; if that is a class, pass --kinds target=category"
        in cli("tune", data, *SHORT).json["warnings"][0]
    )
    assert len(cli("tune", data, *SHORT, "--kinds", "target=category").json["data"]["classes"]) == 3


@pytest.mark.parametrize(
    "classes",
    [
        ["none", "mild", "severe"],
        ["Mild", "Severe", "None"],
        ["EU", "AS", "NA"],
        ["0", "+", "-"],
        ["N", "F", "T"],
    ],
)
def test_a_class_that_is_spelt_like_a_missing_label_stays(classes):
    labels = np.array(classes)[np.digitize(TABLE["x0"], [0, 0.8, 1.5][: len(classes) - 1])]
    assert sorted(search(TABLE.assign(target=labels)).classes_) == sorted(classes)


@pytest.mark.parametrize("pair", [("False", "True"), ("no", "yes"), ("N", "Y"), ("0,0", "1,0")])
@pytest.mark.parametrize("positive", [[], ["--positive", 1]])
def test_two_spellings_of_a_label_are_one_class(cli, file, pair, positive):
    early = TABLE["target"].map(dict(enumerate(pair)))
    mixed = TABLE.assign(target=early.where(TABLE.index < 800, TABLE["target"].astype(str)))
    found, clean = (cli("tune", file(each), *SHORT, *positive).json for each in (mixed, TABLE))
    assert found["data"]["positives"] == 150
    assert found["metrics"] == clean["metrics"]


def test_labels_that_are_folded_into_the_rest_are_listed(cli, file):
    def labelled(table, other):
        rest = np.where(table.index % 50 == 0, other, "ok")
        return file(table.assign(target=np.where(table["target"], "fraud", rest)))

    answer = cli("tune", labelled(TABLE, "fruad"), *SHORT[:-1], "--positive=fraud")
    assert "Counted as negative: 'ok' (1," in answer.out
    assert "'fruad' (" in answer.out
    study = answer.out.partition("Run:")[2].split()[0]
    assert "negative: 'ok', 'disputed'" in cli("evaluate", study, labelled(NEW, "disputed")).out


@pytest.mark.parametrize(
    ("dtype", "kind"),
    [
        ("boolean", "b"),
        ("Int64", "i"),
        ("int8[pyarrow]", "i"),
        ("bool[pyarrow]", "b"),
        ("category", "i"),
    ],
)
@pytest.mark.parametrize("unlabelled", [0, 5])
def test_predictions_have_the_type_of_the_labels(dtype, kind, unlabelled):
    labels = TABLE["target"].astype(dtype).mask(TABLE.index < unlabelled)
    fitted = search(TABLE.assign(target=labels))
    assert fitted.predict(TABLE[FEATURES]).dtype.kind == fitted.classes_.dtype.kind == kind
    assert fitted.predictor_.predict(TABLE)["prediction"].dtype.kind == kind


@pytest.mark.parametrize(
    "costs", [{"cost_fp": 50, "cost_fn": "amount"}, {"cost_fp": "amount", "cost_fn": 500}]
)
def test_negative_amounts_are_refused_by_name(costs):
    table = with_amounts(TABLE)
    with pytest.raises(InputError, match=r"'amount'.*=-1\*amount"):
        search(table.assign(amount=-table["amount"]), **costs)
    flipped = {name: f"-1*{cost}" if cost == "amount" else cost for name, cost in costs.items()}
    fitted = search(table.assign(amount=-table["amount"]), **flipped)
    assert fitted.metrics_["test/cost"] == pytest.approx(
        search(table, **costs).metrics_["test/cost"], rel=0.05
    )


def test_a_negative_amount_does_not_invert_the_rule():
    fitted = search(with_amounts(TABLE), cost_fp="0.1*amount", cost_fn="amount", drop=["amount"])
    rows = pd.concat([NEW[FEATURES][:1]] * 4).assign(x0=[-3, 4, -3, 4], amount=[50, 50, -50, -50])
    assert fitted.predict(rows).tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize("cost_fn", [8, "0.1*amount"])
def test_the_top_rows_are_those_that_the_reported_savings_count(cli, train, file, cost_fn):
    def dated(table):
        return with_amounts(table).assign(day=np.arange(len(table)) // 100)

    options = {"cost_fp": 3, "cost_fn": cost_fn, "time": "day", "max_alerts": 60, "per": 1}
    model, day = train(dated(TABLE), **options), dated(NEW)[:100].assign(day=99)
    answer = cli("predict", model, file(day), "--top", 60)
    listed = day.iloc[pd.read_csv(io.StringIO(answer.out))["row"] - 1]
    metrics = cli("evaluate", model, file(day), "--json").json["metrics"]

    assert 0 < len(listed) < 60
    assert f"Only {len(listed)} rows are listed" in answer.err
    assert listed["target"].mean() == pytest.approx(metrics["eval/ranked_precision"])
    assert listed["target"].sum() / day["target"].sum() == pytest.approx(
        metrics["eval/ranked_recall"]
    )


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("challenger", ["ours", "theirs"])
def test_an_equal_scikit_learn_model_ties_under_costs(
    cli, train, file, name, tmp_path, class_weight, challenger
):
    fitted = LogisticRegression(class_weight=class_weight).fit(RARE[FEATURES], RARE["target"])
    models = [train(RARE, cost_fp=1, cost_fn=30), saved_sklearn(fitted, tmp_path / "theirs")]
    first, second = models if challenger == "theirs" else models[::-1]
    rows = ["--name", name, "--data", file(LATER), "--target=target", *COSTS, "--json"]
    assert cli("promote", first, *rows).json["promoted"]

    found = cli("promote", second, *rows, "--margin", 0.05).json

    assert (found["promoted"], found["verdict"]) == (True, "not proven")
    assert found["metrics"]["challenger/recall"] == pytest.approx(
        found["metrics"]["champion/recall"], abs=0.05
    )
    assert "which follows from the costs" in " ".join(found["warnings"])


def test_a_threshold_or_the_authors_own_threshold_comes_before_the_costs(
    cli, train, file, tmp_path
):
    fitted = LogisticRegression().fit(RARE[FEATURES], RARE["target"])
    chosen = FixedThresholdClassifier(LogisticRegression(), threshold=0.1).fit(
        RARE[FEATURES], RARE["target"]
    )
    plain, tuned = (
        saved_sklearn(fitted, tmp_path / "plain"),
        saved_sklearn(chosen, tmp_path / "tuned"),
    )
    rows = ["--data", file(LATER), *COSTS, "--json"]
    by_option = cli("compare", train(RARE), plain, *rows, "--threshold", 0.1).json
    by_maker = cli("compare", train(RARE), tuned, *rows).json

    assert by_option["models"][1]["metrics"] == by_maker["models"][1]["metrics"]
    assert "--threshold 0.1" in " ".join(by_option["warnings"])
    assert "its own decisions" in " ".join(by_maker["warnings"])
    assert cli("compare", train(RARE), train(TABLE), *rows, "--threshold", 0.1).status == 2


def test_a_default_threshold_does_not_decide_a_comparison(cli, train, file, tmp_path):
    theirs = saved_sklearn(LogisticRegression().fit(RARE[FEATURES], RARE["target"]), tmp_path / "m")
    found = cli(
        "compare", theirs, train(RARE, objective="f1"), "--data", file(LATER), "--json"
    ).json
    assert (found["metric"], found["models"][1]["verdict"]) == ("average_precision", "not proven")


def test_an_external_model_reads_a_file_with_decimal_commas(cli, file, tmp_path):
    theirs = saved_sklearn(
        LogisticRegression().fit(TABLE[FEATURES], TABLE["target"]), tmp_path / "m"
    )
    NEW.rename(columns={"x0": "X0"}).to_csv("commas.csv", index=False, sep=";", decimal=",")
    first, second = (
        cli("evaluate", theirs, data, "--target=target", "--json").json
        for data in (file(NEW), "commas.csv")
    )
    assert second["metrics"] == pytest.approx(first["metrics"])


def test_a_refusal_of_register_is_said_in_python(store, name):
    with pytest.warns(UserWarning, match="Refused: version 1") as caught:
        fitted = search(shuffled(TABLE), track=True, register=name)
    assert str(caught.pop(UserWarning).message) in fitted.warnings_
    assert "Refused: version 1" in fitted.summary_
    assert fitted.promotion_.promoted is False
    assert search(TABLE, track=True, register=name).promotion_.promoted is True
    assert search(TABLE).promotion_ is None


@pytest.mark.parametrize("spelling", ["@champion", "/latest", "/1"])
def test_evaluate_records_the_version_and_says_when_the_baseline_is_cheaper(
    cli, store, train, file, name, spelling
):
    model = train(TABLE, cost_fp=1, cost_fn=5)
    cli("promote", model, "--name", name)
    found = cli("evaluate", f"models:/{name}{spelling}", file(shuffled(NEW)), "--json").json
    tags = store.get_run(found["run_id"]).data.tags

    assert (found["model_version"], f"models:/{found['model_id']}") == (1, model)
    assert (tags["imbalance.model_version"], tags["imbalance.model_id"]) == ("1", found["model_id"])
    assert "more per row than the baseline" in " ".join(found["warnings"])


@pytest.mark.parametrize("roles", [[], ["--group=customer"], ["--time=customer"]])
def test_the_study_and_its_gate_give_one_interval_for_one_metric(cli, file, name, roles):
    data = file(TABLE.assign(customer=np.random.default_rng(0).integers(400, size=len(TABLE))))
    study = cli("tune", data, *SHORT, *COSTS, *roles, "--seed=7", "--register", name).json
    later = cli("promote", study["run_id"], "--name", f"{name}-2", "--json").json
    for gate in (study["promotion"], later):
        for key, value in gate["metrics"].items():
            assert value == pytest.approx(study["metrics"][key.replace("challenger/", "test/")]), (
                key
            )
        assert "one-sided 95% confidence bounds: " in gate["reason"]


@pytest.mark.parametrize("moves", [True, False], ids=["after the move", "before the move"])
def test_history_is_right_wherever_a_promotion_is_stopped(cli, train, name, monkeypatch, moves):
    cli("promote", train(TABLE), "--name", name)
    set_alias = Registry.set_alias

    def stopped(*arguments):
        if moves:
            set_alias(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Registry, "set_alias", stopped)
        assert cli("promote", train(NEW), "--name", name, "--force").status != 0

    history = cli("history", name, "--json").json
    assert [move["version"] for move in history["moves"]] == [1, 2][: 1 + moves]
    assert history["aliases"] == {"champion": 1 + moves}
    assert cli("rollback", name).status == (0 if moves else 2)
    assert [move["version"] for move in cli("history", name, "--json").json["moves"]] == [1, 2, 1][
        : 1 + 2 * moves
    ]


def test_an_external_champion_keeps_its_positive_class_too(cli, file, name, tmp_path):
    january, february = gaussian_table(1000, 0.49, 1), gaussian_table(1000, 0.51, 3, seed=1)
    theirs = saved_sklearn(
        LogisticRegression().fit(january[FEATURES], january["target"]), tmp_path / "m"
    )
    assert (
        cli("promote", theirs, "--name", name, "--data", file(january), "--target=target").status
        == 0
    )
    flipped = cli("tune", file(february), *SHORT, "--positive=0", "--register", name)
    assert (flipped.status, "change its meaning" in flipped.json["promotion"]["reason"]) == (
        3,
        True,
    )
    assert cli("tune", file(february), *SHORT, "--register", name).json["data"]["positive"] == "1"


def test_a_fall_in_the_base_rate_gives_an_external_model_no_edge(cli, train, file, tmp_path):
    common = gaussian_table(4000, 0.15, 1.2)
    theirs = saved_sklearn(
        LogisticRegression().fit(common[FEATURES], common["target"]), tmp_path / "m"
    )
    found = cli(
        "compare", train(common, cost_fp=1, cost_fn=10), theirs, "--data", file(LATER), "--json"
    ).json
    assert (found["metric"], found["models"][1]["verdict"]) == ("average_precision", "not proven")
