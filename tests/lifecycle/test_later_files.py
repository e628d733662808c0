"""A later table gives the training table's scores, however it is spelt and sent."""

import io

import mlflow
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from lifecycle.spellings import SPELLINGS, as_csv, as_json, over_http, save, spelt, typed_table
from mlflow.exceptions import MlflowException

from support import gaussian_table

TRAINING, LATER = typed_table(600, seed=0), typed_table(300, seed=1)
FILES = (".csv", ".parquet", ".jsonl", ".xlsx")
REQUESTS = ("frame", "http json", "http csv")


def scores(answer):
    assert answer.status == 0, answer.err
    return pd.read_csv(io.StringIO(answer.out))["probability"].to_numpy()


@pytest.fixture
def trained_on(train, tmp_path_factory):
    """A model of the training table in some spelling, and its scores for the later rows in that."""
    folder, known = tmp_path_factory.getbasetemp(), {}

    def run(spelling):
        if spelling not in known:
            suffix = ".parquet" if spelling == "typed" else ".csv"
            path = folder / f"{spelling}{suffix}"
            uri = train(path if path.exists() else save(TRAINING, spelling, path))
            model = mlflow.pyfunc.load_model(uri)
            known[spelling] = uri, model, model.predict(spelt(LATER, spelling))["probability"]
        return known[spelling]

    return run


def test_every_spelling_of_the_training_table_gives_the_same_model(trained_on):
    for spelling in SPELLINGS:
        np.testing.assert_allclose(trained_on(spelling)[2], trained_on("typed")[2], rtol=1e-4)


@settings(max_examples=80, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    trained=st.sampled_from(list(SPELLINGS)),
    later=st.sampled_from(list(SPELLINGS)),
    route=st.sampled_from([*FILES, *REQUESTS]),
    start=st.integers(0, 200),
    count=st.sampled_from([1, 3, 100]),
)
def test_later_rows_score_alike_or_the_ambiguity_is_named(
    cli, trained_on, tmp_path, trained, later, route, start, count
):
    uri, model, expected = trained_on(trained)
    rows = LATER[start : start + count].drop(columns="target")
    cells, dates = spelt(rows, later), rows["opened"].dt
    either_order = later in ("american", "european") and (dates.day <= 12).all()
    if route in FILES:
        answer = cli("predict", uri, save(rows, later, tmp_path / f"later{route}"))
        found, said = None if answer.status else scores(answer), answer.err
    else:
        try:
            request = as_json(cells) if route == "http json" else as_csv(cells)
            served = model.predict(cells) if route == "frame" else over_http(model, *request)
            found, said = served["probability"], ""
        except MlflowException as error:
            found, said = None, str(error)

    if found is None:
        by_csv_parser = (route, later) == ("http csv", "european") and "'income'" in said
        lost_level = (
            route in REQUESTS and "'dose'" in said and rows["dose"].fillna("None").eq("None").any()
        )
        assert (
            by_csv_parser or lost_level or (either_order and "day first or month first" in said)
        ), said
    elif either_order and trained != later and trained in ("american", "european"):
        # Nothing in these rows shows another order than the training table's.
        assert route in REQUESTS or "as in training" in said or (dates.day == dates.month).all()
    else:
        np.testing.assert_allclose(found, expected[start : start + count], rtol=1e-9)


@pytest.mark.parametrize("command", ["predict", "evaluate", "compare", "promote", "retune"])
def test_every_command_takes_the_reading_options(cli, train, file, name, no_new_process, command):
    def table(seed):
        rows = gaussian_table(600, 0.2, seed=seed)
        wide = 10 ** (1.5 + 0.5 * rows["x0"]).clip(0, 2.99)
        day = pd.Timestamp("2024-01-01") + pd.to_timedelta(rows.index % 12 + 19 * (seed == 0), "D")
        return rows[["target"]].assign(size=wide.round(3), day=day)

    old, new = table(0), table(1)
    model = train(
        old.assign(
            day=old["day"].dt.strftime("%d/%m/%Y"),
            size=old["size"] * (1 + 2000 * (old.index % 3 == 0)),
        )
    )
    clean = file(new)
    odd = file(
        new.assign(
            day=new["day"].dt.strftime("%m/%d/%Y"),
            size=new["size"].map("{:.3f}".format).str.replace(".", ","),
        )
    )

    def run(data, *options):
        arguments = {
            "predict": [model, data],
            "evaluate": [model, data, "--json"],
            "compare": [model, model, "--data", data, "--json"],
            "promote": [model, "--name", name + str(len(options)), "--data", data, "--json"],
            "retune": [model, "--data", data, "--json"],
        }
        return cli(command, *arguments[command], *options)

    def result(answer):
        if command == "predict":
            return scores(answer).tolist()
        return answer.json["models"] if command == "compare" else answer.json["metrics"]

    refused = run(odd)
    assert (refused.status, "'size'" in refused.err, "--decimal" in refused.err) == (2, True, True)
    assert result(run(odd, "--decimal", ",", "--date-order", "mdy")) == result(run(clean))


def test_a_file_is_read_by_the_order_that_its_last_rows_show(
    cli, trained_on, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "mlflow_imbalance.io.delimited.read_block", lambda stream: "".join(stream.readlines(5000))
    )
    uri, _, expected = trained_on("american")
    early = LATER[LATER["opened"].dt.day <= 12]
    rows = pd.concat([*[early] * 15, LATER])
    found = scores(cli("predict", uri, save(rows, "european", tmp_path / "later.csv")))
    np.testing.assert_allclose(found, expected[rows.index], rtol=1e-9)


@pytest.mark.parametrize("headers", [str.upper, str.title])
def test_headers_in_another_letter_case(cli, trained_on, file, headers):
    uri, _, expected = trained_on("plain")
    clean, recased = (file(spelt(LATER, "plain").rename(columns=each)) for each in (str, headers))
    np.testing.assert_allclose(scores(cli("predict", uri, recased, "--keep", "shop")), expected)
    first, second = (cli("evaluate", uri, each, "--json").json for each in (clean, recased))
    assert first["metrics"] == second["metrics"]


def test_a_model_of_a_workbooks_percentages_reads_them_as_text_too(cli, train, tmp_path):
    uri = train(save(TRAINING, "typed", tmp_path / "training.xlsx"))
    expected = scores(cli("predict", uri, save(LATER, "typed", tmp_path / "later.xlsx")))
    found = scores(cli("predict", uri, save(LATER, "plain", tmp_path / "later.csv")))
    np.testing.assert_allclose(found, expected, rtol=1e-9)


def test_a_frames_own_json_is_read_or_refused_for_its_unknown_unit(trained_on):
    _, model, expected = trained_on("typed")
    epochs = LATER.assign(opened=LATER["opened"].astype("M8[ms]").astype(int))
    found = over_http(model, *as_json(epochs))["probability"]
    np.testing.assert_allclose(found, expected, rtol=1e-9)
    milliseconds = LATER.assign(wait=LATER["wait"].astype("m8[ms]").astype(int))
    with pytest.raises(MlflowException, match=r"'wait'.*duration with its unit"):
        over_http(model, *as_json(milliseconds))


def test_thousands_points_that_a_csv_parser_misread_are_restored_or_named(train, tmp_path):
    rows = gaussian_table(800, 0.2)
    units = (10 ** (2 + 0.7 * rows["x0"])).round().astype(int)
    text = rows[["target"]].assign(units=units.map("{:,}".format).str.replace(",", "."))
    text.to_csv(tmp_path / "table.csv", index=False, sep=";")
    model = mlflow.pyfunc.load_model(train(tmp_path / "table.csv", decimal=","))
    expected = model.predict(pd.DataFrame({"units": [1234, 870]}))

    pd.testing.assert_frame_equal(over_http(model, "units\n1.234\n870\n", "text/csv"), expected)
    with pytest.raises(MlflowException, match="points between thousands"):
        over_http(model, "units\n2.000\n", "text/csv")


@pytest.mark.parametrize("codes", [["7", "007", "x"], [str(10**18 + n) for n in (1, 2)] + [None]])
def test_codes_that_lost_digits_as_numbers_are_refused(train, codes):
    table = gaussian_table(300, 0.2).assign(code=codes * 100)
    model = mlflow.pyfunc.load_model(train(table, kinds={"code": "category"}))
    with pytest.raises(MlflowException, match="'code' holds codes"):
        over_http(model, *as_csv(table[table["code"] != "x"]))


@pytest.mark.parametrize("suffix", FILES)
@pytest.mark.parametrize("first", [100_000_000_001, 1_234_567_890_123_456_781])
def test_kept_ids_come_out_as_they_went_in(cli, trained_on, tmp_path, suffix, first):
    ids = [first, first + 1, None]
    # A workbook cannot hold 19 digits as a number.
    as_text = suffix == ".xlsx" and first > 2**53
    cells = pd.Series(ids, dtype="Int64").astype("string" if as_text else "Int64")
    path = save(LATER[:3].assign(id=cells), "plain", tmp_path / f"later{suffix}")
    lines = cli("predict", trained_on("plain")[0], path, "--keep", "id").out.splitlines()
    assert [line.partition(",")[0] for line in lines[1:]] == [str(first), str(first + 1), ""]


def test_a_test_file_is_read_by_its_own_spelling(cli, tmp_path):
    training, found = save(TRAINING, "plain", tmp_path / "training.csv"), []
    for spelling in ("plain", "european"):
        later = save(LATER, spelling, tmp_path / f"{spelling}.csv")
        options = ["--target=target", "--search-space=linear", "--trials=1", "--json"]
        found.append(cli("tune", training, "--test-data", later, *options).json["metrics"])
    assert found[0] == found[1]


@pytest.mark.parametrize("informative", [False, True])
def test_a_level_named_none_beside_missing_values(cli, train, file, informative):
    table = gaussian_table(1500, 0.2, shift=3 * informative)
    doses = np.array(["None", "low", None], dtype=object)[np.digitize(table["x0"], [0, 1.5])]
    table = table[["x1", "target"]].assign(dose=doses)
    uri, rows = train(table), table[:60]
    model, expected = mlflow.pyfunc.load_model(uri), scores(cli("predict", uri, file(rows)))
    np.testing.assert_allclose(over_http(model, *as_json(rows))["probability"], expected)
    if informative:
        assert expected[rows["dose"].isna()].min() > 10 * expected[rows["dose"] == "None"].max()
        with pytest.raises(
            MlflowException, match=r"missing value as '\?' and, in CSV, that level as 'none'"
        ):
            over_http(model, *as_csv(rows))
        rows = rows.assign(dose=rows["dose"].str.lower().fillna("?"))
    np.testing.assert_allclose(over_http(model, *as_csv(rows))["probability"], expected)


def test_an_odd_number_is_never_rescaled_for_its_size_alone(cli, trained_on, file):
    uri, model, _ = trained_on("european")
    row = spelt(LATER.dropna(subset="dose")[:1], "plain")
    small = model.predict(row.assign(price=4.99))["probability"]
    assert small.tolist() == model.predict(row.assign(price="4,99"))["probability"].tolist()
    for changes in ({"rate": 0.3}, {"income": 45.5}):
        with pytest.raises(MlflowException, match=repr(next(iter(changes)))):
            model.predict(row.assign(**changes))
    assert (
        cli(
            "predict", uri, file(spelt(LATER, "plain").assign(income=LATER["income"] / 1000 + 1e-4))
        ).status
        == 2
    )


def test_one_mistyped_date_does_not_turn_the_others_round(cli, trained_on, file):
    rows = spelt(LATER, "european").assign(opened=["10.22.2023", *["10.02.2023"] * 299])
    answer = cli("predict", trained_on("european")[0], file(rows))
    assert (answer.status, "'10.22.2023'" in answer.err) == (2, True)


def test_a_request_whose_lines_end_in_a_separator_is_refused(trained_on):
    body = (
        spelt(LATER[:5], "plain").to_csv(index=False, lineterminator=",\n").replace(",\n", "\n", 1)
    )
    with pytest.raises(MlflowException, match="columns have shifted"):
        over_http(trained_on("plain")[1], body, "text/csv")


def test_times_that_have_lost_their_zone_are_remarked(cli, train, file):
    at = pd.Series(pd.date_range("2024-01-01", periods=300, freq="7h", tz="America/New_York"))
    table = gaussian_table(300, 0.2).assign(at=at)
    model = train(table)
    assert "time zone" not in cli("predict", model, file(table)).err
    assert (
        "no time zone" in cli("predict", model, file(table.assign(at=at.dt.tz_localize(None)))).err
    )
