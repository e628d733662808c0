"""What a command has to say."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Outcome:
    facts: dict[str, Any]
    lines: list[str]


def warning_lines(warnings: Iterable[str]) -> list[str]:
    lines = [f"Note: {warning}" for warning in warnings]
    return [""] * bool(lines) + lines


def record_files(stem: str, facts: Mapping[str, Any], lines: Iterable[str]) -> dict[str, bytes]:
    return {
        f"{stem}.json": json.dumps(facts, indent=1, ensure_ascii=False).encode(),
        f"{stem}.txt": "".join(f"{line}\n" for line in lines).encode(),
    }
