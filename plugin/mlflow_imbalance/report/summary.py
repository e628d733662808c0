"""A finished study in a few lines of text."""

import shlex
from typing import Any

from mlflow_imbalance.decision.metric_properties import METRICS
from mlflow_imbalance.evaluation.calibration import is_constant
from mlflow_imbalance.evaluation.pseudo_counts import weight_ratio
from mlflow_imbalance.model.rules import ThresholdRule, probability_threshold
from mlflow_imbalance.report.text import (
    ONE_PROBABILITY,
    dearer_than_no_model,
    no_better_than_chance,
    number,
    shown_metrics,
    title,
    with_interval,
)
from mlflow_imbalance.search.final_model import StudyResult
from mlflow_imbalance.search.unseen_entities import METRIC

IGNORED_SHOWN = 8
# When one negative weighs this share of all the positives, AP is about a tenth too high.
NOTABLE_WEIGHT_RATIO = 0.1


def rule_lines(result: StudyResult) -> list[str]:
    """A promise that is not met is among the warnings instead."""
    guarantee = result.final.guarantee
    kept = [guarantee.describe(result.problem.roles)] if guarantee and guarantee.met else []
    return [rule_line(result), *kept]


def rule_line(result: StudyResult) -> str:
    rule, policy = result.final.predictor.rule, result.problem.policy
    if not isinstance(rule, ThresholdRule):
        if policy.threshold_metric == "cost":
            return "Picks the class with the least expected cost."
        metric = (
            policy.threshold_metric
            if policy.threshold_metric in ("balanced_accuracy", "f_beta")
            else "f1"
        )
        return f"Picks the class that is best for {title(metric)}, averaged over the classes."
    flags = f"Flags {result.problem.roles.labels[1]!r}"
    if rule.row_costs is not None:
        return f"{flags} when, by the row's own costs, that is expected to {gain(rule.threshold)}."
    guarantee, purpose = result.final.guarantee, f"for {title(policy.threshold_metric)}"
    if guarantee is not None and not guarantee.met:
        purpose = "to come nearest to the limit, which is NOT met"
    elif policy.constraints or policy.capacity:
        purpose += " within the limit" if policy.constraints else " within the average capacity"
    return f"{flags} from a probability of {rule.threshold:.3g}, chosen {purpose}."


def gain(threshold: float) -> str:
    if abs(threshold) < 1e-300:
        return "save anything"
    if threshold < 0:
        return f"save anything or lose at most {number(-threshold)}"
    return f"save at least {number(threshold)}"


def metric_lines(result: StudyResult, prefix: str) -> list[str]:
    metrics, policy = result.final.metrics, result.problem.policy
    names = [name for name in shown_metrics(policy) if f"{prefix}/{name}" in metrics]
    width, lines = max(len(title(name)) for name in names), []
    for name in names:
        line = f"  {title(name):<{width}}  {with_interval(metrics, f'{prefix}/{name}')}"
        telling = METRICS[name].baseline or name == policy.objective.metric
        if telling and f"baseline/{name}" in metrics:
            line += f", against {number(metrics[f'baseline/{name}'])} with no model"
        lines.append(line)
    return lines


def assumption_lines(result: StudyResult, prefix: str) -> list[str]:
    policy, lines = result.problem.policy, []
    if len(result.problem.roles.labels) > 2:
        lines.append("Average precision, precision, recall and F1 are means over the classes.")
    if policy.prevalence is not None:
        lines.append(
            "Probabilities, decisions and figures are all moved to a prevalence of "
            f"{100 * policy.prevalence:g}%."
        )
    if policy.capacity is not None:
        overflow = result.final.metrics[f"{prefix}/overflow_share"]
        lines.append(
            f"Ranking takes the top {policy.capacity.alerts:,} of each whole period, as predict "
            "--top does. Other figures assume the fixed threshold, which overflows that in "
            f"{overflow:.0%} of periods."
        )
    return lines


def score_lines(result: StudyResult) -> list[str]:
    metrics, objective = result.final.metrics, result.problem.policy.objective.metric
    rows, corrected = len(result.final.headline.outcomes), f"cv/{objective}_corrected"
    if result.final.test is None:
        return [
            f"With no test rows, the estimate for {title(objective)} is "
            f"{with_interval(metrics, corrected)}, after allowing for picking the best trial.",
            f"On {rows:,} cross-validated rows, with 95% intervals, before that allowance:",
            *metric_lines(result, "cv"),
            *assumption_lines(result, "cv"),
        ]
    return [
        f"On {rows:,} held-out rows, with 95% intervals:",
        *metric_lines(result, "test"),
        *assumption_lines(result, "test"),
        f"Cross-validated {title(objective)}: {number(metrics[f'cv/{objective}'])}, or "
        f"{number(metrics[corrected])} after allowing for picking the best.",
    ]


def data_lines(result: StudyResult) -> list[str]:
    data = result.problem.describe()
    share = data["positives"] / data["rows"]
    rarest = f", the rarest of {len(data['classes'])} classes" * (len(data["classes"]) > 2)
    features = len(data["features"]) or result.problem.schema.sparse_width
    lines = [
        f"Read {data['rows']:,} rows and {features:,} features; {data['positives']:,} rows "
        f"({100 * share:.3g}%) are {data['positive']!r}{rarest}."
    ]
    if rest := [f"{label!r} ({rows:,} rows)" for label, rows in data.get("rest", {}).items()]:
        unlisted = len(result.problem.rest) - len(rest)
        more = f" and {unlisted:,} more" if unlisted else ""
        lines.append(f"Counted as negative: {', '.join(rest)}{more}.")
    time = result.problem.roles.time
    for column in result.problem.schema.columns:
        if time is not None and column.name == time.name:
            lines.append(
                f"From {time.name!r}, the model takes the {' and '.join(column.date_parts)}."
            )
    if ignored := [f"{name} ({reason})" for name, reason in data["ignored"].items()]:
        more = f"; and {len(ignored) - IGNORED_SHOWN} more" * (len(ignored) > IGNORED_SHOWN)
        lines.append(f"Left out: {'; '.join(ignored[:IGNORED_SHOWN])}{more}.")
    return lines


def summary_lines(result: StudyResult) -> list[str]:
    counts = ", ".join(f"{count} {state}" for state, count in result.trial_counts.items() if count)
    chosen = result.final.name
    if result.selection.serves_blend:
        chosen += f" (best alone: {result.selection.best.name})"
    warnings = study_warnings(result)
    return [
        *data_lines(result),
        f"Trials: {counts}. Chosen: {chosen}.",
        *rule_lines(result),
        "",
        *score_lines(result),
        *([""] if warnings else []),
        *(f"Warning: {warning}" for warning in warnings),
    ]


def study_warnings(result: StudyResult) -> list[str]:
    found, final = list(result.problem.warnings), result.final
    failed = [trial for trial in result.trials if trial.state == "failed"]
    if failed:
        first = failed[0]
        found.append(f"{len(failed)} trials failed. The first, {first.name}: {first.reason}")
    if final.guarantee is not None and not final.guarantee.met:
        found.append(final.guarantee.describe(result.problem.roles))
    found += contradictions(result) + thin_negatives(result) + recalled_entities(result)
    if (savings := final.metrics.get(f"{final.prefix}/savings", 0.0)) < 0:
        found.append(dearer_than_no_model(savings))
    if final.test is not None and is_constant(final.test.prediction.probability):
        found.append(ONE_PROBABILITY)
    if not final.beats_chance:
        found.append(no_better_than_chance(final.metrics["chance_p_value"]))
    return found


def contradictions(result: StudyResult) -> list[str]:
    """Limits that the held-out rows miss by more than their own uncertainty."""
    guarantee, metrics = result.final.guarantee, result.final.metrics
    if guarantee is None or not guarantee.met or result.final.test is None:
        return []
    found = []
    for constraint in result.problem.policy.constraints:
        key = f"test/{constraint.metric}"
        if constraint.clearly_missed(metrics, "test/"):
            found.append(
                f"The held-out rows clearly miss the limit {constraint}, with "
                f"{with_interval(metrics, key)}. Do not rely on it: they may differ from the "
                "rows that set the threshold."
            )
    return found


def recalled_entities(result: StudyResult) -> list[str]:
    score = result.final.new_entities
    if score is None or not score.rests_on_entities:
        return []
    if score.metrics:
        finding = (
            f"These figures rest on knowing the {score.column!r} of a row from training. The "
            f"best trial's cross-validated average precision is {number(score.as_validated)}, "
            f"but {with_interval(score.metrics, METRIC)} on unseen ones, against "
            f"{number(score.chance)} with no model."
        )
    else:
        finding = (
            f"Rows with the same {score.column!r} tend to share their label, so these figures "
            "may not hold for unseen ones."
        )
    return [f"{finding} If it is to score new ones, pass --group {shlex.quote(score.column)}."]


def thin_negatives(result: StudyResult) -> list[str]:
    outcomes = result.final.headline.outcomes
    ratio = weight_ratio(outcomes, result.problem.policy)
    if ratio < max(2, NOTABLE_WEIGHT_RATIO * outcomes.counts[1]):
        return []
    return [
        f"Each negative row weighs as much as {ratio:,.0f} positives, so there are too few to "
        "measure high precision, and average precision comes out too high. Go by its "
        "interval, or add negatives."
    ]


def study_json(result: StudyResult) -> dict[str, Any]:
    guarantee = result.final.guarantee
    return {
        "chosen": result.final.name,
        "objective": result.problem.policy.objective.metric,
        "threshold": probability_threshold(result.final.predictor.rule),
        "trials": result.trial_counts,
        "best_trial": result.selection.best.config.flat(),
        "beats_chance": result.final.beats_chance,
        "limits": guarantee and guarantee.as_dict(result.problem.roles),
        "metrics": result.final.metrics,
        "data": result.problem.describe(),
        "warnings": study_warnings(result),
    }
