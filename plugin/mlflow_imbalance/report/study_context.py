"""Gathers a finished study's numbers for the report and the notebook."""

import json
import shlex
import warnings
from collections import Counter
from collections.abc import Mapping
from typing import Any

from joblib import cpu_count
from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances

from mlflow_imbalance.evaluation.importance import Importances, permutation_importance
from mlflow_imbalance.evaluation.intervals import paired_effect
from mlflow_imbalance.model.predictor import Predictor
from mlflow_imbalance.redaction import redact
from mlflow_imbalance.report import findings
from mlflow_imbalance.report.charts import history_chart, report_charts
from mlflow_imbalance.report.context import LeaderboardRow, ModelContext, StudyContext
from mlflow_imbalance.report.pages import Overview
from mlflow_imbalance.report.summary import model_context
from mlflow_imbalance.report.text import component_title
from mlflow_imbalance.search.ablation import (
    REBALANCING,
    calibration_effects,
    method_effects,
    ranks_only,
    untested_methods,
)
from mlflow_imbalance.search.cross_validation import CVResult
from mlflow_imbalance.search.final_model import StudyResult
from mlflow_imbalance.search.fold_data import FoldData
from mlflow_imbalance.search.sampler import as_optuna_study, quiet_optuna
from mlflow_imbalance.search.trials import Trial, rank_trials
from mlflow_imbalance.settings import Settings, flag_name, options_with, parameter_name

MIN_TRIALS_FOR_IMPORTANCE, MAX_TRIALS_FOR_IMPORTANCE = 10, 200
MIN_SHUFFLING_SECONDS, MAX_SHUFFLING_SECONDS, SHUFFLING_SECONDS_PER_ROW = 0.2, 0.7, 2e-6

CONFIG_FILE = "repeat-study.json"
FIT_ARGUMENTS = {"(groups)": "groups", "(sample_weight)": "sample_weight"}


def overview(result: StudyResult, links: Mapping[str, str] | None = None) -> Overview:
    """Returns what a fitted estimator keeps in order to display itself. It holds no rows."""
    model = model_context(result)
    sentences = [findings.confusion_sentence(model), findings.cost_sentence(model), model.refit]
    sentences = list(
        filter(None, [*sentences, *model.notes, findings.selection_bias_sentence(model)])
    )
    history = history_chart(leaderboard(result), model.policy.objective)
    metrics, charts = findings.headline_metrics(model), report_charts(model) | {"history": history}
    return Overview(model.name, sentences, model.warnings, metrics, charts, links or {})


def study_context(result: StudyResult, fold_data: FoldData) -> tuple[ModelContext, StudyContext]:
    """Returns the report's inputs, including the ablations and importances that only it needs."""
    problem, selection = result.problem, result.selection
    versions = {name: each.probability for name, (_, each) in selection.calibrations.items()}
    rebalancing = method_effects(fold_data, result.trials, REBALANCING)
    members = selection.blend.members if selection.blend and selection.serves_blend else []
    # Arrays and frames given in Python have no name to show.
    unnamed = problem.settings.data is None
    return model_context(result), StudyContext(
        subject=f"A study of {problem.counts.sum():,} rows" if unnamed else problem.name,
        trial_counts=result.trial_counts,
        leaderboard=leaderboard(result),
        blend={each.trial.name: each.weight for each in members},
        features=method_effects(fold_data, result.trials, ["features"]),
        generated=generated_features(result.final.predictor),
        rebalancing=rebalancing,
        untested=[component_title(*each) for each in untested_methods(problem.space, rebalancing)],
        calibrations=calibration_effects(fold_data, versions, selection.best.config.learner.name),
        calibration=selection.calibration,
        parameter_importances=parameter_importance(result),
        column_importances=column_importance(result),
        command=repeat_command(problem.settings, len(result.trials)),
        data=problem.describe(),
    )


def generated_features(predictor: Predictor) -> list[str]:
    """Names the model's generated features, with those that more of its fits chose first."""
    steps = [model.encoder.features for member in predictor.members for model in member.models]
    chosen = Counter(name for step in steps if step is not None for name in step.names)
    return [name for name, _ in chosen.most_common()]


def leaderboard(result: StudyResult) -> list[LeaderboardRow]:
    """Returns the complete trials and the blend, best first, each compared with the best trial."""
    selection, sign = result.selection, result.problem.policy.objective.sign
    candidates: list[tuple[Trial | None, CVResult]]
    candidates = [(trial, trial.result) for trial in rank_trials(result.trials)]
    candidates += [(None, selection.blend.cv_result)] if selection.blend else []
    candidates.sort(key=lambda each: each[1].rank_key.sort_key)
    best = selection.best.result.rank_key
    chosen = None if selection.serves_blend else selection.best

    def leaderboard_row(trial: Trial | None, cv_result: CVResult) -> LeaderboardRow:
        rank_key, difference = cv_result.rank_key, None
        if trial is not selection.best:
            gain, draws = rank_key.score - best.score, rank_key.in_bag - best.in_bag
            difference = paired_effect(gain, draws, sign, len(candidates) - 1)
        return LeaderboardRow(
            name=trial.name if trial else "blend",
            number=trial.number if trial else None,
            learner=trial.config.learner.name if trial else "blend",
            objective=sign * rank_key.score,
            metrics=cv_result.metrics,
            difference=difference,
            misses_constraints=rank_key.shortfall > 0,
            chosen=trial is chosen,
            seconds=trial.seconds if trial else None,
        )

    return [leaderboard_row(*each) for each in candidates]


def parameter_importance(result: StudyResult) -> dict[str, float]:
    """Returns each hyperparameter's PED-ANOVA importance, or nothing if too few trials differ."""
    complete, problem = rank_trials(result.trials), result.problem
    if len({trial.result.rank_key.score for trial in complete}) < MIN_TRIALS_FOR_IMPORTANCE:
        return {}
    sample = complete[:: -(-len(complete) // MAX_TRIALS_FOR_IMPORTANCE)]
    study = as_optuna_study(problem.space, problem.policy.objective, sample)
    with quiet_optuna(), warnings.catch_warnings(action="ignore"):
        shares = get_param_importances(
            study, evaluator=PedAnovaImportanceEvaluator(target_quantile=0.25)
        )
    if ranks_only(problem.policy.objective, len(problem.counts)):
        shares.pop("calibration", None)
    total = sum(shares.values())
    return {name: float(share / total) for name, share in shares.items() if share > 0.005 * total}


def column_importance(result: StudyResult) -> Importances:
    """Returns permutation importances on the test set, or on the training rows without one."""
    problem = result.problem
    part = problem.test or problem.train
    seconds = MIN_SHUFFLING_SECONDS + SHUFFLING_SECONDS_PER_ROW * problem.counts.sum()
    return permutation_importance(
        result.final.tested.predictor,
        part,
        problem.policy.weights(part.outcomes),
        min(seconds, MAX_SHUFFLING_SECONDS),
        problem.settings.seed,
    )


def repeat_command(settings: Settings, trials: int) -> str:
    """Returns the shell command or Python call that repeats the study.

    It states the number of trials instead of a time budget, and the number of workers, since
    the sampler's proposals depend on both.
    """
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
    path = f"./{settings.data}" if settings.data.startswith("-") else settings.data
    arguments = {name: as_arguments(name, value) for name, value in options.items()}
    words = [word for each in arguments.values() for word in each or []]
    command = shlex.join(map(redact, ["mlflow-imbalance", "tune", path, *words]))
    if in_file := {name: options[name] for name, each in arguments.items() if each is None}:
        content = shlex.quote(redact(json.dumps(in_file)))
        return f"printf %s {content} > {CONFIG_FILE}\n{command} --config {CONFIG_FILE}"
    return command


def as_arguments(name: str, value: Any) -> list[str] | None:
    """Returns an option's command-line arguments, or None if only a config file can hold it."""
    if isinstance(value, bool) and name != "positive":
        return [flag_name(name if value else f"no_{name}")]
    if name == "kinds":
        value = [f"{column}={kind}" for column, kind in value.items()]
    if isinstance(value, list) and all(isinstance(v, str) and "," not in v for v in value):
        value = ",".join(value)
    return None if isinstance(value, list | dict) else [flag_name(name), str(value)]


def python_call(options: dict[str, Any]) -> str:
    init_arguments, fit_arguments = [], ["X", "y"]
    for name, value in options.items():
        if isinstance(value, str) and value in FIT_ARGUMENTS:
            fit_arguments.append(f"{FIT_ARGUMENTS[value]}={FIT_ARGUMENTS[value]}")
        elif name != "target":
            init_arguments.append(f"{parameter_name(name)}={value!r}")
    return (
        "# Pass your own estimator, splitter, objective or test_data again, if you gave any.\n"
        f"ImbalancedSearchCV({', '.join(init_arguments)}).fit({', '.join(fit_arguments)})"
    )
