"""Defines the scikit-learn estimator."""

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

from mlflow_imbalance.data.target import label_key
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.estimator.inputs import (
    GROUP,
    TARGET,
    WEIGHT,
    as_source,
    is_text_vector,
    make_problem,
)
from mlflow_imbalance.evaluation.metrics import Metrics, Prediction
from mlflow_imbalance.model.array_types import Floats
from mlflow_imbalance.model.columns import Column
from mlflow_imbalance.model.parsing import ScoringParser
from mlflow_imbalance.model.rules import probability_threshold
from mlflow_imbalance.model.schema import as_frame
from mlflow_imbalance.report.chart_spec import Chart
from mlflow_imbalance.report.study_context import overview
from mlflow_imbalance.report.summary import study_json, summary_lines
from mlflow_imbalance.search.final_model import StudyResult
from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.search.sampler import as_optuna_study
from mlflow_imbalance.search.trials import rank_trials
from mlflow_imbalance.workers import start_workers
from mlflow_imbalance.workflows.library_defaults import library_defaults
from mlflow_imbalance.workflows.tune import TuneResult, run_study


class ImbalancedSearchCV(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Searches learners, class weights, resamplers and calibration, and logs it all to MLflow.

    Parameters
    ----------
    estimator : classifier or pipeline, optional
        A model to search in place of the space's learners. A pipeline gets the columns by name.
    param_distributions : dict, optional
        The values of `estimator`'s parameters: each a list, ``{"low", "high", "log"}``, or SciPy's
        uniform, loguniform or randint.
    search_space : str, path or dict, default="default"
        The preset "default", "fast", "linear" or "classic", a YAML file, or its contents.
    sampler : {"tpe", "random", "grid"}, default="tpe"
        How trials are proposed.
    trials : int, optional
        The maximum number of trials. Without this or `time_budget`, a study ends at 50 trials or
        300 seconds.
    time_budget : float, optional
        The seconds that `fit` may take.
    trial_timeout : float, optional
        The seconds after which a trial fails. By default it is half the budget, or an hour.
    no_prune : bool, default=False
        Whether to finish even the trials whose first folds score badly.
    no_blend : bool, default=False
        Whether to always serve a single trial's model, and never a blend of the best.
    no_refit : bool, default=False
        Whether to serve the tested model itself, and not its refit on all rows.
    objective : str or callable, optional
        What trials are compared on: "ap", "cost", "roc_auc", "f1", "f_beta", "log_loss", "brier",
        "balanced_accuracy", "precision_at_k", or a function of ``(y_true, probability)`` to
        maximise. By default it is the cost if costs are given, precision under `min_recall`,
        recall under any other constraint, and otherwise average precision.
    beta : float, default=2
        How many times more recall counts than precision in "f_beta".
    k : int, optional
        The number of alerts in the test set, for "precision_at_k".
    cost_fp, cost_fn, cost_tp, cost_tn : float or str, optional
        The cost of a false positive, false negative, true positive and true negative. Each is a
        number, a column's name, or a product such as "0.75*amount". One that is left out is 0.
    cost_matrix : DataFrame or path, optional
        Multiclass costs: a row for each true class, a column for each predicted one.
    cost_threshold : {"bayes", "empirical"}, default="bayes"
        Whether to decide by expected cost, or by the threshold that costs least in
        cross-validation.
    min_recall, min_precision : float, optional
        The lowest recall and precision that the threshold may give.
    max_fpr, max_alert_rate : float, optional
        The highest share of the negatives, and of all rows, that may be predicted positive.
    confidence : float, default=0.9
        The confidence with which those four constraints hold on new rows. 0 gives no guarantee.
    max_alerts : int, optional
        How many alerts can be reviewed in each period.
    per : str or float, optional
        That period: "hour", "day", "week", a length such as "12h", or a number in `time`'s units.
    prevalence : float, optional
        The real share of positives, if the rows were sampled by class.
    pos_label : label, optional
        The positive class. By default it is the rarer one.
    drop : list of str, optional
        Columns that the model must not use.
    kinds : dict, optional
        The kind of any column that is not to be inferred: "number", "boolean", "category", "date"
        or "text".
    weight : str, optional
        The column of sample weights.
    subgroups : list of str, optional
        Columns to break the metrics down by.
    group : str, optional
        A column, such as a customer's id, whose equal values stay on one side of every split.
    time : str, optional
        The column that orders the rows. Each fold is validated on later rows than it trains on.
    gap : str or float, optional
        The time to leave between training rows and later ones, for labels that come late.
    decimal : {".", ","}, optional
        The decimal mark of numbers that are given as text.
    date_order : {"dmy", "mdy"}, optional
        Whether a date such as 01/02/2024 has the day or the month first.
    last_year : int, optional
        The latest year that a two-digit year can mean.
    cv : int, splitter or list of splits, default=5
        The folds of the rows that are left once the test set is held out.
    test_size : float, default=0.2
        The share of the rows that is held out for the final evaluation; 0 holds none out.
    n_jobs : int, optional
        The worker processes, by default one for each core. With 1, trials run in this process.
    scheduler : str, optional
        The address of a Dask cluster to fit on, or "local" for one on this machine.
    resume : str, optional
        The run id of a study to continue or extend.
    experiment : str, optional
        The MLflow experiment. By default it is the current one.
    register : str, optional
        The name to register the model under. It is promoted if it beats the champion.
    track : bool, default=True
        Whether to log to MLflow.
    random_state : int, RandomState or None, default=0
        The seed of the splits, the sampler and the fits.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted.
    n_features_in_ : int
        The number of columns that `fit` was given.
    feature_names_in_ : ndarray
        Their names, if they had any.
    predictor_ : Predictor
        The served model, which is the best trial or a blend, refitted on all rows.
    threshold_ : float or None
        The decision threshold on the positive class's probability. It is None with per-row costs
        or more than two classes.
    best_params_ : dict
        The best single trial's components and settings.
    best_score_ : float
        The served model's cross-validated objective, corrected for selection bias.
    metrics_ : dict
        The metrics of the study's run, such as ``"test/average_precision"``.
    cv_results_ : dict
        An entry for each trial, ready for ``pandas.DataFrame``.
    study_ : optuna.Study
        The trials.
    summary_ : str
        The text that the command would print.
    warnings_ : list of str
        What to know before acting on the metrics.
    limits_ : dict or None
        If there are constraints, whether they are ``met``, and a ``text`` that says so.
    promotion_ : PromotionResult or None
        With `register`, what `promote` returned.
    overview_ : Overview
        The summary and charts that a notebook shows.
    run_id_, model_uri_ : str or None
        The study's run and the served model in MLflow; None with ``track=False``.
    tested_model_uri_ : str or None
        The model that the ``"test/"`` metrics measure. It is `model_uri_` unless a refit has learnt
        the test set.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from mlflow_imbalance import ImbalancedSearchCV
    >>> X, digit = load_digits(return_X_y=True, as_frame=True)
    >>> search = ImbalancedSearchCV(cost_fp=1, cost_fn=19, search_space="linear", trials=2)
    >>> search.fit(X, digit == 8).threshold_
    0.05
    >>> search.predict(X.iloc[7:9])
    array([False,  True])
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
        no_refit: bool = False,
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
        """Runs the study, and keeps the model that it chooses.

        Parameters
        ----------
        X : DataFrame, array, sparse matrix or list of str
            The features. Columns may hold numbers, categories, dates and text.
        y : array-like
            The labels, matched to the rows by position.
        groups : array-like, optional
            Each row's group, in place of the column that `group` names.
        sample_weight : array-like, optional
            Each row's weight, in place of the column that `weight` names.
        test_data : tuple of (X, y), optional
            Rows for the final evaluation, in place of a share of `X`.

        Returns
        -------
        self
        """
        started_at, parameters = time.time(), self.get_params(deep=False)
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        with library_defaults():
            problem = self._define_problem(X, y, {GROUP: groups, WEIGHT: sample_weight}, test_data)
            settings = problem.settings
            inline = settings.trial_timeout is None
            workers = start_workers(settings.jobs, settings.scheduler, may_be_inline=inline)
            self._set_results(run_study(problem, workers, started_at, track=parameters["track"]))
        return self

    def _define_problem(self, X: Any, y: Any, vectors: dict[str, Any], test_data: Any) -> Problem:
        vectors = {name: values for name, values in vectors.items() if values is not None}
        sources = [as_source("X", self._validate_X(X, reset=True), y, vectors)]
        if test_data is not None:
            if vectors:
                raise InputError(
                    "With test_data, put groups and weights in columns of both tables, and name "
                    "them with group= and weight=."
                )
            test_X, test_y = test_data
            test_X = self._validate_X(test_X, reset=False)
            sources.append(as_source("test_data", test_X, test_y, {}))
        return make_problem(self.get_params(deep=False), sources, list(vectors))

    def _validate_X(self, X: Any, reset: bool) -> Any:
        """Checks the features, and with `reset` records their number and names."""
        if hasattr(X, "to_pandas"):
            X = X.to_pandas()
        if isinstance(X, pd.DataFrame) and (X.columns.nlevels > 1 or X.columns.has_duplicates):
            X = as_frame(X)
        if reset:
            self._columns = list(as_frame(X).columns) if isinstance(X, pd.DataFrame) else None
        if is_text_vector(X):
            return X
        if not isinstance(X, pd.DataFrame):
            X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
        # Named columns are found by name, so they may come reordered or with others.
        if reset or not (isinstance(X, pd.DataFrame) and hasattr(self, "feature_names_in_")):
            validate_data(self, X, reset=reset, skip_check_array=True)
        if self._columns is not None and isinstance(X, np.ndarray):
            return pd.DataFrame(X, columns=self._columns)
        return X

    def _set_results(self, tuned: TuneResult) -> None:
        result, published, document = tuned.result, tuned.published, study_json(tuned.result)
        self._roles, self._policy = result.problem.roles, result.problem.policy
        objective = self._policy.objective
        # scikit-learn sorts the classes, where the model puts the positive one last.
        self._labels = original_labels(result.problem)
        self.classes_ = np.sort(self._labels)
        self.predictor_ = result.final.predictor
        self.threshold_ = probability_threshold(self.predictor_.rule)
        selection = result.selection
        self.best_params_ = selection.best.config.flat() | {"calibration": selection.calibration}
        self.metrics_ = document["metrics"]
        self.best_score_ = self.metrics_[f"cv/{objective.metric}_corrected"]
        self.cv_results_ = cv_results(result)
        self.study_ = as_optuna_study(result.problem.space, objective, result.trials)
        self.promotion_ = gate = tuned.promotion
        self.summary_ = "\n".join(summary_lines(result) + (["", gate.summary] if gate else []))
        self.warnings_ = document["warnings"]
        if gate is not None and not gate.promoted:
            self.warnings_.append(refusal := " ".join(gate.summary.splitlines()[:2]))
            warnings.warn(refusal, stacklevel=3)
        self.limits_ = document["limits"]
        self.overview_ = overview(result, published.links if published else None)
        self.run_id_ = published and published.run_id
        self.model_uri_ = published and published.model_uri
        self.tested_model_uri_ = published and published.tested_model_uri

    def _probability(self, X: Any) -> tuple[Floats, Any]:
        """Returns the predictor's probabilities, and the validated features."""
        check_is_fitted(self)
        X = self._validate_X(X, reset=False)
        if sparse.issparse(X) and self.predictor_.schema.layout != "sparse":
            X = X.toarray()
        with library_defaults():
            return self.predictor_.probability(self.predictor_.schema.read(X)), X

    def predict_proba(self, X: Any) -> Floats:
        """Estimates each class's calibrated probability.

        Parameters
        ----------
        X : DataFrame, array, sparse matrix or list of str
            The features, as `fit` was given them. Named columns may come in any order.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`.
        """
        probability, _ = self._probability(X)
        if probability.ndim == 1:
            probability = np.column_stack([1 - probability, probability])
        return probability[:, np.argsort(self._labels)]

    def predict(self, X: Any) -> np.ndarray:
        """Predicts labels by the study's decision rule, whose threshold is seldom 0.5.

        Parameters
        ----------
        X : DataFrame, array, sparse matrix or list of str
            The features, and any columns that the costs name.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        probability, X = self._probability(X)
        return self._labels[self.predictor_.decide(probability, X)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Computes the study's objective, which by default is average precision, on these rows.

        Parameters
        ----------
        X : DataFrame, array, sparse matrix or list of str
            The features, and any columns that the costs name.
        y : array-like
            The true labels.
        sample_weight : array-like, optional
            Each row's weight.

        Returns
        -------
        float
            The objective, negated where lower is better.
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
        source = as_source("X", X, y, {WEIGHT: sample_weight})
        rows, outcomes = roles.read(source.frame, ScoringParser())
        return float(Metrics(outcomes, prediction.take(rows), self._policy).score[0])

    def plot(self, name: str = "precision_recall") -> Chart:
        """Returns one of the report's charts.

        Parameters
        ----------
        name : str, default="precision_recall"
            The chart, such as "reliability" or "history". An unknown name lists them all.

        Returns
        -------
        Chart
            It shows in a notebook. `frame` gives its numbers, and `save` writes it to a file.
        """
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


def original_labels(problem: Problem) -> np.ndarray:
    """Returns the model's labels in the type that `y` had, as it reads "1" and 1.0 alike as 1."""
    if problem.roles.one_against_rest:
        return np.array(list(map(str, problem.roles.labels)))
    first_of_each = np.unique(problem.train.outcomes.y, return_index=True)[1]
    given = problem.train.source.frame[TARGET].iloc[problem.train.rows[first_of_each]]
    # Where `y` writes a class in several ways, the first row's may not be the model's.
    is_mixed = list(map(label_key, given)) != list(map(label_key, problem.roles.labels))
    return np.array(problem.roles.labels) if is_mixed else np.asarray(given)


def cv_results(result: StudyResult) -> dict[str, list[Any]]:
    """Returns `cv_results_`: for each key, a list with an entry for each trial."""
    rank = {trial.number: place for place, trial in enumerate(rank_trials(result.trials), start=1)}
    rows = [
        {
            "number": trial.number,
            "state": trial.state,
            "rank": rank.get(trial.number),
            "seconds": trial.seconds,
            "params": trial.config.flat(),
            **{f"param_{name}": value for name, value in trial.config.flat().items()},
            **(trial.cv_result.metrics if trial.cv_result else {}),
        }
        for trial in result.trials
    ]
    keys = dict.fromkeys(key for row in rows for key in row)
    return {key: [row.get(key) for row in rows] for key in keys}
