"""Provides the functions that evaluate, compare, promote, roll back and retune finished models.

The commands of the same names call these. Heavy libraries are imported inside the functions, so
that `--help` stays quick.
"""

from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any, TypeAlias

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.production.alias_history import DEFAULT_ALIAS
from mlflow_imbalance.settings import options_with, split_names
from mlflow_imbalance.tracking.scoring_process import scoring_process
from mlflow_imbalance.workflows.library_defaults import library_defaults
from mlflow_imbalance.workflows.results import (
    ComparisonResult,
    EvaluationResult,
    HistoryResult,
    PromotionResult,
    RetuneResult,
    RollbackResult,
)

if TYPE_CHECKING:
    from mlflow_imbalance.production.eval_set import EvalOptions
    from mlflow_imbalance.tracking.model_loading import StoredModel
    from mlflow_imbalance.tracking.store import RunContext
    from mlflow_imbalance.workflows.input_tables import Table

Model: TypeAlias = str | PathLike[str]

# Options of a study that would have no effect on each function.
OPTIONS_NOT_TAKEN = {
    "evaluate": options_with("training", "threshold"),
    "compare": (*options_with("training", "threshold"), "subgroups"),
    "promote": (*options_with("training", "threshold"), "subgroups"),
    "retune": (*options_with("training"), "subgroups", "positive"),
}


def evaluate(
    model: Model,
    data: "Table",
    *,
    threshold: float | None = None,
    all_rows: bool = False,
    experiment: str | None = None,
    run_id: str | None = None,
    **options: Any,
) -> EvaluationResult:
    """Scores any MLflow classifier on labelled rows, and logs its metrics and report.

    Parameters
    ----------
    model : str or path
        A model's URI or folder, or the id of a run that has one model.
    data : DataFrame, path or artifact URI
        The features and the labels.
    threshold : float, optional
        A decision threshold to use in place of the model's own.
    all_rows : bool, default=False
        Whether to also score rows that the model was trained on.
    experiment : str, optional
        The experiment of the new run. By default it is MLflow's current one.
    run_id : str, optional
        An existing run to log to and then end, in place of a new one.
    **options
        The command's other options, with underscores, such as `target`, `cost_fn` or `subgroups`.
        A study's model brings its own target, costs and constraints.

    Returns
    -------
    EvaluationResult

    Examples
    --------
    >>> from mlflow_imbalance import evaluate
    >>> result = evaluate("models:/fraud@champion", "march.csv")
    >>> result.model_version, result.data.rows
    (1, 1500)
    >>> result.metrics["eval/cost"] < result.metrics["baseline/cost"]
    True
    """
    from mlflow_imbalance.workflows import evaluate as workflow

    given = _parse("evaluate", options)
    with library_defaults():
        context = _run_context(experiment, run_id)
        return workflow.evaluate(context, _open(model), data, given, threshold, all_rows)


def compare(
    models: Sequence[Model],
    data: "Table | None" = None,
    *,
    threshold: float | None = None,
    experiment: str | None = None,
    run_id: str | None = None,
    **options: Any,
) -> ComparisonResult:
    """Compares models with the first of them, on rows that none was trained on.

    Parameters
    ----------
    models : list of str or path
        Two or more models, each a URI, a folder, or the id of a run that has one model.
    data : DataFrame, path or artifact URI, optional
        The features and the labels. By default a study's test set is read again from its file.
    threshold : float, optional
        The decision threshold of the models that mlflow-imbalance did not train.
    experiment : str, optional
        The experiment of the new run. By default it is MLflow's current one.
    run_id : str, optional
        An existing run to log to and then end, in place of a new one.
    **options
        The command's other options, with underscores, such as `target` or `objective`.

    Returns
    -------
    ComparisonResult

    Examples
    --------
    >>> from mlflow_imbalance import compare
    >>> result = compare(["models:/fraud@champion", search.model_uri_], "march.csv")
    >>> result.metric, result.models[1].verdict
    ('cost', 'better')
    """
    if isinstance(models, str | PathLike) or len(models) < 2:
        raise InputError("Name at least two models to compare. For one, use `evaluate`.")
    from mlflow_imbalance.workflows import compare as workflow

    given = _parse("compare", options)
    with library_defaults():
        context = _run_context(experiment, run_id)
        return workflow.compare(context, list(map(_open, models)), data, given, threshold)


def promote(
    model: Model,
    name: str,
    *,
    alias: str = DEFAULT_ALIAS,
    data: "Table | None" = None,
    margin: float = 0.0,
    floor: Mapping[str, float] | Sequence[str] = (),
    force: bool = False,
    threshold: float | None = None,
    experiment: str | None = None,
    run_id: str | None = None,
    **options: Any,
) -> PromotionResult:
    """Registers a model, and gives it the alias if it beats the version that has it.

    A refusal is not an error: check the result's `promoted`.

    Parameters
    ----------
    model : str or path
        A model's URI or folder, or the id of a run that has one model.
    name : str
        The registered model, which is created if need be.
    alias : str, default="champion"
        The alias to move.
    data : DataFrame, path or artifact URI, optional
        The features and the labels. By default the test set of the model's study is read again
        from its file, so a model that was fitted in Python needs `data`.
    margin : float, default=0
        The non-inferiority margin, in the objective's units: a model also passes if it is shown
        to be worse by less than this.
    floor : dict or list of str, optional
        The worst value that each metric may have, as ``{"recall": 0.8}`` or ``["recall=0.8"]``.
    force : bool, default=False
        Whether to move the alias whatever the comparison shows.
    threshold : float, optional
        The decision threshold of a model that mlflow-imbalance did not train.
    experiment : str, optional
        The experiment of the new run. By default it is MLflow's current one.
    run_id : str, optional
        An existing run to log to and then end, in place of a new one.
    **options
        The command's other options, with underscores, such as `target` or `cost_fn`.

    Returns
    -------
    PromotionResult

    Examples
    --------
    >>> from mlflow_imbalance import promote
    >>> result = promote(
    ...     search.model_uri_, "fraud", data="march.csv", target="fraud", floor={"recall": 0.6}
    ... )
    >>> result.promoted, result.version, result.previous_version
    (True, 2, 1)
    """
    if isinstance(floor, Mapping):
        floor = [f"{metric}={value}" for metric, value in floor.items()]
    # The process that checks the model starts first, to get ready while this one imports.
    with scoring_process() as process, library_defaults():
        from mlflow_imbalance.production.gate import GateCriteria, parse_bounds
        from mlflow_imbalance.workflows.promote import Promotion, PromotionRequest

        given = _parse("promote", options)
        criteria = GateCriteria(margin, parse_bounds(split_names(floor)))
        request = PromotionRequest(name, alias, criteria, force, threshold)
        promotion = Promotion(_run_context(experiment, run_id), _open(model), request, process)
        return promotion.run_on_table(data, given)


def rollback(
    name: str,
    *,
    alias: str = DEFAULT_ALIAS,
    force: bool = False,
    experiment: str | None = None,
    run_id: str | None = None,
) -> RollbackResult:
    """Undoes the last move of an alias. Calling it again goes further back.

    Parameters
    ----------
    name : str
        The registered model.
    alias : str, default="champion"
        The alias to move back.
    force : bool, default=False
        Whether to skip the check that the earlier version loads on this machine.
    experiment : str, optional
        The experiment of the new run. By default it is MLflow's current one.
    run_id : str, optional
        An existing run to log to and then end, in place of a new one.

    Returns
    -------
    RollbackResult

    Examples
    --------
    >>> from mlflow_imbalance import rollback
    >>> print(rollback("fraud"))
    Rolled back: version 1 is fraud@champion again, in place of version 2.
    """
    with scoring_process() as process:
        from mlflow_imbalance.workflows import aliases as workflow

        return workflow.rollback(_run_context(experiment, run_id), name, alias, force, process)


def history(name: str, *, alias: str | None = None) -> HistoryResult:
    """Lists the moves of a registered model's aliases.

    Parameters
    ----------
    name : str
        The registered model.
    alias : str, optional
        The only alias to list. By default all are listed.

    Returns
    -------
    HistoryResult

    Examples
    --------
    >>> from mlflow_imbalance import history
    >>> [(move.action, move.version) for move in history("fraud").moves]
    [('promoted', 1), ('promoted', 2), ('rolled back', 1)]
    """
    from mlflow_imbalance.workflows import aliases as workflow

    return workflow.history(_run_context(None, None).store, name, alias)


def retune(
    model: Model,
    *,
    data: "Table | None" = None,
    no_recalibrate: bool = False,
    unset: Sequence[str] = (),
    experiment: str | None = None,
    run_id: str | None = None,
    **options: Any,
) -> RetuneResult:
    """Logs a copy of a study's model with new costs, constraints or prevalence, without training.

    Parameters
    ----------
    model : str or path
        A model's URI or folder, or the id of a run that has one model.
    data : DataFrame, path or artifact URI, optional
        Recent labelled rows to calibrate on and to choose the threshold on.
    no_recalibrate : bool, default=False
        Whether to use `data` for the threshold alone.
    unset : list of {"costs", "limits", "prevalence"}, optional
        The settings to remove from the copy. "limits" removes the constraints.
    experiment : str, optional
        The experiment of the new run. By default it is MLflow's current one.
    run_id : str, optional
        An existing run to log to and then end, in place of a new one.
    **options
        The command's other options, with underscores, such as `cost_fn` or `min_recall`. What is
        not given stays as it was, except that a new constraint replaces all the old ones.

    Returns
    -------
    RetuneResult

    Examples
    --------
    >>> from mlflow_imbalance import retune
    >>> retune("models:/fraud@champion", cost_fp=1, cost_fn=49).threshold
    0.02
    """
    from mlflow_imbalance.workflows import retune as workflow

    given, dropped = _parse("retune", options), split_names(unset)
    with library_defaults():
        context = _run_context(experiment, run_id)
        return workflow.retune(context, _open(model), data, given, not no_recalibrate, dropped)


def _parse(function: str, options: Mapping[str, Any]) -> "EvalOptions":
    from mlflow_imbalance.production.eval_set import EvalOptions

    parsed = EvalOptions.parse({k: v for k, v in options.items() if v is not None})
    for name in parsed.model_fields_set.intersection(OPTIONS_NOT_TAKEN[function]):
        raise InputError(f"`{function}` does not take {name!r}, which would have no effect on it.")
    return parsed


def _run_context(experiment: str | None, run_id: str | None) -> "RunContext":
    from mlflow_imbalance.tracking.store import RunContext, Store

    return RunContext(Store(), experiment, run_id)


def _open(model: Model) -> "StoredModel":
    from mlflow_imbalance.tracking.model_loading import MODEL_HINT, open_model

    if not isinstance(model, str | PathLike):
        raise InputError(
            f"The model is a {type(model).__name__}. {MODEL_HINT} A fitted search has its URI in "
            "model_uri_, unless track=False."
        )
    return open_model(fspath(model))
