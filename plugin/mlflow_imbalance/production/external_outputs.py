"""Interprets the output of an external model, one that mlflow-imbalance did not train."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit, softmax

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.roles import Roles
from mlflow_imbalance.data.target import encode_labels, format_labels
from mlflow_imbalance.decision.costs import bayes_threshold
from mlflow_imbalance.decision.metric_properties import Output
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.calibration import shift_prior
from mlflow_imbalance.model.rules import CostMatrix, MinimumCostRule, Rule, ThresholdRule
from mlflow_imbalance.production.classifiers import ModelOutput, class_codes, map_classes

LABEL_COLUMNS = ("prediction", "predictions", "label", "class")
SCORE_COLUMNS = ("probability", "proba", "score")
NOTES: dict[Output, list[str]] = {
    "probabilities": [],
    "scores": ["It gives scores but no probabilities, so its calibration is not evaluated."],
    "labels": ["It gives labels but no scores, so only its decisions are evaluated."],
}

# Probabilities whose mean is this many times the share of positives come from rebalanced training.
REBALANCED_RATIO = 2.0
NOT_SERVED_NOTE = "MLflow serves the model without this rule, so apply the rule yourself."
DEFAULT_THRESHOLD_NOTE = (
    "It predicts the most probable class. That is a threshold of 0.5, which was not chosen for "
    "rare positives. To evaluate its decisions at another, pass --threshold or give costs."
)


@dataclass(frozen=True)
class RawOutput:
    """Holds the labels and scores found in a model's output, either of which may be missing.

    `scores` has one column, or one for each of `classes` where the model names them. `are_margins`
    says that they are not probabilities, even if they lie between 0 and 1.
    """

    labels: Any = None
    scores: Floats | None = None
    classes: Sequence[Any] | None = None
    are_margins: bool = False


def parse_outputs(served: Any, roles: Roles) -> RawOutput:
    """Finds the labels and scores in what a served model returns."""
    if isinstance(served, dict):
        served = pd.DataFrame(served)
    if isinstance(served, pd.DataFrame) and served.shape[1] > 1:
        return parse_named_outputs(served)
    values = np.asarray(served)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim == 1 and (values.dtype.kind != "f" or are_labels(values, roles)):
        return RawOutput(labels=values)
    if values.ndim not in (1, 2) or values.dtype.kind != "f":
        raise InputError("The model returns neither labels nor scores, so it is not a classifier.")
    return RawOutput(scores=values)


def are_labels(values: Floats, roles: Roles) -> bool:
    """Returns whether a column of floats holds class labels rather than scores."""
    return bool((values == np.round(values)).all()) and (
        roles.one_against_rest or len(np.unique(values)) <= len(roles.labels)
    )


def parse_named_outputs(served: pd.DataFrame) -> RawOutput:
    """Finds the labels and scores in a data frame by the names of its columns."""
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
            f"The model returns the columns {format_labels(list(served.columns))}. Name its column "
            "of labels 'prediction', and its column of scores 'probability'."
        )
    return RawOutput(labels)


def as_model_output(raw: RawOutput, roles: Roles, y: Ints) -> ModelOutput:
    """Converts a raw output to predictions of `roles.labels`, and notes what was assumed."""
    classes, guessed = len(roles.labels), has_numbered_classes(raw, roles)
    if guessed:
        # By convention 1 is the positive one of two classes, and more are numbered in order.
        roles = replace(roles, labels=tuple(range(classes)), one_against_rest=False)
    decision = None if raw.labels is None else encode_decisions(raw.labels, roles)
    kind: Output = "labels"
    if raw.scores is not None:
        prediction, kind = from_scores(raw, roles)
        guessed |= raw.classes is None and isinstance(roles.labels[0], str)
    else:
        assert decision is not None
        one_hot = np.eye(classes)[decision]
        prediction = Prediction(one_hot[:, 1] if classes == 2 else one_hot, decision)
    if len(prediction.decision) != len(y):
        raise InputError(f"The model predicted {len(prediction.decision):,} rows, not {len(y):,}.")
    notes = list(NOTES[kind])
    if decision is not None:
        prediction = replace(prediction, decision=decision)
    elif kind == "scores":
        notes.append("It gives no decisions, so each row gets the class that it scores highest.")
    if guessed and classes == 2:
        require_not_reversed(prediction.scores, y)
        notes.append("It does not name its classes, so a high output is assumed to mean positive.")
    return ModelOutput(prediction, kind, notes=notes)


def has_numbered_classes(raw: RawOutput, roles: Roles) -> bool:
    """Returns whether the model was fitted on 0, 1, ... in place of the table's own labels."""
    given = raw.classes if raw.classes is not None else raw.labels
    if given is None:
        return False
    written = {str(label).removesuffix(".0").lower() for label in pd.unique(np.asarray(given))}
    numbers = {*map(str, range(len(roles.labels))), "true", "false"}
    own = {str(label).lower() for label in roles.labels}
    if written <= own or own <= numbers or (roles.one_against_rest and own & numbers):
        return False
    return written <= numbers


def encode_decisions(labels: Any, roles: Roles) -> Ints:
    """Returns the index of each predicted label among `roles.labels`."""
    try:
        codes = encode_labels(roles.target, pd.Series(labels), roles.labels, roles.one_against_rest)
    except InputError:
        codes = np.array([-1])
    if (codes < 0).any():
        raise InputError(
            f"The model predicts {format_labels(list(pd.unique(labels)))}, but the labels are "
            f"{format_labels(roles.labels)}. Check that it is a classifier of {roles.target!r}."
        )
    return codes


def from_scores(raw: RawOutput, roles: Roles) -> tuple[Prediction, Output]:
    """Returns the prediction that the scores imply, and whether they are probabilities."""
    scores = np.asarray(raw.scores, dtype=np.float64)
    if not np.isfinite(scores).all():
        raise InputError("The model returns NaN or infinity for some rows, which cannot be ranked.")
    names = raw.classes
    if names is None:
        positive_last = isinstance(roles.labels[0], str) and len(roles.labels) == 2
        names = roles.labels if positive_last else sorted(roles.labels)
    if scores.ndim == 2 and scores.shape[1] == 2:
        scores = scores[:, 1]
    if (2 if scores.ndim == 1 else scores.shape[1]) != len(names):
        raise InputError(
            f"The model's scores do not match the {len(names)} classes {format_labels(names)}."
        )
    are_probabilities = not raw.are_margins and bool(((scores >= 0) & (scores <= 1)).all())
    if scores.ndim == 1:
        probability = scores if are_probabilities else expit(scores)
        own = Prediction(probability, (probability >= 0.5).astype(np.int64), scores)
    else:
        probability = scores if are_probabilities else softmax(scores, axis=1)
        own = Prediction(probability, scores.argmax(axis=1))
    prediction = map_classes(own, class_codes(names, roles), len(roles.labels))
    return prediction, "probabilities" if are_probabilities else "scores"


def require_not_reversed(scores: Floats, y: Ints) -> None:
    """Raises an InputError if the ROC AUC is significantly below 0.5.

    Read the wrong way round, a good champion would lose to any challenger.
    """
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
    """Gives an external model the decision rule to evaluate it by, and notes which that is.

    It is `threshold`, else a threshold that the model's author chose, else the costs' own.
    """
    if output.kind != "probabilities":
        return output
    probability = output.prediction.probability
    if threshold is not None:
        note = f"It is evaluated at --threshold {threshold:g}. {NOT_SERVED_NOTE}"
        return with_threshold(output, threshold).with_note(note)
    likeliest = probability.argmax(axis=1) if probability.ndim > 1 else probability > 0.5
    tied = probability == 0.5 if probability.ndim == 1 else False
    if not ((output.prediction.decision == likeliest) | tied).all():
        return output.with_note("It is evaluated on its own decisions.")
    if policy.costs is None:
        at_default = replace(output, threshold_source="unfair")
        return output if probability.ndim > 1 else at_default.with_note(DEFAULT_THRESHOLD_NOTE)
    rule: Rule
    output = replace(output, threshold_source="costs")
    if isinstance(policy.costs, CostMatrix):
        rule, how = MinimumCostRule(policy.costs), "on the class with the least expected cost"
    else:
        shift = shift_to_prevalence(probability, outcomes, policy)
        bayes = bayes_threshold(policy.costs)
        if policy.costs.columns:
            rule, how = ThresholdRule(bayes, policy.costs), "at a threshold from each row's costs"
            probability = shift_prior(probability, shift)
        else:
            rule = ThresholdRule(float(shift_prior(np.array(bayes), -shift)))
            how = f"at a threshold of {rule.threshold:.3g}, which follows from the costs"
        if shift:
            # The shift is estimated from these rows' labels, which the other model does not see.
            output = replace(output, threshold_source="unfair")
            how += ", after its probabilities are adjusted to these rows' share of positives"
    prediction = replace(output.prediction, decision=rule.decide(probability, outcomes.amounts))
    output = replace(output, prediction=prediction, rule=rule)
    return output.with_note(f"It is evaluated {how}. {NOT_SERVED_NOTE}")


def shift_to_prevalence(probability: Floats, outcomes: Outcomes, policy: Policy) -> float:
    """Returns the log-odds shift that undoes class weights or resampling; 0 if none is evident.

    Without it, the threshold that follows from the costs would predict every row positive.
    """
    weight, share = policy.weights(outcomes), policy.shares(outcomes)[1]
    probability = np.clip(probability, 1e-12, 1 - 1e-12)

    def excess(shift: float) -> float:
        return float(np.average(shift_prior(probability, shift), weights=weight) - share)

    margin = 3 / np.sqrt(max(outcomes.counts[1], 1))
    if share == 0 or excess(0.0) < share * max(REBALANCED_RATIO - 1, margin):
        return 0.0
    return float(brentq(excess, -60, 0))


def with_threshold(output: ModelOutput, threshold: float) -> ModelOutput:
    """Replaces the output's decisions with those at `threshold`."""
    prediction = output.prediction
    if output.kind != "probabilities" or prediction.probability.ndim > 1:
        raise InputError("A threshold needs a model that gives probabilities for two classes.")
    rule = ThresholdRule.given(threshold)
    prediction = replace(prediction, decision=rule.decide(prediction.probability, {}))
    return replace(output, prediction=prediction, rule=rule)
