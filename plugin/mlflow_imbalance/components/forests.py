"""Forests, and imbalanced-learn's ensembles that balance each of their members."""

from typing import Any

from mlflow_imbalance.components.base import FitContext, Learner
from mlflow_imbalance.components.ranges import Number, OneOf, Params, Range
from mlflow_imbalance.model.scorers import AnomalyScorer, ForestScorer, Scorer

# Over all trees of one fold. Unbounded forests take gigabytes; this keeps a trial near 4 MB.
MAX_LEAVES = 45_000
# Trees of so few leaves gain nothing from more.
MAX_NEGATIVES = 20_000
MAX_FEATURES_TRIED = 30


def leaf_budget(params: Params, context: FitContext) -> int:
    cells_per_leaf = max(len(context.counts) / 3, 1)
    return max(int(MAX_LEAVES / params["n_estimators"] / cells_per_leaf), 2)


def features_tried(params: Params, context: FitContext) -> int:
    """A share of the columns; on wide tables, such as text, no more than their square root."""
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
    """Learns what negatives look like; a row that is easily isolated from them scores high."""

    def __init__(self, params: Params, context: FitContext) -> None:
        from sklearn.ensemble import IsolationForest

        rows = min(params["max_samples"], int(context.counts[0]))
        self.forest = IsolationForest(**{**params, "max_samples": rows}, random_state=context.seed)

    def fit(self, matrix: Any, y: Any) -> "IsolationOfNegatives":
        self.forest.fit(matrix[y == 0])
        return self


def export_forest(forest: Any) -> Scorer:
    trees = [member.tree_ for member in forest.estimators_]
    for tree in trees:
        # Scoring never reads these, and as zeros they compress to nothing.
        tree.impurity[:] = tree.n_node_samples[:] = tree.weighted_n_node_samples[:] = 0
        tree.value[tree.children_left >= 0] = 0
    return ForestScorer(trees, floor=0.2 / len(trees))


def export_isolation(fitted: IsolationOfNegatives) -> Scorer:
    return AnomalyScorer(fitted.forest)


FOREST: dict[str, Range] = {
    "n_estimators": Number(80, 40, 160, least=1),
    "max_features": Number(0.3, 0.08, 0.9, log=True, least=1e-6, most=1),
    "min_samples_leaf": Number(2, 1, 20, log=True, least=1),
    "criterion": OneOf(("entropy", "gini")),
}

FORESTS = {
    "extra_trees": Learner(
        extra_trees,
        FOREST,
        view="squashed",
        export=export_forest,
        weighs_rows=True,
        max_negatives=MAX_NEGATIVES,
    ),
    "random_forest": Learner(
        random_forest, FOREST, view="ordered", export=export_forest, max_negatives=MAX_NEGATIVES
    ),
    "balanced_random_forest": Learner(
        balanced_random_forest,
        FOREST,
        export=export_forest,
        view="ordered",
        takes_class_weight=False,
        balances_itself=True,
        max_negatives=MAX_NEGATIVES,
    ),
    "balanced_bagging": Learner(
        balanced_bagging,
        {**FOREST, "n_estimators": Number(30, 30, 30, least=1)},
        view="ordered",
        takes_class_weight=False,
        balances_itself=True,
        max_negatives=MAX_NEGATIVES,
    ),
    "easy_ensemble": Learner(
        easy_ensemble,
        {"n_estimators": Number(5, 3, 8, least=1), "rounds": Number(25, 10, 40, least=1)},
        view="ordered",
        takes_class_weight=False,
        balances_itself=True,
        max_negatives=MAX_NEGATIVES,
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
