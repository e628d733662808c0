"""Converts a finished study to the forms that scikit-learn's users expect."""

from typing import Any

import numpy as np

from mlflow_imbalance.data.target import label_key
from mlflow_imbalance.estimator.inputs import TARGET
from mlflow_imbalance.evaluation.scoring import prefixed
from mlflow_imbalance.evaluation.subgroups import subgroup_metrics
from mlflow_imbalance.report.study_context import subgroups
from mlflow_imbalance.search.final_model import StudyResult
from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.search.trials import ranked
from mlflow_imbalance.workflows.tune import TuneResult


def original_labels(problem: Problem) -> np.ndarray:
    """Returns the model's labels in the type that `y` had, as it reads "1" and 1.0 alike as 1."""
    if problem.roles.one_against_rest:
        return np.array(list(map(str, problem.roles.labels)))
    first_of_each = np.unique(problem.train.outcomes.y, return_index=True)[1]
    given = problem.train.source.frame[TARGET].iloc[problem.train.rows[first_of_each]]
    # Where `y` writes a class in several ways, the first row's may not be the model's.
    is_mixed = list(map(label_key, given)) != list(map(label_key, problem.roles.labels))
    return np.array(problem.roles.labels) if is_mixed else np.asarray(given)


def all_metrics(tuned: TuneResult) -> dict[str, float]:
    """Returns the final model's metrics, with those of the subgroups."""
    result = tuned.result
    if tuned.published is not None:
        return {**result.final.metrics, **tuned.published.metrics}
    by_subgroup = subgroup_metrics(subgroups(result))
    return result.final.metrics | prefixed(result.final.prefix, by_subgroup)


def cv_results(result: StudyResult) -> dict[str, list[Any]]:
    """Returns `cv_results_`: for each key, a list with an entry for each trial."""
    rank = {trial.number: place for place, trial in enumerate(ranked(result.trials), start=1)}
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
