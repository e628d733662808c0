"""Lengths of time, for `--gap` and `--per`."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.arrays import Floats
from mlflow_imbalance.model.columns import Column
from mlflow_imbalance.model.schema import DAY

NAMED = {"minute": 60, "hour": 3600, "day": DAY, "week": 7 * DAY, "month": 31 * DAY}
FIRST_MONDAY = 4 * DAY


@dataclass(frozen=True)
class Period:
    """`length` is in seconds for dates, and otherwise in the time column's own units."""

    name: str
    length: float

    def position(self, time: Floats) -> Floats:
        """Times counted in periods: the whole part says which period each is in."""
        if self.name != "month":
            return (time - FIRST_MONDAY * (self.name == "week")) / self.length
        month = time.astype("datetime64[s]").astype("datetime64[M]")
        start, end = ((month + step).astype("datetime64[s]").astype(np.int64) for step in (0, 1))
        return month.astype(np.int64) + (time - start) / (end - start)


def parse_period(option: str, text: str, time: Column | None) -> Period:
    if time is None:
        raise InputError(f"{option} needs --time, the column that dates each row.")
    name = text.strip().lower()
    number = float(pd.to_numeric(name, errors="coerce"))
    if time.kind == "number":
        length, hint = number, f"{time.name!r} holds numbers, so give a number in its units"
    else:
        length = math.nan if math.isfinite(number) else seconds_in(name)
        hint = f"give one of {', '.join(NAMED)}, or a length such as 12h or 30D"
    if not 0 <= length < math.inf:
        raise InputError(f"{option} is {text!r}, which is not a length of time: {hint}.")
    return Period(name, length)


def seconds_in(name: str) -> float:
    if name in NAMED:
        return NAMED[name]
    try:
        return pd.Timedelta(
            name.replace("d", "D").replace("Day", "day").replace("w", "W")
        ).total_seconds()
    except ValueError:
        return math.nan
