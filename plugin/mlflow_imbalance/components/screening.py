"""Ranks candidate features by how much of a first model's error each would explain."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.special import expit, softmax

from mlflow_imbalance.components.base import TrainingRows
from mlflow_imbalance.components.subsampling import subsample
from mlflow_imbalance.model.array_types import Floats, Ints

SAMPLE_ROWS = 1500
FOLDS, ROUNDS, BINS = 3, 30, 12
FIRST_MODEL = {
    "learning_rate": 0.15,
    "num_leaves": 8,
    "min_child_samples": 10,
    "max_bin": 63,
    "num_threads": 1,
    "force_col_wise": True,
    "verbosity": -1,
}


class ResidualScreen:
    """Holds a small boosted model's out-of-fold gradients, on a sample rich in rare classes.

    Its folds are random even with groups or time. They only rank candidates among one fold's
    training rows, and no reported score comes from them.

    Attributes
    ----------
    sample : The positions of the sampled rows.
    importance : The first model's total gain from each number column, then each category.
    """

    def __init__(self, rows: TrainingRows) -> None:
        import lightgbm

        outcomes, seed = rows.outcomes, rows.splitter.seed % 2**31
        counts, classes = outcomes.counts, outcomes.classes
        per_class = max(SAMPLE_ROWS // classes, (SAMPLE_ROWS - counts.min()) // (classes - 1))
        self.sample = subsample(outcomes.y, per_class, seed)
        self.inputs = rows.inputs.take(self.sample)
        y, weight = outcomes.y[self.sample], outcomes.weight[self.sample]
        weight = weight * (np.bincount(y) / np.bincount(y, weight))[y]
        matrix = np.hstack([self.inputs.numbers, self.inputs.codes])
        outputs = 1 if classes == 2 else classes
        objective = "binary" if classes == 2 else "multiclass"
        options = FIRST_MODEL | {"objective": objective, "num_class": outputs, "seed": seed}
        fold = np.empty(len(y), np.int64)
        fold[np.lexsort([np.random.default_rng(seed).random(len(y)), y])] = (
            np.arange(len(y)) % FOLDS
        )
        scores, self.importance = np.empty((len(y), outputs)), np.zeros(matrix.shape[1])
        for own in (fold == k for k in range(FOLDS)):
            data = lightgbm.Dataset(matrix[~own], y[~own], weight=weight[~own], params=options)
            model = lightgbm.train(options, data, ROUNDS)
            predicted = model.predict(matrix[own], raw_score=True, num_threads=1)
            scores[own] = np.reshape(predicted, (-1, outputs))
            self.importance += model.feature_importance("gain")
        probability = expit(scores) if classes == 2 else softmax(scores, axis=1)
        self.gradients = weight * (np.eye(classes)[y, -outputs:] - probability).T
        self.hessians = weight * (probability * (1 - probability)).T

    def gains(self, candidates: Floats) -> Floats:
        """Returns the gain of a boosting step on equal-sized bins of each column of `candidates`.

        Equal values share a bin, and missing values have their own.
        """
        values = np.ascontiguousarray(candidates.T)
        missing = np.isnan(values)
        # NumPy sorts several times faster without NaN.
        ordered = np.sort(np.where(missing, np.inf, values), axis=1)
        bins = np.uint8(BINS) * missing
        for edge in ordered[:, np.arange(1, BINS) * values.shape[1] // BINS].T:
            bins += values > edge[:, None]
        slots = (bins + (BINS + 1) * np.arange(len(values))[:, None]).ravel()

        def sums(each: Floats) -> Floats:
            totals = np.bincount(slots, np.tile(each, len(values)), len(values) * (BINS + 1))
            return totals.reshape(-1, BINS + 1)

        by_output = zip(self.gradients, self.hessians, strict=True)
        return np.sum([sums(g) ** 2 / (sums(h) + 1) for g, h in by_output], axis=(0, 2))

    def most_important(self, columns: Sequence[int], count: int) -> list[int]:
        """Returns the `count` columns that the first model relies on most, best first."""
        return sorted(columns, key=lambda column: -self.importance[column])[:count]


def best_varied(gains: Floats, sources: Sequence[Iterable[int]], count: int, each: int) -> Ints:
    """Returns the `count` best candidates, with at most `each` from any one source column."""
    used: Counter[int] = Counter()
    kept: list[int] = []
    for index in np.argsort(-gains, kind="stable"):
        if len(kept) < count and all(used[column] < each for column in sources[index]):
            kept.append(index)
            used.update(sources[index])
    return np.array(kept, dtype=np.int64)
