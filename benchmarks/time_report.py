"""How long the report and the UI's set-up take, within a study with a time budget.

python benchmarks/time_report.py TABLE --target COL --time-budget 60
"""

import os
import sys
import tempfile
import time

import common  # noqa: F401 (turns telemetry off)
from mlflow_imbalance.cli.main import main
from mlflow_imbalance.workflows import tracked_study


def time_report(arguments):
    publish, seconds = tracked_study.publish, []

    def timed(*given):
        started = time.perf_counter()
        published = publish(*given)
        seconds.append(time.perf_counter() - started)
        return published

    tracked_study.publish, started = timed, time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{folder}/mlflow.db"
        os.chdir(folder)
        try:
            main(["tune", *arguments])
        except SystemExit as ending:
            if ending.code:
                raise
    whole = time.perf_counter() - started
    print(f"Report: {sum(seconds):.2f} s of {whole:.1f} s ({sum(seconds) / whole:.1%})")


if __name__ == "__main__":
    table, *options = sys.argv[1:]
    time_report([os.path.realpath(table) if os.access(table, os.R_OK) else table, *options])
