"""What a study leaves in MLflow, checked against scikit-learn on the loaded models."""

import json

import mlflow
import numpy as np
import pytest
import yaml
from sklearn import metrics as reference

from support import LOGISTIC, gaussian_table

FIGURES = ("precision_recall", "roc", "reliability", "cost", "confusion")
CV_METRICS = "average_precision roc_auc log_loss brier precision recall f1 cost".split()  # noqa: SIM905


def claims(rows, seed):
    table, random = gaussian_table(rows, 0.1, seed=seed), np.random.default_rng(seed)
    table["x1"] = table["x1"].mask(random.random(rows) < 0.1)
    return table.assign(
        region=random.choice(["north", "south", None], rows),
        exposure=random.integers(1, 4, rows),
        target=table["target"].map({0: "ok", 1: "fraud"}),
    )


@pytest.fixture
def study(cli, tmp_path):
    def run(space, *options):
        claims(800, 0).to_csv("train.csv", index=False)
        claims(500, 1).to_parquet("test.parquet")
        (tmp_path / "space.yaml").write_text(yaml.safe_dump(LOGISTIC | space))
        files = ["train.csv", "--test-data", "test.parquet", "--search-space", "space.yaml"]
        answer = cli("tune", *files, "--target", "target", "--sampler", "grid", "--json", *options)
        assert answer.status == 0, answer.err
        return answer.json

    return run


@pytest.mark.parametrize("weighted", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_parents_test_metrics_are_those_of_the_loaded_model(study, store, weighted):
    options = ["--weight", "exposure"] if weighted else []
    result = study({}, "--trials", 2, "--cost-fp", 1, "--cost-fn", 8, *options)
    test = claims(500, 1)
    served = mlflow.pyfunc.load_model(result["model_uri"]).predict(test.drop(columns="target"))
    y, alerts, p = (
        test["target"] == "fraud",
        served["prediction"] == "fraud",
        served["probability"],
    )
    weight = test["exposure"] if weighted else None
    expected = {
        "average_precision": reference.average_precision_score(y, p, sample_weight=weight),
        "roc_auc": reference.roc_auc_score(y, p, sample_weight=weight),
        "log_loss": reference.log_loss(y, p, sample_weight=weight),
        "brier": reference.brier_score_loss(y, p, sample_weight=weight),
        "precision": reference.precision_score(y, alerts, sample_weight=weight),
        "recall": reference.recall_score(y, alerts, sample_weight=weight),
        "f1": reference.f1_score(y, alerts, sample_weight=weight),
        "cost": np.average((alerts & ~y) + 8 * (y & ~alerts), weights=weight),
    }
    logged = store.get_run(result["run_id"]).data.metrics
    assert {name: logged[f"test/{name}"] for name in expected} == pytest.approx(expected, rel=1e-9)
    assert {name: logged[name] for name in result["metrics"]} == pytest.approx(result["metrics"])
    assert result["threshold"] == pytest.approx(1 / 9)
    assert (alerts == (p >= result["threshold"])).all()


def test_a_trials_run_has_everything_and_its_model_registers(study, store, tmp_path):
    result = study({"resamplers": {"smote": {"ratio": 0.5, "k_neighbors": 3}}}, "--trials", 1)
    within = f"tags.mlflow.parentRunId = '{result['run_id']}'"
    children = store.search_runs([result["experiment_id"]], within)
    by_role = {run.data.tags["imbalance.role"]: run for run in children}
    assert sorted(by_role) == ["baseline", "trial"]
    assert by_role["baseline"].data.metrics["cv/average_precision"] == pytest.approx(0.1)
    assert not [name for run in children for name in run.data.metrics if name.startswith("test/")]

    trial = by_role["trial"]
    params, metrics, tags = trial.data.params, trial.data.metrics, trial.data.tags
    assert (trial.info.status, tags["imbalance.state"]) == ("FINISHED", "complete")
    kinds = [params[kind] for kind in ("learner", "class_weight", "resampler", "calibration")]
    assert kinds == ["logistic", "none", "smote", "sigmoid"]
    assert (params["resampler.k_neighbors"], params["learner.scaling"]) == ("3", "standard")
    assert {"threshold", *(f"cv/{name}" for name in CV_METRICS)} <= set(metrics)
    assert len(store.get_metric_history(trial.info.run_id, "curve/precision")) > 10
    counts = [
        metrics[f"rows/{side}_{when}"]
        for when in ("before", "after")
        for side in ("negatives", "positives")
    ]
    assert counts == [576, 64, 576, 288]

    folder = tmp_path / "artifacts"
    mlflow.artifacts.download_artifacts(run_id=trial.info.run_id, dst_path=str(folder))
    images = [path.name for path in folder.rglob("*.png") if path.stat().st_size > 1000]
    assert [name for name in FIGURES if not any(name in image for image in images)] == []
    report = json.loads((folder / "classification_report.json").read_text())
    assert {"ok", "fraud", "macro avg", "weighted avg"} <= set(report)
    assert report["fraud"]["recall"] == pytest.approx(metrics["cv/recall"])
    assert "weighted avg" in (folder / "classification_report.txt").read_text()

    version = mlflow.register_model(tags["imbalance.model_uri"], tmp_path.name)
    served = mlflow.pyfunc.load_model(f"models:/{version.name}/{version.version}")
    scored = served.predict(claims(200, 2).drop(columns="target"))
    assert (
        scored["prediction"].eq("fraud") == (scored["probability"] >= metrics["threshold"])
    ).all()

    parent = store.get_run(result["run_id"])
    assert parent.data.params["study.target"] == "target"
    assert parent.data.params["data.digest"] == parent.inputs.dataset_inputs[0].dataset.digest
    assert parent.data.tags["imbalance.model_uri"] == result["model_uri"]
