"""Defines the gradient-boosting learners: LightGBM, XGBoost and CatBoost."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from mlflow_imbalance.components.base import FitContext, IterativeLearner, Learner
from mlflow_imbalance.components.ranges import Number, OneOf, Params
from mlflow_imbalance.components.sklearn_adapter import probability_floor
from mlflow_imbalance.components.subsampling import subsample
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.calibration import log_odds
from mlflow_imbalance.model.encoding import View
from mlflow_imbalance.model.scorers import CatBoostScorer, LightGbmScorer, Scorer, XGBoostScorer

# A stage has about this many rounds, divided by the learning rate.
STAGE_LENGTH = 0.7
# Bounds a fold model's size, whatever its other settings.
MAX_LEAVES = 30_000
ROWS_FOR_BINS = 15_000
RARE_SHARE_OF_BINS = 0.3
MAX_SPARSE_COLUMNS, SPARSE_DENSITY = 1000, 0.05


class IterativeLightGbm(IterativeLearner):
    """Trains LightGBM a few boosting rounds at a time."""

    patience = 3

    def __init__(self, params: Params, context: FitContext) -> None:
        classes = len(context.counts)
        trees_per_round = 1 if classes == 2 else classes
        rounds = min(params["max_rounds"], MAX_LEAVES // (params["num_leaves"] * trees_per_round))
        self.rounds = max(rounds, 1)
        self.stage_rounds = min(max(round(STAGE_LENGTH / params["learning_rate"]), 8), self.rounds)
        self.last_stage = -(-self.rounds // self.stage_rounds)
        self.categorical = list(context.categorical)
        self.options = {
            **{k: v for k, v in params.items() if k not in ("max_rounds", "categories")},
            "objective": "binary" if classes == 2 else "multiclass",
            "num_class": trees_per_round,
            "subsample_freq": 1,
            # A leaf of rare positives has almost no curvature, so its Newton step can be huge.
            "max_delta_step": 10,
            "metric": "None",
            "seed": context.seed,
            "num_threads": 1,
            "verbosity": -1,
        }

    def start(self, matrix: Any, y: Ints, weight: Floats | None, validation: Any) -> None:
        import lightgbm

        self.options["force_row_wise" if sparse.issparse(matrix) else "force_col_wise"] = True
        shared: dict[str, Any] = {"categorical_feature": self.categorical, "params": self.options}
        rows = rows_for_bins(y, self.options["seed"])
        bins = lightgbm.Dataset(coarsen_columns(matrix[rows], y[rows]), y[rows], **shared)
        data = lightgbm.Dataset(matrix, y, reference=bins, weight=weight, **shared)
        self.booster = lightgbm.Booster(self.options, data)
        self.booster.add_valid(lightgbm.Dataset(validation, reference=data, **shared), "validation")
        self.trained = 0
        self.kept_rounds: list[int] = []

    def advance(self) -> Floats:
        for _ in range(min(self.stage_rounds, self.rounds - self.trained)):
            self.booster.update()
            self.trained += 1
        self.kept_rounds.append(self.booster.current_iteration())
        # LightGBM scores binned validation rows as it trains, and shows them only to a metric.
        captured = []

        def capture(probability: Floats, data: Any) -> tuple[str, float, bool]:
            captured.append(log_odds(probability))
            return "", 0.0, False

        self.booster.eval_valid(capture)
        return captured[0]

    def scorer(self, stage: int) -> Scorer:
        text = self.booster.model_to_string(num_iteration=self.kept_rounds[stage - 1])
        return LightGbmScorer(text.encode())


def rows_for_bins(y: Ints, seed: int) -> Ints:
    """Returns the rows to compute histogram bins from, with rare classes repeated.

    That makes the bins fine where those rows lie. One of 255 equal bins holds 0.4% of the rows,
    which can be more than all the positives.
    """
    rows = subsample(y, ROWS_FOR_BINS, seed)
    counts = np.bincount(y[rows])
    repeats = np.maximum(RARE_SHARE_OF_BINS * counts.max() / counts / (len(counts) - 1), 1)
    return np.repeat(rows, repeats.astype(np.int64)[y[rows]])


def coarsen_columns(matrix: Any, y: Ints) -> Any:
    """Rounds mostly-zero columns so that they get few bins, and zeroes the least informative.

    The result is used only to compute bins. Every split searches every bin, and text has tens of
    thousands of such columns.
    """
    if not sparse.issparse(matrix) or matrix.shape[1] <= MAX_SPARSE_COLUMNS:
        return matrix
    from sklearn.feature_selection import f_classif

    is_sparse = matrix.getnnz(axis=0) < SPARSE_DENSITY * len(y)
    # Otherwise a few outliers would hide that being nonzero at all is informative.
    damped = matrix.copy()
    damped.data = np.nan_to_num(np.sign(damped.data) * abs(damped.data) ** 0.25)
    relevance = np.where(is_sparse, np.nan_to_num(f_classif(damped, y)[0]), -1)
    kept = ~is_sparse
    kept[np.argsort(-relevance, kind="stable")[:MAX_SPARSE_COLUMNS]] = True
    coarse = matrix @ sparse.diags(kept.astype(matrix.dtype))
    # One value for each power of two, whatever the column's scale and sign.
    rounded = np.ldexp(0.75 * np.sign(coarse.data), np.frexp(coarse.data)[1])
    coarse.data = np.where(is_sparse[coarse.indices], rounded, coarse.data)
    return coarse


def lightgbm_view(params: Params) -> View:
    return "native" if params["categories"] == "native" else "ordered"


def xgboost(params: Params, context: FitContext) -> Any:
    from xgboost import XGBClassifier

    return XGBClassifier(**params, max_delta_step=10, n_jobs=1, random_state=context.seed)


def catboost(params: Params, context: FitContext) -> Any:
    from catboost import CatBoostClassifier

    return CatBoostClassifier(
        **params,
        border_count=64,
        thread_count=1,
        random_seed=context.seed,
        verbose=False,
        allow_writing_files=False,
    )


def export_xgboost(fitted: Any, matrix: Any) -> Scorer:
    model = bytes(fitted.get_booster().save_raw("ubj"))
    return XGBoostScorer(model, probability_floor(fitted, matrix))


def export_catboost(fitted: Any, matrix: Any) -> Scorer:
    with tempfile.TemporaryDirectory() as folder:
        fitted.save_model(str(path := Path(folder, "model.cbm")))
        return CatBoostScorer(path.read_bytes(), probability_floor(fitted, matrix))


LEARNING_RATE = Number(0.05, 0.03, 0.15, log=True, least=1e-4, most=1)
SUBSAMPLE = Number(0.8, 0.5, 1.0, least=0.01, most=1)
COLUMN_SAMPLE = Number(0.5, 0.15, 1.0, least=0.01, most=1)
L2_PENALTY = Number(10.0, 0.1, 50.0, log=True)

BOOSTERS = {
    "lightgbm": Learner(
        IterativeLightGbm,
        {
            "learning_rate": LEARNING_RATE,
            "num_leaves": Number(16, 3, 96, log=True, least=2, most=4096),
            "min_child_samples": Number(10, 2, 80, log=True, least=1),
            "reg_lambda": L2_PENALTY,
            "colsample_bytree": COLUMN_SAMPLE,
            "subsample": SUBSAMPLE,
            "extra_trees": OneOf((False, True)),
            "categories": OneOf(("one_hot", "native")),
            "max_bin": Number(255, 255, 255, least=2),
            "max_rounds": Number(1000, 100, 1000, log=True, least=1),
        },
        view=lightgbm_view,
        weighs_rows=True,
    ),
    "xgboost": Learner(
        xgboost,
        {
            "n_estimators": Number(200, 50, 500, log=True, least=1),
            "learning_rate": LEARNING_RATE,
            "max_depth": Number(4, 2, 7, least=1),
            "reg_lambda": L2_PENALTY,
            "colsample_bytree": COLUMN_SAMPLE,
            "subsample": SUBSAMPLE,
        },
        view="ordered",
        weighs_rows=True,
        export=export_xgboost,
        requires="xgboost",
    ),
    "catboost": Learner(
        catboost,
        {
            "iterations": Number(300, 100, 600, log=True, least=1),
            "learning_rate": LEARNING_RATE,
            "depth": Number(5, 3, 7, least=1, most=16),
            "l2_leaf_reg": L2_PENALTY,
        },
        view="ordered",
        weighs_rows=True,
        export=export_catboost,
        requires="catboost",
    ),
}
