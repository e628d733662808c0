"""The moves of an alias, and where a rollback leads."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

DEFAULT_ALIAS, REFUSED_ALIAS = "champion", "challenger"
Action = Literal["promoted", "forced", "rolled back"]


@dataclass(frozen=True)
class AliasMove:
    """One move of an alias from the version `previous`, if it had one, to `version`."""

    time: str
    name: str
    alias: str
    action: Action
    version: int
    previous: int | None
    run_id: str


def predecessors(moves: Iterable[AliasMove], current: int | None) -> list[int]:
    """The versions that successive rollbacks lead to. A move made by hand is undone like any."""
    holders: list[int] = []

    def hold(version: int | None) -> None:
        if version is not None and holders[-1:] != [version]:
            holders.append(version)

    for move in moves:
        hold(move.previous)
        while move.action == "rolled back" and holders and holders[-1] != move.version:
            holders.pop()
        hold(move.version)
    return [version for version in reversed(holders) if version != current]
