"""The trials that a study starts with: diverse, cheap and regularised, best bets first.

The order is that in which each added most to a blend for its time, over real tables.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from mlflow_imbalance.components.preprocessing import MAX_INDICATORS
from mlflow_imbalance.components.search_space import NONE, Choice, SearchSpace, TrialConfig
from mlflow_imbalance.model.array_types import Ints
from mlflow_imbalance.search.fold_data import FoldData

# Past this many training rows, forests and kernels cost too much to come first.
LARGE_ROWS = 10_000
# Every round scores every validation row, so this bounds the time of the first fits.
FIRST_ROW_ROUNDS = 8_000_000
LEAST_PAIRED_RATIO = 0.3
FEW, SOME, MANY = 5_000, 20_000, 80_000

RANDOM_SPLITS: dict[str, Any] = {
    "extra_trees": True,
    "num_leaves": 32,
    "min_child_samples": 5,
    "learning_rate": 0.1,
    "reg_lambda": 3,
    "colsample_bytree": 0.7,
}
SLOW_RANDOM_SPLITS: dict[str, Any] = RANDOM_SPLITS | {
    "min_child_samples": 2,
    "learning_rate": 0.06,
    "reg_lambda": 1,
    "colsample_bytree": 0.4,
}
STUMPS: dict[str, Any] = {
    "num_leaves": 4,
    "learning_rate": 0.1,
    "colsample_bytree": 0.3,
    "reg_lambda": 5,
}
QUICK_TREES: dict[str, Any] = {
    "num_leaves": 16,
    "learning_rate": 0.12,
    "colsample_bytree": 0.4,
    "reg_lambda": 5,
}
SMALL_TREES: dict[str, Any] = STUMPS | {"learning_rate": 0.15, "num_leaves": 6}
LIGHT_FOREST: dict[str, Any] = {"n_estimators": 40, "max_features": 0.15, "min_samples_leaf": 5}
SHARP_KERNEL: dict[str, Any] = {"C": 3, "gamma": 2.5}


def starting_config(
    learner: str, rows: int = SOME, weight: str = "none", **params: Any
) -> TrialConfig:
    return TrialConfig(Choice(learner, params), Choice(weight, {}), NONE, NONE, rows)


def for_small_tables() -> Iterator[TrialConfig]:
    yield starting_config("lightgbm", **RANDOM_SPLITS)
    yield starting_config("extra_trees")
    yield starting_config("svc", weight="ratio", **SHARP_KERNEL)
    yield starting_config("logistic")
    yield starting_config("lightgbm", **STUMPS)
    yield starting_config("mlp")
    yield starting_config("svc")
    yield starting_config("lightgbm")
    yield starting_config("extra_trees", min_samples_leaf=1, max_features=0.5)
    yield starting_config("logistic", C=0.1, scaling="standard")
    yield starting_config("lightgbm", **SLOW_RANDOM_SPLITS)
    yield starting_config("extra_trees", n_estimators=120, min_samples_leaf=5, max_features=0.7)
    yield starting_config("random_forest", max_features=0.2)
    yield starting_config("mlp", units=128, alpha=0.1, scaling="standard")
    yield starting_config("svc", weight="balanced", C=0.5, gamma=0.5)


def for_large_tables(rows: int) -> Iterator[TrialConfig]:
    """Short, coarse fits first, so that a good model exists early."""
    short: dict[str, Any] = {"max_rounds": FIRST_ROW_ROUNDS // rows, "learning_rate": 0.15}
    longer: dict[str, Any] = {"max_rounds": 4 * FIRST_ROW_ROUNDS // rows}
    yield starting_config("lightgbm", FEW, **RANDOM_SPLITS | short)
    yield starting_config("lightgbm", FEW, **QUICK_TREES | short)
    yield starting_config("logistic", FEW)
    yield starting_config("extra_trees", FEW, n_estimators=40, max_features=0.2, min_samples_leaf=3)
    yield starting_config("mlp", FEW)
    yield starting_config("lightgbm", **longer, num_leaves=32, learning_rate=0.07, reg_lambda=3)
    yield starting_config("lightgbm", **SLOW_RANDOM_SPLITS | longer)
    yield starting_config("mlp", units=128, alpha=0.1, scaling="standard")
    yield starting_config("lightgbm", **SMALL_TREES | longer)
    yield starting_config("svc", FEW, weight="ratio", **SHARP_KERNEL)
    yield starting_config("random_forest", FEW, **LIGHT_FOREST)
    yield starting_config("lightgbm", MANY, **RANDOM_SPLITS | longer)
    yield starting_config("balanced_random_forest", FEW, **LIGHT_FOREST)
    yield starting_config("easy_ensemble", FEW, n_estimators=3, rounds=15)


def for_sparse_tables() -> Iterator[TrialConfig]:
    """Thousands of thin columns, as text gives, suit linear models best."""
    yield starting_config("logistic", MANY, C=30)
    yield starting_config("logistic", MANY, weight="balanced", C=3)
    yield starting_config("svc", C=5, gamma=0.3)
    yield starting_config("lightgbm", **QUICK_TREES, min_child_samples=5)
    yield starting_config("mlp", layers=1, alpha=0.01)
    yield starting_config("extra_trees", FEW, n_estimators=40, min_samples_leaf=1)


def starting_configs(fold_data: FoldData) -> Iterator[TrialConfig]:
    if fold_data.inputs.sparse is not None:
        configs = for_sparse_tables()
    else:
        rows = len(fold_data.outcomes)
        configs = for_large_tables(rows) if rows > LARGE_ROWS else for_small_tables()
    many_levels = any(len(levels) > MAX_INDICATORS for levels in fold_data.schema.levels.values())
    for each in configs:
        if many_levels and each.learner.name == "lightgbm" and "extra_trees" in each.learner.params:
            params = {**each.learner.params, "categories": "native"}
            each = replace(each, learner=Choice("lightgbm", params))
        yield each


def paired_configs(space: SearchSpace, base: TrialConfig, counts: Ints) -> Iterator[TrialConfig]:
    """The base with one correction at a time, so that the effect of each can be measured."""
    for name in space.entries["class_weight"]:
        yield space.nearest(replace(base, class_weight=Choice(name, {})))
    # Halfway to balance from the thinned rows' own ratio, so that there is something to do.
    present = counts.min() / min(counts.max(), base.max_negatives or counts.max())
    ratio = max(float(present) ** 0.5, LEAST_PAIRED_RATIO)
    for name in space.entries["resampler"]:
        yield space.nearest(replace(base, resampler=Choice(name, {"ratio": ratio})))


def plan(fold_data: FoldData) -> tuple[list[TrialConfig], list[TrialConfig]]:
    """The starting trials, and the paired ones, as this space allows them."""
    space, learners = fold_data.space, fold_data.space.entries["learner"]
    wanted = [each for each in starting_configs(fold_data) if each.learner.name in learners]
    covered = {each.learner.name for each in wanted}
    wanted += [starting_config(name, FEW) for name in learners if name not in covered]
    wanted[0] = replace(wanted[0], class_weight=NONE)
    calibration = Choice(next(iter(space.entries["calibration"])), {})
    starts = [
        space.nearest(replace(each, calibration=calibration, max_negatives=cap_for(space, each)))
        for each in wanted
    ]
    weighted = fold_data.outcomes.is_weighted
    distinct = {space.fit_key(each, weighted): each for each in starts}
    paired = paired_configs(space, starts[0], fold_data.outcomes.counts)
    pairs = {space.fit_key(each, weighted): each for each in paired}
    return list(distinct.values()), [each for key, each in pairs.items() if key not in distinct]


def cap_for(space: SearchSpace, wanted: TrialConfig) -> int | None:
    """The smallest of the space's caps that keeps the rows wanted, or else its largest."""
    caps = sorted(space.max_negatives.values, key=lambda cap: cap or float("inf"))
    return next(
        (cap for cap in caps if cap is None or cap >= (wanted.max_negatives or 0)), caps[-1]
    )
