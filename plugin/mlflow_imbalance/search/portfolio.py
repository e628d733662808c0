"""Lists the trials that a study starts with: diverse, cheap, regularised and best first.

They are ordered by how much each added to a blend per second of fitting, on real tables.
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
MIN_PAIRED_RATIO = 0.3
# Values of `max_negatives`.
FEW, SOME, MANY = 5_000, 20_000, 80_000
# The trials that compare feature steps follow this many others.
BEFORE_FEATURES = 2
Values = dict[str, Any]

RANDOM_SPLITS: Values = {
    "extra_trees": True,
    "num_leaves": 32,
    "min_child_samples": 5,
    "learning_rate": 0.1,
    "reg_lambda": 3,
    "colsample_bytree": 0.7,
}
SLOW_RANDOM_SPLITS: Values = RANDOM_SPLITS | {
    "min_child_samples": 2,
    "learning_rate": 0.06,
    "reg_lambda": 1,
    "colsample_bytree": 0.4,
}
STUMPS: Values = {"num_leaves": 4, "learning_rate": 0.1, "colsample_bytree": 0.3, "reg_lambda": 5}
QUICK_TREES: Values = STUMPS | {"num_leaves": 16, "learning_rate": 0.12, "colsample_bytree": 0.4}
SMALL_TREES: Values = STUMPS | {"learning_rate": 0.15, "num_leaves": 6}
LIGHT_FOREST: Values = {"n_estimators": 40, "max_features": 0.15, "min_samples_leaf": 5}
SHARP_KERNEL: Values = {"C": 3, "gamma": 2.5}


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
    """Yields short, coarse fits first, so that a good model exists early."""
    short: Values = {"max_rounds": FIRST_ROW_ROUNDS // rows, "learning_rate": 0.15}
    longer: Values = {"max_rounds": 4 * FIRST_ROW_ROUNDS // rows}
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
    """Yields linear models first, which best suit thousands of sparse columns, as in text."""
    yield starting_config("logistic", MANY, C=30)
    yield starting_config("logistic", MANY, weight="balanced", C=3)
    yield starting_config("svc", C=5, gamma=0.3)
    yield starting_config("lightgbm", **QUICK_TREES, min_child_samples=5)
    yield starting_config("mlp", layers=1, alpha=0.01)
    yield starting_config("extra_trees", FEW, n_estimators=40, min_samples_leaf=1)


def starting_configs(data: FoldData) -> Iterator[TrialConfig]:
    """Yields the starting configs that suit the table's size and kind."""
    if data.inputs.sparse is not None:
        configs = for_sparse_tables()
    else:
        rows = len(data.outcomes)
        configs = for_large_tables(rows) if rows > LARGE_ROWS else for_small_tables()
    many_levels = any(len(levels) > MAX_INDICATORS for levels in data.schema.levels.values())
    # Over time, rates also tell a learner the period, so they must win their place.
    has_rates = "rates" in data.space.entries["features"] and not data.folds.is_time_series
    for position, each in enumerate(configs):
        name, params = each.learner.name, each.learner.params
        if many_levels and has_rates and position > 0:
            # Rates replace one-hot columns, which are slow and cover only the commonest levels.
            each = replace(each, features=Choice("rates", {}))
        elif many_levels and name == "lightgbm" and "extra_trees" in params:
            each = replace(each, learner=Choice(name, {**params, "categories": "native"}))
        yield each


def paired_configs(space: SearchSpace, base: TrialConfig, counts: Ints) -> Iterator[TrialConfig]:
    """Yields `base` with one rebalancing method at a time, for the ablation."""
    for name in space.entries["class_weight"]:
        yield space.nearest(replace(base, class_weight=Choice(name, {})))
    # Halfway to balance from the ratio after subsampling, so that the resampler has an effect.
    present = counts.min() / min(counts.max(), base.max_negatives or counts.max())
    ratio = max(float(present) ** 0.5, MIN_PAIRED_RATIO)
    for name in space.entries["resampler"]:
        yield space.nearest(replace(base, resampler=Choice(name, {"ratio": ratio})))


def plan(data: FoldData) -> tuple[list[TrialConfig], list[TrialConfig]]:
    """Returns the starting configs and the ablation configs, adapted to the search space."""
    space, learners = data.space, data.space.entries["learner"]
    wanted = [each for each in starting_configs(data) if each.learner.name in learners]
    covered = {each.learner.name for each in wanted}
    wanted += [starting_config(name, FEW) for name in learners if name not in covered]
    wanted[0] = replace(wanted[0], class_weight=NONE, features=NONE)
    with_features = [replace(wanted[0], features=Choice(f, {})) for f in space.entries["features"]]
    wanted[BEFORE_FEATURES:BEFORE_FEATURES] = with_features
    calibration = Choice(next(iter(space.entries["calibration"])), {})
    starts = [
        space.nearest(replace(each, calibration=calibration, max_negatives=cap_for(space, each)))
        for each in wanted
    ]
    weighted = data.outcomes.is_weighted
    distinct = {space.fit_key(each, weighted): each for each in starts}
    paired = paired_configs(space, starts[0], data.outcomes.counts)
    pairs = {space.fit_key(each, weighted): each for each in paired}
    return list(distinct.values()), [each for key, each in pairs.items() if key not in distinct]


def cap_for(space: SearchSpace, wanted: TrialConfig) -> int | None:
    """Returns the smallest `max_negatives` that keeps the rows wanted, or else the largest."""
    caps = sorted(space.max_negatives.values, key=lambda cap: cap or float("inf"))
    enough = (cap for cap in caps if cap is None or cap >= (wanted.max_negatives or 0))
    return next(enough, caps[-1])
