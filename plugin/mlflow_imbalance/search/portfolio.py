"""The trials that a study starts with: diverse, cheap and regularised, best bets first."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from mlflow_imbalance.components.space import NONE, Choice, Recipe, Space
from mlflow_imbalance.search.workbench import Workbench


def recipe(learner: str, under: float | None = None, weight: str = "none", **params: Any) -> Recipe:
    resampler = NONE if under is None else Choice("under", {"ratio": under})
    return Recipe(Choice(learner, params), Choice(weight, {}), resampler)


def starting_recipes(bench: Workbench) -> Iterator[Recipe]:
    yield recipe(
        "lightgbm",
        extra_trees=True,
        num_leaves=32,
        min_child_samples=5,
        learning_rate=0.1,
        reg_lambda=3,
        colsample_bytree=0.7,
    )
    yield recipe("logistic")
    yield recipe("extra_trees")
    yield recipe("lightgbm")
    yield recipe("mlp")
    yield recipe("svc")
    yield recipe("random_forest")


def paired_recipes(space: Space, base: Recipe) -> Iterator[Recipe]:
    """The base with one correction at a time, so that the effect of each can be measured."""
    for kind in ("class_weight", "resampler"):
        for name in space.entries[kind]:
            correction: dict[str, Any] = {kind: Choice(name, {})}
            yield space.nearest(replace(base, **correction))


def plan(bench: Workbench) -> tuple[list[Recipe], list[Recipe]]:
    """The starting trials, and the paired ones, as this space allows them."""
    space = bench.space
    calibration = Choice(next(iter(space.entries["calibration"])), {})
    learners = space.entries["learner"]
    wanted = [each for each in starting_recipes(bench) if each.learner.name in learners]
    covered = {each.learner.name for each in wanted}
    others = [recipe(name) for name in learners if name not in covered]
    starts = [
        space.nearest(
            replace(each, calibration=calibration, max_negatives=space.max_negatives.default)
        )
        for each in wanted + others
    ]
    weighted = bench.outcomes.is_weighted
    distinct = {space.fit_key(each, weighted): each for each in starts}
    pairs = {space.fit_key(each, weighted): each for each in paired_recipes(space, starts[0])}
    return list(distinct.values()), [each for key, each in pairs.items() if key not in distinct]
