"""The scikit-learn estimator itself."""

import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.estimator.folds import own_splits, takes_order_for_time
from mlflow_imbalance.estimator.isolation import library_defaults
from mlflow_imbalance.estimator.parameters import settings_from
from mlflow_imbalance.estimator.results import all_metrics, cv_results, labels_as_given
from mlflow_imbalance.estimator.tables import (
    GROUP,
    ORDER,
    WEIGHT,
    as_source,
    is_texts,
    numbered_in_order,
)
from mlflow_imbalance.evaluation.metrics import Measures, Prediction
from mlflow_imbalance.model.arrays import Floats
from mlflow_imbalance.model.columns import Column
from mlflow_imbalance.model.parsing import LaterParser
from mlflow_imbalance.model.rules import probability_threshold
from mlflow_imbalance.model.schema import as_frame
from mlflow_imbalance.report.svg import Chart
from mlflow_imbalance.search.account import overview
from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.search.proposals import as_optuna_study
from mlflow_imbalance.search.summary import summary_lines
from mlflow_imbalance.workers import start_workers
from mlflow_imbalance.workflows.tune import run_study, study_problem
from mlflow_imbalance.workflows.tuned import Tuned


class ImbalancedSearchCV(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Searches learners, class weights, resamplers and calibration, and logs it all to MLflow.

    Parameters not listed here are the options of `mlflow-imbalance tune`, with underscores.

    Parameters
    ----------
    estimator : classifier or pipeline, optional
        Searched in place of the space's learners. A pipeline is given the columns as they are.
    param_distributions : dict, optional
        For `estimator`: each parameter's values, as a list, ``{"low", "high", "log"}``, or
        SciPy's uniform, loguniform or randint.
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
    promotion_ : With `register`, the gate's result, as ``promote --json`` prints it; else None.
    overview_ : The summary and charts that a notebook shows.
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
        last_year: int | None = None,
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
        with library_defaults():
            problem = self._pose(X, y, {GROUP: groups, WEIGHT: sample_weight}, test_data)
            settings = problem.settings
            workers = start_workers(
                settings.jobs, settings.scheduler, may_be_inline=settings.trial_timeout is None
            )
            self._keep(run_study(problem, workers, started_at, track=parameters["track"]))
        return self

    def _pose(self, X: Any, y: Any, beside: dict[str, Any], test_data: Any) -> Problem:
        parameters = self.get_params(deep=False)
        beside = {name: values for name, values in beside.items() if values is not None}
        sources = [as_source("X", self._checked(X, reset=True), y, beside)]
        if test_data is not None:
            if beside:
                raise InputError(
                    "With test_data, put groups and weights in columns of both tables, and name "
                    "them with group= and weight=."
                )
            test_X, test_y = test_data
            sources.append(as_source("test_data", self._checked(test_X, reset=False), test_y, {}))
        vectors = list(beside)
        if takes_order_for_time(parameters["cv"], parameters["time"]):
            sources = numbered_in_order(sources)
            vectors.append(ORDER)
        settings = settings_from(parameters, vectors)
        splits = own_splits(parameters["cv"], settings, test_data is not None)
        test = None if test_data is None else replace(sources[1], parser=LaterParser())
        return study_problem(settings, sources[0], test, splits, parameters["track"])

    def _checked(self, X: Any, reset: bool) -> Any:
        if hasattr(X, "to_pandas"):
            X = X.to_pandas()
        if isinstance(X, pd.DataFrame) and (X.columns.nlevels > 1 or X.columns.has_duplicates):
            X = as_frame(X)
        if reset:
            self._columns = list(as_frame(X).columns) if isinstance(X, pd.DataFrame) else None
        if is_texts(X):
            return X
        if not isinstance(X, pd.DataFrame):
            X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
        # Named columns are found by name, so they may come reordered or with others.
        if reset or not (isinstance(X, pd.DataFrame) and hasattr(self, "feature_names_in_")):
            validate_data(self, X, reset=reset, skip_check_array=True)
        if self._columns is not None and isinstance(X, np.ndarray):
            return pd.DataFrame(X, columns=self._columns)
        return X

    def _keep(self, tuned: Tuned) -> None:
        result, published = tuned.result, tuned.published
        self._roles, self._policy = result.problem.roles, result.problem.policy
        objective = self._policy.objective
        # scikit-learn sorts the classes, where the model puts the positive one last.
        self._labels = labels_as_given(result.problem)
        self.classes_ = np.sort(self._labels)
        self.predictor_ = result.verdict.predictor
        self.threshold_ = probability_threshold(self.predictor_.rule)
        self.best_params_ = result.selection.best.recipe.flat() | {
            "calibration": result.selection.calibration
        }
        self.metrics_ = all_metrics(tuned)
        self.best_score_ = self.metrics_[f"cv/{objective.metric}_corrected"]
        self.cv_results_ = cv_results(result)
        self.study_ = as_optuna_study(result.problem.space, objective, result.trials)
        gate = tuned.registration
        self.summary_ = "\n".join(summary_lines(result) + (["", *gate.lines] if gate else []))
        self.promotion_ = gate and gate.facts
        self.warnings_ = result.warnings
        if gate is not None and not gate.promoted:
            self.warnings_.append(refusal := " ".join(gate.lines[:2]))
            warnings.warn(refusal, stacklevel=3)
        self.limits_ = result.describe()["limits"]
        self.overview_ = overview(result, published.links if published else None)
        self.run_id_ = published and published.run_id
        self.model_uri_ = published and published.model_uri

    def _probability(self, X: Any) -> tuple[Floats, Any]:
        check_is_fitted(self)
        X = self._checked(X, reset=False)
        if sparse.issparse(X) and self.predictor_.schema.layout != "sparse":
            X = X.toarray()
        with library_defaults():
            return self.predictor_.probability(self.predictor_.schema.read(X)), X

    def predict_proba(self, X: Any) -> Floats:
        """Calibrated probabilities, in the order of `classes_`."""
        probability, _ = self._probability(X)
        if probability.ndim == 1:
            probability = np.column_stack([1 - probability, probability])
        return probability[:, np.argsort(self._labels)]

    def predict(self, X: Any) -> np.ndarray:
        """The decision rule's choice, which is seldom simply the likeliest class."""
        probability, X = self._probability(X)
        return self._labels[self.predictor_.decide(probability, X)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The study's objective on these rows, negated where lower is better; never accuracy.

        By default that is the average precision of the positive class.
        """
        probability, X = self._probability(X)
        prediction = Prediction(probability, self.predictor_.decide(probability, X))
        weight = self._roles.weight
        if sample_weight is not None:
            weight = Column(WEIGHT, "number")
        elif weight is not None and weight.name == WEIGHT:
            weight = None
        time = self._roles.time if self._policy.capacity else None
        roles = replace(self._roles, weight=weight, group=None, time=time)
        rows, outcomes = roles.read(
            as_source("X", X, y, {WEIGHT: sample_weight}).frame, LaterParser()
        )
        return float(Measures(outcomes, prediction.take(rows), self._policy).merit[0])

    def plot(self, name: str = "precision_recall") -> Chart:
        """One of the report's charts. It shows in a notebook, and has `frame` and `save`."""
        check_is_fitted(self)
        return self.overview_.plot(name)

    def _repr_html_inner(self) -> str:
        if hasattr(self, "overview_"):
            return self.overview_._repr_html_()
        return super()._repr_html_inner()

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        bundle = super()._repr_mimebundle_(**options)
        return bundle | ({"text/html": self._repr_html_inner()} if "text/html" in bundle else {})

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "predictor_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = replace(tags.input_tags, sparse=True, allow_nan=True, string=True)
        return tags
