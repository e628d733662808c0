import mlflow
import pandas as pd
import pytest
from lifecycle.tables import NEW, TABLE, blurred, predictions, shuffled

from mlflow_imbalance.tracking.model_loading import StoredModel
from support import gaussian_table, tracking_server

pytestmark = pytest.mark.slow


@pytest.fixture
def trained_so_far():
    """The session's models are in another store."""
    return {}


def test_a_models_life_on_a_real_server(cli, train, file, tmp_path, monkeypatch):
    def promote(model, *options):
        answer = cli("promote", model, "--name", "fraud", "--data", file(NEW), "--json", *options)
        return answer.status, answer.json["verdict"], answer.json["version"]

    def served():
        return predictions("models:/fraud@champion", NEW)

    with tracking_server(tmp_path) as uri:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        weak, good = train(blurred(gaussian_table(1500, 0.1, seed=2))), train(TABLE)
        noise = train(shuffled(TABLE))
        assert promote(weak) == (0, "better", 1)
        assert promote(good) == (0, "better", 2)
        assert promote(noise) == (3, "worse", 3)
        assert mlflow.MlflowClient().get_registered_model("fraud").aliases == {
            "champion": "2",
            "challenger": "3",
        }
        assert promote("models:/fraud@challenger", "--force") == (0, "worse", 3)
        assert cli("rollback", "fraud").status == 0
        pd.testing.assert_frame_equal(served(), StoredModel(good).classifier.predict(NEW))

        costly = cli("retune", "models:/fraud@champion", "--cost-fp", 1, "--cost-fn", 49, "--json")
        assert promote(costly.json["model_uri"]) == (0, "better", 4)
        assert (served()["prediction"] == (served()["probability"] >= 0.02)).all()
        moves = cli("history", "fraud", "--json").json["moves"]
        assert [move["version"] for move in moves] == [1, 2, 3, 2, 4]
