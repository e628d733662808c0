"""Draws a trial's five figures.

All trials of a study share their axes, which makes them comparable side by side. It also means
that ticks and labels, nine tenths of the work, are drawn once and only the curves each time.
"""

import io
import threading
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter, NullLocator
from PIL import Image

from mlflow_imbalance.decision.threshold_curve import safe_divide
from mlflow_imbalance.evaluation.curves import Curves, Line
from mlflow_imbalance.model.array_types import Floats
from mlflow_imbalance.report.style import GRID, INK, MUTED, VERMILION, series_style

OWN_RULE = "The model's rule"
RULE_WIDTH = 1.2
CLASSES_WITH_COUNTS = 10
CLASSES_IN_LEGEND = 20
_drawing = threading.Lock()


@dataclass(frozen=True)
class Frame:
    """What the axes depend on: the same for every trial of a study."""

    labels: tuple[str, ...]
    prevalence: float
    lowest_probability: float
    cost_range: tuple[float, float]
    trivial_cost: float
    has_costs: bool


class Sheet:
    """Axes that are drawn once and restored for each new set of curves."""

    def __init__(
        self, title: str, x: str, y: str, legend: Sequence[str] = (), left: float = 0.7
    ) -> None:
        width = 4.6 + 1.5 * bool(legend) + left - 0.7
        self.figure = Figure((width, 3.6), dpi=100, facecolor="white")
        self.canvas = FigureCanvasAgg(self.figure)
        self.axes = self.figure.add_axes((left / width, 0.14, 3.7 / width, 0.76), facecolor="white")
        self.axes.set_title(title, loc="left", fontsize=10, color=INK)
        self.axes.set_xlabel(x, fontsize=9, color=INK)
        self.axes.set_ylabel(y, fontsize=9, color=INK)
        self.axes.tick_params(labelsize=8, colors=INK, length=2)
        self.axes.spines[["top", "right"]].set_visible(False)
        self.axes.grid(color=GRID)
        if legend:
            shown = legend[:CLASSES_IN_LEGEND]
            handles = [Line2D([], [], **series_style(k)) for k in range(len(shown))]  # type: ignore[arg-type]
            self.figure.legend(handles, shown, loc="center right", fontsize=7, frameon=False)
        self._background: Any = None

    def reference(self, x: Sequence[float], y: Sequence[float], label: str) -> None:
        self.axes.plot(x, y, color=MUTED, linestyle="--", linewidth=1, label=label)

    def key(self, where: Any, rule: str | None, look: str = "o") -> None:
        """`rule` names the mark of the model's rule, where one is drawn."""
        if rule is not None:
            self.axes.plot([], [], look, color=VERMILION, linewidth=RULE_WIDTH, label=rule)
        self.axes.legend(loc=where, fontsize=8, frameon=False)

    def log_scale(self, axis: Any, lowest: float) -> None:
        self.axes.set(**{f"{axis.axis_name}scale": "log", f"{axis.axis_name}lim": (lowest, 1.1)})
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_locator(NullLocator())

    def render(self, artists: Iterable[Any]) -> bytes:
        if self._background is None:
            self.canvas.draw()
            self._background = self.canvas.copy_from_bbox(self.figure.bbox)
        self.canvas.restore_region(self._background)
        for artist in artists:
            self.axes.draw_artist(artist)
            artist.remove()
        png = io.BytesIO()
        Image.fromarray(np.asarray(self.canvas.buffer_rgba())).convert("RGB").save(
            png, "png", compress_level=1
        )
        return png.getvalue()

    def lines(self, lines: Sequence[Line], **look: Any) -> bytes:
        drawn = []
        for k, line in enumerate(lines):
            style: dict[str, Any] = series_style(k)
            # A log scale has no zero, so a bin without a case is drawn on the bottom edge.
            heights = np.maximum(line.y, self.axes.get_ylim()[0])
            drawn.append(Line2D(line.x, heights, linewidth=1.6, **style, **look))
            x, y = line.point
            colour = VERMILION if len(lines) == 1 else style["color"]
            if np.isfinite(x):
                drawn.append(
                    Line2D(
                        [x], [y], marker="o", markersize=7, color=colour, markeredgecolor="white"
                    )
                )
            elif len(lines) == 1:
                drawn.append(
                    Line2D(self.axes.get_xlim(), [y, y], color=colour, linewidth=RULE_WIDTH)
                )
        # The background must be saved before any curve joins the axes.
        return self.render(self.axes.add_artist(line) for line in drawn)

    def matrix(self, cells: Floats) -> bytes:
        shares = safe_divide(cells, cells.sum(axis=1, keepdims=True))

        def artists() -> Iterable[Any]:
            for true, predicted in zip(*np.nonzero((cells > 0) | (len(cells) == 2)), strict=True):
                share, count = shares[true, predicted], cells[true, predicted]
                shade = colormaps["Blues"](0.05 + 0.8 * share)
                yield self.axes.add_artist(
                    Rectangle((predicted - 0.5, true - 0.5), 1, 1, color=shade)
                )
                if len(cells) <= CLASSES_WITH_COUNTS:
                    text = f"{count:,.0f}" + f"\n{share:.1%}" * (len(cells) <= 4)
                    size, colour = (10 if len(cells) <= 4 else 7), ("white" if share > 0.6 else INK)
                    yield self.axes.text(
                        predicted, true, text, ha="center", va="center", fontsize=size, color=colour
                    )

        return self.render(artists())


def curve_sheets(frame: Frame, has_threshold: bool) -> dict[str, Sheet]:
    """A rule that is no one threshold has no place on an axis of probability, only a cost."""
    binary = len(frame.labels) == 2
    legend = () if binary else frame.labels
    subject = f" for “{frame.labels[1]}”" if binary else ", each class against the rest"
    unit = (-0.02, 1.02)

    precision = Sheet(f"Precision and recall{subject}", "Recall", "Precision", legend)
    precision.axes.set(xlim=unit, ylim=unit)
    roc = Sheet(f"ROC{subject}", "False-positive rate", "Recall", legend)
    roc.axes.set(xlim=unit, ylim=unit)
    roc.reference([0, 1], [0, 1], "Chance")
    roc.key("lower right", OWN_RULE)

    reliability = Sheet(f"Reliability{subject}", "Predicted probability", "Observed share", legend)
    lowest = 10 ** np.floor(np.log10(frame.prevalence / 10))
    reliability.axes.set(xlim=unit, ylim=unit)
    reliability.reference([lowest, 1], [lowest, 1], "Perfect")

    what = "Cost" if frame.has_costs and binary else "Errors"
    cost = Sheet(
        f"{what} by threshold{subject}", "Threshold on the probability", f"{what} per row", legend
    )
    cost.log_scale(cost.axes.xaxis, frame.lowest_probability)
    cost.axes.set_ylim(frame.cost_range)
    if binary:
        reliability.log_scale(reliability.axes.xaxis, lowest)
        reliability.log_scale(reliability.axes.yaxis, lowest)
        precision.reference(unit, [frame.prevalence] * 2, "Chance")
        precision.key("upper right" if frame.prevalence < 0.5 else "lower left", OWN_RULE)
        reliability.key("upper left", "Threshold" if has_threshold else None)
        cost.reference(cost.axes.get_xlim(), [frame.trivial_cost] * 2, "Best rule with no model")
        cost.key("lower left", OWN_RULE, "o" if has_threshold else "-")
    return {"precision_recall": precision, "roc": roc, "reliability": reliability, "cost": cost}


def confusion_sheet(labels: Sequence[str]) -> Sheet:
    sheet = Sheet("Confusion matrix, shaded by share of the row", "Predicted", "True", left=1.5)
    classes, places = len(labels), range(len(labels))
    sheet.axes.grid(False)
    sheet.axes.set(xlim=(-0.5, classes - 0.5), ylim=(classes - 0.5, -0.5))
    # Many labels fit down the side only, so the columns refer to them by number.
    crowded = classes * max(map(len, labels)) > 44
    sheet.axes.set_xticks(places, [str(k + 1) for k in places] if crowded else labels)
    sheet.axes.set_yticks(
        places, [f"{label} {k + 1}" for k, label in enumerate(labels)] if crowded else labels
    )
    return sheet


@lru_cache(maxsize=2)
def sheets_for(frame: Frame, has_threshold: bool) -> tuple[dict[str, Sheet], Sheet]:
    return curve_sheets(frame, has_threshold), confusion_sheet(frame.labels)


def draw_figures(curves: Curves, frame: Frame) -> dict[str, bytes]:
    """PNG files by name."""
    looks: dict[str, dict[str, Any]] = {
        "precision_recall": {"drawstyle": "steps-pre"},
        "reliability": {"marker": "."},
    }
    # The font lacks some scripts; a box in a label is better than a warning for every trial.
    with _drawing, warnings.catch_warnings(action="ignore", category=UserWarning):
        sheets, confusion = sheets_for(frame, bool(np.isfinite(curves.classes[0].cost.point[0])))
        files = {
            f"{name}.png": sheet.lines(
                [getattr(each, name) for each in curves.classes], **looks.get(name, {})
            )
            for name, sheet in sheets.items()
        }
        return files | {"confusion_matrix.png": confusion.matrix(curves.confusion)}
