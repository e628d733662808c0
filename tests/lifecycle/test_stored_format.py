import io
import re

import pandas as pd
import pytest
from lifecycle.stored_format import FIXTURES, contents, restore
from lifecycle.tables import predictions

from mlflow_imbalance.model.loader import FORMAT_VERSION

EVERY_VERSION = [FIXTURES / f"version_{n}.tar.xz" for n in range(1, FORMAT_VERSION + 1)]
pytestmark = pytest.mark.parametrize("fixture", EVERY_VERSION, ids=lambda path: path.name)


def test_a_fixture_is_small_and_tells_nothing_of_its_machine(fixture):
    assert fixture.stat().st_size < 150_000
    for name, content in contents(fixture).items():
        assert not re.search(rb"/(tmp|home|root|work|Users|var)/", content), name
        assert not (name.endswith(".pkl") and b"sklearn" in content), name


@pytest.mark.slow
def test_an_old_study_opens_promotes_retunes_and_resumes(fixture, cli, store, name, tmp_path):
    study = restore(fixture, store, store.create_experiment(tmp_path.name), tmp_path)
    recorded, table = pd.read_csv("answers.csv"), pd.read_csv("table.csv")
    model = store.get_run(study).data.tags["imbalance.model_uri"]
    by_this_release = pd.read_csv(io.StringIO(cli("predict", study, "table.csv").out))
    for answers in (predictions(model, table), by_this_release):
        pd.testing.assert_frame_equal(answers, recorded, check_dtype=False, rtol=1e-6)

    promoted = cli("promote", study, "--name", name, "--json").json
    assert (promoted["promoted"], promoted["data"]["rows"]) == (True, 80)
    assert cli("evaluate", study, "table.csv", "--json").json["data"]["excluded"] == 320
    assert cli("retune", study, "--min-recall", 0.6, "--json").json["limits"]["met"]

    resumed = cli("tune", "--resume", study, "--trials", 4, "--json")
    assert resumed.status == 0, resumed.err
    assert (resumed.json["run_id"], resumed.json["trials"]["complete"]) == (study, 4)
