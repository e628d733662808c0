"""Lists the moves of a registered model's aliases."""

from mlflow_imbalance.production.alias_history import DEFAULT_ALIAS
from mlflow_imbalance.report.text import aligned
from mlflow_imbalance.tracking.registry import Registry
from mlflow_imbalance.tracking.store import Store
from mlflow_imbalance.workflows.results import HistoryResult


def history(store: Store, name: str, alias: str | None) -> HistoryResult:
    """Returns the recorded moves of one alias, or of all, and where each alias points now."""
    registry = Registry.existing(store, name, alias or DEFAULT_ALIAS)
    moves = [move for move in registry.moves() if alias in (None, move.alias)]
    aliases = registry.aliases()
    rows = [
        [m.time, f"@{m.alias}", m.action, str(m.previous or "-"), str(m.version), m.run_id]
        for m in moves
    ]
    table = aligned([["time", "alias", "move", "from", "to", "run"], *rows])
    now = ", ".join(f"@{each} is version {version}" for each, version in sorted(aliases.items()))
    lines = [*(table if rows else ["No moves are recorded."]), f"Now: {now or 'no aliases'}."]
    return HistoryResult(name=name, aliases=aliases, moves=moves, summary="\n".join(lines))
