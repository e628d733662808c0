"""Holds fitted learners, reduced to what scoring needs.

A scorer maps a matrix to raw scores. For two classes those are log-odds or a margin, of shape
(rows,); otherwise they are logits, of shape (rows, classes).
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import softmax

from .array_types import Floats
from .serialization import stored
from .trees import Trees

Scorer = Callable[[Any], Floats]
KERNEL_BLOCK_ROWS = 512
MANY_ROWS, TREES_AT_ONCE = 4000, 64


def from_probabilities(probability: Floats, floor: float) -> Floats:
    """Turns probabilities into raw scores. Adding `floor` keeps a probability of zero finite."""
    logits = np.log(probability.astype(np.float64) + floor)
    return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits


@stored("estimator_probability")
class ProbabilityScorer:
    """Scores with a user's own estimator, through `predict_proba`."""

    estimator: Any
    floor: float

    def __call__(self, matrix: Any) -> Floats:
        return from_probabilities(self.estimator.predict_proba(matrix), self.floor)


@stored("estimator_margin")
class MarginScorer:
    """Scores with a user's own estimator, through `decision_function`."""

    estimator: Any

    def __call__(self, matrix: Any) -> Floats:
        return np.asarray(self.estimator.decision_function(matrix), dtype=np.float64)


@stored("estimator_label")
class LabelScorer:
    """Scores with a user's own estimator that has only `predict`."""

    estimator: Any
    classes: int

    def __call__(self, matrix: Any) -> Floats:
        return from_probabilities(np.eye(self.classes)[self.estimator.predict(matrix)], 0.1)


@stored("forest")
class ForestScorer:
    """Averages the class probabilities of trees."""

    trees: Trees
    floor: float

    def __call__(self, matrix: Any) -> Floats:
        return from_probabilities(self.trees.total(matrix) / len(self.trees.roots), self.floor)


@stored("easy_ensemble")
class EasyEnsembleScorer:
    """Averages the probabilities of AdaBoost models, whose trees' outputs add up to logits."""

    members: Sequence[Trees]
    floor: float

    def __call__(self, matrix: Any) -> Floats:
        each = [softmax(member.total(matrix), axis=1) for member in self.members]
        return from_probabilities(np.mean(each, axis=0), self.floor)


@stored("isolation_forest")
class IsolationScorer:
    """Gives an isolation forest's anomaly score, from trees whose outputs are relative depths."""

    trees: Trees

    def __call__(self, matrix: Any) -> Floats:
        return 2 ** -self.trees.total(matrix)[:, 0]


class BoosterScorer:
    """Holds a model in its library's own format, and loads it eagerly so that errors show early."""

    def __post_init__(self) -> None:
        _ = self.booster  # type: ignore[attr-defined]


@stored("xgboost")
class XGBoostScorer(BoosterScorer):
    """Scores with an XGBoost model, which is held as UBJSON."""

    model: bytes
    floor: float
    libraries = ("xgboost",)

    @cached_property
    def booster(self) -> Any:
        return import_module("xgboost").Booster({"nthread": 1}, model_file=bytearray(self.model))

    def __call__(self, matrix: Any) -> Floats:
        probability = self.booster.inplace_predict(matrix)
        if probability.ndim == 1:
            probability = np.column_stack([1 - probability, probability])
        return from_probabilities(probability, self.floor)


@stored("catboost")
class CatBoostScorer(BoosterScorer):
    """Scores with a CatBoost model, which is held in the cbm format."""

    model: bytes
    floor: float
    libraries = ("catboost",)

    @cached_property
    def booster(self) -> Any:
        return import_module("catboost").CatBoostClassifier().load_model(blob=self.model)

    def __call__(self, matrix: Any) -> Floats:
        return from_probabilities(self.booster.predict_proba(matrix, thread_count=1), self.floor)


@stored("lightgbm")
class LightGbmScorer(BoosterScorer):
    """Scores with a LightGBM model, which is held in the text format."""

    model: bytes
    libraries = ("lightgbm",)

    @cached_property
    def booster(self) -> Any:
        return import_module("lightgbm").Booster(model_str=self.model.decode())

    def __call__(self, matrix: Any) -> Floats:
        in_parts = not sparse.issparse(matrix) and len(matrix) >= MANY_ROWS
        boosters = self._parts if in_parts else [self.booster]
        return np.sum([each.predict(matrix, raw_score=True, num_threads=1) for each in boosters], 0)

    @cached_property
    def _parts(self) -> list[Any]:
        """Splits the booster into parts whose trees fit in the cache, as a row visits each.

        Each part is a booster of its own, because all threads share the range given to `predict`.
        """
        rounds = self.booster.current_iteration()
        step = max(TREES_AT_ONCE // self.booster.num_model_per_iteration(), 1)
        if rounds <= 2 * step:
            return [self.booster]
        texts = (self.booster.model_to_string(step, start) for start in range(0, rounds, step))
        return [type(self.booster)(model_str=text) for text in texts]


@stored("network")
class DenseLayersScorer:
    """Applies layers with ReLU between them. A linear model is a network of one layer."""

    weights: Sequence[Floats]
    biases: Sequence[Floats]

    def __call__(self, matrix: Any) -> Floats:
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            matrix = (np.maximum(matrix, 0) if depth else matrix) @ weight + bias
        return matrix[:, 0] if matrix.shape[1] == 1 else matrix


@stored("rbf_kernel")
class KernelScorer:
    """Scores an RBF kernel machine by matrix products, which is many times faster than libsvm.

    If multiclass, `coefficients` has a column for each class.
    """

    support: Any
    coefficients: Floats
    intercept: Floats | float
    gamma: float

    def __call__(self, matrix: Any) -> Floats:
        blocks = kernel_blocks(matrix, self.support, self.gamma)
        return np.concatenate([block @ self.coefficients for block in blocks]) + self.intercept


def kernel_blocks(matrix: Any, support: Any, gamma: float) -> Iterator[Floats]:
    """Yields the RBF kernel between the two matrices, a few of the first one's rows at a time."""
    support_norms = squared_norms(support)
    for start in range(0, matrix.shape[0], KERNEL_BLOCK_ROWS):
        rows = matrix[start : start + KERNEL_BLOCK_ROWS]
        kernel = rows @ support.T
        kernel = kernel.toarray() if sparse.issparse(kernel) else kernel
        kernel *= 2
        kernel -= support_norms
        kernel -= squared_norms(rows)[:, None]
        kernel *= gamma
        yield np.exp(kernel, out=kernel)


def squared_norms(matrix: Any) -> Floats:
    squares = matrix.power(2) if sparse.issparse(matrix) else matrix**2
    return np.asarray(squares.sum(axis=1)).ravel()
