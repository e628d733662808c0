"""A finished study in a few lines of text."""

from mlflow_imbalance.decision.metric_properties import METRICS
from mlflow_imbalance.model.rules import Cut
from mlflow_imbalance.report.headline import shown_metrics
from mlflow_imbalance.report.wording import number, title, with_interval
from mlflow_imbalance.search.result import StudyResult

IGNORED_SHOWN = 8


def rule_lines(result: StudyResult) -> list[str]:
    """A promise that is not met is among the warnings instead."""
    promise = result.verdict.promise
    kept = [promise.describe(result.problem.roles)] if promise and promise.met else []
    return [rule_line(result), *kept]


def rule_line(result: StudyResult) -> str:
    rule, policy = result.verdict.predictor.rule, result.problem.policy
    if not isinstance(rule, Cut):
        if policy.aim == "cost":
            return "Picks the class with the least expected cost."
        aim = policy.aim if policy.aim in ("balanced_accuracy", "f_beta") else "f1"
        return f"Picks the class that is best for {title(aim)}, averaged over the classes."
    flags = f"Flags {result.problem.roles.labels[1]!r}"
    if rule.row_costs is not None:
        return f"{flags} when, by the row's own costs, that is expected to {gain(rule.threshold)}."
    promise, purpose = result.verdict.promise, f"for {title(policy.aim)}"
    if promise is not None and not promise.met:
        purpose = "to come nearest to the limit, which is NOT met"
    elif policy.limits or policy.capacity:
        purpose += " within the limit" if policy.limits else " within the average capacity"
    return f"{flags} from a probability of {rule.threshold:.3g}, chosen {purpose}."


def gain(threshold: float) -> str:
    if abs(threshold) < 1e-300:
        return "save anything"
    if threshold < 0:
        return f"save anything or lose at most {number(-threshold)}"
    return f"save at least {number(threshold)}"


def metric_lines(result: StudyResult, prefix: str) -> list[str]:
    metrics, policy = result.verdict.metrics, result.problem.policy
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
        overflow = result.verdict.metrics[f"{prefix}/overflow_share"]
        lines.append(
            f"Ranking takes the top {policy.capacity.alerts:,} of each whole period, as predict "
            "--top does. Other figures assume the fixed threshold, which overflows that in "
            f"{overflow:.0%} of periods."
        )
    return lines


def score_lines(result: StudyResult) -> list[str]:
    metrics, objective = result.verdict.metrics, result.problem.policy.objective.metric
    rows, corrected = len(result.verdict.headline.outcomes), f"cv/{objective}_corrected"
    if result.verdict.test is None:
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
    chosen = result.verdict.name
    if result.selection.serves_blend:
        chosen += f" (best alone: {result.selection.best.name})"
    return [
        *data_lines(result),
        f"Trials: {counts}. Chosen: {chosen}.",
        *rule_lines(result),
        "",
        *score_lines(result),
        *([""] if result.warnings else []),
        *(f"Warning: {warning}" for warning in result.warnings),
    ]
