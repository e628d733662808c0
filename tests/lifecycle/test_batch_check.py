"""A batch with a clearly broken column is not scored, and a healthy one always is."""

import numpy as np
import pandas as pd
import pytest
from lifecycle.tables import predictions
from scipy.special import expit

from mlflow_imbalance.errors import InputError

BOOSTING = {"learners": {"lightgbm": {"num_leaves": 6, "learning_rate": 0.15}}}
SPACES = [{}, {"search_space": BOOSTING}]


def payments(rows, seed, month=1):
    random = np.random.default_rng(seed)
    z = random.normal(size=(3, rows))
    table = pd.DataFrame(
        {
            "amount": np.exp(4 + z[0]).round(2),
            "age": (45 + 10 * z[1]).round(),
            "channel": np.array(["shop", "web", "phone"])[np.digitize(z[2], [0, 1])],
            "noise": random.normal(size=rows).round(3),
            "customer_id": [f"C{n}" for n in random.integers(100, size=rows) + 1000 * month],
            "day": pd.Timestamp(2024, month, 1)
            + pd.to_timedelta(np.arange(rows) * 28 // rows, "D"),
            "month": np.arange(rows) * 2 // rows + 2 * month,
        }
    )
    odds = -3.5 + 1.6 * z[0] + 0.9 * z[1] + 2.5 * (z[2] > 1)
    return table.assign(target=(random.random(rows) < expit(odds)).astype(int))


TRAINING, LATER = payments(1500, 0), payments(300, 1, month=9)
BREAKAGES = {
    "empty": ("amount", {"amount": None}),
    "nearly empty": ("amount", {"amount": LATER["amount"].where(LATER.index % 25 == 0)}),
    "spreadsheet errors": ("amount", {"amount": "#VALUE!"}),
    "cents": ("amount", {"amount": (100 * LATER["amount"]).round()}),
    "thousands": ("amount", {"amount": LATER["amount"] / 1000}),
    "negated": ("amount", {"amount": -LATER["amount"]}),
    "zeros": ("amount", {"amount": 0}),
    "sentinel": ("age", {"age": -999}),
    "months": ("age", {"age": 12 * LATER["age"]}),
    "swapped": ("amount", {"amount": LATER["noise"], "noise": LATER["amount"]}),
    "recoded": ("channel", {"channel": LATER["channel"].str[0]}),
    "no category": ("channel", {"channel": None}),
    "errors for a category": ("channel", {"channel": "#REF!"}),
}


@pytest.mark.parametrize("space", SPACES, ids=["linear", "boosting"])
@pytest.mark.parametrize("breakage", BREAKAGES)
def test_a_broken_column_stops_predict(cli, train, file, tmp_path, space, breakage):
    column, changes = BREAKAGES[breakage]
    model, data = train(TRAINING, **space), file(LATER.assign(**changes))
    answer = cli("predict", model, data, "--output", "scores.csv")
    assert (answer.status, f"{column!r}" in answer.err) == (2, True), answer.err
    assert not (tmp_path / "scores.csv").exists()

    forced = cli("predict", model, data, "--no-check")
    assert (forced.status, len(forced.out.splitlines())) == (0, 301)
    assert f"{column!r}" in forced.err


@pytest.mark.parametrize("command", ["evaluate", "compare", "promote", "retune"])
def test_no_command_evaluates_on_a_broken_batch(cli, train, file, name, no_new_process, command):
    model, data = train(TRAINING), file(LATER.assign(amount=100 * LATER["amount"]))
    arguments = {
        "evaluate": [data],
        "compare": [model, "--data", data],
        "promote": ["--name", name, "--data", data],
        "retune": ["--data", data],
    }[command]
    answer = cli(command, model, *arguments)
    assert (answer.status, "'amount' is about 100 times larger" in answer.err) == (2, True)
    assert "'amount'" in cli(command, model, *arguments, "--no-check", "--json").json["warnings"][0]


@pytest.mark.parametrize("space", SPACES, ids=["linear", "boosting"])
def test_new_dates_new_customers_and_ordinary_drift_pass(cli, train, file, space):
    drifted = LATER.assign(amount=2 * LATER["amount"], age=LATER["age"] + 8)
    assert cli("predict", train(TRAINING, **space), file(drifted)).status == 0


@pytest.mark.parametrize("space", SPACES, ids=["linear", "boosting"])
@pytest.mark.parametrize(
    "changes",
    [{"noise": None}, {"amount": LATER["amount"].where(LATER.index % 2 == 0)}],
    ids=["unused column", "half empty"],
)
def test_a_lesser_oddity_gets_one_line(cli, train, file, space, changes):
    answer = cli("predict", train(TRAINING, **space), file(LATER.assign(**changes)))
    notes = [line for line in answer.err.splitlines() if line.startswith("Note:")]
    assert (answer.status, len(notes)) == (0, 1), answer.err
    assert f"{next(iter(changes))!r} is missing" in notes[0]


def test_a_healthy_batch_gets_no_note(cli, train, file):
    assert "Note" not in cli("predict", train(TRAINING), file(payments(300, 1))).err


def test_a_column_that_was_nearly_empty_in_training_may_be_empty(cli, train, file):
    rare = TRAINING["amount"].where(TRAINING["amount"] > 500)
    assert (
        cli("predict", train(TRAINING.assign(amount=rare)), file(LATER.assign(amount=None))).status
        == 0
    )


def test_a_small_batch_and_a_request_are_never_refused(cli, train, file):
    model, broken = train(TRAINING), LATER.assign(amount=None)
    assert [cli("predict", model, file(broken[:rows])).status for rows in (49, 50)] == [0, 2]
    assert len(predictions(model, broken)) == 300


def test_a_cost_column_is_checked_though_it_is_no_feature(cli, train, file):
    model = train(TRAINING, drop=["amount"], cost_fp=5, cost_fn="amount")
    answer = cli("predict", model, file(LATER.assign(amount=100 * LATER["amount"])))
    assert (answer.status, "'amount'" in answer.err) == (2, True)


@pytest.mark.real_data
@pytest.mark.parametrize("folder", ["tuning", "check", "features"])
def test_the_later_rows_of_every_real_table_pass(cli, train, real_data, tmp_path, folder):
    """By their time where they have one, and otherwise in the order of their file."""
    times = {"flights_cancelled": "time_hour", "german_health_panel": "year", "payments": "time"}
    tables = [path for path in (real_data / folder).glob("*.parquet") if "costs" not in path.name]
    assert len(tables) >= 9
    for path in tables:
        table, time = pd.read_parquet(path), times.get(path.stem)
        table = table.sort_values(time, kind="stable") if time else table
        split = int(0.8 * len(table))
        earlier = table[:split].sample(min(split, 6000), random_state=0).sort_index(kind="stable")
        earlier.to_parquet(training := tmp_path / path.name)
        space = BOOSTING | {"calibrations": ["temperature"]}
        try:
            model = train(training, search_space=space, time=time, test_size=0)
        except InputError:
            # Its rarest class has five rows in all.
            assert path.stem == "mc_yeast"
            model = train(training, search_space=space, positive="CYT", test_size=0)
        for later in (table[split:][: len(table) // 12], table[-len(table) // 12 :]):
            later.to_csv("later.csv", index=False)
            answer = cli("predict", model, "later.csv", "--output", "scores.csv")
            assert answer.status == 0, (path.stem, answer.err)


@pytest.mark.parametrize("name", ["age", "hours_per_week", "spend_last_month"])
@pytest.mark.parametrize("factor", [0, -1, 0.1, 10])
def test_neither_its_name_nor_a_sorted_file_excuses_a_column(cli, train, file, name, factor):
    training, later = (
        each.drop(columns="amount").rename(columns={"age": name}) for each in (TRAINING, LATER)
    )
    answer = cli(
        "predict",
        train(training.sort_values(name)),
        file(later.assign(**{name: factor * later[name]})),
    )
    assert (answer.status, f"{name!r}" in answer.err) == (2, True)


def test_a_new_merchant_passes_and_a_redacted_code_does_not(cli, train, file):
    codes = np.array([a + b for a in "ABCDEFGH" for b in "KLMNOPQRST"])
    band = (TRAINING["amount"].rank(pct=True) * 79).astype(int)
    table = TRAINING[["age", "target"]].assign(
        state=codes[band], merchant=[f"{code} Stores" for code in codes[band // 3]]
    )
    model = train(table)
    assert cli("predict", model, file(table.assign(merchant="Zed Stores"))).status == 0
    assert (
        cli(
            "predict", train(table.drop(columns="merchant")), file(table.assign(state="REDACTED"))
        ).status
        == 2
    )


def test_a_study_says_when_its_test_file_is_broken(cli, file):
    broken = file(LATER.assign(amount=100 * LATER["amount"]))
    options = ["--target=target", "--search-space=linear", "--trials=1", "--json"]
    warnings = cli("tune", file(TRAINING), "--test-data", broken, *options).json["warnings"]
    assert any("test set looks broken: 'amount'" in warning for warning in warnings)


@pytest.mark.parametrize("share", [0.6, 0.96])
def test_a_code_that_filled_most_training_rows_is_not_unusual(cli, train, file, share):
    def coded(table):
        is_known = np.random.default_rng(0).random(len(table)) > share
        amount = table["amount"].where(is_known, 999_999)
        return table.assign(amount=amount, target=np.where(is_known, amount > 40, 0))

    model = train(coded(payments(4000, 0)), **SPACES[1])
    answer = cli("predict", model, file(coded(LATER)))
    assert (answer.status, "'amount'" in answer.err) == (0, False), answer.err
