"""Each method's colour, which is the same in the report and in MLflow."""

import itertools

from study.analysis import baseline
from study.core.plan import Plan

PLAIN = "#000000"  # of plain ERM
# Okabe and Ito's palette without its pale yellow and its second orange, with the darker of Paul Tol's muted colours and
# a grey. Both palettes were made for colour-blind readers.
_PALETTE = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#882255",
    "#CC79A7",
    "#56B4E9",
    "#332288",
    "#999933",
    "#888888",
    "#117733",
)
_FIXED = ("cvar", "dro", "flooding", "softad", "tilted")  # these have the same place in every study


def of_methods(plan: Plan) -> dict[str, str]:
    """By method, as `#RRGGBB`. Colours follow the plan's order, so they do not change as more trials finish."""
    found = places(plan)
    methods = dict.fromkeys(setting.method for setting in plan.settings)
    return {method: _PALETTE[found[method] % len(_PALETTE)] if method in found else PLAIN for method in methods}


def places(plan: Plan) -> dict[str, int]:
    """A different number from 0 for each method but plain ERM, to choose its colour and its marker by."""
    plain = {baseline.plain_method(plan, task) for task in {setting.task for setting in plan.settings}}
    methods = dict.fromkeys(setting.method for setting in plan.settings if setting.method not in plain)
    fixed = {method: place for place, method in enumerate(_FIXED) if method in methods}
    free = (place for place in itertools.count() if place not in fixed.values())
    return {method: fixed[method] if method in fixed else next(free) for method in methods}
