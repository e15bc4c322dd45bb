"""What each method's trainings cost."""

import math

from study.analysis import cost
from study.reporting.report import columns, names, numerals
from study.reporting.report.results import Results
from study.reporting.report.table import Table, words

_HOURS = {"cpu_hours": "CPU hours", "gpu_hours": "GPU hours"}


def table(results: Results) -> Table | None:
    data = cost.by_method(results.whole_plan, results.outcomes)
    if not data["trainings"].any():
        return None
    counts = [words(name.capitalize(), [f"{each:,}" for each in data[name]], True) for name in ("trainings", "epochs")]
    hours = [
        words(heading, ["–" if math.isnan(each) else numerals.short(each, 2) for each in data[name]], True)
        for name, heading in _HOURS.items()
        if data[name].any()
    ]
    return Table(
        name="compute",
        caption="Each method's trainings, in all stages. A training that two methods share counts for both.",
        data=data,
        columns=[*columns.tasks(results, data), columns.methods(results, data), *counts, *hours],
    )


def in_words(results: Results) -> str:
    """The whole study's, and then each method's over all tasks."""
    trials = results.whole_plan.trials
    begun = {trial.training for trial in trials if results.outcomes[trial.id].history}
    text = f"The study took {names.counted(len(begun), 'training')}"
    if math.isnan(sum(total := cost.hours(trials, results.outcomes))):
        return f"{text}, whose time is not on record."
    methods = dict.fromkeys(trial.setting.method for trial in trials)
    each = {m: cost.hours((t for t in trials if t.setting.method == m), results.outcomes) for m in methods}
    totals, shares = [], ""
    for place, unit in enumerate(_HOURS.values()):
        if total[place]:
            totals.append(f"{numerals.short(total[place], 2)} {unit}")
            parts = [f"{numerals.short(own[place], 2)} for {results.titles[method]}" for method, own in each.items()]
            shares += f" The {unit} were {names.listed(parts)}." * (len(parts) > 1)
    return f"{names.listed([text, *totals])}.{shares}"
