"""Learners with smooth boundaries: logistic regression, SVC and a small neural network."""

from typing import Any

import numpy as np
from scipy import sparse

from mlflow_imbalance.components.base import Census, Learner, Stages
from mlflow_imbalance.components.centres import on_centres
from mlflow_imbalance.components.ranges import Number, OneOf, Params
from mlflow_imbalance.model.arrays import Floats, Ints
from mlflow_imbalance.model.encoding import View
from mlflow_imbalance.model.scorers import KernelScorer, NetworkScorer, Scorer, kernel_blocks

# Fitting a kernel machine is quadratic in its rows.
SVC_ROWS = 3000
WIDE = 1000
BATCH_ROWS = 256
EPOCHS_PER_STAGE = 2
UPDATES_PER_STAGE = (12, 50)
MAX_FIRST_LAYER_WEIGHTS = 160_000


def logistic(params: Params, census: Census) -> Any:
    from sklearn.linear_model import LogisticRegression

    # L-BFGS spends most of its time on its own history when there are many weights.
    solver = "newton-cg" if census.width > WIDE else "lbfgs"
    return LogisticRegression(C=params["C"], solver=solver, max_iter=300)


def export_logistic(fitted: Any) -> Scorer:
    weights = fitted.coef_.T
    precision = np.float32 if len(weights) > WIDE else np.float64
    return NetworkScorer([np.ascontiguousarray(weights, precision)], [fitted.intercept_])


class RbfMachine:
    """An SVC whose `gamma` is relative to the rows' spread. Several classes each face the rest."""

    def __init__(self, params: Params, census: Census) -> None:
        self.params = params

    def fit(self, matrix: Any, y: Ints, sample_weight: Floats | None = None) -> "RbfMachine":
        from sklearn.preprocessing import StandardScaler
        from sklearn.svm import SVC

        spread = StandardScaler(with_mean=False).fit(matrix).var_.sum() or 1.0
        gamma, classes = self.params["gamma"] / spread, int(y.max()) + 1
        svc, seen = SVC(C=self.params["C"], gamma=gamma, tol=1e-2), matrix
        # libsvm computes only the entries that it needs, but slowly and anew for each class.
        if classes > 2 or sparse.issparse(matrix):
            svc.kernel, seen = "precomputed", np.vstack([*kernel_blocks(matrix, matrix, gamma)])
        duals, intercepts = np.zeros((len(y), classes)), np.zeros(classes)
        for k in [1] if classes == 2 else range(classes):
            svc.fit(seen, y == k, sample_weight=sample_weight)
            duals[svc.support_, k], intercepts[k] = svc.dual_coef_[0], svc.intercept_[0]
        support, scored = duals.any(axis=1), 1 if classes == 2 else slice(None)
        self.scorer = KernelScorer(
            matrix[support], duals[support, scored], intercepts[scored], gamma
        )
        self.training = matrix, y, np.flatnonzero(support)
        return self


def export_svc(machine: RbfMachine) -> Scorer:
    """Support vectors are whole training rows, so they are never stored."""
    return on_centres(machine.scorer, *machine.training)


class NetworkStages(Stages):
    """A stage has a bounded number of updates, so its cost does not grow with the table."""

    patience = 4

    def __init__(self, params: Params, census: Census) -> None:
        from sklearn.neural_network import MLPClassifier

        units = max(min(params["units"], MAX_FIRST_LAYER_WEIGHTS // census.width), 8)
        self.last_stage = params["max_stages"]
        self.classes = np.arange(len(census.counts))
        self.random = np.random.default_rng(census.seed)
        self.network = MLPClassifier(
            (units,) * params["layers"],
            alpha=params["alpha"],
            learning_rate_init=params["learning_rate"],
            batch_size=BATCH_ROWS,
            shuffle=False,
            random_state=census.seed,
        )
        self.snapshots: list[NetworkScorer] = []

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
        self.snapshots.append(NetworkScorer(*([part.copy() for part in each] for each in layers)))
        return self.snapshots[-1](self.validation).astype(np.float64)

    def _next_rows(self, count: int) -> Ints:
        while len(self.queue) < count:
            self.queue = np.concatenate([self.queue, self.random.permutation(len(self.y))])
        rows, self.queue = self.queue[:count], self.queue[count:]
        return rows

    def scorer(self, stage: int) -> Scorer:
        return self.snapshots[stage - 1]


def scaling(params: Params) -> View:
    return params["scaling"]


SCALING = {"scaling": OneOf(("squashed", "standard"))}

SMOOTH_LEARNERS = {
    "logistic": Learner(
        logistic,
        {"C": Number(1.0, 1e-3, 100.0, log=True, least=1e-9), **SCALING},
        view=scaling,
        export=export_logistic,
        weighs_rows=True,
    ),
    "svc": Learner(
        RbfMachine,
        {
            "C": Number(1.0, 0.1, 30.0, log=True, least=1e-9),
            "gamma": Number(1.0, 0.1, 5.0, log=True, least=1e-9),
            **SCALING,
        },
        view=scaling,
        export=export_svc,
        gives_log_odds=False,
        max_rows=SVC_ROWS,
    ),
    "mlp": Learner(
        NetworkStages,
        {
            "units": Number(64, 24, 128, log=True, least=1),
            "layers": Number(2, 1, 2, least=1),
            "alpha": Number(0.05, 1e-3, 3.0, log=True),
            "learning_rate": Number(0.004, 0.001, 0.01, log=True, least=1e-6, most=1),
            "max_stages": Number(40, 40, 40, least=1),
            **SCALING,
        },
        view=scaling,
    ),
}
