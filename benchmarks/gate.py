"""How often the gate promotes: an independently trained equal, and a model that is better.

Each repeat trains two logistic regressions on separate simulated tables, and evaluates them on
new rows with 3% positives. Every column is standard normal and shifted for positives, so a linear
model's true AP follows from its coefficients.

    python benchmarks/gate.py [--repeats 500]
"""

import argparse

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

from mlflow_imbalance.data.features import Source
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.production.classifiers import ModelOutput
from mlflow_imbalance.production.eval_set import EvalOptions, evaluate_outputs, make_eval_set
from mlflow_imbalance.production.gate import CHALLENGER, CHAMPION, GateCriteria, against_champion

SHARE = 0.03
TRAINING_POSITIVES = 600


def true_ap(separation):
    recall = (np.arange(4000) + 0.5) / 4000
    false_positives = (1 - SHARE) * norm.sf(separation + norm.isf(recall))
    return float(np.mean(SHARE * recall / (SHARE * recall + false_positives)))


def separation_for(ap):
    return brentq(lambda separation: true_ap(separation) - ap, 0, 5)


def scenarios():
    """The columns' shifts, and the columns that the champion and the challenger see."""
    weak, strong = separation_for(0.28), separation_for(0.34)
    extra = np.sqrt(strong**2 - weak**2)
    half = weak / np.sqrt(2)
    return {
        "equal, same columns": ([weak, 0, 0], [0, 1, 2], [0, 1, 2]),
        "equal, half the signal shared": ([half, half, half], [0, 1], [0, 2]),
        "better, one more column": ([weak, extra, 0], [0, 2], [0, 1, 2]),
        "better, half the signal shared": ([half, half, np.hypot(half, extra)], [0, 1], [0, 2]),
    }


def draw(random, positives, shifts):
    y = (np.arange(round(positives / SHARE)) < positives).astype(np.int64)
    return random.normal(size=(len(y), len(shifts))) + np.outer(y, shifts), y


def one_repeat(random, scenario, positives):
    """Whether the challenger passed, and the champion's and the challenger's true AP."""
    shifts, *views = map(np.array, scenario)
    rows, y = draw(random, positives, shifts)
    outputs, true_aps = {}, []
    for name, columns in zip((CHAMPION, CHALLENGER), views, strict=True):
        model = LogisticRegression().fit(*draw(random, TRAINING_POSITIVES, shifts[columns]))
        probability, slopes = model.predict_proba(rows[:, columns])[:, 1], model.coef_[0]
        outputs[name] = ModelOutput(Prediction(probability, (probability > 0.2).astype(np.int64)))
        true_aps.append(true_ap(slopes @ shifts[columns] / np.linalg.norm(slopes)))
    source = Source("simulated", pd.DataFrame({"target": y}))
    eval_set = make_eval_set(source, None, EvalOptions(target="target"))
    # With no constraints or floors, the gate uses no metric but the paired difference.
    metrics = {name: {} for name in outputs}
    return against_champion(
        evaluate_outputs(eval_set, outputs), GateCriteria(), metrics
    ).passed, *true_aps


def simulate(scenario, positives, repeats):
    random = np.random.default_rng(0)
    return np.mean([one_repeat(random, scenario, positives) for _ in range(repeats)], axis=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--repeats", type=int, default=500)
    parser.add_argument("--positives", type=int, default=200)
    options = parser.parse_args()
    print("| Challenger | Champion's true AP | Challenger's true AP | Promoted |")
    print("|---|---|---|---|")
    for title, scenario in scenarios().items():
        promoted, champion, challenger = simulate(scenario, options.positives, options.repeats)
        print(f"| {title} | {champion:.3f} | {challenger:.3f} | {promoted:.1%} |", flush=True)
