"""Defines a support vector classifier, stored in a form that holds no training row."""

from typing import Any

import numpy as np
from scipy import linalg, sparse

from mlflow_imbalance.components.base import FitContext, Learner
from mlflow_imbalance.components.preprocessing import SCALING, scaling
from mlflow_imbalance.components.ranges import Number, Params
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.scorers import KernelScorer, Scorer, kernel_blocks, squared_norms

# Fitting a kernel machine is quadratic in its rows.
SVC_ROWS = 3000

ROWS_PER_CENTRE = 4
RIDGE = 1e-6
# Centres lie farther apart than rows, so their kernels must reach farther.
GAMMA_SHARE = 0.5


class RbfSvc:
    """Fits an RBF SVC with `gamma` relative to the rows' variance; one-vs-rest if multiclass."""

    def __init__(self, params: Params, context: FitContext) -> None:
        self.params = params

    def fit(self, matrix: Any, y: Ints, sample_weight: Floats | None = None) -> "RbfSvc":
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
        vectors, duals = matrix[support], duals[support, scored]
        self.scorer = KernelScorer(vectors, duals, intercepts[scored], gamma)
        self.training = y, np.flatnonzero(support)
        return self


def export_svc(machine: RbfSvc, matrix: Any) -> Scorer:
    """Approximates a fitted SVC without its support vectors, which are whole training rows."""
    return fit_on_centres(machine.scorer, matrix, *machine.training)


SVC_LEARNER = Learner(
    RbfSvc,
    {
        "C": Number(1.0, 0.1, 30.0, log=True, least=1e-9),
        "gamma": Number(1.0, 0.1, 5.0, log=True, least=1e-9),
        **SCALING,
    },
    view=scaling,
    export=export_svc,
    gives_log_odds=False,
    max_rows=SVC_ROWS,
)


def fit_on_centres(exact: KernelScorer, matrix: Any, y: Ints, support: Ints) -> KernelScorer:
    """Fits a kernel model on group means that reproduces `exact` on its training rows.

    The coefficients are found by least squares.
    """
    groups = [group for k in np.unique(y) for group in microaggregate(matrix, y == k, support)]
    # With too few distinct rows in every class, the classes share their centres.
    groups = groups or microaggregate(matrix, y >= 0, support)
    if not groups:
        raise ValueError(f"an SVC needs at least {ROWS_PER_CENTRE} different rows")
    sizes = np.array([len(group) for group in groups])
    places = np.repeat(np.arange(len(groups)), sizes), np.concatenate(groups)
    means = sparse.csr_matrix((np.repeat(1 / sizes, sizes), places), (len(groups), len(y)))
    centres, gamma = means @ matrix, GAMMA_SHARE * exact.gamma
    kernel = np.vstack([*kernel_blocks(matrix, centres, gamma)])
    gram = kernel.T @ kernel
    gram[np.diag_indices_from(gram)] += RIDGE * gram.trace() / len(gram) + 1e-12
    target = kernel.T @ (exact(matrix) - exact.intercept)
    coefficients = linalg.cho_solve(linalg.cho_factor(gram), target)
    return KernelScorer(centres, coefficients, exact.intercept, gamma)


def microaggregate(matrix: Any, eligible: np.ndarray, support: Ints) -> list[Ints]:
    """Forms small groups: each support vector in turn takes its nearest unused rows.

    A group's rows all differ, and no row is in two groups, so none can be recovered from the means.
    """
    rows = np.flatnonzero(eligible)
    rows = rows[distinct_rows(matrix[rows])]
    points, norms = matrix[rows], squared_norms(matrix[rows])
    seeds = np.flatnonzero(np.isin(fingerprints(points), fingerprints(matrix[support])))
    products = points[seeds] @ points.T
    distances = norms - 2 * (products.toarray() if sparse.issparse(products) else products)
    taken = np.zeros(len(rows))
    groups: list[Ints] = []
    for seed, distance in zip(seeds, distances, strict=True):
        if taken[seed] == 0 and len(rows) - ROWS_PER_CENTRE * len(groups) >= ROWS_PER_CENTRE:
            nearest = np.argpartition(distance + taken, ROWS_PER_CENTRE - 1)[:ROWS_PER_CENTRE]
            taken[nearest] = np.inf
            groups.append(rows[nearest])
    return groups


def fingerprints(matrix: Any) -> Floats:
    """Returns a number for each row, which is equal for equal rows."""
    return np.round(matrix @ np.random.default_rng(0).random(matrix.shape[1]), 9)


def distinct_rows(matrix: Any) -> Ints:
    return np.sort(np.unique(fingerprints(matrix), return_index=True)[1])
