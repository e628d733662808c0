"""Parses lengths of time, for `--gap` and `--per`."""

import math
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.array_types import Floats
from mlflow_imbalance.model.columns import Column
from mlflow_imbalance.model.dates import DAY

# Months and years have their greatest length, so that --gap is never too short.
SECONDS = {
    "second": 1,
    "minute": 60,
    "hour": 3600,
    "day": DAY,
    "week": 7 * DAY,
    "month": 31 * DAY,
    "year": 366 * DAY,
}
ABBREVIATIONS = {"s": "second", "min": "minute", "h": "hour", "d": "day", "w": "week", "y": "year"}
CALENDAR_UNITS = {"month": "datetime64[M]", "year": "datetime64[Y]"}
FIRST_MONDAY = 4 * DAY


@dataclass(frozen=True)
class Period:
    """Holds a length of time: in seconds for dates, and otherwise in the time column's units."""

    name: str
    length: float

    def position(self, time: Floats) -> Floats:
        """Returns times counted in periods. The whole part says which period each is in."""
        if self.name not in CALENDAR_UNITS:
            return (time - (FIRST_MONDAY if self.name == "week" else 0)) / self.length
        whole = time.astype("datetime64[s]").astype(CALENDAR_UNITS[self.name])
        start, end = ((whole + step).astype("datetime64[s]").astype(np.int64) for step in (0, 1))
        return whole.astype(np.int64) + (time - start) / (end - start)


def parse_period(option: str, text: str, time: Column | None) -> Period:
    """Parses the value of `option` as a length of time in the units of the `time` column."""
    if time is None:
        raise InputError(f"{option} needs --time, the column that dates each row.")
    name = text.strip().lower()
    if time.kind == "number":
        period = Period(name, float(pd.to_numeric(name, errors="coerce")))
        hint = f"{time.name!r} holds numbers, so give a number in its units"
    else:
        period = _parse_date_period(name)
        hint = f"give one of {', '.join(SECONDS)}, or a length such as 90min, 12h, 30D or 3 months"
    if not 0 <= period.length < math.inf:
        raise InputError(f"{option} is {text!r}, which is not a length of time: {hint}.")
    return period


def parse_gap(text: str | None, time: Column | None) -> float:
    """Returns the length of `--gap` in the time column's units, or 0 if it is not given."""
    return 0.0 if text is None else parse_period("--gap", text, time).length


def _parse_date_period(name: str) -> Period:
    """Parses a length such as `3 months`. Text that is not one gets the length NaN.

    A bare `m` is not a unit: months read as minutes would silently remove most of `--gap`.
    """
    found = re.fullmatch(r"(\d+(?:\.\d+)?)? *([a-z]+)", name)
    unit = found and ABBREVIATIONS.get(found[2], found[2].removesuffix("s"))
    if found is None or unit not in SECONDS:
        return Period(name, 0.0 if name == "0" else math.nan)
    count = float(found[1] or 1)
    return Period(unit if count == 1 else name, count * SECONDS[unit])
