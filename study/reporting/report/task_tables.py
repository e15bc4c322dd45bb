"""The tables that set several tasks side by side: the domains of `leave_out`, and the methods over all tasks."""

import math
from collections.abc import Iterator

import pandas as pd

from study.analysis import across_tasks
from study.analysis.domains import MEAN, WORST, ByDomain, by_domain
from study.reporting import formats
from study.reporting.report import caveats, columns, names, numerals
from study.reporting.report.results import Results
from study.reporting.report.table import Cell, Column, Table, estimate, section, words


def domains(results: Results) -> Iterator[Table]:
    """One for each data set."""
    found: dict[str, list[ByDomain]] = {}
    for each in by_domain(results):
        found.setdefault(each.data, []).append(each)
    for name, parts in found.items():
        frames = [p.means.join(p.spreads.add_suffix("_std")).assign(metric=p.column.name).reset_index() for p in parts]
        data = pd.concat(frames, ignore_index=True)
        headings = [names.heading(results.columns[metric]) for metric in data["metric"]]
        shown = [section(headings), columns.methods(results, data)]
        for domain in parts[0].means.columns:
            heading = domain.capitalize() if domain in (MEAN, WORST) else formats.printable(domain)
            shown.append(Column(heading, [cell for part in parts for cell in _cells(part, domain)], numeric=True))
        caption = (
            f"Each domain{f' of {formats.printable(name)}' * bool(name)} as the test split, with the others to train "
            "on. Mean ± sample standard deviation over seeds. The domains' mean and worst are empty if their units "
            "differ, and for a method that lacks a seed."
        )
        yield Table(
            name=f"domains-{names.file(name)}" if name else "domains",
            caption=caption,
            data=data[["metric", *data.columns.drop("metric")]],
            columns=shown,
            groups=headings,
            warnings=[*caveats.lost(results), *caveats.test_losses(results)],
            in_paper=[*caveats.lost(results, with_cause=False), *caveats.test_losses(results)],
        )


def _cells(part: ByDomain, domain: str) -> list[Cell]:
    means, spreads = (each * names.scale(part.column) for each in (part.means, part.spreads))
    places = columns.decimals(part.column, means.to_numpy().ravel(), spreads.to_numpy().ravel())
    return [estimate(mean, spread, places) for mean, spread in zip(means[domain], spreads[domain], strict=True)]


def across(results: Results) -> Table | None:
    if (data := across_tasks.table(results)).empty:
        return None
    metrics = [results.columns[metric] for metric in data["metric"]]
    shown = data[["difference", "lower", "upper"]].mul([names.scale(metric) for metric in metrics], axis="index")
    places = {
        m: numerals.decimals(own["difference"], own["upper"] - own["difference"])
        for m, own in shown.groupby(data["metric"])
    }
    texts = [
        [numerals.fixed(number, places[metric], signed=True) for number in numbers]
        for metric, numbers in zip(data["metric"], shown.to_numpy(), strict=True)
    ]
    intervals = [
        "–" if math.isnan(end) else f"[{own[1]}, {own[2]}]" for own, end in zip(texts, shown["lower"], strict=True)
    ]
    records = [
        "–" if pd.isna(row[0]) else " / ".join(map(str, row)) for row in data[["wins", "ties", "losses"]].to_numpy()
    ]
    first = data.iloc[0]
    shared = f" Those that share test rows count as one, which leaves {first['independent']}."
    notes = data[data["note"] != ""].groupby("note", sort=False)["metric"].unique()
    return Table(
        name="across_tasks",
        caption=(
            f"Each method over the {first['tasks']} tasks.{shared * bool(first['independent'] < first['tasks'])} "
            f"Rank 1 is the best. Wins, ties and losses compare its mean with that of {results.baseline}. The 95% "
            "interval is for the mean difference on tasks like these, and p is that of Wilcoxon's signed-rank test."
        ),
        data=data,
        columns=[
            columns.metrics(metrics),
            columns.methods(results, data),
            words("Mean rank", [numerals.fixed(rank, 2) for rank in data["mean_rank"]], numeric=True),
            words("Wins / ties / losses", records, numeric=True),
            words("Difference", [own[0] for own in texts], numeric=True),
            words("95% interval", intervals, numeric=True),
            words("Holm p", [numerals.probability(p) for p in data["p_holm"]], numeric=True),
            words("Verdict", [verdict.replace("unclear", "cannot tell") for verdict in data["verdict"]]),
        ],
        groups=list(data["metric"]),
        warnings=[
            f"{names.listed([names.metric(results.columns[m]) for m in own])}: {note}." for note, own in notes.items()
        ],
    )
