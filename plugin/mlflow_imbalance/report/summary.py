"""Summarises a finished study for the terminal and as JSON, and collects its warnings."""

import shlex
from collections.abc import Iterator
from typing import Any

from mlflow_imbalance.decision.thresholds import bayes_rule
from mlflow_imbalance.evaluation.intervals import weight_ratio
from mlflow_imbalance.evaluation.logged_metrics import prefixed
from mlflow_imbalance.evaluation.metrics import Metrics, Prediction
from mlflow_imbalance.evaluation.subgroups import Breakdown, break_down, subgroup_metrics
from mlflow_imbalance.model.rules import ThresholdRule, probability_threshold
from mlflow_imbalance.redaction import redact
from mlflow_imbalance.report import findings
from mlflow_imbalance.report.context import ModelContext, ScoredRows
from mlflow_imbalance.report.text import (
    align_columns,
    describe_rule,
    number,
    summary_metrics,
    target_equals,
    title,
    with_interval,
)
from mlflow_imbalance.search.final_model import Scored, StudyResult
from mlflow_imbalance.search.unseen_entities import NEW_ENTITY_METRIC

MAX_IGNORED_LISTED = 8
# When one negative weighs this share of all the positives, AP is about a tenth too high.
NOTABLE_WEIGHT_RATIO = 0.1


def model_context(result: StudyResult) -> ModelContext:
    """Returns the final model's results, from which the summary and the report are written."""
    final, problem, rule = result.final, result.problem, result.final.tested.predictor.rule

    def rows(name: str, scored: Scored) -> ScoredRows:
        return ScoredRows(name, scored.outcomes, scored.prediction, problem.policy, rule)

    tuning = rows("validation", final.validation)
    return ModelContext(
        name=final.name,
        labels=tuple(map(str, problem.roles.labels)),
        metrics=final.metrics,
        prefix=final.prefix,
        reported=rows("test", final.test) if final.test else tuning,
        tuning=tuning,
        uncalibrated=result.selection.calibrations["none"][1].probability,
        notes=rule_lines(result),
        refit=refit_sentence(result),
        warnings=list(map(redact, study_warnings(result))),
    )


def rule_lines(result: StudyResult) -> list[str]:
    """Describes the decision rule and its guarantee. One that is not met is a warning instead."""
    guarantee = result.final.guarantee
    met = [guarantee.describe(result.problem.roles)] if guarantee and guarantee.met else []
    return [rule_sentence(result), *met]


def refit_sentence(result: StudyResult) -> str:
    """Says which model the test metrics measure. It is empty if that is the served model."""
    served, tested = result.final.served, result.final.tested
    if served is tested:
        return ""
    threshold = probability_threshold(tested.predictor.rule)
    differs = threshold is not None and threshold != probability_threshold(served.predictor.rule)
    own = f" and has the threshold {threshold:.3g}" if differs else ""
    text = (
        f"The test metrics are those of the tested model, which was trained on "
        f"{len(tested.problem.train.rows):,} rows{own}. The served model is its refit on "
        f"{len(served.problem.train.rows):,} rows."
    )
    if served.problem.threshold_set is None:
        return text
    outcomes, rates = result.final.validation.outcomes, []
    for model in (tested, served):
        decision = model.predictor.rule.decide(model.tuning_probability, outcomes.amounts)
        metrics = Metrics(
            outcomes, Prediction(model.tuning_probability, decision), model.problem.policy
        )
        rates.append(" and ".join(f"{n} {number(metrics[n][0])}" for n in ("recall", "precision")))
    return (
        f"{text} Each has its own threshold: in cross-validation the tested model's gives "
        f"{rates[0]}, and the served model's gives {rates[1]}."
    )


def rule_sentence(result: StudyResult) -> str:
    """Says what the decision rule predicts, and what it was chosen for."""
    rule, policy = result.final.predictor.rule, result.problem.policy
    predicts, metric = describe_rule(rule, result.problem.roles), policy.threshold_metric
    if not isinstance(rule, ThresholdRule) and metric == "cost":
        return "Predicts the class with the lowest expected cost."
    if not isinstance(rule, ThresholdRule):
        metric = metric if metric in ("balanced_accuracy", "f_beta") else "f1"
        return f"Predicts the class that is best for {title(metric)}, averaged over the classes."
    if probability_threshold(rule) is None:
        return predicts
    guarantee, purpose = result.final.guarantee, f"to optimise {title(metric)}"
    if guarantee is not None and not guarantee.met:
        purpose = "to come nearest to the constraint, which is NOT met"
    elif policy.constraints or policy.capacity:
        purpose += f" within the {'constraint' if policy.constraints else 'average capacity'}"
    elif rule == bayes_rule(policy):
        return f"{predicts} This threshold follows from the costs: it minimises the expected cost."
    return f"{predicts} This threshold was chosen {purpose}."


def score_lines(model: ModelContext) -> Iterator[str]:
    """Yields the table of metrics, and what a reader must know to interpret it."""
    rows, policy = model.reported, model.policy
    names = [name for name in summary_metrics(policy) if name in model.scores]
    yield f"On {len(rows.outcomes):,} {rows.name} rows, with 95% intervals:"
    yield from align_columns(
        [[title(name), findings.against_baseline(model, name)] for name in names]
    )
    yield findings.BASELINE
    if model.refit:
        yield model.refit
    if not model.binary:
        yield "Average precision, precision, recall and F1 are means over the classes."
    if policy.prevalence is not None:
        yield (
            "Probabilities, decisions and metrics are all adjusted to a prevalence of "
            f"{100 * policy.prevalence:g}%."
        )
    if policy.capacity is not None:
        yield (
            f"“Ranking each period” takes the top {policy.capacity.alerts:,} rows of each whole "
            "period, as predict --top does. The other metrics use the fixed threshold, which "
            f"raises more alerts than that in {model.scores['overflow_share']:.0%} of periods."
        )
    yield findings.selection_bias_sentence(model)


def data_lines(result: StudyResult) -> Iterator[str]:
    """Yields how the table was read: its size, its classes, and the columns that were ignored."""
    problem, data = result.problem, result.problem.describe()
    rarest = f", the rarest of {len(data['classes'])} classes" if len(data["classes"]) > 2 else ""
    label = next(each for each in problem.roles.labels if str(each) == data["positive"])
    positive = target_equals(problem.roles, label)
    features = len(data["features"]) or problem.schema.sparse_width
    yield (
        f"Read {data['rows']:,} rows and {features:,} features; {data['positives']:,} rows "
        f"({100 * (data['positives'] / data['rows']):.3g}%) have {positive}{rarest}."
    )
    if rest := [f"{label!r} ({rows:,} rows)" for label, rows in data.get("rest", {}).items()]:
        unlisted = len(problem.rest) - len(rest)
        more = f" and {unlisted:,} more" if unlisted else ""
        yield f"Counted as negative: {', '.join(rest)}{more}."
    for column in problem.schema.columns:
        if problem.roles.time and column.name == problem.roles.time.name:
            yield f"From {column.name!r}, the model uses the {' and '.join(column.date_parts)}."
    if ignored := [f"{name} ({reason})" for name, reason in data["ignored"].items()]:
        unlisted = len(ignored) - MAX_IGNORED_LISTED
        more = f"; and {unlisted} more" if unlisted > 0 else ""
        yield f"Left out: {'; '.join(ignored[:MAX_IGNORED_LISTED])}{more}."


def summary_lines(result: StudyResult) -> list[str]:
    """Returns the text that `tune` prints and the estimator keeps as `summary_`."""
    model, selection = model_context(result), result.selection
    best = f" (best single trial: {selection.best.name})" if selection.serves_blend else ""
    warnings = [f"Warning: {warning}" for warning in model.warnings]
    return [
        *data_lines(result),
        f"{findings.trials_sentence(result.trial_counts)} Chosen: {model.name}{best}.",
        *model.notes,
        "",
        *score_lines(model),
        *(["", *warnings] if warnings else []),
    ]


def study_warnings(result: StudyResult) -> list[str]:
    """Returns the warnings about the data, followed by those about the trials and the model."""
    found, final = list(result.problem.warnings), result.final
    if failed := [trial for trial in result.trials if trial.state == "failed"]:
        first = failed[0]
        found.append(f"{len(failed)} trials failed. The first, {first.name}: {first.reason}")
    if final.refit_error is not None:
        found.append(f"The model is served without a refit, which failed: {final.refit_error}")
    found += [*constraint_warnings(result), *weight_warnings(result), *entity_warnings(result)]
    savings = final.metrics.get(f"{final.prefix}/savings", 0.0)
    probability = final.test.prediction.probability if final.test else None
    return found + findings.result_warnings(savings, probability, final.metrics["chance_p_value"])


def constraint_warnings(result: StudyResult) -> Iterator[str]:
    """Warns of constraints that no threshold meets, or that the test set significantly misses."""
    guarantee, metrics = result.final.guarantee, result.final.metrics
    if guarantee is not None and not guarantee.met:
        yield guarantee.describe(result.problem.roles)
    elif guarantee is not None and result.final.test is not None:
        for constraint in result.problem.policy.constraints:
            if constraint.clearly_violated(metrics, "test/"):
                yield (
                    f"The test rows clearly miss the constraint {constraint}, with "
                    f"{with_interval(metrics, f'test/{constraint.metric}')}. Do not rely on it: "
                    "they may differ from the rows that set the threshold."
                )


def entity_warnings(result: StudyResult) -> Iterator[str]:
    """Warns if the model recognises entities, such as customers, that it was trained on."""
    score = result.final.new_entities
    if score is None or not score.depends_on_entities:
        return
    if score.metrics:
        finding = (
            f"These metrics depend on having seen a row's {score.column!r} in training. The best "
            f"trial's cross-validated average precision is {number(score.as_validated)}, but "
            f"{with_interval(score.metrics, NEW_ENTITY_METRIC)} on unseen values of that column, "
            f"against {number(score.chance)} for the baseline."
        )
    else:
        finding = (
            f"Rows with the same {score.column!r} tend to share their label, so these metrics "
            "may not hold for unseen values of that column."
        )
    yield f"{finding} If the model is to score new ones, pass --group {shlex.quote(score.column)}."


def weight_warnings(result: StudyResult) -> Iterator[str]:
    """Warns if the negatives are so few and so heavily weighted that they bias the metrics."""
    outcomes = result.final.headline.outcomes
    ratio = weight_ratio(outcomes, result.problem.policy)
    if ratio >= max(2, NOTABLE_WEIGHT_RATIO * outcomes.counts[1]):
        yield (
            f"Each negative row weighs as much as {ratio:,.0f} positives, so there are too few "
            "negatives to measure high precision, and average precision is optimistic. Rely on "
            "its interval, or add negative rows."
        )


def subgroup_breakdowns(result: StudyResult) -> list[Breakdown]:
    """Returns the results by subgroup on the test set, or on the validation rows without one."""
    problem, folds, scored = result.problem, result.problem.folds, result.final.headline
    part = problem.test or problem.train
    rows = part.rows if problem.test else part.rows[folds.validation_rows][folds.evaluated]
    values = {name: part.source.frame[name].iloc[rows] for name in problem.settings.subgroups}
    return break_down(values, scored.outcomes, scored.prediction, problem.policy)


def study_json(result: StudyResult) -> dict[str, Any]:
    """Returns what `tune --json` prints about the study."""
    guarantee, by_subgroup = result.final.guarantee, subgroup_metrics(subgroup_breakdowns(result))
    return {
        "chosen": result.final.name,
        "objective": result.problem.policy.objective.metric,
        "threshold": probability_threshold(result.final.predictor.rule),
        "trials": result.trial_counts,
        "best_trial": result.selection.best.config.flat(),
        "beats_chance": result.final.beats_chance,
        "limits": guarantee and guarantee.as_dict(result.problem.roles),
        "metrics": result.final.metrics | prefixed(result.final.prefix, by_subgroup),
        "data": result.problem.describe(),
        "warnings": study_warnings(result),
    }
