"""Tries to recover rows and identifiers from everything that a default study stores."""

import io
import pickle
import re
import zipfile
from pathlib import Path

import mlflow
import numpy as np
import pyarrow
import pytest
from scipy import sparse
from scipy.spatial import KDTree

from mlflow_imbalance.components.search_space_file import space_document
from mlflow_imbalance.model.storage import read_predictor
from support import gaussian_table, search

FEATURES = ["x0", "x1", "x2", "x3", "x4"]


def customers(rows=700):
    random = np.random.default_rng(0)
    table, who = gaussian_table(rows, 0.15), random.integers(120, size=rows)
    return table.assign(
        email=[f"person{n}@example.org" for n in who],
        agent=[f"agent{n % 4}@example.org" for n in who],
        surname=["Zq" + "".join(chr(97 + int(digit)) for digit in f"{n:03}") for n in who],
        customer_id=77_000_000 + 131 * who,
        card=4_111_000_000_000_000 + 977 * who,
        receipt=5_222_000_000_000 + random.permutation(10**6)[:rows] * 7919,
        region=random.choice(["north", "south"], rows),
    )


def stored_files(client, experiment_id):
    runs = client.search_runs([experiment_id])
    places = [run.info.artifact_uri for run in runs if client.list_artifacts(run.info.run_id)]
    places += [each.model_uri for each in client.search_logged_models([experiment_id])]
    files = [("runs", repr([run.to_dictionary() for run in runs]).encode())]
    for place in places:
        folder = Path(mlflow.artifacts.download_artifacts(place))
        files += [(path.name, path.read_bytes()) for path in folder.rglob("*") if path.is_file()]
    return files


def unpacked(name, content):
    """A file's bytes, and those of everything that is compressed inside it."""
    yield content
    if name.endswith(".zst"):
        content = pyarrow.input_stream(pyarrow.py_buffer(content), compression="zstd").read()
    if ".npz" in name or name.endswith(".zip"):
        archive = zipfile.ZipFile(io.BytesIO(content))
        for inner in archive.namelist():
            yield from unpacked(inner, archive.read(inner))


def matrices_in(value):
    found = []

    class Collector(pickle.Pickler):
        def reducer_override(self, part):
            if sparse.issparse(part) or (isinstance(part, np.ndarray) and part.ndim == 2):
                found.append(part.toarray() if sparse.issparse(part) else part)
            return NotImplemented

    Collector(io.BytesIO()).dump(value)
    return [each for each in found if each.dtype.kind == "f"]


@pytest.mark.slow
def test_no_row_and_no_identifier_can_be_recovered(cli, store, file):
    table = customers()
    study = cli("tune", file(table), "--target=target", "--folds=2", "--trials=32", "--json").json
    files = stored_files(store, study["experiment_id"])
    everything = b"".join({part for each in files for part in unpacked(*each)})
    learners = {
        run.data.params.get("learner") for run in store.search_runs([study["experiment_id"]])
    }
    assert learners >= set(space_document("default")["learners"])
    assert b"north" in everything

    assert b"@example.org" not in everything
    assert [name for name in set(table["surname"]) if name.encode() in everything] == []
    # Among the boosters' millions of decimals, eight digits turn up by chance.
    outside_fractions = re.sub(rb"\b[0-9]{1,3}\.[0-9]+(?![0-9e])", b"", everything)
    for number in np.unique(table[["customer_id", "card", "receipt"]]):
        forms = np.int64(number).tobytes(), np.float64(number).tobytes()
        assert not any(form in everything for form in forms), number
        assert str(number).encode() not in outside_fractions, number

    compared = 0
    for logged in store.search_logged_models([study["experiment_id"]]):
        folder = Path(mlflow.artifacts.download_artifacts(logged.model_uri))
        predictor = read_predictor(folder / "data" / "predictor")
        inputs = predictor.schema.read(table)
        for model in predictor.members[0].models:
            forms = [inputs.numbers, model.encoder.encode(inputs, model.view)[:, : len(FEATURES)]]
            for matrix in matrices_in(model):
                if matrix.shape[1] >= len(FEATURES):
                    compared += 1
                    for rows in forms:
                        assert KDTree(rows).query(matrix[:, : len(FEATURES)])[0].min() > 1e-3
    assert compared > 0


def test_hashed_levels_are_learnt_and_read_in_any_letter_case():
    table = customers(2000)
    table["target"] = (table["customer_id"] % 5 == 0).astype(int)
    fitted = search(
        table[["email", "x0", "target"]],
        search_space={"learners": {"lightgbm": {"categories": "native"}}},
    )
    rows = table[["email", "x0"]]
    assert fitted.metrics_["test/roc_auc"] > 0.9
    np.testing.assert_array_equal(
        fitted.predict_proba(rows.assign(email=rows["email"].str.upper())),
        fitted.predict_proba(rows),
    )


def test_a_level_that_only_held_out_rows_have_is_stored_only_by_the_refit():
    table = gaussian_table(500, 0.2).assign(day=np.arange(500))
    table["region"] = np.where(
        table["day"] > 450, "atlantis", np.where(table["x1"] > 0, "north", "south")
    )
    assert b"atlantis" not in pickle.dumps(search(table, time="day", no_refit=True).predictor_)
    assert "atlantis" in search(table, time="day").predictor_.schema.levels["region"]
