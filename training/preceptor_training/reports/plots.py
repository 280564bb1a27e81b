"""Plots in one style, as images that a page can hold."""

import warnings
from base64 import b64encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, which stay apart under colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a dollar sign in a user's label is a dollar sign
    "svg.fonttype": "none",  # the browser draws the text, so any script shows
    "svg.hashsalt": "preceptor",
    "font.size": 11,
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a939c",
    "axes.axisbelow": True,
    "grid.color": "#e6e9ec",
    "legend.frameon": False,
}
WIDTH = 5.6  # inches: narrow enough that the text can be read on a phone


@dataclass(frozen=True)
class Plot:
    caption: str
    draw: Callable[["Axes"], object]  # called only when the page is written
    height: float = 3.2

    def image(self) -> str:
        """Return an SVG data URI. Inside an image element, nothing in it can run or reach the page."""
        from matplotlib import rc_context
        from matplotlib.figure import Figure

        buffer = BytesIO()
        with rc_context(STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            figure = Figure(figsize=(WIDTH, self.height), layout="constrained")
            self.draw(figure.subplots())
            figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
        return "data:image/svg+xml;base64," + b64encode(buffer.getvalue()).decode()


def label(text: object, width: int = 28) -> str:
    """Shorten a user's text, so that it leaves room for the plot."""
    line = "".join(letter if letter.isprintable() else " " for letter in str(text))
    return line if len(line) <= width else f"{line[: width // 2]}…{line[1 - width // 2 :]}"


def interval_plot(
    caption: str,
    names: Sequence[object],
    centre: ArrayLike,
    low: ArrayLike,
    high: ArrayLike,
    axis: str,
    reference: float | None = None,
) -> Plot:
    """Plot a row for each name, with a dot and its interval, and a dashed line at `reference`."""

    def draw(axes: "Axes") -> None:
        rows = np.arange(len(names))
        if reference is not None:
            axes.axvline(reference, color=COLOURS[-1], linestyle="--", linewidth=1)
        axes.hlines(rows, low, high, color=COLOURS[0], linewidth=2.5)
        axes.plot(centre, rows, "o", color=COLOURS[0], markersize=8, markeredgecolor="white")
        axes.set_yticks(rows, [label(name) for name in names])
        axes.set(xlabel=label(axis, 56), ylim=(len(names) - 0.5, -0.5))
        axes.locator_params(axis="x", nbins=5)
        axes.grid(axis="x")

    return Plot(caption, draw, 0.9 + 0.38 * len(names))


def bar_plot(caption: str, values: pd.DataFrame, axis: str) -> Plot:
    """Plot a cluster of bars for each row of `values`, with a colour for each column."""

    def draw(axes: "Axes") -> None:
        rows, thickness = np.arange(len(values)), 0.8 / values.shape[1]
        bars = [
            axes.barh(rows - 0.4 + (number + 0.5) * thickness, column, 0.9 * thickness)[0]
            for number, column in enumerate(values.to_numpy().T)
        ]
        axes.set_yticks(rows, [label(name) for name in values.index])
        axes.set(xlabel=label(axis, 56), ylim=(len(values) - 0.5, -0.5))
        axes.grid(axis="x")
        # The space keeps a name that starts with an underscore in the legend.
        names = [f" {label(name, 16)}" for name in values]
        axes.figure.legend(bars, names, loc="outside upper right", ncols=3)

    return Plot(caption, draw, 1.2 + 0.1 * values.shape[1] + 0.2 * (values.size + len(values) / 2))
