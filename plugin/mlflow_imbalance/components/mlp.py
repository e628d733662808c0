"""Defines a small neural network learner (a multilayer perceptron)."""

from typing import Any

import numpy as np

from mlflow_imbalance.components.base import FitContext, IterativeLearner, Learner
from mlflow_imbalance.components.preprocessing import SCALING, scaling
from mlflow_imbalance.components.ranges import Number, Params
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.scorers import DenseLayersScorer, Scorer

BATCH_ROWS = 256
EPOCHS_PER_STAGE = 2
UPDATES_PER_STAGE = (12, 50)
MAX_FIRST_LAYER_WEIGHTS = 160_000


class IterativeMlp(IterativeLearner):
    """Trains an MLP in stages of bounded updates, whose cost does not grow with the table."""

    patience = 4

    def __init__(self, params: Params, context: FitContext) -> None:
        from sklearn.neural_network import MLPClassifier

        units = max(min(params["units"], MAX_FIRST_LAYER_WEIGHTS // context.width), 8)
        self.last_stage = params["max_stages"]
        self.classes = np.arange(len(context.counts))
        self.random = np.random.default_rng(context.seed)
        self.network = MLPClassifier(
            (units,) * params["layers"],
            alpha=params["alpha"],
            learning_rate_init=params["learning_rate"],
            batch_size=BATCH_ROWS,
            shuffle=False,
            random_state=context.seed,
        )
        self.snapshots: list[DenseLayersScorer] = []

    def start(self, matrix: Any, y: Ints, weight: Floats | None, validation: Any) -> None:
        self.matrix, self.y = matrix.astype(np.float32), y
        self.validation = validation.astype(np.float32)
        self.weight = None if weight is None else weight.astype(np.float32)
        self.queue = np.empty(0, dtype=np.int64)

    def advance(self) -> Floats:
        updates = np.clip(EPOCHS_PER_STAGE * len(self.y) // BATCH_ROWS, *UPDATES_PER_STAGE)
        rows = self._next_rows(BATCH_ROWS * updates)
        weight = None if self.weight is None else self.weight[rows]
        self.network.partial_fit(self.matrix[rows], self.y[rows], weight, self.classes)
        layers = [self.network.coefs_, self.network.intercepts_]
        if self.snapshots:
            # A running average of the weights removes much of the noise of the last updates.
            earlier = [self.snapshots[-1].weights, self.snapshots[-1].biases]
            layers = [
                [(old + new) / 2 for old, new in zip(*pair, strict=True)]
                for pair in zip(earlier, layers, strict=True)
            ]
        self.snapshots.append(
            DenseLayersScorer(*([part.copy() for part in each] for each in layers))
        )
        return self.snapshots[-1](self.validation).astype(np.float64)

    def _next_rows(self, count: int) -> Ints:
        while len(self.queue) < count:
            self.queue = np.concatenate([self.queue, self.random.permutation(len(self.y))])
        rows, self.queue = self.queue[:count], self.queue[count:]
        return rows

    def scorer(self, stage: int) -> Scorer:
        return self.snapshots[stage - 1]


MLP_LEARNER = Learner(
    IterativeMlp,
    {
        "units": Number(64, 24, 128, log=True, least=1),
        "layers": Number(2, 1, 2, least=1),
        "alpha": Number(0.05, 1e-3, 3.0, log=True),
        "learning_rate": Number(0.004, 0.001, 0.01, log=True, least=1e-6, most=1),
        "max_stages": Number(40, 40, 40, least=1),
        **SCALING,
    },
    view=scaling,
)
