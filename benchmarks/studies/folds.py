"""Five folds beside one split, which trains on as many rows as each fold does."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.studies.launches import timed

_STUDY = {"model": {"name": "mlp", "hidden": [256]}, "seeds": 2, "epochs": 20, "methods": {"mean": {}}}


def folds(folder: Path) -> None:
    random = np.random.default_rng(0)
    x = random.normal(size=(50_000, 800)).astype(np.float32)
    y = (x[:, :20].sum(1) + 3 * random.normal(size=len(x)) > 0).astype(int)
    np.savez(folder / "arrays.npz", x=x, y=y)
    table = pd.DataFrame(x[:, :100]).add_prefix("x").mask(random.random((len(x), 100)) < 0.05)
    table.assign(label=y).to_parquet(folder / "table.parquet")
    for what, keys in (
        (f"arrays of {x.nbytes / 1e6:.0f} MB", {"path": "./arrays.npz"}),
        ("a table of 100 columns with gaps", {"path": "./table.parquet", "missing": "impute"}),
    ):
        runs = []
        for more in ({}, {"folds": 5}):
            file = folder / f"{Path(keys['path']).stem}-{len(runs)}.yaml"
            file.write_text(json.dumps(_STUDY | {"dataset": keys | more, "metrics": ["auc"]}))
            runs.append(timed(["-m", "study", "run", str(file), "--dir", str(file.with_suffix(""))]))
        one, five = runs
        print(
            f"{what}: one split {one.seconds:.1f} s, five folds {five.seconds:.1f} s: {five.seconds / one.seconds:.2f} "
            f"times as long (target: at most 5.5). The driver's memory: {one.driver_bytes / 1e6:.0f} MB and "
            f"{five.driver_bytes / 1e6:.0f} MB",
            flush=True,
        )
