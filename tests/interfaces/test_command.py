"""`mlflow-imbalance tune`: its options, its output and its refusals."""

import inspect
import os
import subprocess
import sys
from pathlib import Path

import click
import pytest
import yaml

from mlflow_imbalance import ImbalancedSearchCV
from mlflow_imbalance.cli.main import commands
from mlflow_imbalance.estimator.inputs import NON_OPTION_PARAMETERS
from mlflow_imbalance.settings import ReadOptions, Settings
from support import gaussian_table

STUDY = ["tune", "claims.csv", "--target", "target"]
QUICK = ["--search-space", "linear", "--trials", 1, "--folds", 2]


@pytest.fixture(autouse=True)
def claims(store):
    table = gaussian_table(300, 0.1).assign(claim_id=[f"C{n:04}" for n in range(300)])
    table.to_csv("claims.csv", index=False)
    return table


def test_json_is_one_object_with_the_documented_keys(cli):
    result = cli(*STUDY, *QUICK, "--json").json
    assert {"run_id", "experiment_id", "threshold", "warnings"} <= set(result)
    assert result["model_uri"].startswith("models:/")
    assert result["trials"] == {"complete": 1, "pruned": 0, "failed": 0}
    ends = [result["metrics"][f"test/average_precision{end}"] for end in ("_low", "", "_high")]
    assert ends == sorted(ends)
    data = result["data"]
    assert (data["rows"], data["positives"], data["positive"]) == (300, 30, "1")
    assert data["features"] == {f"x{n}": "number" for n in range(5)}
    assert list(data["ignored"]) == ["claim_id"]


def test_the_command_line_wins_over_the_config_and_the_summary_says_where_to_look(cli, store):
    config = {"data": "claims.csv", "target": "target", "search-space": "linear", "trials": 9}
    config |= {"drop": ["x3", "x4"], "cost_fp": 1, "cost_fn": 4, "no_blend": True, "folds": 2}
    Path("study.yaml").write_text(yaml.safe_dump(config))
    answer = cli("tune", "--config", "study.yaml", "--trials", 1, "--cost-fn", 9)
    assert answer.status == 0, answer.err
    for said in (
        "1 complete",
        "3 features",
        "at least 0.1.",
        "for the baseline",
        "models:/",
        "mlflow",
    ):
        assert said in answer.out


@pytest.mark.slow
def test_a_config_finds_its_files_beside_it(cli, claims, tmp_path, monkeypatch):
    Path("space.yaml").write_text("learners: logistic")
    config = {"data": "claims.csv", "target": "target", "search_space": "space.yaml"}
    Path("study.yaml").write_text(yaml.safe_dump(config | {"trials": 1, "folds": 2}))
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert cli("tune", "--config", "../study.yaml", "--json").json["data"]["rows"] == len(claims)


@pytest.mark.slow
def test_data_can_be_an_artifact(cli, store):
    run = store.create_run(store.create_experiment(f"tables of {Path.cwd().name}"))
    store.log_artifact(run.info.run_id, "claims.csv", "tables")
    Path("claims.csv").unlink()
    uri = f"runs:/{run.info.run_id}/tables/claims.csv"
    result = cli("tune", uri, "--target", "target", *QUICK, "--json").json
    assert result["data"]["rows"] == 300
    assert uri in store.get_run(result["run_id"]).inputs.dataset_inputs[0].dataset.source
    missing = cli("tune", uri.replace("claims", "other"), "--target", "target")
    assert (missing.status, "cannot be downloaded" in missing.err) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tune"], "Name the table"),
        (["tune", "nowhere.csv", "--target", "target"], "nowhere.csv"),
        (["tune", "claims.csv"], "with --target. The columns are 'x0'"),
        (["tune", "claims.csv", "--target", "Targt"], "Did you mean 'target'?"),
        (["tune", "claims.csv", "--target", "x0"], "looks continuous"),
        ([*STUDY, "--trails", 3], "--trials"),
        ([*STUDY, "--trials", "many"], "--trials is 'many'"),
        ([*STUDY, "--folds", 1], "greater than or equal to 2"),
        ([*STUDY, "--min-recall", 1.5], "--min-recall is '1.5'"),
        ([*STUDY, "--positive", "fraud"], "not a label of 'target'"),
        ([*STUDY, "--drop", "x9"], "--drop names 'x9'"),
        ([*STUDY, "--drop", "x0,x1,x2,x3,x4"], "No column is left"),
        ([*STUDY, "--weight", "x0"], "negative values"),
        ([*STUDY, "--group", "target"], "names the target"),
        ([*STUDY, "--time", "claim_id"], "claim_id"),
        ([*STUDY, "--gap", "3D"], "--gap needs --time"),
        ([*STUDY, "--search-space", "quick"], "neither a file nor a preset"),
        ([*STUDY, "--config", "nowhere.yaml"], "nowhere.yaml"),
        ([*STUDY, "--config", "misspelt.yaml"], "Did you mean 'trials'?"),
        ([*STUDY, "--config", "list.yaml"], "must map option names to values"),
        ([*STUDY, "--test-data", "narrow.csv"], "--test-data lacks the column 'x2'"),
    ],
    ids=lambda value: " ".join(map(str, value[-2:])) if isinstance(value, list) else "",
)
def test_bad_input_gets_one_message_and_no_run(cli, store, claims, tmp_path, arguments, message):
    Path("misspelt.yaml").write_text("trails: 3")
    Path("list.yaml").write_text("- trials")
    claims.drop(columns="x2").to_csv("narrow.csv", index=False)
    answer = cli(*arguments, "--json")
    assert (answer.status, answer.out) == (2, "")
    assert answer.err.count("Error:") == 1
    assert message in answer.err
    assert store.get_experiment_by_name(tmp_path.name) is None


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "mlflow_imbalance", "tune", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--cost-fn" in done.stdout
    assert not imported & {"mlflow", "pandas", "sklearn", "numpy"}


@pytest.mark.parametrize("command", commands.commands)
def test_every_option_has_help(command):
    options = [each for each in commands.commands[command].params if isinstance(each, click.Option)]
    assert [each.name for each in options if not each.help.partition("Default:")[0].strip()] == []


def test_the_estimator_has_every_option_with_the_same_default():
    options = {field.alias or name: field.default for name, field in Settings.model_fields.items()}
    parameters = {k: p.default for k, p in inspect.signature(ImbalancedSearchCV).parameters.items()}
    conventional = {
        "folds": "cv",
        "positive": "pos_label",
        "jobs": "n_jobs",
        "seed": "random_state",
    }
    about_files = set(ReadOptions.model_fields) - {"decimal", "date_order", "last_year"}
    expected = {
        conventional.get(name, name): None if default in ((), {}) else default
        for name, default in options.items()
        if name not in {*about_files, "data", "target", "test_data"}
    }
    for name in set(NON_OPTION_PARAMETERS) - set(conventional.values()):
        del parameters[name]
    assert parameters == expected


def test_a_downloaded_table_leaves_no_copy_behind(tmp_path):
    table, scratch = tmp_path / "table.csv", tmp_path / "scratch"
    table.write_text("a,b\n1,2\n")
    scratch.mkdir()
    program = (
        "from mlflow_imbalance.tracking.downloads import as_local_path\n"
        f"print(as_local_path({table.as_uri()!r}).read_text(), end='')"
    )
    environment = {**os.environ, "TMPDIR": str(scratch)}
    read = subprocess.check_output([sys.executable, "-c", program], env=environment, cwd=tmp_path)

    assert read == table.read_bytes()
    assert not list(scratch.iterdir())
