"""Makes sense of what another tool's classifier returns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit, softmax

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.roles import Roles
from mlflow_imbalance.data.target import encode_labels, listed_labels
from mlflow_imbalance.decision.costs import bayes_threshold
from mlflow_imbalance.decision.metric_properties import Output
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.calibration import shift_prior
from mlflow_imbalance.model.rules import CostMatrix, MinimumCostRule, Rule, ThresholdRule
from mlflow_imbalance.production.classifiers import ModelOutput, class_codes, in_classes

LABEL_COLUMNS = ("prediction", "predictions", "label", "class")
SCORE_COLUMNS = ("probability", "proba", "score")
NOTES: dict[Output, list[str]] = {
    "probabilities": [],
    "scores": ["It gives scores but no probabilities, so its calibration is not judged."],
    "labels": ["It gives labels but no scores, so only its decisions are judged."],
}

# Probabilities whose mean is this many times the share of positives come from rebalanced training.
REBALANCED = 2.0
SERVED_OTHERWISE = "MLflow serves it without that rule, so apply it to its probabilities yourself."
AT_ONE_HALF = (
    "It gives each row its likeliest class, a cut of 0.5 that was not chosen for rare positives. "
    "Its decisions are measured at that cut; name another with --threshold, or give costs."
)


@dataclass(frozen=True)
class RawOutput:
    """`scores` has one column, or one for each of `classes` where the model names them."""

    labels: Any = None
    scores: Floats | None = None
    classes: Sequence[Any] | None = None
    are_margins: bool = False


def parse_outputs(served: Any, roles: Roles) -> RawOutput:
    if isinstance(served, dict):
        served = pd.DataFrame(served)
    if isinstance(served, pd.DataFrame) and served.shape[1] > 1:
        return named_outputs(served)
    values = np.asarray(served)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim == 1 and (values.dtype.kind != "f" or are_labels(values, roles)):
        return RawOutput(labels=values)
    if values.ndim not in (1, 2) or values.dtype.kind != "f":
        raise InputError("The model returns neither labels nor scores, so it is no classifier.")
    return RawOutput(scores=values)


def are_labels(values: Floats, roles: Roles) -> bool:
    return bool((values == np.round(values)).all()) and (
        roles.one_against_rest or len(np.unique(values)) <= len(roles.labels)
    )


def named_outputs(served: pd.DataFrame) -> RawOutput:
    label = next((name for name in LABEL_COLUMNS if name in served), None)
    labels = None if label is None else served[label].to_numpy()
    for name in SCORE_COLUMNS:
        if name in served:
            return RawOutput(labels, served[name].to_numpy(np.float64))
    scores = served.drop(columns=label or []).select_dtypes("floating")
    if scores.shape[1] > 1:
        classes = [str(name).removeprefix("probability_") for name in scores.columns]
        return RawOutput(labels, scores.to_numpy(np.float64), classes)
    if labels is None:
        raise InputError(
            f"The model returns the columns {listed_labels(list(served.columns))}. Name its labels "
            "'prediction', and its scores 'probability'."
        )
    return RawOutput(labels)


def as_model_output(raw: RawOutput, roles: Roles, y: Ints) -> ModelOutput:
    classes, guessed = len(roles.labels), is_numbered(raw, roles)
    if guessed:
        # Whoever numbers two classes makes the one to find 1; several are numbered in order.
        roles = replace(roles, labels=tuple(range(classes)), one_against_rest=False)
    decision = None if raw.labels is None else decided(raw.labels, roles)
    gives: Output = "labels"
    if raw.scores is not None:
        prediction, gives = from_scores(raw, roles)
        guessed |= raw.classes is None and isinstance(roles.labels[0], str)
    else:
        assert decision is not None
        certain = np.eye(classes)[decision]
        prediction = Prediction(certain[:, 1] if classes == 2 else certain, decision)
    if len(prediction.decision) != len(y):
        raise InputError(f"The model gave {len(prediction.decision):,} answers to {len(y):,} rows.")
    notes = list(NOTES[gives])
    if decision is not None:
        prediction = replace(prediction, decision=decision)
    elif gives == "scores":
        notes.append("It gives no decisions, so each row gets the class that it scores highest.")
    if guessed and classes == 2:
        refuse_reversed(prediction.scores, y)
        notes.append("It does not name its classes; a high output is taken for the positive one.")
    return ModelOutput(prediction, gives, notes=notes)


def is_numbered(raw: RawOutput, roles: Roles) -> bool:
    """Whether the model was fitted on 0, 1, ... in place of the table's own labels."""
    given = raw.classes if raw.classes is not None else raw.labels
    if given is None:
        return False
    spelt = {str(label).removesuffix(".0").lower() for label in pd.unique(np.asarray(given))}
    numbers = {*map(str, range(len(roles.labels))), "true", "false"}
    own = {str(label).lower() for label in roles.labels}
    if spelt <= own or own <= numbers or (roles.one_against_rest and own & numbers):
        return False
    return spelt <= numbers


def decided(labels: Any, roles: Roles) -> Ints:
    try:
        codes = encode_labels(roles.target, pd.Series(labels), roles.labels, roles.one_against_rest)
    except InputError:
        codes = np.array([-1])
    if (codes < 0).any():
        raise InputError(
            f"The model answers {listed_labels(list(pd.unique(labels)))}, but the labels are "
            f"{listed_labels(roles.labels)}. Check that it is a classifier of {roles.target!r}."
        )
    return codes


def from_scores(raw: RawOutput, roles: Roles) -> tuple[Prediction, Output]:
    scores = np.asarray(raw.scores, dtype=np.float64)
    if not np.isfinite(scores).all():
        raise InputError("The model returns NaN or an infinity for some rows, so it cannot rank.")
    names = raw.classes
    if names is None:
        positive_last = isinstance(roles.labels[0], str) and len(roles.labels) == 2
        names = roles.labels if positive_last else sorted(roles.labels)
    if scores.ndim == 2 and scores.shape[1] == 2:
        scores = scores[:, 1]
    if (2 if scores.ndim == 1 else scores.shape[1]) != len(names):
        raise InputError(
            f"The model's scores do not fit the {len(names)} classes {listed_labels(names)}."
        )
    calibrated = not raw.are_margins and bool(((scores >= 0) & (scores <= 1)).all())
    if scores.ndim == 1:
        probability = scores if calibrated else expit(scores)
        own = Prediction(probability, (probability >= 0.5).astype(np.int64), scores)
    else:
        own = Prediction(scores if calibrated else softmax(scores, axis=1), scores.argmax(axis=1))
    prediction = in_classes(own, class_codes(names, roles), len(roles.labels))
    return prediction, "probabilities" if calibrated else "scores"


def refuse_reversed(scores: Floats, y: Ints) -> None:
    """Read the wrong way round, a good champion would lose to anything."""
    ranks = pd.Series(scores).rank().to_numpy()
    positives, negatives = int(y.sum()), int((1 - y).sum())
    if min(positives, negatives) == 0:
        return
    auc = (ranks[y == 1].mean() - (positives + 1) / 2) / negatives
    if 0.5 - auc > 2 * np.sqrt((len(y) + 1) / (12 * positives * negatives)):
        raise InputError(
            "The model does not name its classes, and its output is high for the negative one. "
            "Log it so that it returns the table's own labels, or name that class with --positive."
        )


def with_fair_threshold(
    output: ModelOutput, outcomes: Outcomes, policy: Policy, threshold: float | None
) -> ModelOutput:
    """By `threshold`, else by a cut that the model's maker chose, else by the costs."""
    if output.gives != "probabilities":
        return output
    probability = output.prediction.probability
    if threshold is not None:
        note = f"It is cut at --threshold {threshold:g}. {SERVED_OTHERWISE}"
        return noted(with_threshold(output, threshold), note)
    likeliest = probability.argmax(axis=1) if probability.ndim > 1 else probability > 0.5
    tied = probability == 0.5 if probability.ndim == 1 else False
    if not ((output.prediction.decision == likeliest) | tied).all():
        return noted(output, "It is judged by its own decisions.")
    if policy.costs is None:
        by_default = replace(output, cut="unchosen")
        return output if probability.ndim > 1 else noted(by_default, AT_ONE_HALF)
    rule: Rule
    output = replace(output, cut="costs")
    if isinstance(policy.costs, CostMatrix):
        rule, how = (
            MinimumCostRule(policy.costs),
            "Each row gets the class with the least expected cost",
        )
    else:
        shift = shift_to_prevalence(probability, outcomes, policy)
        cut = bayes_threshold(policy.costs)
        if policy.costs.columns:
            rule, how = ThresholdRule(cut, policy.costs), "Rows are flagged by their own costs"
            probability = shift_prior(probability, shift)
        else:
            rule = ThresholdRule(float(shift_prior(np.array(cut), -shift)))
            how = f"It is cut at {rule.threshold:.3g}, which follows from the costs"
        if shift:
            # The shift is taken from these rows' labels, which its rival does not get to see.
            output = replace(output, cut="unchosen")
            how += ", once its probabilities are moved to these rows' share of positives"
    decided = replace(output.prediction, decision=rule.decide(probability, outcomes.amounts))
    return noted(replace(output, prediction=decided, rule=rule), f"{how}. {SERVED_OTHERWISE}")


def shift_to_prevalence(probability: Floats, outcomes: Outcomes, policy: Policy) -> float:
    """Undoes class weights or resampling, under which the costs' cut would flag every row."""
    weight, share = policy.weights(outcomes), policy.shares(outcomes)[1]
    probability = np.clip(probability, 1e-12, 1 - 1e-12)

    def excess(shift: float) -> float:
        return float(np.average(shift_prior(probability, shift), weights=weight) - share)

    margin = 3 / np.sqrt(max(outcomes.counts[1], 1))
    if share == 0 or excess(0.0) < share * max(REBALANCED - 1, margin):
        return 0.0
    return float(brentq(excess, -60, 0))


def with_threshold(output: ModelOutput, threshold: float) -> ModelOutput:
    prediction = output.prediction
    if output.gives != "probabilities" or prediction.probability.ndim > 1:
        raise InputError("A threshold needs a model that gives probabilities for two classes.")
    rule = ThresholdRule.given(threshold)
    decided = replace(prediction, decision=rule.decide(prediction.probability, {}))
    return replace(output, prediction=decided, rule=rule)


def noted(output: ModelOutput, note: str) -> ModelOutput:
    return replace(output, notes=[*output.notes, note])
