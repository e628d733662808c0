"""Times one loaded model on one row and on 100,000. Runs in that model's own environment.

usage: time_scoring.py autogluon|pyfunc|predictor MODEL_FOLDER TEST_FILE
"""

import json
import statistics
import sys
import time

import pandas as pd


def load(kind, folder):
    if kind == "autogluon":
        from autogluon.tabular import TabularPredictor

        model = TabularPredictor.load(folder)
        # Otherwise it reads its models from disk for every call.
        model.persist()
        return model.predict_proba
    import mlflow

    model = mlflow.pyfunc.load_model(folder)
    return model.predict if kind == "pyfunc" else model.get_raw_model().predict


def seconds(predict, rows):
    started = time.perf_counter()
    predict(rows)
    return time.perf_counter() - started


def main(kind, folder, test_file):
    predict = load(kind, folder)
    table = pd.read_parquet(test_file).drop(columns="target")
    many = table.sample(100_000, replace=True, random_state=0).reset_index(drop=True)
    predict(table.head(10))
    one = statistics.median(seconds(predict, table.iloc[[row]]) for row in range(15))
    print(json.dumps({"one_row": one, "many_rows": seconds(predict, many)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
