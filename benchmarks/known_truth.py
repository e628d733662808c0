"""Simulated tables whose true probabilities are known, and a model's true metrics on them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri
from scipy.stats import qmc
from sklearn.metrics import average_precision_score, roc_auc_score

COLUMNS = ["x0", "x1", "x2", "x3", "x4"]
# Quasi-random points make the truth far more exact than as many random ones would.
POINTS = 2**15


def features(normal, y, shift):
    """`amount` is log-normal with mean 1, and says nothing about the label."""
    table = pd.DataFrame(normal[:, :5], columns=COLUMNS)
    return table.assign(x0=table["x0"] + shift * y, amount=np.exp(normal[:, 5] - 0.5))


@dataclass(frozen=True)
class Simulation:
    """Five standard normal columns, the first shifted for positives."""

    prevalence: float
    shift: float

    def draw(self, rows, seed, prevalence=None, group_size=1):
        """Rows of a group share their label, and 80% of each column's variance."""
        random = np.random.default_rng(seed)
        group = np.arange(rows) // group_size
        y = (random.random(rows) < (prevalence or self.prevalence)).astype(int)[group]
        shared, own = random.normal(size=(2, rows, 6))
        normal = np.sqrt(0.8) * shared[group] + np.sqrt(0.2) * own
        return features(normal, y, self.shift), y, group

    @cached_property
    def labels(self):
        return np.repeat([0, 1], POINTS)

    @cached_property
    def population(self):
        normal = ndtri(qmc.Sobol(6, rng=0).random(POINTS))
        return features(np.vstack([normal, normal]), self.labels, self.shift)

    @cached_property
    def weight(self):
        return np.where(self.labels == 1, self.prevalence, 1 - self.prevalence) / POINTS

    @cached_property
    def probability(self):
        prior = np.log(self.prevalence / (1 - self.prevalence))
        return expit(prior + self.shift * self.population["x0"].to_numpy() - self.shift**2 / 2)

    def rates(self, alerts):
        recall, alert_rate = alerts[POINTS:].mean(), self.weight @ alerts
        return {
            "recall": recall,
            "fpr": alerts[:POINTS].mean(),
            "alert_rate": alert_rate,
            "precision": self.prevalence * recall / alert_rate if alert_rate else 0.0,
        }

    def ranking(self, scores):
        return {
            "average_precision": average_precision_score(
                self.labels, scores, sample_weight=self.weight
            ),
            "roc_auc": roc_auc_score(self.labels, scores),
        }

    def cost(self, alerts, cost_fn):
        """A false positive costs 1. `cost_fn` is a number, or one for each population row."""
        return self.weight @ np.where(self.labels == 1, cost_fn * ~alerts, alerts)

    def bayes_cost(self, cost_fn):
        return self.cost(self.probability * cost_fn > 1 - self.probability, cost_fn)

    def best_recall(self, meets_constraints):
        curve = np.quantile(self.probability[POINTS:], np.linspace(0, 1, 1000, endpoint=False))
        each = (self.rates(self.probability >= threshold) for threshold in curve)
        return max(rates["recall"] for rates in each if meets_constraints(rates))
