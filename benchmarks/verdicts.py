"""Whether verdicts hold their level, and how often they find a true gain.

    python -m benchmarks.verdicts [--models 20] [--rows 200]

Small networks learn to tell odd digits from even ones, on scikit-learn's images with noise. Two methods use the same
pool of trained models, and see each test image under a noise of their own. So they tie exactly in every metric, and
still err on different examples, as real methods do. A third sees less noise, and is truly better. Each test set is
drawn anew from the held-out images, and each seed from the pool. Nothing is timed, so the machine need not be quiet.
"""

import argparse
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import load_digits

from study.analysis import crossed, evidence, verdicts
from study.analysis.evidence import Measurement
from study.core.columns import MetricColumn
from study.core.metrics import REGISTRY, of_risk
from study.core.plan import Goal
from study.core.specification import Component, Data, Risk, Specification
from study.data.batches import Pass
from study.data.examples import Examples, Split
from study.data.resident import Resident
from study.learners import losses, machine
from study.learners.gradient import GradientLearner
from study.measuring import outputs
from study.measuring.resampling import Resampled
from study.measuring.scorer import ByExample, Scorer

CPU = torch.device("cpu")
TAIL = of_risk("cvar90", Risk(key="cvar90", criterion=Component("cvar", {"beta": 0.9})))
_METRICS = [*(REGISTRY[name] for name in ("acc", "loss", "worst_group_acc", "auc")), TAIL, REGISTRY["equalized_odds"]]
COLUMNS = [MetricColumn(metric, "test") for metric in _METRICS]
GROUP_OF_DIGIT = np.array([0, 0, 0, 0, 0, 1, 1, 1, 2, 2])
POPULATION, NOISE, OWN_SHARE, LESS_NOISE = 50_000, 0.35, 0.25, 0.8
TEST_SETS = {200: 800, 10_000: 200}  # by their rows
DRAWS = 10  # of seeds, for each test set
SPECIFICATION = Specification(
    data=Data(name="noisy digits", fingerprint=""),
    model=Component("plain_mlp", {"hidden": [32]}),
    optimizer=Component("sgd", {"lr": 0.03, "momentum": 0.9}),
    criterion=Component("mean"),
    batch_size=50,
)
Results = dict[str, np.ndarray]  # one model's, on each example of the population


def trained_pool(models: int, population: int = POPULATION) -> list[list[Results]]:
    """For the baseline, its equal and the better method, each model's results."""
    random, (images, digits) = np.random.default_rng(0), load_digits(return_X_y=True)
    held_out = random.random(len(digits)) < 0.5
    train, test = (
        random.choice(np.flatnonzero(pool), size) for pool, size in ((~held_out, 2000), (held_out, population))
    )

    def seen(rows: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return (images[rows] / 16 + NOISE * noise).astype(np.float32)

    split = Split(seen(train, random.normal(size=(len(train), 64))), digits[train] % 2)
    data = Resident.of(Examples(splits={"train": split, "test": split.take(slice(9))}, classes=("even", "odd")), CPU)
    shared = random.normal(size=(population, 64)) * (1 - OWN_SHARE) ** 0.5
    views = [seen(test, s * (shared + random.normal(size=shared.shape) * OWN_SHARE**0.5)) for s in (1, 1, LESS_NOISE)]
    # The second half of the population is the first with the two noises swapped, so that the tie is exact.
    test, views = np.tile(test, 2), [np.concatenate([views[a], views[b]]) for a, b in ((0, 1), (1, 0), (2, 2))]
    labels, groups = torch.from_numpy(digits[test] % 2), torch.from_numpy(GROUP_OF_DIGIT[digits[test]])
    everything = [Pass(lambda _: (), labels, {"groups": groups}, {"test": None})]
    by_example, pool = ByExample(losses.build(SPECIFICATION), 2), [[] for _ in views]
    for seed in range(models):
        with machine.configured(CPU, 1, "float32"):
            training = GradientLearner(SPECIFICATION, seed, data, Goal(epochs=8))
            for _ in range(8):
                training.train_epoch()
            for view, results in zip(views, pool, strict=True):
                found = by_example.results(everything, training.outputs(torch.from_numpy(view).split))
                results.append(outputs.from_tensors(found)["test"])
    return pool


def values(results: Results) -> list[float]:
    scores = Scorer(COLUMNS).score(outputs.as_tensors({"test": results}))
    return [scores[column.name].item() for column in COLUMNS]


def measured(results: Results, rows: np.ndarray) -> list[Measurement]:
    drawn = {name: each if isinstance(each, int) else each[rows] for name, each in results.items()}
    resampled = Resampled(drawn, "test")
    return [Measurement(v, (resampled.sampling(c.metric),)) for v, c in zip(values(drawn), COLUMNS, strict=True)]


def trials(pool: list[list[Results]], rows: int, seeds: Sequence[int], test_sets: int) -> Iterator[dict[str, object]]:
    """For each test set, draw of seeds and metric: the tie by both tests, and the gain."""
    random, models = np.random.default_rng(rows), len(pool[0])
    for _ in range(test_sets):
        drawn = random.integers(len(pool[0][0]["losses"]), size=rows)
        baseline, *others = ([measured(results, drawn) for results in method] for method in pool)
        for count in [*seeds] * DRAWS:
            pairs = random.integers(models, size=(count, 2))
            for place, column in enumerate(COLUMNS):
                tie, gain = (
                    [evidence.difference(method[ours][place], baseline[theirs][place]) for ours, theirs in pairs]
                    for method in others
                )
                alone = crossed.estimate([each.value for each in tie], None)
                found = {"false": evidence.over_seeds(tie), "seeds alone": alone, "power": evidence.over_seeds(gain)}
                for name, estimate in found.items():
                    yield {"rows": rows, "seeds": count, "test": name, "column": column, "estimate": estimate}


def rates(pool: list[list[Results]], rows: int, seeds: Sequence[int], test_sets: int) -> pd.DataFrame:
    """In per cent, by test, rows and seeds. Each test is a task of its own, so none is corrected."""
    table = pd.DataFrame(trials(pool, rows, seeds, test_sets))
    contrasts = [
        verdicts.Contrast(task=place, column=row.column, estimate=row.estimate)
        for place, row in enumerate(table.itertuples())
    ]
    words = verdicts.judged(contrasts)["claim"].map(lambda claim: claim.word)
    is_hit = (words == "better") | ((words == "worse") & (table["test"] != "power"))
    table = table.assign(metric=[column.metric.name for column in table["column"]], rate=100 * is_hit)
    return table.pivot_table("rate", ["test", "rows", "seeds"], "metric", sort=False).sort_index()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--models", type=int, default=20)
    parser.add_argument("--rows", type=int, nargs="+", choices=TEST_SETS, default=list(TEST_SETS))
    options = parser.parse_args()
    torch.set_num_threads(1)
    pool = trained_pool(options.models)
    means = [np.mean([values(results) for results in method], axis=0) for method in pool]
    names = [column.metric.name for column in COLUMNS]
    print(pd.DataFrame(means, ["baseline", "its equal", "the better one"], names).round(4), flush=True)
    missed = False
    for rows in options.rows:
        found = rates(pool, rows, (3, 5, 30), TEST_SETS[rows])
        print(found.round(1).to_string(), flush=True)
        missed |= bool((found.loc["false"] > 7).any(axis=None))
    raise SystemExit(missed)


if __name__ == "__main__":
    main()
