"""`fashion-small` with halving, beside the full study and beside plain Ray Tune with its ASHA scheduler."""

import os
from pathlib import Path

import pandas as pd

import study
from benchmarks.studies.launches import timed

_HALVING = "search={halving: {first_epochs: 11, factor: 3}}"


def halving(folder: Path) -> None:
    """SEEDS=2 in the environment takes the first two of the five seeds."""
    changes = [f"seeds={count}" for count in filter(None, [os.environ.get("SEEDS")])]
    times, tables = {}, {}
    for name, own in {"halving": [*changes, _HALVING], "full": changes}.items():
        arguments = ["run", "fashion-small", "--dir", str(folder / name), *(f"--set={change}" for change in own)]
        times[name] = timed(["-m", "study", *arguments], folder / name)
        summary = study.load(folder / name).select().summary.set_index("method")
        tables[name] = summary[["test_acc_mean", "test_loss_mean"]]
        print(f"{name}: {times[name].seconds:.0f} s, {times[name].points} evaluated epochs", flush=True)
    print(f"halving takes {times['halving'].seconds / times['full'].seconds:.2f} of the time (target: at most 0.4)")
    print(pd.concat(tables, axis="columns").to_string(float_format="{:.4f}".format), flush=True)

    (plain := folder / "plain").mkdir()
    asha = timed(["-m", "benchmarks.studies.baseline", str(plain), "fashion-small", *changes, _HALVING], plain)
    print(f"plain Ray Tune with ASHA: {asha.seconds:.0f} s, {asha.points} evaluated epochs")
    print(f"halving is {asha.seconds / times['halving'].seconds:.1f} times faster (target: 3)")
