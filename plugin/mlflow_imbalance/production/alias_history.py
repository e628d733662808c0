"""The moves of an alias, and where a rollback leads."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self

DEFAULT_ALIAS, REFUSED_ALIAS = "champion", "challenger"
Action = Literal["promoted", "forced", "rolled back"]
RECORD = re.compile(
    r"(?P<time>\S+) (?P<name>.+)@(?P<alias>\S+) (?P<action>promoted|forced|rolled back) "
    r"to version (?P<version>\d+)(?: from (?P<previous>\d+))?, run (?P<run_id>\w+)"
)


@dataclass(frozen=True)
class AliasMove:
    time: str
    name: str
    alias: str
    action: Action
    version: int
    previous: int | None
    run_id: str

    def __str__(self) -> str:
        """Both the stored form and what people read in the registry."""
        origin = "" if self.previous is None else f" from {self.previous}"
        return (
            f"{self.time} {self.name}@{self.alias} {self.action} to version {self.version}"
            f"{origin}, run {self.run_id}"
        )

    @classmethod
    def parse(cls, text: str) -> Self | None:
        found = RECORD.fullmatch(text)
        if found is None:
            return None
        numbers = {name: found[name] and int(found[name]) for name in ("version", "previous")}
        return cls(**found.groupdict() | numbers)  # type: ignore[arg-type]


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
