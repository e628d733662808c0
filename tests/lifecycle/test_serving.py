import json
import os
import pickle
import shutil
import subprocess
import sys
import urllib.error
import urllib.request

import mlflow
import numpy as np
import pandas as pd
import pytest
from lifecycle.tables import NEW, TABLE, mixed_table, predictions
from uv import find_uv_bin

from mlflow_imbalance.model.storage import FORMAT_VERSION
from mlflow_imbalance.tracking import model_logging
from mlflow_imbalance.tracking.model_loading import StoredModel, serving_error
from mlflow_imbalance.tracking.scoring_process import SCRIPT, scoring_process
from support import free_port, serving

ROWS = mixed_table(40, seed=1).drop(columns="target")
ROWS = ROWS.assign(size=ROWS["size"].round(), visits=ROWS["visits"].astype(float))
ROWS.loc[0, "visits"], ROWS.loc[1, "city"], ROWS.loc[2, "city"] = np.nan, "Atlantis", None
ROWS.loc[3, "opened"] = None
SPELLINGS = {
    "as trained": ROWS,
    "integers for floats": ROWS.astype({"size": int}),
    "nullable and narrow": ROWS.astype({"visits": "Int8", "size": "float32", "member": "boolean"}),
    "categories": ROWS.astype({"city": "category", "zip": "category"}),
    "words for booleans": ROWS.assign(member=ROWS["member"].map({True: "true", False: "false"})),
    "numbers for booleans and codes": ROWS.astype({"member": int, "zip": int}),
    "text for numbers": ROWS.astype({"size": "str"}),
    "timestamps": ROWS.assign(opened=pd.to_datetime(ROWS["opened"], utc=True)),
    "reordered, with more": ROWS[ROWS.columns[::-1]].assign(extra="x"),
}


@pytest.fixture
def model(train):
    return train(mixed_table(), cost_fp="1", cost_fn="19")


@pytest.fixture
def expected(model):
    answers = StoredModel(model).classifier.predict(ROWS)
    assert ((answers["prediction"] == "fraud") == (answers["probability"] >= 0.05)).all()
    assert answers["probability"].between(0.05, 0.5).any()
    return answers


def assert_same(found, expected, what=""):
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-12, obj=what)


def copy_of(uri, folder):
    stored = StoredModel(uri)
    return shutil.copytree(stored.folder, folder)


def test_pitfall_21_any_ordinary_dtype_scores_alike(model, expected):
    loaded = mlflow.pyfunc.load_model(model)
    for spelling, rows in SPELLINGS.items():
        assert_same(loaded.predict(rows), expected, spelling)
    assert (loaded.predict(ROWS, params={"threshold": 0.0})["prediction"] == "fraud").all()
    with pytest.raises(ValueError, match="lacks the column 'visits'"):
        loaded.predict(ROWS.drop(columns="visits"))


@pytest.mark.slow
def test_pitfalls_20_and_21_over_http(model, expected, tmp_path):
    port = free_port()
    address = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "mlflow", "models", "serve", "-m", model]
    command += ["--env-manager", "local", "--host", "127.0.0.1", "--port", port]
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])  # noqa: PTH120

    def post(body, kind="application/json"):
        text = body if isinstance(body, str) else json.dumps(body)
        request = urllib.request.Request(
            f"{address}/invocations", text.encode(), {"Content-Type": kind}
        )
        with urllib.request.urlopen(request, timeout=120) as response:
            return pd.DataFrame(json.load(response)["predictions"])

    def as_json(rows, orient):
        return json.loads(rows.to_json(orient=orient, date_format="iso"))

    with serving(command, f"{address}/ping", tmp_path / "log", env={**os.environ, "PATH": path}):
        for spelling, rows in SPELLINGS.items():
            assert_same(post(rows.to_csv(index=False), "text/csv"), expected, f"CSV, {spelling}")
            for key, orient in (
                ("dataframe_split", "split"),
                ("dataframe_records", "records"),
                ("inputs", "records"),
            ):
                assert_same(post({key: as_json(rows, orient)}), expected, f"{key}, {spelling}")
        for row in range(4):
            alone = post({"dataframe_records": as_json(ROWS[row : row + 1], "records")})
            assert_same(alone, expected[row : row + 1].reset_index(drop=True))
        cut = post({"dataframe_split": as_json(ROWS, "split"), "params": {"threshold": 1.0}})
        assert (cut["prediction"] == "ok").all()
        with pytest.raises(urllib.error.HTTPError) as refusal:
            post(ROWS.drop(columns="visits").to_csv(index=False), "text/csv")
        assert refusal.value.code == 400
        assert "lacks the column 'visits'" in refusal.value.read().decode()


@pytest.mark.slow
def test_a_model_loads_in_a_clean_environment_from_its_own_requirements(train, tmp_path):
    space = {"learners": {"lightgbm": {}}, "calibrations": ["beta"]}
    model = train(mixed_table(), search_space=space)
    folder, python = copy_of(model, tmp_path / "model"), tmp_path / "clean" / "bin" / "python"
    pins = (folder / "requirements.txt").read_text().split()
    assert all("==" in pin for pin in pins)
    assert not [pin for pin in pins if pin.startswith(("optuna", "matplotlib", "mlflow-imb"))]
    uv = [find_uv_bin(), "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, tmp_path / "clean"], check=True)
    subprocess.run(
        [*uv, "pip", "install", "-p", python, "-r", folder / "requirements.txt"], check=True
    )
    assert subprocess.run(
        [python, "-Ic", "import mlflow_imbalance"], capture_output=True
    ).returncode
    questions = pickle.dumps(str(folder)) + pickle.dumps([ROWS])
    subprocess.run([python, "-I", SCRIPT, "answers"], input=questions, check=True)
    assert_same(pickle.loads((tmp_path / "answers").read_bytes())[0], predictions(model, ROWS))


def test_models_with_different_bundled_code_load_in_one_process(train, tmp_path, monkeypatch):
    ours, source = train(TABLE), tmp_path / "release"
    shutil.copytree(model_logging.mlflow_imbalance.model.__path__[0], source)
    with open(source / "calibration.py", "a") as file:
        file.write("\n\ndef shift_prior(probability, shift):\n    return probability / 2\n")
    with monkeypatch.context() as patch:
        patch.setattr(model_logging.mlflow_imbalance.model, "__file__", str(source / "__init__.py"))
        for cached in ("bundled_code", "model_template"):
            patch.setattr(model_logging, cached, getattr(model_logging, cached).__wrapped__)
        other = train(TABLE, experiment="another release")
    first, second, again = (predictions(uri, NEW)["probability"] for uri in (ours, other, ours))
    np.testing.assert_allclose(second, first / 2)
    assert again.equals(first)


def test_a_model_holds_no_row_no_group_and_no_secret(train):
    table = TABLE.assign(customer=[f"cust-{n // 3}" for n in range(1500)])
    model = StoredModel(train(table, group="customer", scheduler="tcp://me:hunter2@127.0.0.1"))
    stored = b"".join(path.read_bytes() for path in model.folder.rglob("*") if path.is_file())
    assert b"cust-" not in stored
    assert b"hunter2" not in stored
    assert model.description.saved_input_example_info is None
    probe = pd.DataFrame(json.loads(model.classifier.metadata.files["examples.json"])["rows"])
    assert not np.isin(probe, TABLE).any()


def test_a_later_format_is_refused(cli, train, file, tmp_path):
    card = copy_of(train(TABLE), tmp_path / "model") / model_logging.DATA_FOLDER / "card.json"
    card.write_text(
        json.dumps({**json.loads(card.read_text()), "format_version": FORMAT_VERSION + 1})
    )
    assert "Upgrade mlflow-imbalance" in cli("predict", tmp_path / "model", file(NEW)).err


@pytest.mark.slow
def test_a_model_that_answers_otherwise_in_a_new_process_gets_no_alias(
    cli, train, store, name, tmp_path
):
    folder = copy_of(train(TABLE), tmp_path / "model")
    with open(next(folder.glob("code/*/calibration.py")), "a") as file:
        file.write("\n\ndef shift_prior(probability, shift):\n    return probability * 0.99\n")
    answer = cli("promote", folder, "--name", name, "--force")
    assert answer.status == 3
    assert "does not reproduce" in answer.out
    assert "champion" not in store.get_registered_model(name).aliases
    next(folder.glob("code/*/rules.py")).unlink()
    with scoring_process() as fresh:
        fresh.load(folder)
        assert "No module named" in serving_error(fresh, StoredModel(str(folder)))


def test_a_new_process_that_is_not_needed_is_ended():
    with scoring_process() as fresh:
        assert fresh.process.poll() is None
    assert fresh.process.returncode is not None
    assert not fresh.output_file.parent.exists()
