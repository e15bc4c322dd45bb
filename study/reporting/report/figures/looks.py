"""A colour and a marker for each method, the same in every figure and on the page."""

from dataclasses import dataclass

from matplotlib.artist import Artist
from matplotlib.colors import to_hex, to_rgb

from study.analysis import colours
from study.analysis.verdicts import BETTER, HIGHER, LOWER, WORSE, Verdict
from study.reporting.report import verdict_words
from study.reporting.report.figures import canvas
from study.reporting.report.results import Results

FILLS = (
    "A marker is filled if the method is better or worse, and hollow if there is no clear difference. It is pale if "
    "the difference holds only for the selected settings or for this test set. It is also pale for a metric that does "
    "not measure quality, such as the norm."
)
# They tell methods apart without any colour. There is one more than there are colours, so 110 pairs differ.
_MARKERS = ("s", "^", "D", "v", "p", "P", "<", ">", "h", "*", "d")


@dataclass(frozen=True)
class Look:
    title: str
    colour: str
    marker: str

    def entry(self, linestyle: str = "-", size: float = 3.5) -> tuple[str, Artist]:
        """The label and the sample line for a legend."""
        return self.title, canvas.key(color=self.colour, marker=self.marker, linestyle=linestyle, markersize=size)

    def fill(self, claim: Verdict | None = None) -> str:
        """Of a marker. For a difference, it shows how much the verdict claims: see `FILLS`."""
        if claim is None or verdict_words.is_clear(claim):
            return self.colour
        if claim.word not in (BETTER, WORSE, HIGHER, LOWER):
            return "white"
        red, green, blue = (0.4 * part + 0.6 for part in to_rgb(self.colour))
        return to_hex((red, green, blue))


Looks = dict[str, Look]


def of_methods(results: Results) -> Looks:
    """Plain ERM is a black dot."""
    colour, places = colours.of_methods(results.plan), colours.places(results.plan)
    return {
        method: Look(title, colour[method], _MARKERS[places[method] % len(_MARKERS)])
        if method in places
        else Look(title, colours.PLAIN, "o")
        for method, title in results.titles.items()
    }
