import argparse
import importlib
import os
import tempfile
from pathlib import Path

PARTS = {
    "select": "launches",
    "release": "launches",
    "estimate": "launches",
    "stages": "launches",
    "scaling": "launches",
    "fashion": "launches",
    "digits": "launches",
    "halving": "halving",
    "folds": "folds",
    "keeping_outputs": "outputs",
    "report": "outputs",
    "mlflow": "cluster",
    "slots": "cluster",
}

parser = argparse.ArgumentParser(
    description="Times whole studies. With no part named it runs them all, in about two hours."
)
parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
parts = parser.parse_args().parts or list(PARTS)
if unknown := set(parts) - set(PARTS):
    parser.error(f"there is no part {unknown.pop()!r}")
print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}", flush=True)
for part in parts:
    with tempfile.TemporaryDirectory() as folder:
        getattr(importlib.import_module(f"benchmarks.studies.{PARTS[part]}"), part)(Path(folder))
