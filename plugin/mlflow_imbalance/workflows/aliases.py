"""Lists the moves of a registered model's aliases, and rolls the last one back."""

from typing import Any

from mlflow_imbalance.errors import InputError, StudyError
from mlflow_imbalance.production.alias_history import DEFAULT_ALIAS, rollback_targets
from mlflow_imbalance.report.text import align_columns
from mlflow_imbalance.tracking.model_loading import StoredModel, serving_error
from mlflow_imbalance.tracking.registry import Registry
from mlflow_imbalance.tracking.scoring_process import ScoringProcess
from mlflow_imbalance.tracking.store import RunContext, Store
from mlflow_imbalance.workflows.results import HistoryResult, RollbackResult, warning_lines


def history(store: Store, name: str, alias: str | None) -> HistoryResult:
    """Returns the recorded moves of one alias, or of all, and where each alias points now."""
    registry = Registry.existing(store, name, alias or DEFAULT_ALIAS)
    moves = [move for move in registry.moves() if alias in (None, move.alias)]
    aliases = registry.aliases()
    rows = [
        [m.time, f"@{m.alias}", m.action, str(m.previous or "-"), str(m.version), m.run_id]
        for m in moves
    ]
    table = align_columns([["time", "alias", "move", "from", "to", "run"], *rows])
    now = ", ".join(f"@{each} is version {version}" for each, version in sorted(aliases.items()))
    lines = [*(table if rows else ["No moves are recorded."]), f"Now: {now or 'no aliases'}."]
    return HistoryResult(name=name, aliases=aliases, moves=moves, summary="\n".join(lines))


def rollback(
    context: RunContext, name: str, alias: str, force: bool, process: ScoringProcess
) -> RollbackResult:
    """Moves the alias back to the last earlier version that still exists, and records it."""
    registry = Registry.existing(context.store, name, alias)
    current, versions = registry.aliases().get(alias), registry.versions()
    earlier = rollback_targets((move for move in registry.moves() if move.alias == alias), current)
    version = next((each for each in earlier if each in versions), None)
    if version is None:
        raise InputError(
            f"{name}@{alias} has no earlier version to go back to. `history` lists its moves."
        )
    deleted = earlier[: earlier.index(version)]
    notes = [f"Version {each} is deleted, so it is skipped." for each in deleted]
    if not force:
        require_servable(process, StoredModel(registry.uri(version)), version)
    tags = {"imbalance.registered_model": name}
    with context.run("rollback", f"roll back {name}@{alias}", tags) as run:
        params: dict[str, Any] = {
            "alias": alias,
            "version": version,
            "previous_version": current,
            "force": force,
        }
        run.log({f"rollback.{key}": value for key, value in params.items()})
        if registry.move(alias, version, current, "rolled back", run) is None:
            raise StudyError(f"Nothing changed: someone else moved {name}@{alias}. See `history`.")
        if current is not None:
            registry.annotate(current, {"imbalance.gate": "rolled back"})
    replaced = "" if current is None else f", in place of version {current}"
    line = f"Rolled back: version {version} is {name}@{alias} again{replaced}."
    summary = "\n".join([line, *warning_lines(notes)])
    return RollbackResult(name=name, **params, run_id=run.id, warnings=notes, summary=summary)


def require_servable(process: ScoringProcess, model: StoredModel, version: int) -> None:
    """Raises unless the version loads in a new process and reproduces its predictions."""
    process.load(model.folder)
    if error := serving_error(process, model):
        raise StudyError(
            f"Nothing changed: version {version} failed its check. {error} If it works where it "
            "is served, use --force."
        )
