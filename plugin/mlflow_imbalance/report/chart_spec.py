"""Defines what a chart consists of. `charts` describes them, and `svg` and `png` draw them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mlflow_imbalance.model.array_types import Floats
from mlflow_imbalance.report.svg import draw_svg

MAX_TICKS = 6


@dataclass(frozen=True)
class Axis:
    """Describes an axis. Its ticks are labelled in percent unless `percent` is False."""

    title: str
    low: float = 0.0
    high: float = 1.0
    log: bool = False
    percent: bool = True
    integer: bool = False

    def position(self, values: Any) -> Floats:
        """Returns how far along the axis each value lies, from 0 to 1.

        A value beyond the axis lies on its end, so that a zero shows on a log scale.
        """
        scale: Any = np.log if self.log else np.asarray
        low, high, inside = map(scale, (self.low, self.high, np.clip(values, self.low, self.high)))
        return (inside - low) / (high - low)

    def grid(self, points: int = 150) -> Floats:
        """Returns values that are evenly spaced along the axis, at which to compute a curve."""
        return (np.geomspace if self.log else np.linspace)(self.low, self.high, points)

    def ticks(self) -> Floats:
        """Returns a few round values within the axis."""
        if self.log:
            powers = np.arange(math.floor(math.log10(self.high)), math.log10(self.low) - 1e-9, -1)
            if self.high / self.low <= 100:
                ticks = np.outer(10.0**powers, [1, 2, 5]).ravel()
                return ticks[ticks <= self.high]
            return 10.0 ** powers[:: math.ceil(len(powers) / MAX_TICKS)]
        rough = (self.high - self.low) / MAX_TICKS
        steps = np.array([1, 2, 5, 10]) * 10.0 ** math.floor(math.log10(rough))
        step = max(steps[steps >= rough][0], self.integer)
        first, last = math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9)
        return step * np.arange(first, last + 1)

    def label(self, tick: float) -> str:
        value, unit = (100 * tick, "%") if self.percent else (tick, "")
        if value and not 1e-4 <= abs(value) < 1e6:
            return f"{value:.3g}{unit}"
        return f"{value:,.8f}".rstrip("0").rstrip(".") + unit


def padded_axis(title: str, values: Any) -> Axis:
    """Returns an axis with a little room around the values, even if they are all equal."""
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    room = 0.05 * (high - low if high - low > 1e-9 * abs(high) else abs(high) or 1.0)
    return Axis(title, low - room if low else low, high + room, percent=False)


@dataclass(frozen=True)
class Series:
    """Describes one line or set of points.

    Attributes
    ----------
    colour : An index into the palette, or None for a dashed reference line.
    steps : Each y holds from the previous x, or from zero, as in average precision.
    interval : The low and the high end for each y.
    point : The operating point, which is drawn as a large dot.
    """

    name: str
    x: Any
    y: Any
    colour: int | None = None
    line: bool = True
    dots: bool = False
    steps: bool = False
    interval: Sequence[Floats] = ()
    point: tuple[Any, Any] | None = None


@dataclass(frozen=True)
class Chart:
    """Describes a chart, which displays itself in a notebook.

    `point_name` is what the legend calls the operating points. If empty, they are not listed.
    """

    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    caption: str = ""
    point_name: str = ""

    def frame(self) -> pd.DataFrame:
        """Returns the chart's numbers, with a row for each point of each series."""
        tables = [
            pd.DataFrame({"series": each.name, self.x.title: each.x, self.y.title: each.y})
            for each in self.series
        ]
        return pd.concat(tables, ignore_index=True)

    def save(self, path: str | Path) -> None:
        """Writes the chart as an SVG file."""
        Path(path).write_text(self.svg(), encoding="utf-8")

    def svg(self) -> str:
        return draw_svg(self)

    def _repr_svg_(self) -> str:
        return self.svg()

    def __repr__(self) -> str:
        return f"<Chart: {self.title}>"

    def vertices(self, series: Series) -> Floats:
        """Returns the x and the y positions of a line's corners, which are NaN where it is hidden.

        A line ends where it leaves the plot, since running along the edge would misstate it.
        """
        x, y = np.asarray(series.x, dtype=float), np.asarray(series.y, dtype=float)
        if series.steps:
            x, y = np.append(0, x.repeat(2)[:-1]), y.repeat(2)
        inside = (x >= self.x.low) & (y >= self.y.low) & (y <= self.y.high) | series.dots
        near = np.convolve(inside, [1, 1, 1])[1:-1] > 0
        return np.where(near, [self.x.position(x), self.y.position(y)], np.nan)
