"""What decisions save on real tables that have costs. Needs IMBALANCE_DATA.

Usage: python benchmarks/real_costs.py [--trials 12] [german_credit tv_churn card_fraud]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from common import card_fraud_file, data_folder
from mlflow_imbalance import ImbalancedSearchCV
from mlflow_imbalance.decision.thresholds import ThresholdCurve
from mlflow_imbalance.report.text import with_interval

ALERT_COST = 5
TOPS = (25, 50, 100)


def study(train, test, trials, **options):
    (X, y), held = ((part.drop(columns="target"), part["target"]) for part in (train, test))
    search = ImbalancedSearchCV(trials=trials, track=False, n_jobs=1, **options)
    metrics = search.fit(X, y, test_data=held).metrics_
    print(
        f"  {len(test):,} test rows: cost per row {with_interval(metrics, 'test/cost')}, against "
        f"{metrics['baseline/cost']:.3f} for the baseline; "
        f"saves {metrics['test/savings_share']:.1%}"
    )
    return search.predict(test) == 1, search.predict_proba(test)[:, 1]


def at_random(table):
    return train_test_split(table, test_size=0.4, stratify=table["target"], random_state=0)


def german_credit(trials):
    train, test = at_random(pd.read_parquet(data_folder() / "features/german_credit.parquet"))
    _, probability = study(train, test, trials, cost_fp=1, cost_fn=5)
    paid = np.where(test["target"] == 1, 5 * (probability < 0.5), probability >= 0.5)
    print(f"  threshold 0.5: cost per row {paid.mean():.3f}")


def tv_churn(trials):
    """The costs come from another file, with no record of when they were known: not features."""
    costs = pd.read_parquet(data_folder() / "features/tv_churn_costs.parquet")
    train, test = at_random(pd.read_parquet(data_folder() / "tuning/tv_churn.parquet").join(costs))
    cells = {f"cost_{name[2:].lower()}": name for name in costs}
    alerts, probability = study(train, test, trials, drop=list(costs), **cells)
    y = test["target"].to_numpy()
    saved = np.where(y == 1, test["C_FN"] - test["C_TP"], test["C_TN"] - test["C_FP"])
    compare_rules(y, saved, alerts, probability)


def card_fraud(trials):
    with tempfile.TemporaryDirectory() as work:
        table = pd.read_csv(card_fraud_file(Path(work))).rename(columns={"Class": "target"})
    in_test = table["Time"] >= table["Time"].quantile(0.6)
    train, test = table[~in_test], table[in_test]
    costs = {"cost_fp": ALERT_COST, "cost_tp": ALERT_COST, "cost_fn": "Amount"}
    alerts, probability = study(train, test, trials, time="Time", **costs)
    y, amount = test["target"].to_numpy(), test["Amount"].to_numpy()
    saved = y * amount - ALERT_COST
    print(f"  all fraud is worth {y @ amount:,.0f}")
    compare_rules(y, saved, alerts, probability)
    for top in TOPS:
        by_gain, by_probability = (
            saved[np.argsort(-key)[:top]].sum() for key in (probability * amount, probability)
        )
        print(f"  the top {top} save {by_gain:,.0f} by gain, {by_probability:,.0f} by probability")


def compare_rules(y, saved, alerts, probability):
    """The single threshold is the best in hindsight, which no user could have picked."""
    single = ThresholdCurve(probability, y, np.ones(len(y)))
    by_threshold = single.accumulate(saved)
    print(
        f"  against raising no alerts, per-row costs save {saved[alerts].sum():,.0f} with "
        f"{alerts.sum():,} alerts; the best single threshold in hindsight, "
        f"{by_threshold.max():,.0f} with {single.alert_count[by_threshold.argmax()]:,}"
    )


TABLES = {table.__name__: table for table in (german_credit, tv_churn, card_fraud)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES))
    parser.add_argument("--trials", type=int, default=12)
    arguments = parser.parse_args()
    for name in arguments.tables:
        print(name)
        TABLES[name](arguments.trials)
