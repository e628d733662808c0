"""Tables and models that the lifecycle tests share."""

import hashlib

import mlflow
import numpy as np
import pandas as pd

from support import gaussian_table

TABLE = gaussian_table(1500, 0.1)
NEW = gaussian_table(1500, 0.1, seed=1)
FEATURES = list(TABLE.columns[:-1])


def write(table, folder):
    text = table.to_csv(index=False)
    path = folder / f"{hashlib.sha256(text.encode()).hexdigest()[:12]}.csv"
    path.write_text(text)
    return path


def blurred(table):
    """A model of this table learns to trust a column that later says nothing."""
    return table.assign(x1=table["x1"] + 2.5 * table["target"])


def shuffled(table):
    return table.assign(target=np.random.default_rng(0).permutation(table["target"]))


def worded(table):
    return table.assign(target=table["target"].map({0: "ok", 1: "fraud"}))


def mixed_table(rows=400, seed=0):
    random = np.random.default_rng(seed)
    table = gaussian_table(rows, 0.15, seed=seed)
    return pd.DataFrame(
        {
            "size": table["x0"].round(4),
            "visits": random.integers(1, 9, rows) + 2 * table["target"],
            "city": random.choice(["Oslo", "Lima", "Pune"], rows),
            "zip": random.choice(["007", "012", "350"], rows),
            "member": random.random(rows) < 0.2 + 0.5 * table["target"],
            "opened": (np.datetime64("2023-01-01") + random.integers(300, size=rows)).astype(str),
            "target": worded(table)["target"],
        }
    )


def predictions(uri, table):
    return mlflow.pyfunc.load_model(uri).predict(table)


def saved_sklearn(estimator, folder, **options):
    """Saves an external model, and returns its folder."""
    mlflow.sklearn.save_model(
        estimator, folder, serialization_format="cloudpickle", pip_requirements=[], **options
    )
    return folder
