import subprocess
import sys

SCRIPT = """
import importlib, pkgutil, sys
sys.modules.update(dict.fromkeys(["mlflow", "pydantic", "ray", "yaml", "search_spaces"]))  # importing one now fails
for package in map(importlib.import_module, ["criteria", "study.data", "study.engine"]):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        print(importlib.import_module(module.name).__name__)
"""


def test_every_module_of_the_criteria_the_data_and_the_engine_imports_without_ray_mlflow_or_pydantic():
    ended = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stderr
    assert {"criteria.tables.reader", "study.data.tabular", "study.engine.cohorts.graphs"} <= set(ended.stdout.split())
