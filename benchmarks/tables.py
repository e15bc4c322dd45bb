"""The time and the memory that reading a large CSV file takes, from the file to the examples.

    python -m benchmarks.tables [--rows 1000000] [--repeats 3]

The table has 20 columns: a row number, the label, decimals, whole numbers, categories, gaps and an ignored note. Each
reading has a process of its own. The exit status is 1 if a target is missed.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil

from study.data import tabular
from study.data.options import ReadOptions

MOST_BYTES = 1e9
MOST_GROWTH = 11


class Cost(NamedTuple):
    cpu_seconds: float
    seconds: float
    added_bytes: int  # the peak, less what the process held before
    peak_bytes: int


def write_table(path: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    columns = {"id": np.arange(rows), "label": rng.choice(["paid", "late", "lost"], rows)}
    columns |= {f"measure{n}": rng.normal(50, 20, rows).round(4) for n in range(6)}
    columns |= {f"count{n}": rng.poisson(10**n, rows) for n in range(3)}
    columns |= {f"sparse{n}": np.where(rng.random(rows) < 0.1, np.nan, rng.random(rows).round(5)) for n in range(2)}
    columns |= {
        f"kind{n}": rng.choice([f"kind {letter}" for letter in "abcdefghij"[:n]], rows) for n in (2, 3, 4, 5, 8, 10)
    }
    columns["note"] = np.char.add("checked, by ", rng.integers(10**6, size=rows).astype(str))
    pd.DataFrame(columns).to_csv(path, index=False)


def read_table(path: Path, rows: int) -> Cost:
    before, cpu, start = psutil.Process().memory_info().rss, time.process_time(), time.perf_counter()
    examples = tabular.read(path, {}, ReadOptions(ignore=["note"], missing="impute"))
    cpu, seconds = time.process_time() - cpu, time.perf_counter() - start
    assert sum(map(len, examples.splits.values())) == rows
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(cpu, seconds, peak - before, peak)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    sizes, context = (options.rows // 10, options.rows), multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        paths = {rows: Path(folder, f"{rows}.csv") for rows in sizes}
        for rows, path in paths.items():
            pool.submit(write_table, path, rows).result()
        megabytes = {rows: path.stat().st_size / 1e6 for rows, path in paths.items()}
        # Whole rounds, so that a slow spell of the machine falls on both sizes alike.
        rounds = [{n: pool.submit(read_table, paths[n], n).result() for n in sizes} for _ in range(options.repeats)]

    print(f"{'rows':>10}{'file, MB':>10}{'CPU s':>8}{'wall s':>8}{'reading, MB':>13}{'process, MB':>13}")
    means = {}
    for rows in sizes:
        cpu, seconds, added, peak = zip(*(costs[rows] for costs in rounds), strict=True)
        # Means, because the best of several runs would favour the short one on a busy machine.
        means[rows] = cost = Cost(statistics.mean(cpu), statistics.mean(seconds), max(added), max(peak))
        times = f"{cost.cpu_seconds:>8.2f}{cost.seconds:>8.2f}"
        print(
            f"{rows:>10,}{megabytes[rows]:>10.0f}{times}{cost.added_bytes / 1e6:>13.0f}{cost.peak_bytes / 1e6:>13.0f}"
        )
    small, large = means.values()
    growth = large.cpu_seconds / small.cpu_seconds
    print(f"ten times the rows: {growth:.1f} times the CPU time (target at most {MOST_GROWTH}), ", end="")
    print(f"{large.seconds / small.seconds:.1f} times the wall time")
    print(f"memory for the reading: {large.added_bytes / 1e9:.2f} GB (target under {MOST_BYTES / 1e9:g})")
    return int(growth > MOST_GROWTH or large.added_bytes >= MOST_BYTES)


if __name__ == "__main__":
    raise SystemExit(main())
