"""A finished study in a few lines of text."""

from collections.abc import Mapping

from mlflow_imbalance.model.rules import Cut
from mlflow_imbalance.search.result import StudyResult

TITLES = {
    "average_precision": "average precision",
    "roc_auc": "ROC AUC",
    "f1": "F1",
    "f_beta": "F-beta",
    "brier": "Brier score",
    "fpr": "false-positive rate",
    "cost": "cost per row",
    "savings": "savings per row",
    "precision_at_k": "precision at K",
    "custom": "your objective",
    "ranked_recall": "recall, ranking each period",
    "ranked_precision": "precision, ranking each period",
    "ranked_cost": "cost per row, ranking each period",
}
IGNORED_SHOWN = 8


def title(metric: str) -> str:
    return TITLES.get(metric, metric.replace("_", " "))


def number(value: float) -> str:
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.3f}" if abs(value) >= 0.01 or value == 0 else f"{value:.2g}"


def with_interval(metrics: Mapping[str, float], key: str) -> str:
    if f"{key}_low" not in metrics:
        return number(metrics[key])
    value, low, high = (number(metrics[key + end]) for end in ("", "_low", "_high"))
    return f"{value} ({low} to {high})"


def rule_line(result: StudyResult) -> str:
    rule, policy = result.verdict.predictor.rule, result.problem.policy
    if not isinstance(rule, Cut):
        return f"Picks the class that is best for {title(policy.aim)}."
    positive = result.problem.roles.labels[1]
    if rule.row_costs is not None:
        saving = (
            "anything" if abs(rule.threshold) < 1e-300 else f"at least {number(rule.threshold)}"
        )
        return (
            f"Flags a row as {positive!r} when that is expected to save {saving}, by its own costs."
        )
    purpose = title(policy.aim) + " within the limits" * bool(policy.limits or policy.capacity)
    return f"Flags {positive!r} from a probability of {rule.threshold:.3g}, chosen for {purpose}."


def score_lines(result: StudyResult) -> list[str]:
    metrics, policy = result.verdict.metrics, result.problem.policy
    objective, shown = policy.objective.metric, result.verdict.headline
    prefix = "test" if result.verdict.test else "cv"
    corrected = with_interval(metrics, f"cv/{objective}_corrected")
    if result.verdict.test:
        lines = [f"On {len(shown.outcomes):,} held-out rows, with 95% intervals:"]
    else:
        lines = [
            f"Nothing was held out. Expect {title(objective)} of {corrected}, after allowing for "
            "picking the best trial.",
            f"On {len(shown.outcomes):,} cross-validated rows, before that allowance:",
        ]
    names = [objective, "average_precision", "precision", "recall"]
    names += ["cost", "savings"] if policy.costs else ["f1"]
    names += [limit.metric for limit in policy.limits]
    names += ["ranked_precision", "ranked_recall"] * bool(policy.capacity)
    names = [name for name in dict.fromkeys(names) if f"{prefix}/{name}" in metrics]
    width = max(len(title(name)) for name in names)
    for name in names:
        line = f"  {title(name):<{width}}  {with_interval(metrics, f'{prefix}/{name}')}"
        if name in (
            "average_precision",
            "roc_auc",
            "cost",
            "log_loss",
            "brier",
            "balanced_accuracy",
        ):
            line += f", against {number(metrics[f'baseline/{name}'])} with no model"
        lines.append(line)
    if policy.capacity:
        lines.append(
            "Other figures assume the fixed threshold, which overflows the capacity in "
            f"{metrics[f'{prefix}/overflow_share']:.0%} of periods."
        )
    if result.verdict.test:
        lines.append(
            f"Cross-validated {title(objective)}: {number(metrics[f'cv/{objective}'])}, or "
            f"{number(metrics[f'cv/{objective}_corrected'])} after allowing for picking the best."
        )
    return lines


def data_lines(result: StudyResult) -> list[str]:
    data = result.problem.describe()
    share = data["positives"] / data["rows"]
    rarest = f", the rarest of {len(data['classes'])} classes" * (len(data["classes"]) > 2)
    features = len(data["features"]) or result.problem.schema.sparse_width
    lines = [
        f"Read {data['rows']:,} rows and {features:,} features; {data['positives']:,} rows "
        f"({100 * share:.3g}%) are {data['positive']!r}{rarest}."
    ]
    if ignored := [f"{name} ({reason})" for name, reason in data["ignored"].items()]:
        more = f"; and {len(ignored) - IGNORED_SHOWN} more" * (len(ignored) > IGNORED_SHOWN)
        lines.append(f"Left out: {'; '.join(ignored[:IGNORED_SHOWN])}{more}.")
    return lines


def summary_lines(result: StudyResult) -> list[str]:
    counts = ", ".join(f"{count} {state}" for state, count in result.trial_counts.items() if count)
    chosen, promise = result.verdict.name, result.verdict.promise
    if result.selection.serves_blend:
        chosen += f" (best alone: {result.selection.best.name})"
    return [
        *data_lines(result),
        f"Trials: {counts}. Chosen: {chosen}.",
        rule_line(result),
        *([promise.describe(result.problem.roles)] if promise and promise.met else []),
        "",
        *score_lines(result),
        *([""] if result.warnings else []),
        *(f"Warning: {warning}" for warning in result.warnings),
    ]
