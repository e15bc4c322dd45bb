"""What the plots of this package share. matplotlib is imported only when one is drawn."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness, without its pale yellow.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")


def canvas(axes: Axes | None) -> tuple[Figure, Axes]:
    """The caller's axes with their figure, or a new figure that does not use pyplot or change its back end."""
    from matplotlib.figure import Figure

    if axes is None:
        axes = Figure(figsize=(6.4, 4.2), layout="constrained").subplots()
        axes.spines[["top", "right"]].set_visible(False)
    figure = axes.figure.figure
    assert isinstance(figure, Figure)
    return figure, axes
