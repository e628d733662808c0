import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from lifecycle.tables import NEW, TABLE

from mlflow_imbalance.cli.project import command_line, project_file

CHECKOUT = Path(__file__).parents[2]


def test_the_project_file_is_in_step_with_the_commands():
    assert (CHECKOUT / "MLproject").read_text() == project_file(), "run `make MLproject`"


def test_parameters_become_options():
    pairs = ["model=m", "name=a=b", "alias=", "force=True", "json=no", "header=false"]
    assert command_line("promote", pairs) == [
        "promote",
        "--name=a=b",
        "--force",
        "--no-header",
        "--",
        "m",
    ]


@pytest.mark.parametrize("value", ["flase", "2", "--force"])
def test_a_malformed_switch_is_refused(value, capsys):
    with pytest.raises(SystemExit, match="2"):
        command_line("promote", [f"force={value}"])
    assert "true or false" in capsys.readouterr().err


@pytest.mark.slow
def test_the_entry_points_log_to_the_launchers_run(train, store, name, tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    def launch(entry_point, **parameters):
        command = [sys.executable, "-m", "mlflow", "run", CHECKOUT, "-e", entry_point]
        command += ["--env-manager", "local", *(f"-P{k}={v}" for k, v in parameters.items())]
        done = subprocess.run(
            command, capture_output=True, text=True, env={**os.environ, "PATH": path}
        )
        assert done.returncode == 0, done.stderr
        experiment = store.get_experiment_by_name(tmp_path.name).experiment_id
        return store.search_runs(
            [experiment], f"tags.`mlflow.project.entryPoint` = '{entry_point}'"
        )[0]

    NEW.to_csv("new rows.csv", index=False)
    retuned = launch("retune", model=train(TABLE), cost_fp=1, cost_fn=19)
    assert retuned.data.metrics["threshold"] == pytest.approx(0.05)
    model = retuned.info.run_id
    assert launch("promote", model=model, name=name).data.tags["imbalance.gate"] == "passed"
    assert "eval/cost" in launch("evaluate", model=model, data="new rows.csv").data.metrics
    launch(
        "predict", model=f"models:/{name}@champion", data="new rows.csv", output="out.csv", top=5
    )
    assert len(pd.read_csv("out.csv")) == 5
