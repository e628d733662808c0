"""48 logged trials, against the script that people write by hand.

usage: logged_trials.py WORK_FOLDER [TABLE...]
"""

import json
import sys
from pathlib import Path

import pandas as pd
from sklearn.metrics import average_precision_score

from common import PRODUCT, data_folder, real_table, run_timed, write_split

CLASSIC = "--search-space classic --sampler grid --no-prune --no-blend --test-size 0 --json"


def average_precision_on_test(folder, test, model_uri=None):
    """Returns the test AP of our final model, or of the script's best trial."""
    import mlflow

    mlflow.set_tracking_uri(f"sqlite:///{folder / 'mlflow.db'}")
    rows = test.drop(columns="target")
    if model_uri is not None:
        probability = mlflow.pyfunc.load_model(model_uri).predict(rows)["probability"]
    else:
        runs = mlflow.search_runs(experiment_names=["diy-search"], order_by=["metrics.ap DESC"])
        model = mlflow.sklearn.load_model(f"runs:/{runs['run_id'][0]}/model")
        probability = model.predict_proba(rows)[:, 1]
    return average_precision_score(test["target"], probability)


def compare(name, work, styles):
    split = write_split(real_table(name, work), work / name)
    train, test = split / "train.parquet", pd.read_parquet(split / "test.parquet")
    ours = run_timed(
        [*PRODUCT, "tune", train, "--target", "target", *CLASSIC.split()], split / "ours"
    )
    study = json.loads(ours.output)
    assert study["trials"]["complete"] == 48
    yield (
        name,
        "ours",
        ours.seconds,
        1.0,
        average_precision_on_test(split / "ours", test, study["model_uri"]),
    )
    script = [sys.executable, data_folder().parent / "baselines" / "diy_search.py", train]
    for style in styles:
        timed = run_timed([*script, "--style", style, "--trials", 48, "--jobs", 2], split / style)
        yield (
            name,
            style,
            timed.seconds,
            timed.seconds / ours.seconds,
            average_precision_on_test(split / style, test),
        )


def main(work, *names):
    names = names or ["mammography", "lending_club"]
    # The textbook style takes minutes, so it runs on the first table alone.
    styles = {name: ["expert"] + ["textbook"] * (name == names[0]) for name in names}
    rows = [row for name in names for row in compare(name, Path(work).resolve(), styles[name])]
    columns = ["table", "system", "seconds", "time relative to ours", "test AP"]
    print(pd.DataFrame(rows, columns=columns).round(3).to_string(index=False))


if __name__ == "__main__":
    main(*sys.argv[1:])
