"""A search on Ray, and in MLflow."""

import os

import study
from study.reporting import progress
from study.store.store import Store
from tests.faulty import study_with
from tests.in_process import train
from tests.searches import FILE, searching, tables
from tests.stored import mlflow_runs


def test_a_search_runs_its_stages_on_the_same_workers_and_is_whole_in_mlflow(shared_ray, folder, tmp_path):
    faulty = study_with(tmp_path / "faults", levels=3)["methods"]
    file = searching(FILE | {"methods": faulty | {"mean": {}}, "checkpoint": {"keep": "selected"}}, draws=3)
    (tmp_path / "faults" / "memory.log").touch()
    done = study.run(file, folder, progress=False)
    workers = {line.split()[0] for line in (tmp_path / "faults" / "memory.log").read_text().splitlines()}
    assert 1 <= len(workers - {str(os.getpid())}) <= 2
    tracked = {"tracking_uri": f"sqlite:///{folder}/mlflow.db", "experiment": "search"}
    assert tables(folder) == tables(train(file, tmp_path / "fresh").location) == tables(**tracked)

    plan, (_, runs) = Store(folder).plan(), mlflow_runs(folder, "search")
    for trial in plan.trials:
        tags, setting = runs[trial.id].data.tags, trial.setting
        assert (tags["stage"], tags["draw"]) == (setting.stage, str(setting.draw))
        assert tags.get("round") == (setting.round and str(setting.round))
        has_weights = any(folder.glob(f"trainings/{trial.training}/*.checkpoint.*"))
        assert has_weights == (tags["selected"] == "true") == (setting.stage == "confirm")
    assert study.load(**tracked).rerun(plan.trials[-1].id).matches
    assert done.status().counts["complete"] == done.status().trials == 28
    going = [trial for trial in plan.trials if trial.setting in plan.settings[2:6]]
    assert progress.stages(plan.search, going) == "draws and adaptive rounds 1 to 2 of 2"


def test_a_trial_that_fails_stops_only_its_own_method(shared_ray, folder, tmp_path, caplog):
    faulty = study_with(tmp_path / "faults", levels=1)["methods"]
    file = searching(FILE | {"seeds": 1, "methods": faulty | {"mean": {}}}, draws=1, adaptive=2)
    (tmp_path / "faults" / "raise-0").write_text("2")
    status = study.run(file, folder, progress=False).status()
    assert {name: count for name, count in status.counts.items() if count} == {"complete": 5, "failed": 1, "pending": 4}
    assert "digits, faulty: the search stopped because a trial failed" in caplog.text
