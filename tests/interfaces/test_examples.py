"""Every example, as it is written, apart from fewer trials."""

import runpy
import sys
from pathlib import Path

import pytest
from mlflow import MlflowClient

from mlflow_imbalance import ImbalancedSearchCV
from support import free_port

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(store, monkeypatch):
    fit = ImbalancedSearchCV.fit
    monkeypatch.setattr(
        ImbalancedSearchCV, "fit", lambda self, X, y: fit(self.set_params(trials=1, n_jobs=1), X, y)
    )

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")["search"]

    return run


def test_every_example_has_a_test():
    assert {f"test_{path.stem}" for path in EXAMPLES.glob("*.py")} <= set(globals())


@pytest.mark.slow
def test_quick_start(example, capsys):
    assert example("quick_start").metrics_["test/average_precision"] > 0.7
    assert "probability" in capsys.readouterr().out


@pytest.mark.slow
def test_own_pipeline(example):
    search = example("own_pipeline")
    assert search.best_params_["learner.pca__n_components"] in (10, 20, 40)
    assert search.metrics_["test/average_precision"] > 0.7


@pytest.mark.real_data
def test_card_fraud(example, card_fraud):
    metrics = example("card_fraud", card_fraud).metrics_
    assert metrics["test/cost"] < metrics["baseline/cost"]


@pytest.mark.real_data
def test_recall_floor(example, real_data):
    search = example("recall_floor")
    assert search.limits_["met"]
    assert search.metrics_["test/recall"] >= 0.7


@pytest.mark.real_data
def test_subgroups(example, real_data, capsys):
    example("subgroups")
    assert "recall" in capsys.readouterr().out.rpartition("Cross-validated")[2]


@pytest.mark.real_data
def test_multiclass_text(example, real_data):
    search = example("multiclass_text")
    assert search.metrics_["test/balanced_accuracy"] > 0.6
    assert search.predict(["We had pizza for dinner."]).tolist() == ["food"]


@pytest.mark.slow
def test_lifecycle(shell, tmp_path):
    done = shell(sys.executable, EXAMPLES / "lifecycle.py", free_port())
    assert "{'prediction': 'eight', 'probability': " in done.stdout
    registry = MlflowClient(f"sqlite:///{tmp_path / 'mlflow.db'}")
    assert len(registry.search_model_versions("name = 'eights'")) == 2
    assert int(registry.get_model_version_by_alias("eights", "champion").version) == 1
