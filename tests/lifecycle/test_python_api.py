"""The functions give what the commands give, and their docstrings are complete and run."""

import doctest
import inspect
import re
import subprocess
from dataclasses import fields, is_dataclass

import mlflow
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from lifecycle.tables import NEW, TABLE, blurred

import mlflow_imbalance
from mlflow_imbalance import (
    ImbalancedSearchCV,
    InputError,
    compare,
    evaluate,
    history,
    promote,
    retune,
    rollback,
)
from mlflow_imbalance.workflows import results
from support import gaussian_table, search

FUNCTIONS = [evaluate, compare, promote, retune, rollback, history]
METHODS = [
    getattr(ImbalancedSearchCV, n) for n in ("fit", "predict", "predict_proba", "score", "plot")
]


def without_run(result):
    return {key: value for key, value in result.items() if key != "run_id"}


@pytest.mark.parametrize(
    "as_given",
    [
        lambda table, path: path,
        lambda table, path: table,
        lambda table, path: table.set_axis([7] * len(table)).rename(columns=str.upper),
        lambda table, path: table.astype(str).replace(r"\.", ",", regex=True),
        lambda table, path: pl.from_pandas(table),
    ],
    ids=["path", "frame", "other index and case", "decimal commas", "polars"],
)
def test_evaluate_gives_what_the_command_prints(cli, train, file, as_given):
    model, path = train(TABLE), file(NEW)
    printed = cli("evaluate", model, path, "--cost-fp", 1, "--cost-fn", 9, "--json").json
    result = evaluate(model, as_given(NEW, path), cost_fp=1, cost_fn=9, group=None).to_dict()
    assert result.pop("metrics") == pytest.approx(printed.pop("metrics"))
    assert without_run(result) == without_run(printed)


def test_a_frame_is_held_to_the_checks_that_a_file_is(train):
    model = train(TABLE)
    with pytest.raises(InputError, match="'x0'"):
        evaluate(model, NEW.assign(x0=np.nan))
    assert evaluate(model, pd.concat([TABLE, NEW])).data.excluded == 1200


def test_a_model_that_was_fitted_in_python_goes_through_its_whole_life(store, name, no_new_process):
    weak = search(blurred(gaussian_table(1500, 0.1, seed=2)), track=True).model_uri_
    strong, rows = search(TABLE, track=True).model_uri_, {"data": NEW, "target": "target"}
    assert promote(weak, name, force=True).outcome == "forced"
    refused = promote(strong, name, floor={"recall": 0.999}, **rows)
    assert (refused.promoted, refused.verdict) == (False, "better")
    promoted = promote(strong, name, **rows)
    compared = compare([weak, strong], **rows)
    assert promoted.promoted
    assert compared.models[0].difference is None
    assert compared.models[1].difference == pytest.approx(promoted.difference)
    retuned = retune(f"models:/{name}@champion", cost_fp=1, cost_fn=9, **rows)
    assert (retuned.threshold, retuned.data.rows) == (pytest.approx(0.1), len(NEW))
    assert rollback(name).version == 1
    assert list(pd.DataFrame(history(name).moves)["version"]) == [1, 2, 1]


def test_a_cost_matrix_may_be_a_frame(train):
    def three(table):
        return table.assign(target=np.where(table["x1"] > 1.2, 2, table["target"]))

    costs = pd.DataFrame([[0, 1, 1], [9, 0, 1], [5, 1, 0]])
    retuned = retune(train(three(TABLE)), cost_matrix=costs)
    predicted = mlflow.pyfunc.load_model(retuned.model_uri).predict(NEW)["prediction"]
    cost = costs.to_numpy()[three(NEW)["target"], predicted].mean()
    assert evaluate(retuned.model_uri, three(NEW)).metrics["eval/cost"] == pytest.approx(cost)


def test_the_callers_run_and_settings_are_left_alone(store, train):
    model = train(TABLE)
    with mlflow.start_run() as own, sklearn.config_context(transform_output="pandas"):
        result = evaluate(model, NEW)
        assert sklearn.get_config()["transform_output"] == "pandas"
        assert store.get_run(own.info.run_id).info.status == "RUNNING"
    assert store.get_run(result.run_id).data.tags["mlflow.parentRunId"] == own.info.run_id


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: evaluate(model, NEW, drop=["x0"]), "does not take 'drop'"),
        (lambda model: retune(model, pos_label=0), "does not take 'positive'"),
        (lambda model: evaluate(model, NEW, skip_last_rows=1), "an option for files"),
        (lambda model: evaluate(model, NEW, cost_nf=1), "Did you mean 'cost_"),
        (lambda model: evaluate(ImbalancedSearchCV(), NEW), "model_uri_"),
        (lambda model: compare(model, NEW), "at least two"),
    ],
)
def test_mistakes_are_named(train, call, message):
    with pytest.raises(InputError, match=message):
        call(train(TABLE))


def documented(owner, section):
    text = inspect.cleandoc(owner.__doc__).partition(f"{section}\n{'-' * len(section)}\n")[2]
    entries = re.findall(
        r"^(?:\*\*)?([\w, ]+?)(?: : .*)?\n    ", text.split("\n\n")[0], re.MULTILINE
    )
    return [name for entry in entries for name in entry.split(", ")]


@pytest.mark.parametrize("public", [ImbalancedSearchCV, *METHODS, *FUNCTIONS])
def test_every_parameter_is_documented_in_order(public):
    parameters = [name for name in inspect.signature(public).parameters if name != "self"]
    assert documented(public, "Parameters") == parameters


def test_every_attribute_is_documented():
    fitted = [name for name in vars(search(TABLE)) if name.endswith("_")]
    assert sorted(documented(ImbalancedSearchCV, "Attributes")) == sorted(fitted)
    for kind in vars(results).values():
        if is_dataclass(kind) and kind.__module__ == results.__name__:
            named = [name for each in kind.__mro__[:-1] for name in documented(each, "Attributes")]
            assert sorted(named) == sorted(each.name for each in fields(kind))


@pytest.mark.slow
def test_the_docstrings_examples_run(tmp_path, monkeypatch):
    """They speak of a champion, a better model in `search`, and a later month in march.csv."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path / 'mlflow.db'}")
    monkeypatch.chdir(tmp_path)
    january, february, march = (
        table.rename(columns={"target": "fraud"})
        for table in (blurred(gaussian_table(1500, 0.1, seed=2)), TABLE, NEW)
    )
    january.to_csv("january.csv", index=False)
    march.to_csv("march.csv", index=False)
    costs = {"cost_fp": 1, "cost_fn": 9}
    tune = (
        "tune january.csv --target fraud --cost-fp 1 --cost-fn 9 --search-space linear --trials 1"
    )
    subprocess.run(["mlflow-imbalance", *tune.split(), "--register", "fraud"], check=True)
    better = ImbalancedSearchCV(search_space="linear", trials=1, n_jobs=1, **costs)
    better.fit(february.drop(columns="fraud"), february["fraud"])

    runner = doctest.DocTestRunner()
    for public in [*FUNCTIONS, ImbalancedSearchCV]:
        [example] = doctest.DocTestFinder(recurse=False).find(public, globs={"search": better})
        assert runner.run(example) == (0, len(example.examples)) != (0, 0)
    assert {each.__name__ for each in FUNCTIONS} < set(mlflow_imbalance.__all__)
