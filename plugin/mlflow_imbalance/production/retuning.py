"""A new decision rule, and perhaps a new calibration, for learners that stay as they are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mlflow_imbalance import __version__
from mlflow_imbalance.components.calibrators import CALIBRATORS, calibrate
from mlflow_imbalance.data.features import Source
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.roles import Roles
from mlflow_imbalance.data.splits import Splitter
from mlflow_imbalance.decision.costs import cost_names, require_usable_amounts
from mlflow_imbalance.decision.guarantees import (
    Guarantee,
    empirical_threshold,
    guaranteed_threshold,
)
from mlflow_imbalance.decision.policy import Policy, make_policy
from mlflow_imbalance.decision.threshold_set import require_enough
from mlflow_imbalance.decision.thresholds import bayes_rule, choose_rule
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.evaluation.scoring import compute_metrics
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.predictor import Predictor
from mlflow_imbalance.model.rules import CostMatrix, MinimumCostRule, Rule
from mlflow_imbalance.model.schema import Inputs
from mlflow_imbalance.model.storage import EXAMPLES_FILE, read_examples
from mlflow_imbalance.production.classifiers import NativeModel
from mlflow_imbalance.production.eval_set import (
    EvalSet,
    Evaluation,
    checked,
    eval_roles,
    exclude_training_rows,
    with_model_names,
)
from mlflow_imbalance.production.example_predictions import record_predictions
from mlflow_imbalance.production.metadata import (
    ROW_INDEX_FILE,
    THRESHOLD_SCORES_FILE,
    TUNING_SCORES_FILE,
    ModelMetadata,
    Scores,
    decision_settings,
)
from mlflow_imbalance.production.options import EvalOptions, decision_options
from mlflow_imbalance.settings import DecisionOptions

FEWEST_TO_RETUNE = 10
SUPPLY_DATA = "Supply --data with labelled rows that the model was not trained on"


@dataclass(frozen=True)
class TuningData:
    """What a rule is chosen from, with probabilities on the scale of `model`.

    Attributes
    ----------
    tuning : Says which cut is wanted. None for a trial's model, which keeps no scores.
    proof : Of rows that neither fitted nor chose the model, to prove limits on.
    """

    model: NativeModel
    roles: Roles
    policy: Policy
    tuning: Scores | None
    proof: Scores | None
    evaluation: Evaluation | None = None


@dataclass(frozen=True)
class Retuned:
    """`metrics` are of the rows that chose the rule, so they are no test of it."""

    model: NativeModel
    policy: Policy
    guarantee: Guarantee | None
    metrics: dict[str, float]
    evaluation: Evaluation | None


def retune(
    model: NativeModel,
    options: EvalOptions,
    source: Source | None,
    recalibrate: bool = True,
    unset: Sequence[str] = (),
) -> Retuned:
    decision = decision_options(model.metadata, options, unset)
    if source is None:
        tuning_data = stored_tuning_data(model, decision)
    else:
        tuning_data = new_tuning_data(model, decision, options, source, recalibrate)
    tuning_data = at_prevalence(tuning_data)
    rule, guarantee = new_rule(tuning_data)
    policy, tuning = tuning_data.policy, tuning_data.tuning
    cost_columns = tuning_data.roles.costs if policy.row_costs else ()
    predictor = replace(tuning_data.model.predictor, rule=rule, cost_columns=cost_columns)
    metrics = {}
    if tuning is not None and knows_costs(policy, tuning):
        decided = rule.decide(tuning.probability, tuning.outcomes.amounts)
        metrics = compute_metrics(tuning.outcomes, Prediction(tuning.probability, decided), policy)
    metadata = new_metadata(tuning_data, predictor, decision, guarantee)
    return Retuned(
        NativeModel(predictor, metadata), policy, guarantee, metrics, tuning_data.evaluation
    )


def stored_tuning_data(model: NativeModel, decision: DecisionOptions) -> TuningData:
    metadata, names = model.metadata, cost_names(decision)
    numbers = [column for column in model.predictor.schema.columns if column.kind == "number"]
    known = {column.name: column for column in (*numbers, *metadata.roles.costs)}
    if unknown := [name for name in names if name not in known]:
        raise InputError(
            f"A cost names {unknown[0]!r}, which is not among the model's columns of numbers. "
            "Check the spelling, or supply --data with that column."
        )
    roles = replace(metadata.roles, costs=tuple(known[name] for name in names))
    policy = make_policy(decision, roles, metadata.rows_for_k)
    tuning, proof = metadata.scores(TUNING_SCORES_FILE), metadata.scores(THRESHOLD_SCORES_FILE)
    if tuning is not None and knows_costs(policy, tuning):
        require_usable_amounts(policy.costs, tuning.outcomes)
    if proof is None and metadata.tuning_rows_were_new and not needs_own_rows(policy):
        proof = tuning
    return TuningData(model, roles, policy, tuning, proof)


def needs_own_rows(policy: Policy) -> bool:
    """Whether limits cannot be proved on the rows that calibrate and say which cut is wanted.

    An order statistic holds whatever is wanted, so long as the rows' order is fixed. Precision
    is tested in a planned sequence, and per-row costs order the rows by their calibration.
    """
    by_sequence = any(constraint.metric == "precision" for constraint in policy.constraints)
    return policy.has_guarantee and (by_sequence or policy.row_costs is not None)


def new_tuning_data(
    model: NativeModel,
    decision: DecisionOptions,
    options: EvalOptions,
    source: Source,
    recalibrate: bool,
) -> TuningData:
    source = with_model_names(source, model, options)
    roles = eval_roles(source, model.metadata, options, decision)
    policy = make_policy(decision, roles, model.metadata.rows_for_k)
    eval_set = checked(EvalSet.of(source, roles, policy, model.columns), model, options)
    evaluation, inputs = unseen_rows(model, eval_set)
    eval_set, predictor = evaluation.eval_set, model.predictor
    tuning = proof = np.arange(len(inputs))
    if needs_own_rows(eval_set.policy):
        tuning, proof = Splitter(seed=0).hold_out(eval_set.outcomes, 0.5)
        if eval_set.take(tuning).scarce_class[1] < FEWEST_TO_RETUNE / 2:
            raise InputError(f"Half of --data must choose the cut, and is too few. {SUPPLY_DATA}.")
    shares = model.metadata.class_shares
    if recalibrate:
        predictor, probability = recalibrated(predictor, inputs, eval_set.outcomes, tuning)
        shares = eval_set.outcomes.take(tuning).shares.tolist()
    else:
        probability = predictor.probability(inputs)
    row_hashes = model.metadata.row_hashes(eval_set.source, inputs, eval_set.outcomes.y, roles)
    row_index = model.metadata.row_index(row_hashes)
    files = {
        **model.metadata.files,
        ROW_INDEX_FILE.format(len(model.metadata.row_indexes)): row_index,
    }
    metadata = model.metadata.updated(tuning_rows_were_new=True, class_shares=shares, files=files)
    scores = Scores(eval_set.outcomes, probability)
    tuned = scores.take(tuning)
    proved = tuned if proof is tuning else scores.take(proof)
    return TuningData(
        NativeModel(predictor, metadata),
        roles,
        eval_set.policy,
        tuned,
        proved,
        evaluation,
    )


def unseen_rows(model: NativeModel, eval_set: EvalSet) -> tuple[Evaluation, Inputs]:
    inputs = model.inputs(eval_set.source, eval_set.roles)
    row_hashes = model.metadata.row_hashes(
        eval_set.source, inputs, eval_set.outcomes.y, eval_set.roles
    )
    evaluation = exclude_training_rows(
        eval_set, {"the model": model.metadata.was_trained_on(row_hashes)}
    )
    evaluation.require_rows(FEWEST_TO_RETUNE, f"{SUPPLY_DATA}.")
    return evaluation, inputs.take(evaluation.kept)


def recalibrated(
    predictor: Predictor, inputs: Inputs, outcomes: Outcomes, rows: Ints
) -> tuple[Predictor, Floats]:
    """The predictor as calibrated on `rows`, and its probabilities for all of `inputs`.

    A slope and an intercept on the log-odds are few enough to fit on a month's rare events.
    """
    pooled = replace(predictor, blend=lambda scores: scores, prior_shift=0.0).probability(inputs)
    y, weight = outcomes.y[rows], outcomes.weight[rows]
    fitted = calibrate(CALIBRATORS["temperature"], pooled[rows], y, weight)
    return replace(predictor, blend=fitted, prior_shift=0.0), fitted(pooled)


def at_prevalence(tuning_data: TuningData) -> TuningData:
    model, tuning, proof = tuning_data.model, tuning_data.tuning, tuning_data.proof
    shares = np.array(model.metadata.class_shares)
    shift = tuning_data.policy.prior_shift(Outcomes(np.arange(len(shares)), len(shares), shares))
    change = shift - model.predictor.prior_shift
    moved = tuning and tuning.shifted(change)
    return replace(
        tuning_data,
        model=NativeModel(replace(model.predictor, prior_shift=shift), model.metadata),
        tuning=moved,
        proof=moved if proof is tuning else proof and proof.shifted(change),
    )


def knows_costs(policy: Policy, scores: Scores) -> bool:
    return policy.costs is None or set(policy.costs.columns) <= set(scores.outcomes.amounts)


def new_rule(tuning_data: TuningData) -> tuple[Rule, Guarantee | None]:
    policy, tuning, proof = tuning_data.policy, tuning_data.tuning, tuning_data.proof
    by_costs_alone = policy.threshold_metric == "cost" and not (
        policy.constraints or policy.capacity
    )
    if by_costs_alone and isinstance(policy.costs, CostMatrix):
        return MinimumCostRule(policy.costs), None
    if by_costs_alone and (cut := bayes_rule(policy)):
        return cut, None
    if tuning is None:
        raise InputError(
            f"This rule is chosen from scores, which only a study's chosen model keeps. "
            f"{SUPPLY_DATA}, or give costs."
        )
    if not all(knows_costs(policy, scores) for scores in (tuning, proof) if scores):
        raise InputError(f"The model keeps no values of that cost column. {SUPPLY_DATA}.")
    if policy.capacity is not None and tuning.outcomes.time is None:
        raise InputError(f"--max-alerts needs dates, and the model keeps none. {SUPPLY_DATA}.")
    if not policy.constraints:
        return choose_rule(policy, tuning.outcomes, tuning.probability).rule, None
    if not policy.has_guarantee:
        guarantee = empirical_threshold(policy, tuning.outcomes, tuning.probability)
        return guarantee.rule, guarantee
    if proof is None:
        raise InputError(
            f"{policy.constraints[0].option} can be promised only from rows that neither fitted "
            f"nor chose the model, and it keeps no scores of such rows. {SUPPLY_DATA}, or "
            "use --confidence 0 for the plain threshold with no promise."
        )
    where = (
        "among the model's limit rows"
        if tuning_data.evaluation is None
        else "to set it on in --data"
    )
    require_enough(policy, proof.outcomes, where)
    guarantee = guaranteed_threshold(
        policy, tuning.outcomes, tuning.probability, proof.outcomes, proof.probability
    )
    return guarantee.rule, guarantee


def new_metadata(
    tuning_data: TuningData,
    predictor: Predictor,
    decision: DecisionOptions,
    guarantee: Guarantee | None,
) -> ModelMetadata:
    old, policy = tuning_data.model.metadata, tuning_data.policy
    # The study's cost columns stay, since the digest of its held-out rows covers them.
    costs = {column.name: column for column in (*old.roles.costs, *tuning_data.roles.costs)}
    renewed = (TUNING_SCORES_FILE, THRESHOLD_SCORES_FILE, EXAMPLES_FILE)
    files = {name: content for name, content in old.files.items() if name not in renewed}
    timed = policy.capacity is not None or tuning_data.evaluation is None
    if tuning_data.tuning is not None:
        files[TUNING_SCORES_FILE] = tuning_data.tuning.as_bytes(timed)
    if tuning_data.proof is not None and tuning_data.proof is not tuning_data.tuning:
        files[THRESHOLD_SCORES_FILE] = tuning_data.proof.as_bytes(timed)
    if EXAMPLES_FILE in old.files:
        rows = read_examples(old.files[EXAMPLES_FILE])[0].to_dict("list")
        files |= {EXAMPLES_FILE: probe} if (probe := record_predictions(predictor, rows)) else {}
    return old.updated(
        release=__version__,
        settings=old.settings | decision_settings(decision, policy),
        roles=replace(old.roles, costs=tuple(costs.values())),
        limits=guarantee and guarantee.as_dict(tuning_data.roles),
        files=files,
    )
