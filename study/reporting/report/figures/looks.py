"""A colour and a marker for each method, the same in every figure and on the page."""

import itertools
from dataclasses import dataclass

from matplotlib.artist import Artist

from study.analysis import baseline
from study.reporting.report.figures import canvas
from study.reporting.report.results import Results

# Okabe and Ito's palette without its pale yellow, then the darker of Paul Tol's muted colours. Both were made for
# colour-blind readers, and the markers tell methods apart without any colour.
_COLOURS = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#56B4E9",
    "#332288",
    "#999933",
    "#882255",
    "#117733",
)
_MARKERS = ("s", "^", "D", "v", "p", "P", "<", ">", "h", "*", "d")  # one more than colours, so 110 pairs differ
_FIXED = ("cvar", "dro", "flooding", "softad", "tilted")  # these have the same colour and marker in every study


@dataclass(frozen=True)
class Look:
    title: str
    colour: str
    marker: str

    def entry(self, linestyle: str = "-", size: float = 3.5) -> tuple[str, Artist]:
        """The label and the sample line for a legend."""
        return self.title, canvas.key(color=self.colour, marker=self.marker, linestyle=linestyle, markersize=size)


Looks = dict[str, Look]


def of_methods(results: Results) -> Looks:
    """Plain ERM is black. Colours follow the plan's order, so they do not change as more trials finish."""
    plain = {results.reference, *({baseline.METHOD} & set(results.baselines.values()))}
    places = {method: place for place, method in enumerate(_FIXED) if method in results.titles}
    taken = set(places.values())
    free = (place for place in itertools.count() if place not in taken)
    looks = {}
    for method, title in results.titles.items():
        if method in plain:
            looks[method] = Look(title, "#000000", "o")
        else:
            place = places[method] if method in places else next(free)
            looks[method] = Look(title, _COLOURS[place % len(_COLOURS)], _MARKERS[place % len(_MARKERS)])
    return looks
