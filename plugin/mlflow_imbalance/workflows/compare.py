"""Compares several models on the same rows."""

from collections.abc import Mapping, Sequence

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.evaluation.logged_metrics import prefixed
from mlflow_imbalance.evaluation.permutation_test import SIGNIFICANCE
from mlflow_imbalance.production.classifiers import ModelOutput
from mlflow_imbalance.production.eval_set import (
    EvalOptions,
    EvalSet,
    Evaluation,
    evaluate_outputs,
    run_model,
)
from mlflow_imbalance.production.gate import MIN_TO_COMPARE, paired_comparison
from mlflow_imbalance.tracking.model_loading import StoredModel, require_external
from mlflow_imbalance.tracking.store import RunContext
from mlflow_imbalance.workflows.input_tables import Table, held_out_eval_set, read_eval_set
from mlflow_imbalance.workflows.results import (
    ComparedModel,
    ComparisonResult,
    RowCounts,
    warning_lines,
)


def compare(
    context: RunContext,
    models: Sequence[StoredModel],
    data: Table | None,
    options: EvalOptions,
    threshold: float | None = None,
) -> ComparisonResult:
    """Compares each model with the first, and records the result in a run.

    The objective, costs and constraints are those of the first native model.
    """
    named = {f"model {number}": model for number, model in enumerate(models, start=1)}
    if threshold is not None:
        require_external(models)
    evaluation = largest_evaluation(named, data, options, threshold)
    evaluation.require_rows(MIN_TO_COMPARE, "Supply --data with rows that none was trained on.")
    metric, (first, *others) = evaluation.common_metric(), named
    # Bonferroni's correction, without which one of many equal models would win by chance.
    alpha, eval_set, output = SIGNIFICANCE / len(others), evaluation.eval_set, evaluation.output
    reference = output[first].prediction
    comparisons = {
        name: paired_comparison(eval_set, output[name].prediction, reference, metric, alpha)
        for name in others
    }
    metrics = {name: evaluation.metrics(name) for name in named}
    lines = [f"{name}: {model.title}" for name, model in named.items()]
    lines += ["", *evaluation.metric_lines(metrics), ""]
    for name, comparison in comparisons.items():
        verdict = comparison.verdict.replace("not proven", "not proven better or worse")
        lines.append(f"{name.capitalize()} is {verdict} than {first}. {comparison}")
    with context.run("comparison", f"compare {len(models)} models", {}) as run:
        lines += [*warning_lines(evaluation.notes), "", f"Recorded in run {run.id}"]
        result = ComparisonResult(
            run_id=run.id,
            metric=metric,
            models=[
                ComparedModel(
                    model_uri=model.shown,
                    **model.identity,
                    metrics=metrics[name],
                    **(comparisons[name].as_dict() if name in comparisons else {}),
                )
                for name, model in named.items()
            ],
            data=RowCounts(**evaluation.row_counts()),
            warnings=evaluation.notes,
            summary="\n".join(lines),
        )
        run.log_files(result.files("comparison"))
        for name, model in named.items():
            key = name.replace(" ", "_")
            run.log({f"compare.{key}": model.title}, prefixed(key, metrics[name]))
    return result


def largest_evaluation(
    named: Mapping[str, StoredModel],
    data: Table | None,
    options: EvalOptions,
    threshold: float | None,
) -> Evaluation:
    """Runs the models on `data`, or else on the most useful of their studies' test sets.

    That is the one with the most minority-class rows that no model was trained on.
    """

    def evaluation_on(eval_set: EvalSet) -> Evaluation:
        output = {name: output_of(model, eval_set, threshold) for name, model in named.items()}
        return evaluate_outputs(eval_set, output)

    native = [model.require_native("") for model in named.values() if model.is_native]
    if data is not None or not native:
        return evaluation_on(read_eval_set(native[0] if native else None, data, options))
    evaluations, failures = [], []
    for model in {each.metadata.held_out: each for each in native}.values():
        try:
            evaluations.append(evaluation_on(held_out_eval_set(model, native[0], options)))
        except InputError as error:
            failures.append(error)
    if not evaluations:
        raise failures[0]
    return max(evaluations, key=lambda evaluation: evaluation.eval_set.minority_class[1])


def output_of(model: StoredModel, eval_set: EvalSet, threshold: float | None) -> ModelOutput:
    """Runs one model, and names it in any error."""
    try:
        return run_model(eval_set, model.classifier, threshold)
    except InputError as error:
        raise InputError(f"{model.shown} cannot be compared. {error}") from error
