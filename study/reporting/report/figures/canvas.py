"""Figures at their printed size, in the type of a two-column paper, and their PDF and PNG files."""

import contextlib
import io
import itertools
import math
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator
from numpy.typing import ArrayLike
from PIL import Image

from study.reporting.report import numerals

PAGE, COLUMN = 6.75, 3.25  # inches, as in ICML's proceedings
GREY = "#666666"
_DPI = 300
_LETTERS_PER_INCH, _WARNING_LINES = 19, 5
_LONGEST_TITLE = 64  # which only a user's own names pass
_STYLE: dict[Any, Any] = {
    "font.family": ["STIXGeneral", "DejaVu Sans"],  # both come with matplotlib, and the first matches Times
    "font.size": 8.5,
    "axes.titlesize": 9,
    "xtick.labelsize": 7.5,
    "ytick.labelsize": 7.5,
    "text.parse_math": False,  # a name may hold $
    "pdf.fonttype": 42,  # proceedings refuse Type 3 fonts
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.labelpad": 3,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e9e9e9",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    "legend.handlelength": 1.9,
    "legend.handletextpad": 0.45,
    "legend.columnspacing": 1.2,
    "legend.borderaxespad": 0.1,
    **{f"{axis}tick.major.{name}": size for axis in "xy" for name, size in (("size", 2.5), ("width", 0.6), ("pad", 2))},
}
_ON_ALL = ContextVar("warning", default="")
Item = TypeVar("Item")
_WIDE = 30  # a ratio of ends beyond which a linear axis hides the small values


@dataclass(frozen=True, kw_only=True)
class Picture:
    """`name` is the files' name without its ending. `title` is also the image's text for those who cannot see it."""

    name: str
    title: str
    caption: str
    width: float
    pdf: bytes
    png: bytes


@contextlib.contextmanager
def styled(warning: str = "") -> Iterator[None]:
    """Figures are made inside this. The user's own matplotlib settings neither count nor change.

    Each of them carries the `warning`.
    """
    _ON_ALL.set(warning)
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def panels(count: int, across: int, width: float = PAGE, height: float = 1.75) -> tuple[Figure, list[Axes]]:
    """`count` panels in rows of `across`. `height` is a row's."""
    rows = math.ceil(count / across)
    figure = Figure(figsize=(width, rows * height), dpi=_DPI, layout="constrained")
    grid = figure.add_gridspec(rows, across, wspace=0.04, hspace=0.04)
    axes = [figure.add_subplot(grid[divmod(place, across)]) for place in range(count)]
    for each in axes:
        each.grid(True)
        each.locator_params(nbins=6, steps=[1, 2, 5, 10], min_n_ticks=3)
    return figure, axes


def legend(figure: Figure, entries: Sequence[tuple[str, Artist]]) -> None:
    """Above the panels, in as few rows as fit. The figure grows by its height."""
    width, height = figure.get_size_inches()
    for across in sorted({math.ceil(len(entries) / rows) for rows in range(1, len(entries) + 1)}, reverse=True):
        drawn = _legend(figure, entries, across)
        if across == 1 or drawn.get_window_extent().width < 0.98 * figure.bbox.width:
            break
        drawn.remove()
    figure.set_size_inches(width, height + 0.06 + 0.18 * math.ceil(len(entries) / across))


def key(**look: Any) -> Line2D:
    """A legend's sample of a line or a marker."""
    look.setdefault("color", GREY)
    return Line2D([], [], **look)


def shortened(label: str, most: int = 32) -> str:
    half = most // 2
    return label if len(label) <= most else f"{label[: half - 1]}…{label[-half:]}"


def wrapped(title: str, most: int, longest: int = _LONGEST_TITLE) -> str:
    """On lines of at most so many letters."""
    return "\n".join(textwrap.wrap(shortened(title, longest).replace(" (%)", "\N{NO-BREAK SPACE}(%)"), most))


def evenly(items: Mapping[str, Item], most: int, always: str | None = None) -> list[dict[str, Item]]:
    """Splits methods into equal groups of at most so many, and the one that is `always` there."""
    others = [name for name in items if name != always]
    count = max(1, math.ceil(len(others) / most))
    cuts = [math.ceil(part * len(others) / count) for part in range(count + 1)]
    groups = [{always, *others[start:end]} for start, end in itertools.pairwise(cuts)]
    return [{name: item for name, item in items.items() if name in group} for group in groups]


def picture(figure: Figure, name: str, title: str, caption: str, warning: str = "") -> Picture:
    """A `warning` is printed on the figure, because its files go into a paper without the caption."""
    if warning := f"{_ON_ALL.get()} {warning}".strip():
        letters = int(figure.get_figwidth() * _LETTERS_PER_INCH)
        lines = textwrap.wrap(warning, letters, max_lines=_WARNING_LINES, placeholder=" …")
        figure.supxlabel("\n".join(lines), fontsize=7.5)
        figure.set_figheight(figure.get_figheight() + 0.05 + 0.125 * len(lines))
        caption = f"{caption} {warning}"
    # Drawing on the canvas lays the figure out once. `savefig` would do it twice for each file.
    canvas = FigureCanvasAgg(figure)
    canvas.draw()  # type: ignore[no-untyped-call]
    png, pdf = io.BytesIO(), io.BytesIO()
    pixels = Image.frombuffer("RGBA", canvas.get_width_height(), canvas.buffer_rgba())  # type: ignore[no-untyped-call]
    pixels.convert("RGB").save(png, "png", dpi=(_DPI, _DPI))
    figure.set_layout_engine(None)
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    width = float(figure.get_figwidth())
    return Picture(name=name, title=title, caption=caption, width=width, pdf=pdf.getvalue(), png=png.getvalue())


def _legend(figure: Figure, entries: Sequence[tuple[str, Artist]], across: int) -> Legend:
    # matplotlib fills columns, and people read rows.
    ordered = [entry for column in range(across) for entry in entries[column::across]]
    samples = [sample for _, sample in ordered]
    drawn = figure.legend(samples, ["-"] * len(samples), loc="outside upper center", ncols=across)
    most = int(figure.get_figwidth() * _LETTERS_PER_INCH * 0.7)
    for text, (label, _) in zip(drawn.get_texts(), ordered, strict=True):
        text.set_text(shortened(label, most))  # afterwards, as a legend drops a label that starts with _
    return drawn


def logarithmic(axis: Axis, decades: float) -> None:
    """With ticks in plain digits: matplotlib's own are mathtext, which is off."""
    assert isinstance(axis.axes, Axes)
    axis.axes.set(**{f"{'x' if axis is axis.axes.xaxis else 'y'}scale": "log"})
    axis.set_major_locator(LogLocator(subs=(1, 3) if decades < 2.5 else (1,), numticks=6))
    axis.set_major_formatter(FuncFormatter(lambda value, _: numerals.short(value, power=decades > 5)))
    axis.set_minor_locator(NullLocator())


def is_wide(values: ArrayLike) -> bool:
    numbers = finite(values)
    return bool(len(numbers) and numbers.min() > 0 and numbers.max() > _WIDE * numbers.min())


def decades(values: ArrayLike) -> float:
    numbers = finite(values)
    return math.log10(numbers.max()) - math.log10(numbers.min())


def finite(values: ArrayLike) -> "np.typing.NDArray[np.float64]":
    numbers = np.asarray(values, dtype=float).ravel()
    return np.asarray(numbers[np.isfinite(numbers)], dtype=np.float64)


def padded(values: Sequence[float], margin: float = 0.06) -> tuple[float, float]:
    numbers = finite(values)
    room = margin * (numbers.max() - numbers.min()) or 0.05 * abs(numbers.max()) or 1.0
    return float(numbers.min() - room), float(numbers.max() + room)
