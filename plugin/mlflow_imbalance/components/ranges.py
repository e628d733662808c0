"""Defines and parses the values that one setting of a component may take."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlflow_imbalance.errors import InputError

Params = Mapping[str, Any]
GRID_POINTS = 3


@dataclass(frozen=True)
class Number:
    """Describes an interval to search, of whole numbers if `default` is an int.

    `least` and `most` bound what a search-space file may ask for.
    """

    default: float
    low: float
    high: float
    log: bool = False
    least: float = 0
    most: float = math.inf

    @property
    def whole(self) -> bool:
        return isinstance(self.default, int)

    def nearest(self, value: Any) -> Any:
        value = min(max(value, self.low), self.high)
        return round(value) if self.whole else float(value)

    def grid(self) -> list[Any]:
        span = self.low, self.high, GRID_POINTS
        points = np.geomspace(*span) if self.log else np.linspace(*span)
        return list(dict.fromkeys(self.nearest(point) for point in points.tolist()))

    def within(self, low: float, high: float) -> "Number | None":
        """Returns the part of this interval between `low` and `high`, or None if it is empty."""
        low, high = max(low, self.low), min(high, self.high)
        return replace(self, low=low, high=high) if low <= high else None


@dataclass(frozen=True)
class OneOf:
    """Describes a choice among values. The first is the default."""

    values: tuple[Any, ...]

    @property
    def default(self) -> Any:
        return self.values[0]

    def nearest(self, value: Any) -> Any:
        """Returns the equal choice, or else the closest number, or else the default."""
        if value in self.values:
            return self.values[self.values.index(value)]
        if all(map(is_number, (value, *self.values))):
            return min(self.values, key=lambda option: abs(option - value))
        return self.default

    def grid(self) -> list[Any]:
        return list(self.values)

    def within(self, low: float, high: float) -> "OneOf | None":
        kept = tuple(value for value in self.values if low <= value <= high)
        return OneOf(kept) if kept else None


Range = Number | OneOf


def range_as_json(domain: Range) -> Any:
    if isinstance(domain, OneOf):
        return list(domain.values)
    return {name: value for name, value in vars(domain).items() if value != math.inf}


def range_from_json(stored: Any) -> Range:
    return OneOf(tuple(stored)) if isinstance(stored, list) else Number(**stored)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def parse_range(where: str, spec: Any, known: Range | None) -> Range:
    """Reads a value, a list or {low, high, log}. `known` is the component's own range."""
    if isinstance(spec, Number | OneOf):
        return spec
    if isinstance(spec, Mapping):
        return parse_interval(where, spec, known)
    values = list(spec) if isinstance(spec, list | range | np.ndarray) else [spec]
    if not values:
        raise InputError(f"{where} is an empty list. Give at least one value.")
    return OneOf(tuple(check_value(where, value, known) for value in values))


def parse_interval(where: str, spec: Mapping[str, Any], known: Range | None) -> Number:
    if isinstance(known, OneOf):
        raise InputError(f"{where} cannot be an interval. Choose from {join_names(known.values)}.")
    if not {"low", "high"} <= set(spec) <= {"low", "high", "log"}:
        raise InputError(
            f"{where} has the keys {join_names(list(spec))}, but an interval has low, high and, "
            "if wanted, log. Put fixed choices in a list."
        )
    low, high = (check_value(f"{where}.{end}", spec[end], known) for end in ("low", "high"))
    log = spec.get("log", False)
    if not (is_number(low) and is_number(high)) or low > high:
        raise InputError(f"{where} runs from {low!r} to {high!r}. Give numbers, the lower first.")
    if not isinstance(log, bool) or (log and low <= 0):
        raise InputError(f"{where}.log must be true or false, and true needs a low above 0.")
    if known is not None:
        return replace(known, low=low, high=high, log=log)
    middle = math.sqrt(low * high) if log else (low + high) / 2
    whole = isinstance(low, int) and isinstance(high, int)
    return Number(round(middle) if whole else middle, low, high, log)


def check_value(where: str, value: Any, known: Range | None) -> Any:
    """Returns a value as the type that `known` expects, or raises if it is not allowed."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(known, OneOf) and value not in known.values:
        raise InputError(f"{where} is {value!r}. Choose from {join_names(known.values)}.")
    if not isinstance(known, Number):
        return value
    fits = is_number(value) and math.isfinite(value) and known.least <= value <= known.most
    if not fits or (known.whole and value != int(value)):
        most = "" if known.most == math.inf else f" and at most {known.most:g}"
        kind = "whole number" if known.whole else "number"
        raise InputError(
            f"{where} is {value!r}, but must be a {kind} of at least {known.least:g}{most}."
        )
    return int(value) if known.whole else float(value)


def join_names(values: Sequence[Any]) -> str:
    return ", ".join(map(str, values))
