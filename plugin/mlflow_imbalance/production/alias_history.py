"""Records the moves of a registry alias, and finds the versions that a rollback leads to."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

DEFAULT_ALIAS, REFUSED_ALIAS = "champion", "challenger"
Action = Literal["promoted", "forced", "rolled back"]


@dataclass(frozen=True)
class AliasMove:
    """Holds one move of an alias from the version `previous`, if it had one, to `version`."""

    time: str
    name: str
    alias: str
    action: Action
    version: int
    previous: int | None
    run_id: str


def rollback_targets(moves: Iterable[AliasMove], current: int | None) -> list[int]:
    """Returns the versions that successive rollbacks lead to, the most recent first.

    A move that was made by hand is undone like any other.
    """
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
