"""Gathers a finished study's numbers for the report and the notebook."""

import json
import shlex
import warnings
from collections.abc import Mapping
from typing import Any

from joblib import cpu_count
from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances

from mlflow_imbalance.evaluation.importance import Importances, permutation_importance
from mlflow_imbalance.evaluation.intervals import paired_effect
from mlflow_imbalance.evaluation.subgroups import Breakdown, break_down
from mlflow_imbalance.model.rules import probability_threshold
from mlflow_imbalance.redaction import redact
from mlflow_imbalance.report.context import LeaderboardRow, ModelContext, Rows, StudyContext
from mlflow_imbalance.report.pages import Overview
from mlflow_imbalance.report.summary import rule_lines, study_warnings
from mlflow_imbalance.report.text import component_name
from mlflow_imbalance.search.ablation import (
    calibration_effects,
    ranks_only,
    rebalancing_effects,
    untested,
)
from mlflow_imbalance.search.cross_validation import CVResult
from mlflow_imbalance.search.final_model import Scored, StudyResult
from mlflow_imbalance.search.fold_data import FoldData
from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.search.sampler import as_optuna_study, quiet_optuna
from mlflow_imbalance.search.trials import Trial, ranked
from mlflow_imbalance.settings import Settings, flag_name, options_with, parameter_name

FEWEST_TRIALS_FOR_IMPORTANCE, MOST_TRIALS_FOR_IMPORTANCE = 10, 200
LEAST_SHUFFLING_SECONDS, MOST_SHUFFLING_SECONDS, SHUFFLING_SECONDS_PER_ROW = 0.2, 0.7, 2e-6

CONFIG = "repeat-study.json"
FIT_ARGUMENTS = {"(groups)": "groups", "(sample_weight)": "sample_weight"}


def model_context(result: StudyResult) -> ModelContext:
    final, problem = result.final, result.problem
    threshold = probability_threshold(final.predictor.rule)

    def rows(name: str, scored: Scored) -> Rows:
        return Rows(name, scored.outcomes, scored.prediction, problem.policy, threshold)

    tuning = rows("validation", final.validation)
    return ModelContext(
        name=final.name,
        labels=tuple(map(str, problem.roles.labels)),
        metrics=final.metrics,
        prefix=final.prefix,
        shown=rows("held-out", final.test) if final.test else tuning,
        tuning=tuning,
        uncalibrated=result.selection.calibrations["none"][1].probability,
        notes=rule_lines(result),
        warnings=list(map(redact, study_warnings(result))),
    )


def overview(result: StudyResult, links: Mapping[str, str] | None = None) -> Overview:
    """What a fitted estimator keeps to show itself."""
    return Overview.of(model_context(result), leaderboard(result), links or {})


def study_context(result: StudyResult, fold_data: FoldData) -> tuple[ModelContext, StudyContext]:
    problem, selection = result.problem, result.selection
    versions = {name: each.probability for name, (_, each) in selection.calibrations.items()}
    rebalancing = rebalancing_effects(fold_data, result.trials)
    served = selection.blend.members if selection.blend and selection.serves_blend else []
    return model_context(result), StudyContext(
        subject=subject(problem),
        trial_counts=result.trial_counts,
        leaderboard=leaderboard(result),
        blend={each.trial.name: each.weight for each in served},
        rebalancing=rebalancing,
        untested=[component_name(*each) for each in untested(problem.space, rebalancing)],
        calibrations=calibration_effects(fold_data, versions, selection.best.config.learner.name),
        calibration=selection.calibration,
        parameters=parameter_importance(result),
        importances=column_importance(result),
        command=repeat_command(problem.settings, len(result.trials)),
        data=problem.describe(),
    )


def subject(problem: Problem) -> str:
    """Arrays and frames given in Python have no name to show."""
    if problem.settings.data is None:
        return f"A study of {problem.counts.sum():,} rows"
    return problem.name


def leaderboard(result: StudyResult) -> list[LeaderboardRow]:
    selection, sign = result.selection, result.problem.policy.objective.sign
    candidates: list[tuple[Trial | None, CVResult]]
    candidates = [(trial, trial.result) for trial in ranked(result.trials)]
    candidates += [(None, selection.blend.cv_result)] if selection.blend else []
    best, served = (
        selection.best.result.rank_key,
        None if selection.serves_blend else selection.best,
    )

    def leaderboard_row(trial: Trial | None, cv_result: CVResult) -> LeaderboardRow:
        rank_key, gap = cv_result.rank_key, None
        if trial is not selection.best:
            gain, draws = rank_key.score - best.score, rank_key.in_bag - best.in_bag
            gap = paired_effect(gain, draws, sign, len(candidates) - 1)
        return LeaderboardRow(
            name=trial.name if trial else "blend",
            number=trial.number if trial else None,
            learner=trial.config.learner.name if trial else "blend",
            objective=sign * rank_key.score,
            metrics=cv_result.metrics,
            gap=gap,
            misses_constraints=rank_key.shortfall > 0,
            served=trial is served,
            seconds=trial.seconds if trial else None,
        )

    return [
        leaderboard_row(*each)
        for each in sorted(candidates, key=lambda each: each[1].rank_key.sort_key)
    ]


def parameter_importance(result: StudyResult) -> dict[str, float]:
    complete, problem = ranked(result.trials), result.problem
    if len({trial.result.rank_key.score for trial in complete}) < FEWEST_TRIALS_FOR_IMPORTANCE:
        return {}
    spread = complete[:: -(-len(complete) // MOST_TRIALS_FOR_IMPORTANCE)]
    study = as_optuna_study(problem.space, problem.policy.objective, spread)
    with quiet_optuna(), warnings.catch_warnings(action="ignore"):
        shares = get_param_importances(
            study, evaluator=PedAnovaImportanceEvaluator(target_quantile=0.25)
        )
    if ranks_only(problem.policy.objective, len(problem.counts)):
        shares.pop("calibration", None)
    total = sum(shares.values())
    return {name: float(share / total) for name, share in shares.items() if share > 0.005 * total}


def column_importance(result: StudyResult) -> Importances:
    problem = result.problem
    part = problem.test or problem.train
    seconds = LEAST_SHUFFLING_SECONDS + SHUFFLING_SECONDS_PER_ROW * problem.counts.sum()
    return permutation_importance(
        result.final.predictor,
        part,
        problem.policy.weights(part.outcomes),
        min(seconds, MOST_SHUFFLING_SECONDS),
        problem.settings.seed,
    )


def subgroups(result: StudyResult) -> list[Breakdown]:
    """On the held-out rows, or on the validation rows of a study that has none."""
    problem, shown = result.problem, result.final.headline
    part = problem.test or problem.train
    rows = (
        part.rows if problem.test else part.rows[problem.folds.scored_rows][problem.folds.evaluated]
    )
    values = {name: part.source.frame[name].iloc[rows] for name in problem.settings.subgroups}
    return break_down(values, shown.outcomes, shown.prediction, problem.policy)


def repeat_command(settings: Settings, trials: int) -> str:
    """Trials replace a time budget, and the workers are named, since proposals depend on both."""
    defaults = Settings.parse({}).recorded()
    options = {
        name: value
        for name, value in settings.recorded().items()
        if value != defaults[name] and name not in options_with("not_repeated")
    }
    options = {"target": settings.target, **options}
    options |= {"trials": trials, "jobs": settings.jobs or cpu_count()}
    if settings.data is None:
        return redact(python_call(options))
    words = ["mlflow-imbalance", "tune", "./" * settings.data.startswith("-") + settings.data]
    spelt = {name: as_words(name, value) for name, value in options.items()}
    words += [word for each in spelt.values() for word in each or []]
    command = shlex.join(map(redact, words))
    if filed := {name: options[name] for name, each in spelt.items() if each is None}:
        content = shlex.quote(redact(json.dumps(filed)))
        return f"printf %s {content} > {CONFIG}\n{command} --config {CONFIG}"
    return command


def as_words(name: str, value: Any) -> list[str] | None:
    """None for a value that only a file can hold."""
    if isinstance(value, bool) and name != "positive":
        return [flag_name(name if value else f"no_{name}")]
    if name == "kinds":
        value = [f"{column}={kind}" for column, kind in value.items()]
    if isinstance(value, list) and all(isinstance(v, str) and "," not in v for v in value):
        value = ",".join(value)
    return None if isinstance(value, list | dict) else [flag_name(name), str(value)]


def python_call(options: dict[str, Any]) -> str:
    given, fitted = [], ["X", "y"]
    for name, value in options.items():
        if isinstance(value, str) and value in FIT_ARGUMENTS:
            fitted.append(f"{FIT_ARGUMENTS[value]}={FIT_ARGUMENTS[value]}")
        elif name != "target":
            given.append(f"{parameter_name(name)}={value!r}")
    return (
        "# Pass your own estimator, splitter, objective or test_data again, if you gave any.\n"
        f"ImbalancedSearchCV({', '.join(given)}).fit({', '.join(fitted)})"
    )
