"""Defines the forest learners, and imbalanced-learn's ensembles that balance each member."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from mlflow_imbalance.components.base import FitContext, Learner
from mlflow_imbalance.components.ranges import Number, OneOf, Params, Range
from mlflow_imbalance.components.sklearn_adapter import probability_floor
from mlflow_imbalance.model.array_types import Floats
from mlflow_imbalance.model.scorers import EasyEnsembleScorer, ForestScorer, IsolationScorer, Scorer
from mlflow_imbalance.model.trees import Trees

# Over all trees of one fold. Unbounded forests take gigabytes; this keeps a trial near 4 MB.
MAX_LEAVES = 45_000
# Trees of so few leaves gain nothing from more.
MAX_NEGATIVES = 20_000
MAX_FEATURES_TRIED = 30


def leaf_budget(params: Params, context: FitContext) -> int:
    """Returns the most leaves that one tree may have, to bound the size of the model."""
    cells_per_leaf = max(len(context.counts) / 3, 1)
    return max(int(MAX_LEAVES / params["n_estimators"] / cells_per_leaf), 2)


def features_tried(params: Params, context: FitContext) -> int:
    """Returns how many columns each split tries: a share of them, capped on wide tables.

    The cap is the larger of `MAX_FEATURES_TRIED` and the square root of their number.
    """
    most = max(MAX_FEATURES_TRIED, context.width**0.5)
    return max(round(min(params["max_features"] * context.width, most)), 1)


def forest_options(params: Params, context: FitContext) -> dict[str, Any]:
    return {
        **params,
        "max_features": features_tried(params, context),
        "max_leaf_nodes": leaf_budget(params, context),
        "random_state": context.seed,
    }


def extra_trees(params: Params, context: FitContext) -> Any:
    from sklearn.ensemble import ExtraTreesClassifier

    return ExtraTreesClassifier(**forest_options(params, context))


def random_forest(params: Params, context: FitContext) -> Any:
    from sklearn.ensemble import RandomForestClassifier

    return RandomForestClassifier(**forest_options(params, context))


def balanced_random_forest(params: Params, context: FitContext) -> Any:
    from imblearn.ensemble import BalancedRandomForestClassifier

    return BalancedRandomForestClassifier(**forest_options(params, context))


def balanced_bagging(params: Params, context: FitContext) -> Any:
    from imblearn.ensemble import BalancedBaggingClassifier
    from sklearn.tree import DecisionTreeClassifier

    tree = forest_options(params, context)
    members = tree.pop("n_estimators")
    # Bootstrapping first could leave a member with none of a very rare class.
    return BalancedBaggingClassifier(
        DecisionTreeClassifier(**tree),
        members,
        bootstrap=False,
        replacement=True,
        random_state=context.seed,
    )


def easy_ensemble(params: Params, context: FitContext) -> Any:
    from imblearn.ensemble import EasyEnsembleClassifier
    from sklearn.ensemble import AdaBoostClassifier

    member = AdaBoostClassifier(n_estimators=params["rounds"])
    return EasyEnsembleClassifier(params["n_estimators"], member, random_state=context.seed)


class IsolationOfNegatives:
    """Fits an isolation forest on the negatives, so that rows unlike them score high."""

    def __init__(self, params: Params, context: FitContext) -> None:
        from sklearn.ensemble import IsolationForest

        rows = min(params["max_samples"], int(context.counts[0]))
        self.forest = IsolationForest(**{**params, "max_samples": rows}, random_state=context.seed)

    def fit(self, matrix: Any, y: Any) -> "IsolationOfNegatives":
        self.forest.fit(matrix[y == 0])
        return self


def export_forest(forest: Any, matrix: Any) -> Scorer:
    trees = [member.tree_ for member in forest.estimators_]
    return ForestScorer(probability_trees(trees), floor=0.2 / len(trees))


def export_bagging(bagging: Any, matrix: Any) -> Scorer:
    trees = [member[-1].tree_ for member in bagging.estimators_]
    floor = probability_floor(bagging, matrix)
    return ForestScorer(probability_trees(trees, bagging.estimators_features_), floor)


def probability_trees(trees: Sequence[Any], columns: Sequence[Any] | None = None) -> Trees:
    """Copies scikit-learn's classification trees, with the classes' shares as their outputs."""
    return Trees.from_sklearn(trees, [tree.value[:, 0] for tree in trees], columns)


def export_easy_ensemble(ensemble: Any, matrix: Any) -> Scorer:
    pairs = zip(ensemble.estimators_, ensemble.estimators_features_, strict=True)
    members = [adaboost_trees(member[-1], columns) for member, columns in pairs]
    return EasyEnsembleScorer(members, probability_floor(ensemble, matrix))


def adaboost_trees(adaboost: Any, columns: Any) -> Trees:
    """Copies an AdaBoost model's trees, with outputs that add up to its logits (SAMME)."""
    trees, others = [each.tree_ for each in adaboost.estimators_], adaboost.n_classes_ - 1
    votes = np.where(np.eye(others + 1), 1, -1 / others) / others
    shares = adaboost.estimator_weights_ / adaboost.estimator_weights_.sum()
    values = [w * votes[t.value[:, 0].argmax(axis=1)] for t, w in zip(trees, shares, strict=False)]
    return Trees.from_sklearn(trees, values, [columns] * len(trees))


def export_isolation(fitted: IsolationOfNegatives, matrix: Any) -> Scorer:
    return isolation_scorer(fitted.forest)


def isolation_scorer(forest: Any) -> Scorer:
    """Copies an isolation forest's trees, with each leaf's expected depth as its output."""
    trees = [member.tree_ for member in forest.estimators_]
    usual = len(trees) * expected_depth(np.array(forest.max_samples_))
    depths = (t.compute_node_depths() - 1 + expected_depth(t.n_node_samples) for t in trees)
    return IsolationScorer(Trees.from_sklearn(trees, [each[:, None] / usual for each in depths]))


def expected_depth(rows: Any) -> Floats:
    """Returns the mean depth at which random splits isolate one of so many rows (Liu et al.)."""
    many = 2 * (np.log(np.maximum(rows - 1, 1)) + np.euler_gamma - (rows - 1) / rows)
    return np.where(rows > 2, many, rows - 1)


FOREST: dict[str, Range] = {
    "n_estimators": Number(80, 40, 160, least=1),
    "max_features": Number(0.3, 0.08, 0.9, log=True, least=1e-6, most=1),
    "min_samples_leaf": Number(2, 1, 20, log=True, least=1),
    "criterion": OneOf(("entropy", "gini")),
}

forest_learner = partial(Learner, view="ordered", export=export_forest, max_negatives=MAX_NEGATIVES)
balanced_learner = partial(forest_learner, takes_class_weight=False, balances_itself=True)

FORESTS = {
    "extra_trees": forest_learner(extra_trees, FOREST, view="squashed", weighs_rows=True),
    "random_forest": forest_learner(random_forest, FOREST),
    "balanced_random_forest": balanced_learner(balanced_random_forest, FOREST),
    "balanced_bagging": balanced_learner(
        balanced_bagging,
        {**FOREST, "n_estimators": Number(30, 30, 30, least=1)},
        export=export_bagging,
    ),
    "easy_ensemble": balanced_learner(
        easy_ensemble,
        {"n_estimators": Number(5, 3, 8, least=1), "rounds": Number(25, 10, 40, least=1)},
        export=export_easy_ensemble,
    ),
    "isolation_forest": Learner(
        IsolationOfNegatives,
        {
            "n_estimators": Number(60, 60, 60, least=1),
            "max_samples": Number(256, 64, 1024, log=True, least=2),
        },
        export=export_isolation,
        takes_class_weight=False,
        gives_log_odds=False,
        two_classes_only=True,
    ),
}
