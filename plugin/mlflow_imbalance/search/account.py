"""Gathers a finished study's numbers for the report and the notebook."""

import warnings
from collections.abc import Mapping

from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances

from mlflow_imbalance.evaluation.effects import paired_effect
from mlflow_imbalance.evaluation.importance import Importances, permutation_importance
from mlflow_imbalance.evaluation.subgroups import Breakdown, break_down
from mlflow_imbalance.model.rules import probability_threshold
from mlflow_imbalance.redaction import redact
from mlflow_imbalance.report.facts import Entrant, ModelFacts, Rows, StudyFacts
from mlflow_imbalance.report.notebook import Overview
from mlflow_imbalance.search import corrections
from mlflow_imbalance.search.assessment import Assessment
from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.search.proposals import as_optuna_study, quiet_optuna
from mlflow_imbalance.search.repeating import repeat_command
from mlflow_imbalance.search.result import StudyResult
from mlflow_imbalance.search.summary import rule_lines
from mlflow_imbalance.search.trials import Trial, ranked
from mlflow_imbalance.search.verdict import Scored
from mlflow_imbalance.search.workbench import Workbench

FEWEST_TRIALS_FOR_IMPORTANCE, MOST_TRIALS_FOR_IMPORTANCE = 10, 200
LEAST_SHUFFLING_SECONDS, MOST_SHUFFLING_SECONDS, SHUFFLING_SECONDS_PER_ROW = 0.2, 0.7, 2e-6


def model_facts(result: StudyResult) -> ModelFacts:
    verdict, problem = result.verdict, result.problem
    threshold = probability_threshold(verdict.predictor.rule)

    def rows(name: str, scored: Scored) -> Rows:
        return Rows(name, scored.outcomes, scored.prediction, problem.policy, threshold)

    tuning = rows("validation", verdict.validation)
    return ModelFacts(
        name=verdict.name,
        labels=tuple(map(str, problem.roles.labels)),
        metrics=verdict.metrics,
        prefix=verdict.prefix,
        shown=rows("held-out", verdict.test) if verdict.test else tuning,
        tuning=tuning,
        uncalibrated=result.selection.calibrations["none"][1].probability,
        notes=rule_lines(result),
        warnings=list(map(redact, result.warnings)),
    )


def overview(result: StudyResult, links: Mapping[str, str] | None = None) -> Overview:
    """What a fitted estimator keeps to show itself."""
    return Overview.of(model_facts(result), leaderboard(result), links or {})


def study_facts(result: StudyResult, bench: Workbench) -> tuple[ModelFacts, StudyFacts]:
    problem, selection = result.problem, result.selection
    versions = {name: each.probability for name, (_, each) in selection.calibrations.items()}
    rebalancing = corrections.rebalancing_effects(bench, result.trials)
    served = selection.blend.ingredients if selection.blend and selection.serves_blend else []
    return model_facts(result), StudyFacts(
        subject=subject(problem),
        trial_counts=result.trial_counts,
        entrants=leaderboard(result),
        blend={each.trial.name: each.weight for each in served},
        rebalancing=rebalancing,
        untested=corrections.untested(problem.space, rebalancing),
        calibrations=corrections.calibration_effects(
            bench, versions, selection.best.recipe.learner.name
        ),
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


def leaderboard(result: StudyResult) -> list[Entrant]:
    selection, sign = result.selection, result.problem.policy.objective.sign
    candidates: list[tuple[Trial | None, Assessment]]
    candidates = [(trial, trial.judged) for trial in ranked(result.trials)]
    candidates += [(None, selection.blend.assessment)] if selection.blend else []
    best, served = (
        selection.best.judged.standing,
        None if selection.serves_blend else selection.best,
    )

    def entrant(trial: Trial | None, assessment: Assessment) -> Entrant:
        standing, gap = assessment.standing, None
        if trial is not selection.best:
            gain, draws = standing.merit - best.merit, standing.drawn - best.drawn
            gap = paired_effect(gain, draws, sign, len(candidates) - 1)
        return Entrant(
            name=trial.name if trial else "blend",
            number=trial.number if trial else None,
            learner=trial.recipe.learner.name if trial else "blend",
            objective=sign * standing.merit,
            metrics=assessment.metrics,
            gap=gap,
            misses_limits=standing.shortfall > 0,
            served=trial is served,
            seconds=trial.seconds if trial else None,
        )

    return [entrant(*each) for each in sorted(candidates, key=lambda each: each[1].standing.rank)]


def parameter_importance(result: StudyResult) -> dict[str, float]:
    complete, problem = ranked(result.trials), result.problem
    if len({trial.judged.standing.merit for trial in complete}) < FEWEST_TRIALS_FOR_IMPORTANCE:
        return {}
    spread = complete[:: -(-len(complete) // MOST_TRIALS_FOR_IMPORTANCE)]
    study = as_optuna_study(problem.space, problem.policy.objective, spread)
    with quiet_optuna(), warnings.catch_warnings(action="ignore"):
        shares = get_param_importances(
            study, evaluator=PedAnovaImportanceEvaluator(target_quantile=0.25)
        )
    if corrections.ranks_only(problem.policy.objective, len(problem.counts)):
        shares.pop("calibration", None)
    total = sum(shares.values())
    return {name: float(share / total) for name, share in shares.items() if share > 0.005 * total}


def column_importance(result: StudyResult) -> Importances:
    problem = result.problem
    part = problem.test or problem.train
    seconds = LEAST_SHUFFLING_SECONDS + SHUFFLING_SECONDS_PER_ROW * problem.counts.sum()
    return permutation_importance(
        result.verdict.predictor,
        part,
        problem.policy.weights(part.outcomes),
        min(seconds, MOST_SHUFFLING_SECONDS),
        problem.settings.seed,
    )


def subgroups(result: StudyResult) -> list[Breakdown]:
    """On the held-out rows, or on the validation rows of a study that has none."""
    problem, shown = result.problem, result.verdict.headline
    part = problem.test or problem.train
    rows = part.rows if problem.test else part.rows[problem.folds.scored_rows][problem.folds.judged]
    values = {name: part.source.frame[name].iloc[rows] for name in problem.settings.subgroups}
    return break_down(values, shown.outcomes, shown.prediction, problem.policy)
