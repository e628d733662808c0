"""Draws charts and the confusion matrix as PNG files, with matplotlib.

All trials of a study share their axes, which makes them comparable side by side. It also means
that ticks and labels, nine tenths of the work, are drawn once and only the curves each time.
"""

import io
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.text import Text
from PIL import Image

from mlflow_imbalance.decision.thresholds import safe_divide
from mlflow_imbalance.model.array_types import Floats
from mlflow_imbalance.report.chart_spec import Chart, Series
from mlflow_imbalance.report.style import GRID, INK, MUTED, colour, dashes
from mlflow_imbalance.report.text import shortened

MAX_TITLE_LENGTH, MAX_NAME_LENGTH, MAX_LABEL_LENGTH = 48, 24, 18
MAX_CLASSES_WITH_COUNTS, MAX_CLASSES_WITH_SHARES = 10, 4
MAX_LEGEND_BELOW, MAX_CURVES_IN_LEGEND = 3, 20
POINT: dict[str, Any] = {"linestyle": "", "marker": "o", "markersize": 8, "mec": "white"}
_drawing = threading.Lock()


class Background:
    """Holds a figure whose axes, labels and legend are drawn once and restored for each use.

    `left` and `right` are the margins beside the axes, in inches.
    """

    def __init__(self, title: str, x: str, y: str, left: float = 0.8, right: float = 0.2) -> None:
        width = left + 3.6 + right
        self.figure = Figure((width, 3.6), dpi=100, facecolor="white")
        self.canvas = FigureCanvasAgg(self.figure)
        self.axes = self.figure.add_axes((left / width, 0.19, 3.6 / width, 0.72), facecolor="white")
        title = escape(shortened(title, MAX_TITLE_LENGTH))
        self.axes.set_title(title, loc="left", fontsize=10, color=INK)
        self.axes.set_xlabel(x, fontsize=9, color=INK)
        self.axes.set_ylabel(y, fontsize=9, color=INK)
        self.axes.tick_params(labelsize=8, colors=INK, length=2)
        self.axes.spines[["top", "right"]].set_visible(False)
        self._pixels: Any = None

    def render(self, artists: Iterable[Artist]) -> bytes:
        """Returns a PNG file of the background with the artists on top."""
        if self._pixels is None:
            self.canvas.draw()
            self._pixels = self.canvas.copy_from_bbox(self.figure.bbox)
        self.canvas.restore_region(self._pixels)
        for artist in artists:
            self.axes.draw_artist(self.axes.add_artist(artist))
            artist.remove()
        png = io.BytesIO()
        image = Image.fromarray(np.asarray(self.canvas.buffer_rgba()))
        image.convert("RGB").save(png, "png", compress_level=1)
        return png.getvalue()


def draw_pngs(charts: dict[str, Chart], cells: Floats, labels: Sequence[Any]) -> dict[str, bytes]:
    """Returns a PNG file for each chart and for the confusion matrix, by file name."""
    # The font lacks some scripts; a box in a label is better than a warning for every trial.
    with _drawing, warnings.catch_warnings(action="ignore", category=UserWarning):
        files = {f"{name}.png": draw_chart(chart) for name, chart in charts.items()}
        matrix = matrix_background(tuple(shortened(label, MAX_LABEL_LENGTH) for label in labels))
        return files | {"confusion_matrix.png": matrix.render(matrix_artists(cells))}


def escape(text: str) -> str:
    """Keeps matplotlib from reading a user's text as mathematics."""
    return text.replace("$", r"\$")


def line_style(series: Series) -> dict[str, Any]:
    if series.colour is None:
        return {"color": MUTED, "linestyle": "--", "linewidth": 1}
    dash = dashes(series.colour, svg=False) if series.line else ""
    marker = "." if series.dots else ""
    return {"color": colour(series.colour), "linestyle": dash, "marker": marker, "linewidth": 1.6}


def draw_chart(chart: Chart) -> bytes:
    # The background depends on the reference lines, and only on the names and looks of the rest.
    fixed = tuple(
        replace(each, x=tuple(each.x), y=tuple(each.y))
        if each.colour is None
        else replace(each, x=(), y=(), interval=(), point=None)
        for each in chart.series
    )
    return chart_background(replace(chart, series=fixed)).render(chart_artists(chart))


@lru_cache(maxsize=8)
def chart_background(chart: Chart) -> Background:
    """Draws all but the curves. Both axes run from 0 to 1, as `Axis.position` does."""
    references = [each for each in chart.series if each.colour is None]
    curves = [each for each in chart.series if each.colour is not None][:MAX_CURVES_IN_LEGEND]
    names = [escape(shortened(each.name, MAX_NAME_LENGTH)) for each in curves + references]
    handles = [Line2D([], [], **line_style(each)) for each in curves + references]
    if chart.point_name:
        names.append(chart.point_name)
        handles.append(Line2D([], [], color=MUTED, **POINT))
    below = len(names) <= MAX_LEGEND_BELOW
    background = Background(chart.title, chart.x.title, chart.y.title, right=0.2 if below else 1.8)
    place: Any = {"loc": "lower center", "ncols": 3} if below else {"loc": "center right"}
    background.figure.legend(handles, names, fontsize=7, frameon=False, **place)
    axes = background.axes
    for drawn, axis in ((axes.xaxis, chart.x), (axes.yaxis, chart.y)):
        drawn.set_ticks(axis.position(axis.ticks()), map(axis.label, axis.ticks()))
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    axes.grid(color=GRID)
    for each in references:
        axes.plot(*chart.vertices(each), **line_style(each))
    return background


def chart_artists(chart: Chart) -> Iterator[Artist]:
    """Yields the curves with their intervals and operating points, the first one on top."""
    for each in reversed(chart.series):
        if each.colour is None:
            continue
        style = line_style(each)
        if each.interval:
            # A NaN after each bar lets one line draw them all.
            ends = chart.y.position(np.transpose([*each.interval, each.y * np.nan])).ravel()
            yield Line2D(chart.x.position(each.x).repeat(3), ends, color=style["color"], alpha=0.4)
        yield Line2D(*chart.vertices(each), **style)
        if each.point:
            x, y = chart.x.position(each.point[:1]), chart.y.position(each.point[1:])
            yield Line2D(x, y, color=style["color"], **POINT)


@lru_cache(maxsize=2)
def matrix_background(labels: Sequence[str]) -> Background:
    title, labels = "Confusion matrix, shaded by share of the row", list(map(escape, labels))
    background = Background(title, "Predicted", "True", left=1.6)
    axes, places = background.axes, range(len(labels))
    axes.grid(False)
    axes.set(xlim=(-0.5, len(labels) - 0.5), ylim=(len(labels) - 0.5, -0.5))
    # Many labels fit down the side only, so the columns refer to them by number.
    crowded = len(labels) * max(map(len, labels)) > 44
    axes.set_xticks(places, [str(k + 1) for k in places] if crowded else labels)
    axes.set_yticks(places, [f"{labels[k]} {k + 1}" for k in places] if crowded else labels)
    return background


def matrix_artists(cells: Floats) -> Iterator[Artist]:
    """Yields the shaded cells of a confusion matrix, with as much text as fits in them."""
    shares = safe_divide(cells, cells.sum(axis=1, keepdims=True))
    for true, predicted in zip(*np.nonzero((cells > 0) | (len(cells) == 2)), strict=True):
        share, text, size = shares[true, predicted], f"{cells[true, predicted]:,.0f}", 7
        shade = colormaps["Blues"](0.05 + 0.8 * share)
        yield Rectangle((predicted - 0.5, true - 0.5), 1, 1, color=shade)
        if len(cells) <= MAX_CLASSES_WITH_SHARES:
            text, size = f"{text}\n{share:.1%}", 10
        if len(cells) <= MAX_CLASSES_WITH_COUNTS:
            ink = "white" if share > 0.6 else INK
            yield Text(predicted, true, text, ha="center", va="center", fontsize=size, color=ink)
