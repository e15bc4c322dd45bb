"""Whether verdicts hold their level under folds and units, and across tasks.

    python -m benchmarks.folds [--data-sets 1000]

A data set has two blocks of features that are equally good, and each of two methods sees one. So they tie, and every
"better" or "worse" is false. Each data set is drawn anew and cut into the product's folds, and each seed trains on its
own four fifths of a fold's training rows. Nothing is timed, so the machine need not be quiet.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from study.analysis import across_tasks, crossed, evidence
from study.analysis.evidence import Measurement
from study.core.columns import MetricColumn
from study.core.metrics import REGISTRY
from study.core.splits import ROWS, TEST, TRAIN, UNITS
from study.data.conditions import Conditions
from study.data.examples import TIMES, Array, Examples, Split
from study.data.folds import Whole
from study.data.options import ReadOptions
from study.measuring.outputs import as_tensors
from study.measuring.pooled import Inputs, joined
from study.measuring.resampling import Resampled

METRICS = [REGISTRY[name] for name in ("acc", "loss", "auc")]
ROWS_IN_ALL, SEEDS = 200, 10
Learn = Callable[[Array, Array, Array], Array]  # from training inputs, their labels and test inputs to log-odds


def linear(x: Array, y: Array, test: Array) -> Array:
    weights = np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T @ (2 * y - 1))
    return np.asarray(2 * test @ weights)


def neighbours(x: Array, y: Array, test: Array) -> Array:
    nearest = np.argpartition(np.square(x).sum(1) - 2 * test @ x.T, 5)[:, :5]
    return np.asarray((2 * y[nearest] - 1).sum(1) / 3)


@dataclass(frozen=True)
class Case:
    learn: Learn
    features: int  # of each block. With many, a model depends much on its training rows
    signal: float  # the distance between the classes
    folds: int = 5
    unit: int = 1  # rows, which share their label and half of their noise
    is_forward: bool = False


CASES = {
    "3 strong features": Case(linear, 3, 2),
    "30 weak features": Case(linear, 30, 0.7),
    "the same, 2 folds": Case(linear, 30, 0.7, folds=2),
    "the same, 10 folds": Case(linear, 30, 0.7, folds=10),
    "the same, 40 units": Case(linear, 30, 0.7, unit=5),
    "the same, forward in time": Case(linear, 30, 0.7, is_forward=True),
    "nearest neighbours": Case(neighbours, 5, 0.7),
}


def _drawn(case: Case, random: np.random.Generator) -> Iterator[Examples]:
    """The folds of one data set."""
    units = np.arange(ROWS_IN_ALL) // case.unit
    y = random.integers(2, size=units.max() + 1)[units]
    noise = random.normal(size=(2, ROWS_IN_ALL, 2 * case.features))
    x = (noise[0][units] + noise[1]) / 2**0.5 + (y[:, None] - 0.5) * case.signal / case.features**0.5
    extras = ({UNITS: units} if case.unit > 1 else {}) | ({TIMES: units} if case.is_forward else {})
    examples = Examples(splits={TRAIN: Split(x, y, extras)}, classes=("no", "yes"))
    whole = Whole(examples, "simulated", ReadOptions(folds=case.folds))
    return (whole.part(ReadOptions(folds=case.folds, fold=fold)) for fold in range(case.folds))


def _pooled(case: Case, folds: list[Examples], seed: int) -> list[Inputs]:
    """Each method's results on all the test rows."""
    found: list[list[Inputs]] = [[], []]
    for fold in folds:
        train, test = fold.splits[TRAIN], fold.splits[TEST]
        rows = Conditions().rows(train.y, 2, seed, train.extras)[0]
        for own, x, new in zip(found, np.hsplit(train.x[rows], 2), np.hsplit(test.x[:], 2), strict=True):
            odds = case.learn(x, train.y[rows], new)
            results = {"outputs": np.column_stack([0 * odds, odds]), "predicted": (odds > 0) * 1, "labels": test.y}
            results |= {"losses": np.logaddexp(0, odds * (1 - 2 * test.y))}
            own.append({name: test.extras[name] for name in (ROWS, UNITS) if name in test.extras} | results)
    return [joined(own) | {"num_classes": 2} for own in found]


def false_verdicts(case: Case, data_sets: int) -> pd.DataFrame:
    """In per cent, by metric: as the product tests, and without its widening for folds."""
    random, rows = np.random.default_rng(0), []
    for _ in range(data_sets):
        folds = list(_drawn(case, random))
        by_seed = [_pooled(case, folds, seed) for seed in random.integers(2**31, size=SEEDS)]
        for metric in METRICS:
            pairs = [
                [
                    (metric.compute(as_tensors({TEST: own})[TEST]).item(), Resampled(own, TEST).sampling(metric))
                    for own in methods
                ]
                for methods in by_seed
            ]
            for is_widened in (True, False):
                sides = [
                    [Measurement(v, (crossed.over_folds(s, case.folds) if is_widened else s,)) for v, s in pair]
                    for pair in pairs
                ]
                estimate = evidence.over_seeds(evidence.difference(*pair) for pair in sides)
                rows.append(("false" if is_widened else "not widened", metric.name, estimate.p() < crossed.ALPHA))
    found = pd.DataFrame(rows, columns=["test", "metric", "is_false"])
    return 100 * found.pivot_table("is_false", "test", "metric", sort=False)


def across(tasks: int, copies: int, suites: int) -> dict[str, float]:
    """In per cent. Each task's gap has a heavy tail about 0, and comes in `copies` that share their test rows."""
    random, rows = np.random.default_rng(0), []
    sources = pd.Series(np.arange(tasks).repeat(copies))
    for _ in range(suites):
        gaps = (random.standard_t(3, tasks).repeat(copies) + random.normal(0, 0.3, len(sources))).round(1) / 100
        means, row = pd.DataFrame({"ours": gaps, "theirs": 0.0}), {}
        for name, numbers in (("false", sources), ("as if independent", sources.index.to_series())):
            scores = across_tasks.Scores(column=MetricColumn(METRICS[0], TEST), means=means, sources=numbers)
            found = across_tasks.against(means["ours"], means["theirs"], scores, is_averaged=True, margins={})
            row[name] = found["p"] < crossed.ALPHA
            row.setdefault("interval misses", not found["lower"] <= 0 <= found["upper"])
        rows.append(row)
    return {str(name): 100 * rate for name, rate in pd.DataFrame(rows).mean().items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data-sets", type=int, default=1000)
    count, worst = parser.parse_args().data_sets, 0.0
    for name, case in CASES.items():
        rates = false_verdicts(case, count)
        print(name, rates.round(1).to_string(), sep="\n", flush=True)
        worst = max(worst, *rates.loc["false"])
    for tasks, copies in ((6, 1), (10, 1), (30, 1), (10, 3)):
        found = across(tasks, copies, count)
        print(f"{tasks} tasks × {copies}:", ", ".join(f"{key} {rate:.1f}" for key, rate in found.items()), flush=True)
        worst = max(worst, found["false"])
    raise SystemExit(worst > 7)


if __name__ == "__main__":
    main()
