"""A small chart that draws itself as SVG, some fifty times faster than matplotlib would."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mlflow_imbalance.model.array_types import Floats
from mlflow_imbalance.report.templating import render
from mlflow_imbalance.report.text import shortened

WIDTH, LEFT, RIGHT, TOP, BOTTOM = 440, 62, 422, 30, 250
LEGEND_TOP, LEGEND_LINE, LETTER_WIDTH, LONGEST_NAME = 304, 17, 6.3, 40
MOST_TICKS = 6


@dataclass(frozen=True)
class Axis:
    title: str
    low: float = 0.0
    high: float = 1.0
    log: bool = False
    percent: bool = False
    whole: bool = False

    def place(self, values: Any, start: float, end: float) -> Floats:
        """Pixels. A value beyond the axis lies on its end, so that a zero shows on a log scale."""
        scale: Any = np.log if self.log else np.asarray
        low, high, inside = map(scale, (self.low, self.high, np.clip(values, self.low, self.high)))
        return np.round(start + (end - start) * (inside - low) / (high - low), 1)

    def ticks(self) -> Floats:
        if self.log:
            powers = np.arange(math.floor(math.log10(self.high)), math.log10(self.low) - 1e-9, -1)
            if self.high / self.low <= 100:
                ticks = np.outer(10.0**powers, [1, 2, 5]).ravel()
                return ticks[ticks <= self.high]
            return 10.0 ** powers[:: math.ceil(len(powers) / MOST_TICKS)]
        rough = (self.high - self.low) / MOST_TICKS
        steps = np.array([1, 2, 5, 10]) * 10.0 ** math.floor(math.log10(rough))
        step = max(steps[steps >= rough][0], self.whole)
        first, last = math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9)
        return step * np.arange(first, last + 1)

    def label(self, tick: float) -> str:
        value = 100 * tick if self.percent else tick
        if value and not 1e-4 <= abs(value) < 1e6:
            return f"{value:.3g}" + "%" * self.percent
        return f"{value:,.8f}".rstrip("0").rstrip(".") + "%" * self.percent


def spanning(title: str, values: Any) -> Axis:
    """An axis with a little room around the values, even if they are all equal."""
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    room = 0.05 * (high - low if high - low > 1e-9 * abs(high) else abs(high) or 1.0)
    return Axis(title, low - room * (low != 0), high + room)


@dataclass(frozen=True)
class Series:
    """`colour` indexes the palette, and is None for a reference line.

    `low` and `high` give an interval for each y, and `point` is the operating point.
    """

    name: str
    x: Any
    y: Any
    colour: int | None = None
    line: bool = True
    dots: bool = False
    low: Any = None
    high: Any = None
    point: tuple[float, float] | None = None


@dataclass(frozen=True)
class Chart:
    """Shows itself in a notebook. `frame()` gives its numbers, and `save` writes an SVG file."""

    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    caption: str = ""

    def frame(self) -> pd.DataFrame:
        tables = [
            pd.DataFrame({"series": each.name, self.x.title: each.x, self.y.title: each.y})
            for each in self.series
        ]
        return pd.concat(tables, ignore_index=True)

    def save(self, path: str | Path) -> None:
        Path(path).write_text(self.svg(), encoding="utf-8")

    def svg(self) -> str:
        legend = list(self._legend())
        box = {"width": WIDTH, "left": LEFT, "right": RIGHT, "top": TOP, "bottom": BOTTOM}
        return render("chart.svg", chart=self, legend=legend, height=legend[-1][2] + 10, **box)

    def _repr_svg_(self) -> str:
        return self.svg()

    def __repr__(self) -> str:
        return f"<Chart: {self.title}>"

    def across(self, x: Any) -> Floats:
        return self.x.place(x, LEFT, RIGHT)

    def up(self, y: Any) -> Floats:
        return self.y.place(y, BOTTOM, TOP)

    def path(self, series: Series) -> str:
        """A line ends where it leaves the plot, since running along the edge would misstate it."""
        x, y = np.asarray(series.x, dtype=float), np.asarray(series.y, dtype=float)
        inside = (x >= self.x.low) & (y >= self.y.low) & (y <= self.y.high) | series.dots
        pixels = zip(self.across(x).tolist(), self.up(y).tolist(), strict=True)
        joined = np.append(False, inside[:-1] | inside[1:])
        return "".join(f"{'ML'[int(j)]}{a},{b}" for j, (a, b) in zip(joined, pixels, strict=False))

    def _legend(self) -> Iterator[tuple[Series, float, int, str]]:
        x, y = float(LEFT), LEGEND_TOP
        for each in self.series:
            name = shortened(each.name, LONGEST_NAME)
            width = 34 + LETTER_WIDTH * len(name)
            if x > LEFT and x + width > WIDTH:
                x, y = LEFT, y + LEGEND_LINE
            yield each, round(x), y, name
            x += width
