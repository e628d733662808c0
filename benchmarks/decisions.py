"""Checks costs, guarantees and intervals of whole studies on simulated tables. Seeded.

Usage: python benchmarks/decisions.py [--scale 0.1] [SECTION ...]
"""

import argparse
import time
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
from known_truth import Simulation
from threadpoolctl import threadpool_limits

import common  # noqa: F401 (keeps MLflow offline)
from mlflow_imbalance import ImbalancedSearchCV
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.constraints import Constraint, read_constraints
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.decision.thresholds import choose_rule
from mlflow_imbalance.evaluation.permutation_test import SIGNIFICANCE
from mlflow_imbalance.model.rules import Cost, Costs
from mlflow_imbalance.settings import DecisionOptions

LOGISTIC = {"learners": {"logistic": {"scaling": "standard"}}, "calibrations": ["sigmoid"]}
MIXED = {"learners": {"lightgbm": {}, "extra_trees": {"n_estimators": 40}, "logistic": {}}}
TREES = {
    "learners": {
        "tree": {
            "use": "sklearn.tree:DecisionTreeClassifier",
            "max_features": 1,
            "min_samples_leaf": list(range(5, 45)),
        }
    },
    "calibrations": ["sigmoid"],
}


def study(X, y, seed, groups=None, **options):
    options = {"search_space": LOGISTIC, "trials": 1, "n_jobs": 1, "track": False, **options}
    return ImbalancedSearchCV(random_state=seed, pos_label=1, **options).fit(X, y, groups=groups)


@contextmanager
def without_intervals():
    """Most of a small study's time goes on figures that these sections do not read."""
    with (
        patch("mlflow_imbalance.evaluation.intervals.REPEATS", 2),
        patch("mlflow_imbalance.evaluation.permutation_test.PERMUTATIONS", 2),
    ):
        yield


def predictions(search, simulation):
    """Returns the final model's probabilities and decisions for the whole population."""
    output = search.predictor_.predict(simulation.population)
    return output["probability"].to_numpy(), output["prediction"].to_numpy() == 1


def false_negative_costs(simulation, ratio, per_row):
    """Returns the value of `cost_fn`, and the false-negative cost of each row of the population."""
    if per_row:
        return f"{ratio}*amount", ratio * simulation.population["amount"].to_numpy()
    return ratio, ratio


@without_intervals()
def costs(repeats):
    print("Expected cost over the Bayes rule's, at 20,000 rows and 2% positives")
    simulation = Simulation(0.02, 1.5)
    for ratio, per_row in ((5, False), (20, False), (100, False), (20, True)):
        option, cost_fn = false_negative_costs(simulation, ratio, per_row)
        excess = []
        for seed in range(repeats(20)):
            search = study(*simulation.draw(20_000, seed)[:2], seed, cost_fp=1, cost_fn=option)
            _, alerts = predictions(search, simulation)
            excess.append(simulation.cost(alerts, cost_fn) / simulation.bayes_cost(cost_fn) - 1)
        print(f"  cost_fn={option}: mean {np.mean(excess):+.1%}, worst {max(excess):+.1%}")


@without_intervals()
def constraint_line(simulation, rows, repeats, group_size=1, confidence=0.95, **options):
    required = read_constraints(DecisionOptions.parse(options))

    def meets_constraints(rates):
        return not any(each.shortfall(rates[each.metric]) for each in required)

    results = []
    for seed in range(repeats):
        X, y, group = simulation.draw(rows, seed, group_size=group_size)
        groups = group if group_size > 1 else None
        search = study(X, y, seed, groups, confidence=confidence, **options)
        rates = simulation.rates(predictions(search, simulation)[1])
        results.append((meets_constraints(rates), search.limits_["met"], rates["recall"]))
    held, reported_met, recall = np.mean(results, axis=0)
    print(
        f"  {options}, {rows * simulation.prevalence:.0f} positives, groups of {group_size}, "
        f"confidence {confidence}: held {held:.1%}, reported met {reported_met:.1%}, "
        f"mean recall {recall:.3f} "
        f"({recall / simulation.best_recall(meets_constraints):.0%} of the best possible)"
    )


def constraints(repeats):
    print(f"Constraints on new data, over {repeats(200)} repeats")
    simulation = Simulation(0.05, 2.0)
    constraint_line(simulation, 8000, repeats(200), min_recall=0.85)
    constraint_line(simulation, 8000, repeats(200), max_fpr=0.01)
    constraint_line(simulation, 8000, repeats(200), max_alert_rate=0.03)
    constraint_line(simulation, 20_000, repeats(200), min_precision=0.5)


def harder_constraints(repeats):
    print(f"Constraints in harder cases, over {repeats(200)} repeats")
    simulation = Simulation(0.05, 2.0)
    constraint_line(simulation, 8000, repeats(200), min_recall=0.85, confidence=0)
    constraint_line(simulation, 8000, repeats(200), min_precision=0.5)
    constraint_line(simulation, 8000, repeats(200), min_precision=0.3, max_fpr=0.03)
    constraint_line(simulation, 8000, repeats(200), min_recall=0.7, cost_fp=1, cost_fn="10*amount")
    constraint_line(Simulation(0.2, 2.0), 8000, repeats(200), group_size=8, min_recall=0.8)


def coverage_line(
    simulation, repeats, ratio, per_row=False, sampled_at=None, group_size=1, time=None
):
    option, cost_fn = false_negative_costs(simulation, ratio, per_row)
    share, covered = sampled_at or simulation.prevalence, []
    for seed in range(repeats):
        X, y, group = simulation.draw(round(250 * group_size / share), seed, sampled_at, group_size)
        options = {
            "cost_fp": 1,
            "cost_fn": option,
            # The intervals are those of the tested model.
            "no_refit": True,
            "prevalence": sampled_at and simulation.prevalence,
        }
        if time is None:
            search = study(X, y, seed, group if group_size > 1 else None, **options)
        else:
            search = study(X.assign(**{time: np.arange(len(y))}), y, seed, time=time, **options)
        probability, alerts = predictions(search, simulation)
        truth = simulation.ranking(probability) | {"cost": simulation.cost(alerts, cost_fn)}
        truth |= simulation.rates(alerts)
        ends = search.metrics_
        covered.append(
            [ends[f"test/{n}_low"] <= v <= ends[f"test/{n}_high"] for n, v in truth.items()]
        )
    shares = ", ".join(f"{n} {s:.1%}" for n, s in zip(truth, np.mean(covered, 0), strict=True))
    runs = f"{'groups' if time is None else 'bursts in time'} of {group_size}"
    print(f"  {simulation}, cost_fn={option}, sampled at {share}, {runs}: {shares}")


def coverage(repeats):
    print(f"95% intervals that cover the truth, at 50 test positives, over {repeats(300)} repeats")
    coverage_line(Simulation(0.05, 1.5), repeats(300), 20)
    coverage_line(Simulation(0.05, 2.5), repeats(300), 20, per_row=True)


def harder_coverage(repeats):
    print(f"Coverage in harder cases, over {repeats(200)} repeats")
    coverage_line(Simulation(0.05, 3.5), repeats(200), 100)
    coverage_line(Simulation(0.005, 2.0), repeats(200), 50, sampled_at=0.1)
    coverage_line(Simulation(0.2, 1.5), repeats(200), 5, group_size=4)
    coverage_line(Simulation(0.2, 1.5), repeats(200), 5, group_size=4, time="moment")


@without_intervals()
def refit(repeats):
    print("Blends of boosting, a forest and a linear model, at 4,000 rows and 5% positives")
    simulation, options = Simulation(0.05, 2.0), {"search_space": MIXED, "trials": 3, "cv": 3}
    for time_column in (None, "moment"):

        def fitted(seed, time_column=time_column, **more):
            X, y, _ = simulation.draw(4000, seed)
            X = X.assign(moment=np.arange(len(y))) if time_column else X
            return study(X, y, seed, time=time_column, **options, **more)

        for name, no_refit in (("tested", True), ("refit", False)):
            results = []
            for seed in range(repeats(30)):
                search = fitted(seed, cost_fp=1, cost_fn=10, no_refit=no_refit)
                probability, alerts = predictions(search, simulation)
                expected = np.average(probability[alerts], weights=simulation.weight[alerts])
                results.append(
                    [
                        simulation.ranking(probability)["average_precision"],
                        simulation.weight @ probability / simulation.prevalence,
                        expected / simulation.rates(alerts)["precision"],
                        simulation.cost(alerts, 10) / simulation.bayes_cost(10) - 1,
                    ]
                )
            ap, overall, among_alerts, excess = np.mean(results, axis=0)
            print(
                f"  {name}, time={time_column}: AP {ap:.3f}; probability over the truth "
                f"{overall:.2f}, among alerts {among_alerts:.2f}; cost over the Bayes rule's "
                f"{excess:+.1%}, worst {np.max(results, axis=0)[-1]:+.1%}"
            )
        studies = (fitted(seed, min_recall=0.7) for seed in range(repeats(100)))
        recall = np.array(
            [simulation.rates(predictions(s, simulation)[1])["recall"] for s in studies]
        )
        print(f"  refit, time={time_column}: recall of 0.7 held in {np.mean(recall >= 0.7):.0%}")


def selection(repeats):
    print(f"The best of 20 trees on noise, with no test set, over {repeats(40)} repeats")
    results = []
    for seed in range(repeats(40)):
        X, y, _ = Simulation(0.05, 0.0).draw(1000, seed)
        options = {"search_space": TREES, "trials": 20, "sampler": "random", "no_prune": True}
        metrics = study(X, y, seed, test_size=0, **options).metrics_
        scores = [metrics[f"cv/average_precision{end}"] for end in ("", "_corrected")]
        results.append([y.mean(), *scores, metrics["chance_p_value"] <= SIGNIFICANCE])
    prevalence, raw, corrected, beat_chance = np.mean(results, axis=0)
    print(f"  AP {raw:.3f}, corrected {corrected:.3f}, prevalence {prevalence:.3f}")
    print(f"  said to beat chance: {beat_chance:.1%}")


def cpu_seconds(function, *arguments):
    def once():
        started = time.process_time()
        function(*arguments)
        return time.process_time() - started

    return min(once() for _ in range(7))


def speed(repeats):
    print("Choosing a threshold on a million scores, in calls of np.argsort on them")
    X, y, _ = Simulation(0.02, 1.5).draw(1_000_000, 0)
    outcomes = Outcomes(y, 2, np.ones(len(y)), amounts={"amount": X["amount"].to_numpy()})
    probability = 1 / (1 + np.exp(5 - 1.5 * X["x0"].to_numpy()))
    two = Constraint("precision", 0.3), Constraint("fpr", 0.01)
    policies = {
        "F1": Policy(),
        "empirical cost": Policy(
            threshold_metric="cost", costs=Costs(Cost(1), Cost(20)), empirical_costs=True
        ),
        "a minimum recall": Policy(
            threshold_metric="precision", constraints=(Constraint("recall", 0.8),)
        ),
        "per-row costs and two constraints": Policy(
            threshold_metric="cost", costs=Costs(Cost(1), Cost(20, "amount")), constraints=two
        ),
    }
    sort = cpu_seconds(np.argsort, probability)
    for name, policy in policies.items():
        print(f"  {name}: {cpu_seconds(choose_rule, policy, outcomes, probability) / sort:.1f}")


USUAL = [costs, constraints, coverage, speed]
SECTIONS = {f.__name__: f for f in [*USUAL, harder_constraints, harder_coverage, refit, selection]}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the repeats")
    arguments = parser.parse_args()
    with threadpool_limits(1):
        for section in [SECTIONS[name] for name in arguments.sections] or USUAL:
            section(lambda usual: max(round(usual * arguments.scale), 1))
    print(f"{time.process_time():.0f} CPU seconds")
