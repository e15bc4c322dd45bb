"""Runs one version of risksweep and writes down what it gives, as JSON.

    python probe.py ACTION FOLDER ANSWER.json

The version is the one on `PYTHONPATH`. Every release must be able to run this file, so it uses the public API, the
documented store format, and only those other names that they all have.
"""

import contextlib
import hashlib
import io
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import files
import interface
import pandas as pd
import safetensors.numpy
import yaml
from upgrade import lines_for

import criteria
import study
from study.scheduling import private_ray

STUDIES = {path.stem: path for path in sorted(Path(__file__).with_name("studies").glob("*.yaml"))}
RULES = {"default": {}, "best": {"epoch": "best", "per": "mean"}}
# The rule for a CPU never chooses these paths, but a rerun follows whatever its record names.
OTHER_PATHS = {"classes": ("plain",), "images": ("plain",)}
OTHER_PATHS_METHODS = ("mean", "cvar", "softad", "adam", "resnet")
COMMANDS = [("trials", "--format", "json"), ("select", "--format", "json"), ("select", "--metric", "test_loss")]
MLFLOW_TAGS = ("kind", "trial_id", "task", "method", "status", "epoch", "in_plan", "selected")
SHORT = {"seeds": 1, "epochs": 2, "checkpoint.keep": "selected"}
DATA = Path(os.environ.get("RISKSWEEP_COMPAT_DATA", "no folder was given"))
# The presets that are trained, each with the file that it needs and the changes that shorten it.
PRESETS = {
    "fair-demo": (None, SHORT | {"search.draws": 2, "search.adaptive": 2, "search.confirm": 1}),
    "fashion-mnist": (Path("/usr/share/datasets/fashion-mnist"), SHORT | {"dataset.subset": 500, "epochs": 1}),
    "fashion-small": (Path("/usr/share/datasets/fashion-mnist"), SHORT),
    "adult": (DATA / "adult", SHORT | {"dataset.root": str(DATA / "adult")}),
    "colored-mnist": (DATA / "mnist", SHORT | {"dataset.root": str(DATA / "mnist")}),
    "tilted-regression": (DATA / "qsar.mat", SHORT | {"dataset.root": str(DATA), "epochs": 100}),
}
TOO_LARGE = ("cifar10", "cifar100", "svhn", "paper", "risk-functionals")


def references(folder):
    """The reference studies alone, for the golden curves."""
    for name, file in STUDIES.items():
        study.run(file, folder / name, set=lines_for(file), progress=False)
    return {name: stored(folder / name) for name in STUDIES}


def train(folder):
    """The reference studies and the demo, from nothing."""
    found = {}
    for name, file in (STUDIES | {"demo": "demo"}).items():
        done = study.run(file, folder / name, set=lines_for(file) if name in STUDIES else {}, progress=False)
        found[name] = {"trials": stored(folder / name), "tables": tables(done)}
        found[name]["MLflow"] = {trial: labels for trial, (_, labels) in mlflow_runs(folder / name, name).items()}
        for paths in OTHER_PATHS.get(name, ()):
            found[name][f"paths {paths}"] = rerun_on(paths, folder / name)
    return found | {"files": read_files(folder)}


def presets(folder):
    """With only the changelog's line for colored-mnist. Those too large to train are planned on stand-in images."""
    import search_spaces
    from study.planning.planner import prepare

    found = {"without data": [name for name, (path, _) in PRESETS.items() if path and not path.exists()]}
    for name in (name for name in PRESETS if name not in found["without data"]):
        lines = {"model.single_output": False} if name == "colored-mnist" and lines_for({}) else {}
        found[name] = tables(study.run(name, folder / name, set=PRESETS[name][1] | lines, progress=False))
    pictures = f"{STUDIES['images'].with_name('own.py')}:pictures"
    for name in TOO_LARGE:
        names = {f"tasks.{place}.name": f"task {place}" for place in range(4)} if name == "paper" else {}
        plan = prepare(search_spaces.load(name, {"dataset": pictures} | names)).plan
        found[name] = {"trials": [trial.id for trial in plan.trials], "epochs": plan.goal.epochs, **vars(plan.rule)}
    return found


def read_files(folder):
    """A trial's id is a hash of the numbers that were read."""
    (folder / "files").mkdir()
    tasks = [{"name": name, "dataset": section} for name, section in files.write(folder / "files").items()]
    file = {"tasks": tasks, "model": "linear", "seeds": 1, "epochs": 0, "methods": {"mean": {}}}
    file["select"] = {"metric": "val_loss"}
    trials = study.run(file, folder / "read", set=lines_for(file), progress=False).trials()
    losses = criteria.read_losses(folder / "files" / "losses.csv")
    return {"trials": columns(trials), "losses": {name: repr(values.tolist()) for name, values in losses.items()}}


def describe(folder):
    from study.scheduling.jobs import Job

    done = study.load(folder / "classes")
    preview = study.plan(STUDIES["quantities"], folder / "nothing", estimate=True)
    results = {
        "plan()": preview,
        "plan().estimate": preview.estimate,
        "status()": done.status(),
        "select()": done.select(),
        "select().rule": done.select().rule,
        "classes()": done.classes(),
        "rerun()": done.rerun(done.trials()["trial_id"][0], trust_code=True),
    }
    found = interface.describe({call: type(result) for call, result in results.items()} | {"submit()": Job})
    for call, result in results.items():
        for name, value in vars(result).items():
            found |= {f"{call}.{name} column {column}": True for column in getattr(value, "columns", ())}
    return found


def reopen(folder):
    """What another version's stores give, with nothing trained."""
    found = {}
    for name, file in STUDIES.items():
        done = study.load(folder / name)
        tracked = study.load(tracking_uri=f"sqlite:///{folder / name}/mlflow.db", experiment=name)
        reruns = {trial: done.rerun(trial, trust_code=True) for trial in done.trials()["trial_id"]}
        found[name] = {
            "missing": study.plan(file, folder / name, set=lines_for(file)).missing,
            "tables": tables(done),
            "tables from MLflow": {"history": columns(tracked.history()), "summary": columns(tracked.select().summary)},
            "reruns that differ": [trial for trial, again in reruns.items() if not again.identical],
            "reruns": {trial: columns(again.history) for trial, again in reruns.items()},
            "models": {trial: model(done, trial) for trial in done.select().choices["trial_id"]},
            "commands": {" ".join(each): command(each[0], folder / name, *each[1:]) for each in COMMANDS},
            "report": report_files(done),
            "export": exported(done),
        }
    return found


def extend(folder):
    """One more epoch and one more seed."""
    found = {}
    for name, file in STUDIES.items():
        written, runs = yaml.safe_load(file.read_text()), mlflow_runs(folder / name, name)
        more = {"epochs": written["epochs"] + 1, "seeds": [*written["seeds"], 99]}
        done = study.run(file, folder / name, set=lines_for(file) | more, progress=False)
        now = mlflow_runs(folder / name, name)
        found[name] = {
            "trials": stored(folder / name),
            "tables": tables(done),
            "MLflow runs that were replaced": [trial for trial in runs if runs[trial][0] != now[trial][0]],
        }
    return found


def stored(folder):
    """By task, method, setting and seed: the identities, and what each attempt left."""
    plan, found = json.loads(max(folder.glob("plans/*.json")).read_text()), {}
    for setting in plan["settings"]:
        for trial in setting["trials"]:
            records = sorted(folder.glob(f"trainings/{trial['training']}/*.json"))
            label = label_of(setting, trial["seed"])
            found[label] = trial | {"attempts": len(records)} | attempt(records[-1])
    return found


def label_of(setting, seed):
    values = (f"{name}={value}" for name, value in setting["values"].items())
    return " ".join([setting["method"], *values, f"seed={seed}", f"on {setting['task']}"])


def attempt(path):
    record = json.loads(path.read_text())
    files = [path.with_name(saved["file"]) for saved in record["checkpoints"]]
    return {
        "status": record["status"],
        "paths": record["environment"]["paths"],
        "resumed": record["history"]["time"][0] < record["started"],
        "history": {name: values for name, values in record["history"].items() if name != "time"},
        "tensors": {name: bits(array) for file in files for name, array in safetensors.numpy.load_file(file).items()},
    }


def rerun_on(paths, folder):
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(folder, f"{scratch}/store", ignore=shutil.ignore_patterns("*.safetensors"))
        for path in Path(copy).glob("trainings/*/*.json"):
            record = json.loads(path.read_text())
            record["environment"]["paths"] = paths
            path.write_text(json.dumps(record))
        done = study.load(copy)
        return {
            label: columns(done.rerun(trial["id"], trust_code=True).history.drop(columns="difference"))
            for label, trial in stored(folder).items()
            if label.split()[0] in OTHER_PATHS_METHODS
        }


def tables(done):
    found = {"trials": done.trials(), "history": done.history(), "test losses": done.test_losses()}
    for name, rule in RULES.items():
        chosen = done.select(**rule)
        found |= {f"{name} {table}": getattr(chosen, table) for table in ("summary", "hyperparameters", "choices")}
    if found["trials"]["test_acc"].notna().any():
        found |= {f"classes {name}": table for name, table in vars(done.classes()).items()}
    return {name: columns(table) for name, table in found.items()}


def columns(table):
    """A float's repr keeps every bit."""
    return {name: list(map(repr, table[name].tolist())) for name in table} | {"(order)": list(table)}


def command(*arguments):
    """Its exit status, and the table that it prints as JSON."""
    from study.cli import main

    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            main(list(map(str, arguments)))
        except SystemExit as ended:
            status = ended.code
    return {"status": status, "table": columns(pd.DataFrame(json.loads(printed.getvalue() or "[]")))}


def report_files(done):
    with tempfile.TemporaryDirectory() as scratch:
        done.report(Path(scratch, "report"))
        return {str(path.relative_to(scratch)): True for path in Path(scratch).rglob("*")}


def exported(done):
    """Whether a selected model is written, in a version that can export."""
    if not hasattr(done, "export"):
        return {}
    with tempfile.TemporaryDirectory() as scratch:
        done.export(done.select().choices["trial_id"][0], Path(scratch, "model"), trust_code=True)
        return {"written": Path(scratch, "model", "MLmodel").exists()}


def model(done, trial):
    return {name: bits(tensor.numpy()) for name, tensor in done.model(trial, trust_code=True).state_dict().items()}


def bits(array):
    return f"{array.dtype} {array.shape} {hashlib.sha256(array.tobytes()).hexdigest()[:16]}"


def mlflow_runs(folder, name):
    """By trial, its run's id and what a query may ask of it."""
    from mlflow import MlflowClient

    client, found = MlflowClient(f"sqlite:///{folder}/mlflow.db"), {}
    for run in client.search_runs([client.get_experiment_by_name(name).experiment_id]):
        tags = {tag: run.data.tags[tag] for tag in MLFLOW_TAGS if tag in run.data.tags}
        labels = {"tags": tags, "parameters": run.data.params, "metrics": dict.fromkeys(run.data.metrics, True)}
        found[tags.get("trial_id", "summary")] = run.info.run_id, labels
    return found


if __name__ == "__main__":
    action, folder, answer = sys.argv[1:]
    if Path(study.__file__).parents[1] != Path(os.environ["PYTHONPATH"]):
        sys.exit(f"{study.__file__} was imported, which is not the version on PYTHONPATH")
    actions = {function.__name__: function for function in (references, train, presets, describe, reopen, extend)}
    with contextlib.ExitStack() as held:
        if action not in ("describe", "reopen"):  # one Ray for all its studies
            held.enter_context(private_ray.started(data_bytes=2**28, num_cpus=2))
        Path(answer).write_text(json.dumps(actions[action](Path(folder))))
