"""The command, the registry, and what leaves with a model."""

import json
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient, pyfunc
from sklearn.datasets import load_digits

import study
from tests.export.answers import STORES, losses
from tests.stored import mlflow_runs

# Hides an installed risksweep, wherever it is, and finds its names only in a model's own folder.
WITHOUT_RISKSWEEP = """
import json, sys
from importlib.machinery import PathFinder

class Hidden:
    def find_spec(self, name, path, target=None):
        if name in ("study", "criteria", "search_spaces"):
            found = PathFinder.find_spec(name, [each for each in sys.path if "risksweep_model_" in each])
            if found is None:
                raise ModuleNotFoundError(name)
            return found

sys.meta_path.insert(0, Hidden())
import numpy, pandas
from mlflow import pyfunc
rows, digits = pandas.read_csv(sys.argv[2]), numpy.load(sys.argv[4])
answers = [pyfunc.load_model(sys.argv[1]).predict(rows), pyfunc.load_model(sys.argv[3]).predict(digits)]
print(json.dumps([answer.to_dict("list") for answer in answers]))
"""


@pytest.mark.services  # it starts another Python
@pytest.mark.slow
def test_it_loads_without_risksweep_even_if_its_code_is_a_package_that_imports_criteria(
    tmp_path, trees, trained, command
):
    (tmp_path / "lab").mkdir()
    shutil.copy(Path(study.__file__).parent / "api" / "starter" / "mine.py", tmp_path / "lab" / "parts.py")
    (tmp_path / "lab" / "__init__.py").write_text("from .parts import network\n")
    (tmp_path / "mine.py").write_text("from lab import network\n")
    done, row = trained(tmp_path, "digits", model={"name": "./mine.py:network", "width": 8}, normalize=True)
    (tmp_path / "mine.py").unlink()
    shutil.rmtree(tmp_path / "lab")
    arguments = ["export", done.dir, row["trial_id"], "--out", tmp_path / "model"]
    refused = command(*arguments)
    assert refused.code == 2 and "--trust-code" in refused.err and not (tmp_path / "model").exists()
    ended = command(*arguments, "--trust-code")
    assert (ended.code, ended.out) == (0, f"{tmp_path / 'model'}\n") and "warning" not in ended.err
    assert "It takes an array of float32, of shape (n, 64), with its columns in the data's order." in ended.err

    x, y = load_digits(return_X_y=True)
    np.save(tmp_path / "x.npy", x[-360:].astype("float32"))
    python = [sys.executable, "-I", "-B", "-c", WITHOUT_RISKSWEEP, trees[2], trees[3], tmp_path / "model", "x.npy"]
    ran = subprocess.run(python, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    of_trees, of_digits = map(pd.DataFrame, json.loads(ran.stdout))
    assert losses(of_trees, pd.read_csv(trees[3])["species"]).mean() == pytest.approx(trees[1]["test_loss"], rel=1e-5)
    assert losses(of_digits, y[-360:]).mean() == pytest.approx(row["test_loss"], rel=1e-5)


def test_it_holds_text_and_safetensors_alone_and_pins_what_is_installed(trees):
    files = [path for path in trees[2].rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    texts = [path.read_text(encoding="utf-8") for path in files if path.suffix != ".safetensors"]
    assert len(texts) == len(files) - 1 and not any(str(trees[2].parent) in text for text in texts)
    pins = dict(line.split("==") for line in (trees[2] / "requirements.txt").read_text().split())
    assert {"mlflow", "torch", "safetensors", "pyarrow"} <= set(pins) and not {"risksweep", "ray"} & set(pins)
    assert all(metadata.version(name).startswith(version) for name, version in pins.items())


def test_code_that_is_not_the_models_needs_no_trust_and_stays_behind(tmp_path):
    done = study.load(shutil.copytree(STORES / "format-2", tmp_path / "old"))
    folder = done.export(done.select().choices["trial_id"][0], tmp_path / "model").folder
    assert "margin" not in next(folder.rglob("model.json")).read_text()


def test_the_epoch_is_the_one_that_the_table_reports(tmp_path, trained):
    done, row = trained(tmp_path, "digits", select={"epoch": 1})
    exported = done.export(row["trial_id"], tmp_path / "model")
    x, y = load_digits(return_X_y=True)
    answer = pyfunc.load_model(exported.uri).predict(x[-360:].astype("float32"))
    assert exported.epoch == 1 and losses(answer, y[-360:]).mean() == pytest.approx(row["test_loss"], rel=1e-5)


def test_bad_input_writes_nothing(tmp_path, command):
    done = study.load(shutil.copytree(STORES / "format-1", tmp_path / "old"))
    trials = done.trials().drop_duplicates("status").set_index("status")["trial_id"]
    for arguments, message in [
        ([trials["diverged"]], "is diverged, and has no result at epoch 6"),
        (["t0"], "has no trial"),
        ([trials["complete"], "--epoch", 7], "its last is 6"),
        ([trials["complete"], "--register", "a/b"], "without '/'"),
        ([trials["complete"], "--typed"], "is not one"),
        ([trials["complete"], "--out", tmp_path], "is not an empty folder"),
        ([trials["complete"], "--out", "s3://bucket/model"], "is an address"),
    ]:
        ended = command("export", done.dir, "--out", tmp_path / "model", *arguments)
        assert ended.code == 2 and message in ended.err and not (tmp_path / "model").exists()


@pytest.mark.services
def test_each_registered_version_is_linked_to_its_run_and_keeps_its_weights(tmp_path, folder, trained, monkeypatch):
    done, row = trained(tmp_path, "digits")
    first = done.export(row["trial_id"], tmp_path / "a", register="my digits")
    second = done.export(row["trial_id"], tmp_path / "b", register="my digits", epoch=1)
    assert [first.uri, second.uri] == ["models:/my digits/1", "models:/my digits/2"]
    version = MlflowClient(f"sqlite:///{folder}/mlflow.db").get_model_version("my digits", 1)
    assert version.run_id == mlflow_runs(folder, "one")[1][row["trial_id"]].info.run_id
    assert version.tags["epoch"] == "3"
    shutil.rmtree(first.folder)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
    x, y = load_digits(return_X_y=True)
    answer = pyfunc.load_model(first.uri).predict(x[-360:].astype("float32"))
    assert losses(answer, y[-360:]).mean() == pytest.approx(row["test_loss"], rel=1e-5)
