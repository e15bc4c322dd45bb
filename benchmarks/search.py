"""Whether adapting helps: 16 draws with 16 adaptive settings, beside 32 draws and a grid of 125, on three axes.

    python -m benchmarks.search [--search-seeds 10]

The searches are the product's own, trained in this process. Nothing is timed, so the machine need not be quiet.
"""

import argparse
import logging
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import study
from tests.in_process import train

STUDY = {
    "name": "search",
    "dataset": "digits",
    "model": {"name": "mlp", "hidden": [32]},
    "threshold": "learned",
    "seeds": 2,
    "epochs": 10,
    "evaluate_every": 10,
    "select": {"metric": "val_loss", "per": "mean"},
}
RANGES = {
    "optimizer.lr": ("loguniform", 1e-3, 3),
    "optimizer.weight_decay": ("loguniform", 1e-5, 0.1),
    "beta": ("uniform", 0, 0.9),
}
ADAPTED = "16 draws, 16 adaptive"
SEARCHES = {"16 draws": {"draws": 16}, "32 draws": {"draws": 32}, ADAPTED: {"draws": 16, "adaptive": 16}}
GRID = "grid of 125"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--search-seeds", type=int, default=10)
    count, began = parser.parse_args().search_seeds, time.process_time()
    logging.getLogger("study").setLevel(logging.ERROR)  # each search has some bad draws, and would warn of them

    spaced: dict[str, Any] = {"loguniform": np.geomspace, "uniform": np.linspace}
    grid = {name: spaced[kind](low, high, 5).tolist() for name, (kind, low, high) in RANGES.items()}
    drawn = {name: {kind: ends} for name, (kind, *ends) in RANGES.items()}
    with tempfile.TemporaryDirectory() as folder:
        of_grid = _winner({"methods": {"cvar": grid}}, Path(folder))
    print(f"{GRID}: val_loss {of_grid['val_loss']:.4f}, test_loss {of_grid['test_loss']:.4f}", flush=True)
    rows = []
    for seed in range(count):
        with tempfile.TemporaryDirectory() as folder:  # one store, so that the first 16 draws are trained once
            for name, keys in SEARCHES.items():
                found = _winner({"methods": {"cvar": drawn}, "search": keys | {"seed": seed}}, Path(folder))
                rows.append({"search": name, "seed": seed} | found)
        print(f"search seed {seed}:", *(f"{row['val_loss']:.4f}" for row in rows[-len(SEARCHES) :]), flush=True)
    for metric, value in of_grid.items():
        table = pd.DataFrame(rows).pivot(index="seed", columns="search", values=metric)[list(SEARCHES)]
        print(f"\nThe winner's {metric}: the mean over {count} search seeds, and its 95% t interval")
        for name in SEARCHES:
            print(f"  {name}: {_interval(table[name])}")
        for name, other in (("32 draws", table["32 draws"]), (GRID, value)):
            gaps = table[ADAPTED] - other
            print(f"  {ADAPTED} minus {name}: {_interval(gaps)}, lower on {(gaps < 0).sum()} of {count}")
    print(f"\n{time.process_time() - began:.0f} s of CPU time")


def _winner(keys: dict[str, Any], folder: Path) -> dict[str, float]:
    train(STUDY | keys, folder)
    choices = study.load(folder).select().choices
    return {metric: float(choices[metric].mean()) for metric in ("val_loss", "test_loss")}


def _interval(values: "pd.Series[float]") -> str:
    margin = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return f"{values.mean():.4f} ± {margin:.4f}"


if __name__ == "__main__":
    main()
