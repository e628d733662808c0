"""Whether a study over time finds the better learner while the base rate swings.

The tables are simulated. The day is a column, as the month often is, so boosting can memorise a
burst of positives. Each study is then evaluated on new rows at the usual base rate.

    python benchmarks/base_rates.py [--repeats 20]
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from mlflow_imbalance import ImbalancedSearchCV

ROWS, DAYS, BASE_LOG_ODDS = 8000, 120, -4.5
SPACE = {
    "learners": {
        "logistic": {"C": 1, "scaling": "standard"},
        "lightgbm": {"learning_rate": 0.15, "num_leaves": 8},
    },
    "calibrations": ["beta", "sigmoid"],
}
COSTS = {"cost_fp": 1, "cost_fn": 20}


def steady(random):
    return np.zeros(DAYS)


def drifting(random):
    return np.linspace(-1, 1, DAYS) * random.choice([-1.2, 1.2])


def swinging(random):
    return np.repeat(random.normal(0, 1.2, DAYS // 10), 10)


def bursting(random):
    return 5.0 * np.isin(np.arange(DAYS), random.choice(DAYS, 4, replace=False))


SCENARIOS = [steady, drifting, swinging, bursting]


def draw(random, effects, first_day=0):
    """A straight line finds only part of the signal, so boosting is the better learner."""
    day, x = np.sort(random.integers(len(effects), size=ROWS)), random.normal(size=(ROWS, 4))
    signal = 0.5 * x[:, 0] + 1.3 * (np.abs(x[:, 1]) - 0.8) + 0.8 * np.sign(x[:, 2] * x[:, 3])
    y = random.random(ROWS) < expit(BASE_LOG_ODDS + signal + effects[day])
    return pd.DataFrame(x).add_prefix("x").assign(day=first_day + day, time=first_day + day), y


def one_study(scenario, seed, **options):
    random = np.random.default_rng(seed)
    search = ImbalancedSearchCV(
        search_space=SPACE, trials=2, no_blend=True, time="time", n_jobs=1, track=False, **options
    ).fit(*draw(random, scenario(random)))
    new_rows, y = draw(random, np.zeros(30), DAYS)
    probability = search.predict_proba(new_rows)[:, 1]
    low, high = np.quantile(probability, [0.1, 0.9])
    objective = "cv/cost" if options else "cv/average_precision"
    return {
        "better learner won": search.best_params_["learner"] == "lightgbm",
        "AUC": roc_auc_score(y, probability.round(6)),
        "spread": high / low,
        "correction": abs(search.best_score_ / search.metrics_[objective] - 1),
    }


def studies(scenario, repeats, **options):
    return pd.DataFrame([one_study(scenario, seed, **options) for seed in range(repeats)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--repeats", type=int, default=20)
    repeats = parser.parse_args().repeats
    print("| Base rate | Objective | Boosting won | Mean AUC | Least spread | Largest correction |")
    print("|---|---|---|---|---|---|")
    for each in SCENARIOS:
        for objective, given in (("AP", {}), ("Cost", COSTS)):
            found = studies(each, repeats, **given)
            print(
                f"| {each.__name__.capitalize()} | {objective} "
                f"| {found['better learner won'].mean():.0%} | {found['AUC'].mean():.3f} "
                f"| {found['spread'].min():.1f} | {found['correction'].max():.0%} |",
                flush=True,
            )
