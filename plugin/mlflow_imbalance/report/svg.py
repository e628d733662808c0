"""Draws a chart as SVG, some fifty times faster than matplotlib would."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from mlflow_imbalance.model.array_types import Floats
from mlflow_imbalance.report.templating import render
from mlflow_imbalance.report.text import shortened

if TYPE_CHECKING:
    from mlflow_imbalance.report.chart_spec import Chart

WIDTH, LEFT, RIGHT, TOP, BOTTOM = 440, 62, 422, 30, 250
LEGEND_TOP, LEGEND_LINE, LETTER_WIDTH, MAX_NAME_LENGTH = 304, 17, 6.3, 40


def draw_svg(chart: "Chart") -> str:
    return render(
        "chart.svg",
        chart=chart,
        legend=list(lay_out_legend(chart)),
        box=(WIDTH, LEFT, RIGHT, TOP, BOTTOM),
        x_pixels=lambda x: to_pixels(chart.x.position(x), LEFT, RIGHT),
        y_pixels=lambda y: to_pixels(chart.y.position(y), BOTTOM, TOP),
        path=line_path,
    )


def to_pixels(position: Floats, start: int, end: int) -> Floats:
    return np.round(start + (end - start) * position, 1)


def line_path(vertices: Floats) -> str:
    """Returns the SVG path through the vertices, which starts anew after a hidden one."""
    xs, ys = to_pixels(vertices[0], LEFT, RIGHT), to_pixels(vertices[1], BOTTOM, TOP)
    visible = np.isfinite(xs)
    commands = np.where(np.append(False, visible[:-1]), "L", "M")
    return "".join(map("{}{},{}".format, commands[visible], xs[visible], ys[visible]))


def lay_out_legend(chart: "Chart") -> Iterator[tuple[Any, int, int, str]]:
    """Yields each entry's series, position and text. The operating point has no series."""
    x, y = float(LEFT), LEGEND_TOP
    for series in [*chart.series, None]:
        if series or chart.point_name:
            name = shortened(series.name if series else chart.point_name, MAX_NAME_LENGTH)
            width = 34 + LETTER_WIDTH * len(name)
            if x > LEFT and x + width > WIDTH:
                x, y = LEFT, y + LEGEND_LINE
            yield series, round(x), y, name
            x += width
