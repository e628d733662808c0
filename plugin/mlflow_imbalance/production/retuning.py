"""Gives a model a new decision rule, and perhaps a new calibration, without retraining it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mlflow_imbalance import __version__
from mlflow_imbalance.components.calibrators import CALIBRATORS, calibrate
from mlflow_imbalance.data.features import Source
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.roles import Roles
from mlflow_imbalance.data.splits import Splitter
from mlflow_imbalance.decision.costs import cost_column_names, validate_cost_columns
from mlflow_imbalance.decision.guarantees import (
    Guarantee,
    empirical_threshold,
    guaranteed_threshold,
)
from mlflow_imbalance.decision.policy import Policy, make_policy
from mlflow_imbalance.decision.threshold_set import require_enough_rows
from mlflow_imbalance.decision.thresholds import bayes_rule, choose_rule
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.evaluation.logged_metrics import compute_metrics
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.predictor import Predictor
from mlflow_imbalance.model.rules import CostMatrix, MinimumCostRule, Rule
from mlflow_imbalance.model.schema import Inputs
from mlflow_imbalance.model.storage import EXAMPLES_FILE, read_examples
from mlflow_imbalance.production.classifiers import NativeModel
from mlflow_imbalance.production.eval_set import (
    EvalOptions,
    EvalSet,
    Evaluation,
    align_to_model,
    check_eval_set,
    decision_options,
    eval_roles,
    exclude_training_rows,
)
from mlflow_imbalance.production.metadata import (
    ROW_INDEX_FILE,
    TESTED_MODEL_FILE,
    THRESHOLD_SCORES_FILE,
    TUNING_SCORES_FILE,
    ModelMetadata,
    StoredScores,
    decision_settings,
    record_predictions,
)
from mlflow_imbalance.settings import DecisionOptions

MIN_TO_RETUNE = 10
SUPPLY_DATA = "Supply --data with labelled rows that the model was not trained on"


@dataclass(frozen=True)
class TuningData:
    """Holds the scores that a decision rule is chosen from, on the probability scale of `model`.

    Attributes
    ----------
    tuning : The scores that choose the best threshold. None for a trial's model, which stores none.
    threshold_set : The scores of rows that neither trained nor selected the model, on which
        constraints can be guaranteed. It may be `tuning` itself.
    evaluation : The rows of `--data`; None if the scores are the model's stored ones.
    """

    model: NativeModel
    roles: Roles
    policy: Policy
    tuning: StoredScores | None
    threshold_set: StoredScores | None
    evaluation: Evaluation | None = None


@dataclass(frozen=True)
class Retuned:
    """Holds a retuned model. `metrics` are from the rows that chose its rule, so are optimistic.

    `tested` is a refit's tested model, retuned alike, which the model is still to be given.
    """

    model: NativeModel
    policy: Policy
    metrics: dict[str, float]
    evaluation: Evaluation | None
    tested: NativeModel | None


def retune(
    model: NativeModel,
    options: EvalOptions,
    source: Source | None,
    recalibrate: bool = True,
    unset: Sequence[str] = (),
) -> Retuned:
    """Returns the model with a decision rule for the new options.

    The rule is chosen on the labelled rows of `source`, which with `recalibrate` also calibrate the
    model again. Without `source`, it is chosen on the scores that the model stores.
    """
    decision = decision_options(model.metadata, options, unset)
    if source is None:
        data = stored_tuning_data(model, decision)
    else:
        data = new_tuning_data(model, decision, options, source, recalibrate)
    data = adjust_to_prevalence(data)
    rule, guarantee = new_rule(data)
    policy, tuning = data.policy, data.tuning
    cost_columns = data.roles.costs if policy.row_costs else ()
    predictor = replace(data.model.predictor, rule=rule, cost_columns=cost_columns)
    metrics = {}
    if tuning is not None and has_cost_columns(policy, tuning):
        decided = rule.decide(tuning.probability, tuning.outcomes.amounts)
        metrics = compute_metrics(tuning.outcomes, Prediction(tuning.probability, decided), policy)
    metadata = new_metadata(data, predictor, decision, guarantee)
    tested = None
    if model.tested is not None:
        # It gets the same rows, so that the study's test set stays new to it.
        rows = data.evaluation.eval_set.source if data.evaluation else None
        try:
            tested = retune(model.tested, options, rows, recalibrate, unset).model
        except InputError:
            # Its own threshold set is too small, so only new rows can test the retuned model.
            metadata = metadata.updated(held_out=None)
    return Retuned(NativeModel(predictor, metadata), policy, metrics, data.evaluation, tested)


def stored_tuning_data(model: NativeModel, decision: DecisionOptions) -> TuningData:
    """Returns the scores that the model stores from its study or its last retuning."""
    metadata, names = model.metadata, cost_column_names(decision)
    numbers = [column for column in model.predictor.schema.columns if column.kind == "number"]
    known = {column.name: column for column in (*numbers, *metadata.roles.costs)}
    if unknown := [name for name in names if name not in known]:
        raise InputError(
            f"A cost names {unknown[0]!r}, which is not one of the model's numeric columns. "
            "Check the spelling, or supply --data with that column."
        )
    roles = replace(metadata.roles, costs=tuple(known[name] for name in names))
    policy = make_policy(decision, roles, metadata.rows_for_k)
    tuning, threshold_set = map(metadata.scores, (TUNING_SCORES_FILE, THRESHOLD_SCORES_FILE))
    if tuning is not None and has_cost_columns(policy, tuning):
        validate_cost_columns(policy.costs, tuning.outcomes)
    if threshold_set is None and metadata.tuning_rows_were_new and not needs_threshold_set(policy):
        threshold_set = tuning
    return TuningData(model, roles, policy, tuning, threshold_set)


def needs_threshold_set(policy: Policy) -> bool:
    """Returns whether a guarantee needs other rows than those that calibrate and tune.

    A bound from an order statistic holds whichever threshold is preferred, so long as the rows'
    order is fixed. But precision needs fixed-sequence testing, whose sequence of thresholds is
    chosen on the tuning rows. And with per-row costs, the rows' order depends on the calibration.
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
    """Scores the unseen rows of `source`, and records them in the metadata as trained on."""
    source, metadata = align_to_model(source, model, options), model.metadata
    roles = eval_roles(source, metadata, options, decision)
    policy = make_policy(decision, roles, metadata.rows_for_k)
    eval_set = check_eval_set(EvalSet.of(source, roles, policy, model.columns), model, options)
    evaluation, inputs = unseen_rows(model, eval_set)
    eval_set, outcomes = evaluation.eval_set, evaluation.eval_set.outcomes
    tuning_rows, threshold_rows = np.arange(len(inputs)), None
    if needs_threshold_set(policy):
        tuning_rows, threshold_rows = Splitter(seed=0).hold_out(outcomes, 0.5)
        if eval_set.take(tuning_rows).minority_class[1] < MIN_TO_RETUNE / 2:
            raise InputError(
                "Half of --data is held back for the guarantee, and the other half has too few "
                f"rows to choose a threshold on. {SUPPLY_DATA}."
            )
    predictor, shares = model.predictor, metadata.class_shares
    if recalibrate:
        predictor, probability = recalibrate_predictor(predictor, inputs, outcomes, tuning_rows)
        shares = outcomes.take(tuning_rows).shares.tolist()
    else:
        probability = predictor.probability(inputs)
    hashes = metadata.row_hashes(eval_set.source, inputs, outcomes.y, roles)
    row_index = metadata.pack_row_index(hashes)
    files = metadata.files | {ROW_INDEX_FILE.format(len(metadata.row_indexes)): row_index}
    metadata = metadata.updated(tuning_rows_were_new=True, class_shares=shares, files=files)
    model, scores = NativeModel(predictor, metadata), StoredScores(outcomes, probability)
    tuning = scores.take(tuning_rows)
    threshold_set = tuning if threshold_rows is None else scores.take(threshold_rows)
    return TuningData(model, roles, policy, tuning, threshold_set, evaluation)


def unseen_rows(model: NativeModel, eval_set: EvalSet) -> tuple[Evaluation, Inputs]:
    """Returns the rows that the model was not trained on, and their parsed features."""
    inputs, metadata = model.inputs(eval_set.source, eval_set.roles), model.metadata
    hashes = metadata.row_hashes(eval_set.source, inputs, eval_set.outcomes.y, eval_set.roles)
    evaluation = exclude_training_rows(eval_set, {"the model": metadata.was_trained_on(hashes)})
    is_refit = TESTED_MODEL_FILE in metadata.files and evaluation.excluded
    hint = " It is a refit, which has also learnt its study's test set." if is_refit else ""
    evaluation.require_rows(MIN_TO_RETUNE, f"{SUPPLY_DATA}.{hint}")
    return evaluation, inputs.take(evaluation.kept)


def recalibrate_predictor(
    predictor: Predictor, inputs: Inputs, outcomes: Outcomes, rows: Ints
) -> tuple[Predictor, Floats]:
    """Returns the predictor calibrated on `rows`, and its probabilities for all of `inputs`.

    A slope and an intercept on the log-odds are few enough to fit on a month's rare events.
    """
    pooled = replace(
        predictor, final_calibrator=lambda scores: scores, prior_shift=0.0
    ).probability(inputs)
    y, weight = outcomes.y[rows], outcomes.weight[rows]
    fitted = calibrate(CALIBRATORS["temperature"], pooled[rows], y, weight)
    return replace(predictor, final_calibrator=fitted, prior_shift=0.0), fitted(pooled)


def adjust_to_prevalence(data: TuningData) -> TuningData:
    """Shifts the model and its scores to the policy's prevalence, undoing any earlier shift."""
    model, tuning, held_back = data.model, data.tuning, data.threshold_set
    shares = np.array(model.metadata.class_shares)
    shift = data.policy.prior_shift(Outcomes(np.arange(len(shares)), len(shares), shares))
    change = shift - model.predictor.prior_shift
    shifted = tuning and tuning.shifted(change)
    held_back = shifted if held_back is tuning else held_back and held_back.shifted(change)
    model = NativeModel(replace(model.predictor, prior_shift=shift), model.metadata)
    return replace(data, model=model, tuning=shifted, threshold_set=held_back)


def has_cost_columns(policy: Policy, scores: StoredScores) -> bool:
    """Returns whether the scores include every column that the costs name."""
    return policy.costs is None or set(policy.costs.columns) <= set(scores.outcomes.amounts)


def new_rule(data: TuningData) -> tuple[Rule, Guarantee | None]:
    """Chooses the decision rule. With constraints, it also returns whether they are met."""
    policy, tuning, threshold_set = data.policy, data.tuning, data.threshold_set
    if policy.threshold_metric == "cost" and not (policy.constraints or policy.capacity):
        if isinstance(policy.costs, CostMatrix):
            return MinimumCostRule(policy.costs), None
        if rule := bayes_rule(policy):
            return rule, None
    if tuning is None:
        raise InputError(
            "This threshold is chosen from validation scores, which a study's final model stores "
            f"but a trial's model does not. {SUPPLY_DATA}, or give costs."
        )
    if not all(has_cost_columns(policy, scores) for scores in (tuning, threshold_set) if scores):
        raise InputError(f"The model stores no values of that cost column. {SUPPLY_DATA}.")
    if policy.capacity is not None and tuning.outcomes.time is None:
        raise InputError(f"--max-alerts needs dates, and the model stores none. {SUPPLY_DATA}.")
    if not policy.constraints:
        return choose_rule(policy, tuning.outcomes, tuning.probability).rule, None
    if not policy.has_guarantee:
        guarantee = empirical_threshold(policy, tuning.outcomes, tuning.probability)
        return guarantee.rule, guarantee
    if threshold_set is None:
        raise InputError(
            f"{policy.constraints[0].option} can be guaranteed only on rows that were not used to "
            f"train or select the model, and it stores no scores of such rows. {SUPPLY_DATA}, or "
            "use --confidence 0 for a threshold with no guarantee."
        )
    where = "in --data to set the threshold" if data.evaluation else "in the model's threshold set"
    require_enough_rows(policy, threshold_set.outcomes, where)
    guarantee = guaranteed_threshold(
        policy,
        tuning.outcomes,
        tuning.probability,
        threshold_set.outcomes,
        threshold_set.probability,
    )
    return guarantee.rule, guarantee


def new_metadata(
    data: TuningData, predictor: Predictor, decision: DecisionOptions, guarantee: Guarantee | None
) -> ModelMetadata:
    """Returns the retuned model's metadata, with its new options, scores and examples."""
    old, policy = data.model.metadata, data.policy
    # The study's cost columns stay, since the digest of its test set covers them.
    costs = {column.name: column for column in (*old.roles.costs, *data.roles.costs)}
    renewed = (TUNING_SCORES_FILE, THRESHOLD_SCORES_FILE, EXAMPLES_FILE, TESTED_MODEL_FILE)
    files = {name: content for name, content in old.files.items() if name not in renewed}
    keep_time = policy.capacity is not None or data.evaluation is None
    if data.tuning is not None:
        files[TUNING_SCORES_FILE] = data.tuning.as_bytes(keep_time)
    if data.threshold_set is not None and data.threshold_set is not data.tuning:
        files[THRESHOLD_SCORES_FILE] = data.threshold_set.as_bytes(keep_time)
    if EXAMPLES_FILE in old.files:
        rows = read_examples(old.files[EXAMPLES_FILE])[0].to_dict("list")
        if examples := record_predictions(predictor, rows):
            files[EXAMPLES_FILE] = examples
    return old.updated(
        release=__version__,
        settings=old.settings | decision_settings(decision, policy),
        roles=replace(old.roles, costs=tuple(costs.values())),
        limits=guarantee and guarantee.as_dict(data.roles),
        files=files,
    )
