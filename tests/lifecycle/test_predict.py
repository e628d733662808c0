import csv
import io

import numpy as np
import pandas as pd
import pytest
from lifecycle.tables import FEATURES, NEW, TABLE, mixed_table, predictions

from mlflow_imbalance import ImbalancedSearchCV
from mlflow_imbalance.io.csv_writer import write_csv
from mlflow_imbalance.workflows import input_tables
from support import LOGISTIC


def parsed(answer):
    assert answer.status == 0, answer.err
    return pd.read_csv(io.StringIO(answer.out), dtype={"id": str})


@pytest.fixture
def small_chunks(monkeypatch):
    whole = input_tables.read_chunks

    def in_pieces(*arguments):
        for chunk in whole(*arguments):
            for start in range(0, len(chunk), 400):
                yield chunk[start : start + 400].reset_index(drop=True)

    monkeypatch.setattr(input_tables, "read_chunks", in_pieces)


@pytest.mark.usefixtures("small_chunks")
def test_a_file_gets_the_models_predictions_with_its_ids_as_they_were(cli, train, file):
    model = train(mixed_table())
    rows = mixed_table(900, seed=1).assign(id=[f"{n:05}" for n in range(900)])
    scored = parsed(cli("predict", model, file(rows), "--keep", "id"))
    expected = pd.concat([rows["id"], predictions(model, rows)], axis=1)
    pd.testing.assert_frame_equal(scored, expected, check_dtype=False, rtol=1e-12)
    at_threshold = parsed(cli("predict", model, file(rows), "--threshold", 0.01))
    assert ((at_threshold["prediction"] == "fraud") == (at_threshold["probability"] >= 0.01)).all()


@pytest.mark.usefixtures("small_chunks")
def test_top_ranks_by_expected_gain(cli, train, file):
    amounts = np.random.default_rng(0).lognormal(3, 1.5, 1500).round(2)
    model = train(TABLE.assign(amount=amounts), cost_fp="1", cost_fn="amount")
    rows = NEW.assign(amount=amounts)
    probability = predictions(model, rows)["probability"]
    gain = probability * amounts - (1 - probability)
    top = parsed(cli("predict", model, file(rows), "--top", 20))
    assert top["row"].tolist() == (gain.nlargest(20).index + 1).tolist()
    np.testing.assert_allclose(top["expected_gain"], gain.nlargest(20))


@pytest.mark.usefixtures("small_chunks")
def test_output_is_whole_or_absent(cli, train, file, tmp_path):
    bad = file(NEW.astype({"x0": object}).assign(x0=[*NEW["x0"][:-1], "oops"]))
    (folder := tmp_path / "out").mkdir()
    (output := folder / "scores.csv").write_text("yesterday")
    for options in (["--output", output], []):
        answer = cli("predict", train(TABLE), bad, *options)
        assert (answer.status, answer.out) == (2, "")
        assert "'oops'" in answer.err
    assert [(path, path.read_text()) for path in folder.iterdir()] == [(output, "yesterday")]
    output.chmod(0o600)
    assert cli("predict", train(TABLE), file(NEW), "--output", output).status == 0
    assert (len(pd.read_csv(output)), output.stat().st_mode & 0o777) == (1500, 0o600)


def test_no_text_becomes_a_formula():
    risky = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "\u200b=1", "＝1"]
    plain = ["-1.5", "+47", "a\r=1", "a\n=1", 'say "hi", =1', "a-b", ""]
    written = io.BytesIO()
    write_csv([pd.DataFrame({"=name": risky + plain, "n": -1})], written)
    header, *rows = csv.reader(io.StringIO(written.getvalue().decode(), newline=""))
    assert header == ["'=name", "n"]
    assert rows == [[cell, "-1"] for cell in [*("'" + each for each in risky), *plain]]


@pytest.mark.slow
def test_a_file_without_a_header_is_scored_like_the_training_file(cli, train, tmp_path):
    def bare(table, name):
        table.to_csv(tmp_path / name, header=False, index=False)
        return tmp_path / name

    order = ["target", *FEATURES]
    model = train(bare(TABLE[order], "old.csv"), header=False, target="column_1")
    named = NEW[order].set_axis([f"column_{n}" for n in range(1, 7)], axis=1)
    named.to_csv(tmp_path / "named.csv", index=False)
    for path in (bare(NEW[order], "a.csv"), bare(NEW[FEATURES], "b.csv"), tmp_path / "named.csv"):
        scored = parsed(cli("predict", model, path))
        np.testing.assert_allclose(scored["probability"], predictions(model, named)["probability"])
    wider = cli("predict", model, bare(NEW[order].assign(extra=1), "c.csv"))
    assert wider.status == 2
    assert "matched by position" in wider.err
    assert cli("evaluate", model, tmp_path / "a.csv", "--json").json["data"]["rows"] == 1500


@pytest.mark.slow
def test_the_studys_encoding_is_used_only_for_a_file_that_is_not_unicode(cli, train, tmp_path):
    table = TABLE.assign(city=np.where(TABLE["x0"] > 1, "Łódź", "Plzeň")).drop(columns="x0")
    table.to_csv(tmp_path / "legacy.csv", index=False, encoding="cp1250")
    table.to_csv(tmp_path / "modern.csv", index=False)
    model = train(tmp_path / "legacy.csv", encoding="cp1250")
    for path in ("legacy.csv", "modern.csv"):
        scored = parsed(cli("predict", model, path, "--keep", "city"))
        assert scored["city"].equals(table["city"])


@pytest.mark.slow
def test_a_model_of_an_array_takes_columns_by_place_and_only_as_many(cli, file):
    fitted = ImbalancedSearchCV(search_space=LOGISTIC, trials=1, cv=2, n_jobs=1)
    fitted.fit(TABLE[FEATURES].to_numpy(), TABLE["target"])
    rows = file(NEW[["target", *FEATURES]])
    assert "5 unnamed columns" in cli("predict", fitted.model_uri_, rows).err
    scored = parsed(cli("predict", fitted.model_uri_, rows, "--keep", "target"))
    expected = fitted.predict_proba(NEW[FEATURES].to_numpy())[:, 1]
    np.testing.assert_allclose(scored["probability"], expected)
    found = cli("evaluate", fitted.model_uri_, file(TABLE), "--target", "target", "--json").json
    assert found["data"]["excluded"] == 1200


def test_a_header_alone_gives_a_header(cli, train, file):
    assert cli("predict", train(TABLE), file(NEW[:0])).out == "prediction,probability\n"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--keep", "idd"], "--keep"),
        (["--threshold", "2"], "threshold"),
        (["--threshold", "nan"], "threshold"),
        (["--output", "absent/scores.csv"], "--output"),
        (["--output", "scores.parquet"], "written as CSV"),
        (["--output", "new.csv"], "being scored"),
    ],
)
def test_bad_options(cli, train, options, words):
    NEW[:5].to_csv("new.csv", index=False)
    answer = cli("predict", train(TABLE), "new.csv", *options)
    assert (answer.status, answer.out) == (2, "")
    assert words in answer.err


def test_a_missing_column_is_named(cli, train, file):
    assert "'x3'" in cli("predict", train(TABLE), file(NEW.drop(columns="x3"))).err
