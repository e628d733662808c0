"""The study as a scikit-learn estimator."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.model_selection import check_cv
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from mlflow_imbalance.components.space_file import space_document
from mlflow_imbalance.data.features import Source
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.splits import Split
from mlflow_imbalance.data.target import encode_labels
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.arrays import Floats, Ints
from mlflow_imbalance.model.rules import probability_threshold
from mlflow_imbalance.model.schema import Layout, as_frame, numbered_names
from mlflow_imbalance.search.problem import SplitsFor, pose_problem
from mlflow_imbalance.search.proposals import as_optuna_study
from mlflow_imbalance.search.result import StudyResult
from mlflow_imbalance.search.summary import summary_lines
from mlflow_imbalance.search.trials import ranked
from mlflow_imbalance.settings import Settings
from mlflow_imbalance.tracking.autolog import without_autologging
from mlflow_imbalance.tracking.store import Store
from mlflow_imbalance.workers import InlineWorkers, LocalWorkers, Workers
from mlflow_imbalance.workflows.tune import Tuned, start_study_run, tune

# Parameters that are not options under the same name.
OWN_PARAMETERS = (
    "estimator",
    "param_distributions",
    "cv",
    "pos_label",
    "n_jobs",
    "random_state",
    "track",
)
TARGET, GROUP, WEIGHT = "(y)", "(groups)", "(sample_weight)"


class ImbalancedSearchCV(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Searches learners, class weights, resamplers and calibration, and logs it all to MLflow.

    Parameters not listed here are the options of `mlflow-imbalance tune`, with underscores.

    Parameters
    ----------
    estimator : classifier or pipeline, optional
        Searched in place of the space's learners. A pipeline is given the columns as they are.
    param_distributions : dict, optional
        For `estimator`: each parameter's values, as a list or ``{"low", "high", "log"}``.
    cv : int or splitter
        Folds of the rows that are left once the test rows are held out.
    pos_label : label, optional
        The class to find; by default the rarer one.
    n_jobs : int, optional
        Worker processes; by default one for each core. With 1, trials run in this process.
    random_state : int, RandomState or None
    track : bool
        False logs nothing.

    Attributes
    ----------
    best_params_ : The best single trial's components and settings.
    best_score_ : The served model's cross-validated objective, corrected for selection.
    threshold_ : The cut on the positive class's probability; None with per-row costs or
        several classes.
    metrics_ : The parent run's metrics, such as ``"test/average_precision"``.
    cv_results_ : One entry for each trial, ready for ``pandas.DataFrame``.
    study_ : The trials as an Optuna study.
    summary_, warnings_, limits_ : What the command would print.
    run_id_, model_uri_ : Where MLflow has the study and the served model.

    Examples
    --------
    >>> search = ImbalancedSearchCV(cost_fp=1, cost_fn=20, trials=30).fit(X, y)  # doctest: +SKIP
    >>> search.predict(X_new)  # doctest: +SKIP
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        param_distributions: Mapping[str, Any] | None = None,
        search_space: Any = "default",
        sampler: str = "tpe",
        trials: int | None = None,
        time_budget: float | None = None,
        trial_timeout: float | None = None,
        no_prune: bool = False,
        no_blend: bool = False,
        objective: str | Callable[..., float] | None = None,
        beta: float = 2.0,
        k: int | None = None,
        cost_fp: float | str | None = None,
        cost_fn: float | str | None = None,
        cost_tp: float | str | None = None,
        cost_tn: float | str | None = None,
        cost_matrix: Any = None,
        cost_threshold: str = "bayes",
        min_recall: float | None = None,
        min_precision: float | None = None,
        max_fpr: float | None = None,
        max_alert_rate: float | None = None,
        confidence: float = 0.9,
        max_alerts: int | None = None,
        per: float | str | None = None,
        prevalence: float | None = None,
        pos_label: Any = None,
        drop: Sequence[str] | None = None,
        kinds: Mapping[str, str] | None = None,
        weight: str | None = None,
        subgroups: Sequence[str] | None = None,
        group: str | None = None,
        time: str | None = None,
        gap: float | str | None = None,
        decimal: str | None = None,
        date_order: str | None = None,
        cv: Any = 5,
        test_size: float = 0.2,
        n_jobs: int | None = None,
        scheduler: str | None = None,
        resume: str | None = None,
        experiment: str | None = None,
        register: str | None = None,
        track: bool = True,
        random_state: Any = 0,
    ) -> None:
        for name, value in dict(locals()).items():
            if name != "self":
                setattr(self, name, value)

    def fit(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        sample_weight: Any = None,
        test_data: tuple[Any, Any] | None = None,
    ) -> Self:
        """`test_data` is a pair (X, y) to evaluate on, in place of a share of these rows."""
        started_at, parameters = time.time(), self.get_params(deep=False)
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        roles = {GROUP: groups, WEIGHT: sample_weight}
        source = as_source(self._checked(X, reset=True), y, roles)
        settings = settings_from(parameters, groups is not None, sample_weight is not None)
        test = test_data and as_test_source(
            self._checked(test_data[0], reset=False), test_data[1], roles
        )
        problem = pose_problem(
            settings, source, test, own_splits(parameters["cv"], len(source.frame))
        )
        run = start_study_run(Store(), problem) if parameters["track"] else None
        with closing(start_workers(settings)) as workers, without_autologging():
            tuned = tune(problem, workers, run, started_at)
        self._learn_classes(source.frame[TARGET], tuned.result)
        self._keep(tuned)
        return self

    def _checked(self, X: Any, reset: bool) -> Any:
        if hasattr(X, "to_pandas"):
            X = X.to_pandas()
        if not is_texts(X):
            if not isinstance(X, pd.DataFrame):
                X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
            # Named columns are found by name, so they may come reordered or with others.
            if reset or not (isinstance(X, pd.DataFrame) and hasattr(self, "feature_names_in_")):
                validate_data(self, X, reset=reset, skip_check_array=True)
        if not reset and hasattr(self, "feature_names_in_") and isinstance(X, np.ndarray):
            return pd.DataFrame(X, columns=self.feature_names_in_)
        return X

    def _learn_classes(self, y: pd.Series, result: StudyResult) -> None:
        """scikit-learn sorts the classes, where the model puts the positive one last."""
        roles = result.problem.roles
        codes = encode_labels(TARGET, y, roles.labels, roles.one_against_rest)
        if roles.one_against_rest:
            spelt = np.array(list(map(str, roles.labels)))
        else:
            spelt = np.asarray(y.iloc[[np.argmax(codes == k) for k in range(len(roles.labels))]])
        self._class_order = np.argsort(spelt)
        self.classes_ = spelt[self._class_order]

    def _keep(self, tuned: Tuned) -> None:
        result, published = tuned.result, tuned.published
        objective = result.problem.policy.objective
        self.predictor_ = result.verdict.predictor
        self.threshold_ = probability_threshold(self.predictor_.rule)
        self.best_params_ = result.selection.best.recipe.flat() | {
            "calibration": result.selection.calibration
        }
        self.metrics_ = result.verdict.metrics
        self.best_score_ = self.metrics_[f"cv/{objective.metric}_corrected"]
        self.cv_results_ = cv_results(result)
        self.study_ = as_optuna_study(result.problem.space, objective, result.trials)
        self.summary_ = "\n".join(summary_lines(result))
        self.warnings_ = result.warnings
        self.limits_ = result.describe()["limits"]
        self.run_id_ = published and published.run_id
        self.model_uri_ = published and published.model_uri

    def _probability(self, X: Any) -> tuple[Floats, Any]:
        check_is_fitted(self)
        X = self._checked(X, reset=False)
        if sparse.issparse(X) and self.predictor_.schema.layout != "sparse":
            X = X.toarray()
        with without_autologging():
            return self.predictor_.probability(self.predictor_.schema.read(X)), X

    def predict_proba(self, X: Any) -> Floats:
        """Calibrated probabilities, in the order of `classes_`."""
        probability, _ = self._probability(X)
        if probability.ndim == 1:
            probability = np.column_stack([1 - probability, probability])
        return probability[:, self._class_order]

    def predict(self, X: Any) -> np.ndarray:
        """The decision rule's choice, which is seldom simply the likeliest class."""
        probability, X = self._probability(X)
        return self.classes_[np.argsort(self._class_order)[self.predictor_.decide(probability, X)]]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = replace(tags.input_tags, sparse=True, allow_nan=True, string=True)
        return tags


def is_texts(X: Any) -> bool:
    if not isinstance(X, list | tuple | np.ndarray | pd.Series) or getattr(X, "ndim", 1) != 1:
        return False
    return any(isinstance(value, str) for value in X)


def as_source(X: Any, y: Any, roles: Mapping[str, Any], name: str = "X") -> Source:
    """One frame of features, label, groups and weights, as a file would have them."""
    y = column_or_1d(y, warn=True)
    check_consistent_length(X, y, *roles.values())
    if y.dtype.kind == "f":
        check_classification_targets(y[~np.isnan(y)])
    given = {
        role: column_or_1d(values, input_name=role)
        for role, values in roles.items()
        if values is not None
    }
    extra = pd.DataFrame({TARGET: y, **given})
    if sparse.issparse(X):
        return Source(name, extra, "sparse", X)
    frame = as_frame(X).reset_index(drop=True)
    if frame.columns.has_duplicates:
        raise InputError(
            f"X has two columns named {frame.columns[frame.columns.duplicated()][0]!r}. Rename one."
        )
    named = isinstance(X, pd.DataFrame) and list(frame.columns) != numbered_names(frame.shape[1])
    layout: Layout = "frame" if named else "vector" if is_texts(X) else "array"
    return Source(name, pd.concat([frame, extra], axis=1), layout)


def as_test_source(X: Any, y: Any, roles: Mapping[str, Any]) -> Source:
    if any(values is not None for values in roles.values()):
        raise InputError(
            "With test_data, put groups and weights in columns, named by group= and weight=."
        )
    return as_source(X, y, {}, "test_data")


def settings_from(parameters: dict[str, Any], grouped: bool, weighted: bool) -> Settings:
    options = {name: value for name, value in parameters.items() if name not in OWN_PARAMETERS}
    options = {k: v.item() if isinstance(v, np.generic) else v for k, v in options.items()}
    for name, column, given in (("group", GROUP, grouped), ("weight", WEIGHT, weighted)):
        if given and options[name] is not None:
            raise InputError(f"Give {name}= or {column.strip('()')} in fit, not both.")
        options[name] = column if given else options[name]
    if not isinstance(options["search_space"], Mapping):
        options["search_space"] = str(options["search_space"])
    if parameters["estimator"] is not None:
        own = {"use": parameters["estimator"], **(parameters["param_distributions"] or {})}
        options["search_space"] = {
            **space_document(options["search_space"]),
            "learners": {"estimator": own},
        }
    elif parameters["param_distributions"]:
        raise InputError(
            "param_distributions needs an estimator. Use search_space for the built-in learners."
        )
    seed, jobs = parameters["random_state"], parameters["n_jobs"]
    return Settings.parse(
        {
            **options,
            **({"folds": parameters["cv"]} if isinstance(parameters["cv"], Integral) else {}),
            "target": TARGET,
            "positive": parameters["pos_label"],
            "jobs": None if jobs is None else effective_n_jobs(jobs),
            "seed": seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31),
        }
    )


def own_splits(cv: Any, table_rows: int) -> SplitsFor | None:
    if cv is None or isinstance(cv, Integral):
        return None

    def splits(rows: Ints, outcomes: Outcomes) -> Iterator[Split]:
        if hasattr(cv, "split") and not hasattr(cv, "test_fold"):
            yield from cv.split(rows, outcomes.y, outcomes.group)
            return
        # Fixed splits count the whole table's rows, some of which are held out.
        for pair in check_cv(cv).split(np.arange(table_rows)):
            train, validation = (np.flatnonzero(np.isin(rows, part)) for part in pair)
            yield train, validation

    return splits


def start_workers(settings: Settings) -> Workers:
    return InlineWorkers() if settings.jobs == 1 else LocalWorkers(settings.jobs)


def cv_results(result: StudyResult) -> dict[str, list[Any]]:
    rank = {trial.number: place for place, trial in enumerate(ranked(result.trials), start=1)}
    rows = [
        {
            "number": trial.number,
            "state": trial.state,
            "rank": rank.get(trial.number),
            "seconds": trial.seconds,
            "params": trial.recipe.flat(),
            **{f"param_{name}": value for name, value in trial.recipe.flat().items()},
            **(trial.assessment.metrics if trial.assessment else {}),
        }
        for trial in result.trials
    ]
    return {
        key: [row.get(key) for row in rows] for key in dict.fromkeys(k for row in rows for k in row)
    }
