"""Whole studies through real Ray Tune and real MLflow."""

import json
import math
import shutil

import pytest

import criteria
import study
from study.tracking import writer
from tests.criteria.cases import SETTINGS
from tests.stored import assert_in_step, mlflow_runs, records, results, snapshot

pytestmark = pytest.mark.usefixtures("shared_ray")

METHODS = {
    "mean": {"optimizer.lr": [0.1, 1e6]},
    "cvar": {"beta": [0, 0.5], "threshold": ["learned", "exact", "frozen"]},
    "dro": {"radius": 0.5},
    "tilted": {"gamma": 2},
    "flooding": {"theta": 0.45},
    "softad": {"theta": 0.1, "optimizer.noise": 1},
}
SMALL = {"name": "small", "dataset": "digits", "model": {"hidden": 16}, "seeds": 2, "epochs": 4, "methods": METHODS}


@pytest.fixture(scope="module")
def packed(shared_ray, tmp_path_factory):
    """Twenty-four trials in packs on two reused workers, trained without a break."""
    folder = tmp_path_factory.mktemp("packed")
    study.run(SMALL, folder, progress=False)
    return folder


def test_every_trial_has_one_clean_run(packed):
    assert_in_step(packed)
    done = study.load(packed)
    assert done.status().counts == {
        "pending": 0,
        "running": 0,
        "complete": 22,
        "diverged": 2,
        "failed": 0,
        "stopped": 0,
    }
    _, runs = mlflow_runs(packed, "small")
    assert {key for key, run in runs.items() if run.data.tags["selected"] == "true"} == set(
        done.select().choices["trial_id"]
    )
    for run in runs.values():
        assert (run.data.tags["environment.threads"], run.data.tags["environment.device"]) == ("1", "cpu")
        assert run.data.tags["environment.torch"]


def test_with_nothing_missing_the_writer_starts_only_if_mlflow_is_behind(packed, tmp_path, monkeypatch):
    folder = shutil.copytree(packed, tmp_path / "copy")
    study.run(SMALL, folder, progress=False)
    started, start = [], writer._start
    monkeypatch.setattr(writer, "_start", lambda arguments: started.append(arguments) or start(arguments))
    study.run(SMALL, folder, progress=False)
    assert started == []
    done = study.run(SMALL | {"select": {"metric": "val_loss", "per": "mean"}}, folder, progress=False)
    selected = {key for key, run in mlflow_runs(folder, "small")[1].items() if run.data.tags["selected"] == "true"}
    assert (len(started), selected) == (1, set(done.select().choices["trial_id"]))


def test_equal_trainings_are_trained_once(packed):
    assert [len(attempts) for attempts in records(packed).values()] == [1] * 18


def test_every_setting_of_a_seed_starts_from_the_same_weights_and_split(packed):
    start = study.load(packed).history().query("epoch == 0").groupby("seed")[["train_loss", "val_loss", "norm"]]
    assert (start.nunique() == 1).all(axis=None)
    assert start.first()["val_loss"].nunique() == 2


def test_a_divergence_is_a_result_without_infinities(packed):
    trials = study.load(packed).trials()
    diverged = trials[trials["status"] == "diverged"]
    assert diverged["optimizer.lr"].tolist() == [1e6, 1e6]
    _, runs = mlflow_runs(packed, "small")
    for trial_id in diverged["trial_id"]:
        assert runs[trial_id].data.tags["status"] == "diverged"
        assert all(abs(value) < 1e300 for value in runs[trial_id].data.metrics.values())
    assert study.load(packed).select().summary.loc[:, "n":"norm_std"].map(math.isfinite).all(axis=None)


def test_a_rerun_is_identical_and_alters_nothing(packed, command):
    before, done = snapshot(packed), study.load(packed)
    assert [trial_id for trial_id in done.trials()["trial_id"] if not done.rerun(trial_id).identical] == []
    assert snapshot(packed) == before
    trial_id, run = next(iter(mlflow_runs(packed, "small")[1].items()))
    ended = command("rerun", packed, run.info.run_id)
    assert (ended.code, f"{trial_id} is identical" in ended.err) == (0, True)


def test_a_rerun_notices_one_changed_bit(packed, tmp_path, command):
    folder = shutil.copytree(packed, tmp_path / "copy")
    for path in folder.glob("trainings/*/*.json"):
        record = json.loads(path.read_text())
        record["history"]["test_loss"][-1] = math.nextafter(record["history"]["test_loss"][-1], 0)
        path.write_text(json.dumps(record))
    ended = command("rerun", folder, study.load(folder).trials()["trial_id"][0])
    assert (ended.code, "differs from the stored curve from epoch 4" in ended.err) == (1, True)


def test_mlflow_alone_selects_and_reruns(packed, tmp_path, command):
    alone = ["--tracking-uri", f"sqlite:///{shutil.copy(packed / 'mlflow.db', tmp_path)}", "--experiment", "small"]
    for arguments in (["trials"], ["select"], ["select", "--table", "choices", "--epoch", "best", "--per", "mean"]):
        assert command(*arguments, *alone, "--format", "json") == command(*arguments, packed, "--format", "json")
    run = mlflow_runs(packed, "small")[1][study.load(packed).trials()["trial_id"].iloc[-1]]
    assert command("rerun", *alone, run.info.run_id).code == 0


def test_alone_is_the_same_as_packed(packed, folder):
    study.run(SMALL | {"seeds": [961412], "methods": {"softad": METHODS["softad"]}}, folder, progress=False)
    [(trial_id, result)] = results(folder).items()
    assert result == results(packed)[trial_id]


def test_more_epochs_end_as_an_unbroken_run_even_from_damaged_or_missing_weights(packed, folder, command):
    study.run(SMALL | {"epochs": 2}, folder, progress=False)
    cut, flipped, gone, *intact = sorted(folder.glob("trainings/*/*.checkpoint.safetensors"))
    cut.write_bytes(cut.read_bytes()[:500])
    flipped.write_bytes(flipped.read_bytes()[:-1] + bytes([flipped.read_bytes()[-1] ^ 1]))
    gone.unlink()
    (folder / "study.yaml").write_text(json.dumps(SMALL))
    ended = command("run", folder / "study.yaml", "--dir", folder)
    assert ended.code == 0
    assert [
        words for words in (f"{cut} is damaged", f"{flipped} is damaged", "weights are gone") if words not in ended.err
    ] == []
    assert results(folder) == results(packed)
    assert_in_step(folder)
    for path in intact:
        first, second = records(folder)[path.parent.name]
        assert second["history"]["time"][:3] == first["history"]["time"]  # it went on, and did not start again
    assert [len(attempts) for attempts in records(folder).values() if attempts[0]["status"] == "diverged"] == [1, 1]


def test_a_wider_grid_and_more_seeds_train_only_what_is_missing(folder):
    study.run(SMALL | {"methods": {"cvar": {"beta": [0.1, 0.2]}}}, folder, progress=False)
    before = snapshot(folder / "trainings")
    wider = SMALL | {"seeds": 3, "methods": {"cvar": {"beta": [0.3, 0.2, 0.1]}}}
    assert (study.plan(wider, folder).trials, study.plan(wider, folder).missing) == (9, 5)
    done = study.run(wider, folder, progress=False)
    assert snapshot(folder / "trainings").items() > before.items()
    assert [len(attempts) for attempts in records(folder).values()] == [1] * 9
    assert len(mlflow_runs(folder, "small")[1]) == len(done.trials()) == 9
    assert_in_step(folder)


def test_a_risk_can_be_added_later_and_selected_on(packed, tmp_path):
    folder = shutil.copytree(packed, tmp_path / "copy")
    risks = {"tail": {"criterion": "cvar", "beta": 0.9}, "mean": None}
    changes = {"methods": {"cvar": METHODS["cvar"]}, "risks": risks, "select": {"metric": "val_tail"}}
    done = study.run(SMALL | changes, folder, progress=False)
    history, trials, choices = done.history(), done.trials(), done.select().choices
    for split in ("train", "val", "test"):
        assert trials[f"{split}_mean"].tolist() == pytest.approx(trials[f"{split}_loss"].tolist(), rel=1e-12)
    assert set(history.dropna(subset="val_tail")["epoch"]) == set(trials["epoch"])
    assert choices["val_tail"].tolist() == trials.groupby("seed", sort=False)["val_tail"].min().tolist()
    worst_tenths = [sorted(losses.tolist())[-36:] for losses in done.test_losses().values()]
    assert choices["test_tail"].tolist() == pytest.approx([sum(tail) / 36 for tail in worst_tenths], rel=1e-9)
    tracked = study.load(tracking_uri=f"sqlite:///{folder}/mlflow.db", experiment="small")
    assert tracked.history().equals(history)


def test_selected_trials_can_be_assessed(packed, command):
    rows = json.loads(command("criteria", "assess", packed, "--risk", "mean", "--bound", 100, "--format", "json").out)
    assert [row["value"] for row in rows] == pytest.approx(study.load(packed).select().choices["test_loss"].tolist())
    assert all(row["lower"] < row["value"] < row["upper"] for row in rows)


def test_pruning_frees_weights_and_changes_no_table(packed, tmp_path, command):
    folder = shutil.copytree(packed, tmp_path / "copy")
    history = study.load(folder).history()
    assert command("prune", folder, "--keep", "some").code == 2
    for keep, left in (("all", 16), ("selected", None), ("none", 0)):
        assert command("prune", folder, "--keep", keep).code == 0
        kept = {path.parent.name for path in folder.glob("trainings/*/*.checkpoint.*")}
        assert len(kept) == left if left is not None else 10 <= len(kept) <= 12
    assert study.load(folder).history().equals(history)
    assert len(study.load(folder).test_losses()) == 12


def test_every_built_in_criterion_trains(folder):
    (folder / "functions.py").write_text("def g(u):\n    return u.sqrt()\n")
    parameters = {
        "cvar": {"beta": 0.5},
        "dro": {"radius": 0.1},
        "tilted": {"gamma": 0.5},
        "flooding": {"theta": 0.8},
        "softad": {"theta": 0.01},
        "expected": {"f": "log1p"},
        "quantile": {"beta": 0.8},
        "oce": {"rho": "quadratic"},
        "orlicz": {"radius": 0.1},
        "evar": {"beta": 0.2},
        "variantile": {"tau": 0.7},
        "expectile": {"tau": 0.7},
        "inner": {"theta": 0.7},
        "outer": {"theta": 0.01},
        "distortion": {"g": f"{folder}/functions.py:g"},
        "inverted_cvar": {"alpha": 0.9},
        "trimmed": {"alpha": 0.05},
        "human_aligned": {"a": 0.3, "b": 0.4},
        "extremile": {"r": 2},
        "esrm": {"aversion": 1},
        "mean_variance": {"c": 0.1},
    }
    methods = {name: parameters.get(name, dict(SETTINGS).get(name, {})) for name in criteria.names()}
    changes = {
        "dataset": {"name": "digits", "group": "class"},
        "seeds": 1,
        "epochs": 8,
        "optimizer": {"lr": 0.03},
        "methods": methods,
        "checkpoint": {"keep": "none"},
    }
    trials = study.run(SMALL | changes, folder, progress=False).trials().set_index("method")
    assert (trials["status"] == "complete").all()
    assert trials["norm"].nunique() == len(methods)
    # The variantile only asks that the losses be equal, and the quantile learns from one example a batch.
    # IRM's groups here are the classes, and GCE learns little from an example that starts confidently wrong.
    slow = ["irm", "gce"]
    assert (trials.drop(["variantile", "quantile", *slow])["val_acc"] > 0.7).all()
    assert (trials["val_acc"][slow] > 0.5).all()
    assert list(folder.glob("trainings/*/*.checkpoint.*")) == []


def test_a_pack_that_no_node_can_hold_is_refused_at_once(packed, tmp_path):
    folder = shutil.copytree(packed, tmp_path / "copy")
    before = snapshot(folder)
    with pytest.raises(study.InputError, match="asks for 1 CPU and 64 GPU, and no node has more than 2 CPU"):
        study.run(SMALL | {"seeds": 3, "resources": {"gpu": 64}}, folder, progress=False)
    assert snapshot(folder) == before
