"""Axes, styles and labels. Series differ in line and marker as well as in colour."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import matplotlib.pyplot as plt
lazy from matplotlib.axes import Axes
lazy from matplotlib.colors import LinearSegmentedColormap, LogNorm
lazy from matplotlib.figure import Figure, FigureBase

from longmix import LongmixError
from longmix.errors import printable
from longmix.parameters import Floats

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")  # Okabe-Ito
LINES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
MARKERS = "os^DvPX<>"
BLUE, INK, GREY, PALE = COLOURS[0], "#1a1a1a", "#8c8c8c", "#d9d9d9"
MAX_SERIES = 12
MAX_POINTS = 5_000  # beyond these a cloud is drawn as its density


def axes(ax: Any, count: int = 1, columns: int = 2, size: tuple[float, float] = (4.6, 3.4)) -> Any:
    """A flat array of Axes: those given, or new ones in a given Figure or in one of pyplot's."""
    if ax is not None and not isinstance(ax, FigureBase):
        given = np.ravel(np.array(ax, object))
        if len(given) != count or not all(isinstance(own, Axes) for own in given):
            raise LongmixError(
                f"ax= must be {count} matplotlib Axes, one for each panel, or an empty Figure."
            )
        return given
    if ax is None:
        ax = plt.figure(layout="constrained")
    columns = min(columns, count)
    rows = -(-count // columns)
    if isinstance(ax, Figure):
        ax.set_size_inches(max(size[0] * columns, 6.8), size[1] * rows + 0.5 * (count == 1))
    made = np.array([ax.add_subplot(rows, columns, at + 1) for at in range(count)])
    for own in made:
        own.spines[["top", "right"]].set_visible(False)
    return made


def returned(panels: Any) -> Any:
    return panels[0] if len(panels) == 1 else panels


def plain(text: object, width: int = 60) -> str:
    """The user's text as matplotlib shows it literally, and not as mathematics."""
    text = printable(str(text))
    return (text if len(text) <= width else text[: width - 1] + "…").replace("$", r"\$")


def label(ax: Any, title: object, x: object, y: object) -> None:
    ax.set_title(plain(title, 80), loc="left", fontsize="medium", y=1)  # y spares a search
    ax.set(xlabel=plain(x), ylabel=plain(y))


def series(at: int, *, marker: bool = False) -> dict[str, Any]:
    style = {"color": COLOURS[at % len(COLOURS)], "linestyle": LINES[at % len(LINES)]}
    return style | ({"marker": MARKERS[at % len(MARKERS)]} if marker else {})


def require_few(count: int, name: object) -> None:
    if count > MAX_SERIES:
        raise LongmixError(
            f"'{name}' has {count:,} levels, and more than {MAX_SERIES} cannot be told apart in "
            "one panel. Plot a factor with fewer."
        )


def legend(ax: Any, handles: Sequence[Any], names: Sequence[object], title: object = "") -> None:
    """Beside the panel, where it hides nothing and needs no search for a place."""
    texts, place = [plain(name, 28) for name in names], {"bbox_to_anchor": (1, 1)}
    title = plain(title, 28) or None
    ax.legend(handles, texts, title=title, frameon=False, loc="upper left", handlelength=3, **place)


def name_ticks(axis: Any, places: Any, names: Sequence[object]) -> None:
    texts = [plain(name, 24) for name in names]
    crowded = axis.axis_name == "x" and len(texts) * max(map(len, texts)) > 40
    axis.set_ticks(places, texts, **({"rotation": 40, "ha": "right"} if crowded else {}))


def whole_ticks(axis: Any, values: Any) -> None:
    """No tick at 1.5 where the values count."""
    if not (values[:1_000] % 1).any():
        axis.get_major_locator().set_params(integer=True)


def spaced(total: int, count: int) -> NDArray[np.intp]:
    """At most `count` of the positions below `total`, evenly spread, with both ends."""
    return np.unique(np.linspace(0, total - 1, min(count, total)).round().astype(np.intp))


def cloud(ax: Any, x: Floats, y: Floats) -> None:
    """Points; or their density in grey, on a log scale so that a single outlier still shows."""
    if len(x) <= MAX_POINTS:
        ax.plot(x, y, "o", color=GREY, markersize=3, alpha=0.6, mew=0, rasterized=len(x) > 500)
        return
    bins, cells, extent = 90, np.zeros(len(x), np.intp), list[float]()
    for values in (y, x):
        margin = np.ptp(values) / 25 or 0.5
        low, high = values.min() - margin, values.max() + margin
        cells = cells * bins + ((values - low) * (bins / (high - low))).astype(np.intp)
        extent = [low, high, *extent]
    counts = np.bincount(cells, minlength=bins**2).reshape(bins, bins)
    greys = LinearSegmentedColormap.from_list("density", ["#c4c4c4", "#6b6b6b"])
    ax.imshow(counts, greys, LogNorm(), aspect="auto", origin="lower", extent=extent)


def bins_of(x: Floats, count: int) -> NDArray[np.intp]:
    """Codes from 0: of the distinct values where those are few, or else of about equal shares."""
    sample = x[:: max(len(x) // 20_011, 1) | 1] if len(x) > 100_000 else x
    edges = np.unique(sample)
    if len(edges) > count:
        edges = np.unique(np.quantile(sample, np.arange(1, count + 1) / count, method="lower"))
    return np.searchsorted(edges[:-1], x)


def means_in(codes: NDArray[Any], *columns: Floats) -> list[Floats]:
    """The counts of the codes that occur, and then each column's means."""
    counts = np.bincount(codes)
    seen = counts > 0
    return [
        counts[seen].astype(float),
        *(np.bincount(codes, x)[seen] / counts[seen] for x in columns),
    ]
