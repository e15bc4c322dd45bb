"""Halving is held to a replay of the full study's curves."""

import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import load_iris

import search_spaces
import study
from study.analysis import cost, draws, halving, selection
from study.api import launch
from study.api.lookup import StoreReader
from study.core.errors import InputError
from study.core.records import Outcome
from study.store.store import Store
from study.tracking import labels
from tests.clinics import patients, study_of
from tests.in_process import train
from tests.scheduling.test_together import Uneven, run
from tests.searches import tables
from tests.stored import mlflow_runs

STEPS = {"optimizer.lr": [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1]}
FULL = {
    "name": "halving",
    "dataset": {"name": "digits", "subset": 200},
    "model": {"hidden": 8},
    "seeds": 2,
    "epochs": 9,
    "optimizer": {"schedule": "cosine"},
    "methods": {"mean": STEPS, "cvar": {"beta": 0.5, **STEPS}, "flooding": {"theta": 0.1}},
    "select": {"metric": "val_loss", "epoch": "best", "per": "mean"},
    "search": {},
}
HALVING = {"first_epochs": 2, "factor": 2}
HALVED = FULL | {"search": {"halving": HALVING}}


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    return train(FULL, tmp_path_factory.mktemp("full")).location


@pytest.fixture(scope="module")
def halved(tmp_path_factory):
    return train(HALVED, tmp_path_factory.mktemp("halved")).location


def replayed(history, rungs, factor):
    """By step size, the epoch at which one method's setting ends."""
    ends = dict.fromkeys(history["optimizer.lr"].unique(), history["epoch"].max())
    going = list(ends)
    for rung in rungs:
        best = history[history["epoch"] <= rung].groupby(["optimizer.lr", "seed"])["val_loss"].min()
        going.sort(key=lambda step, best=best: best[step].mean())
        ends |= dict.fromkeys(going[(places := math.ceil(len(going) / factor)) :], rung)
        going = going[:places]
    return ends


def attempts(folder):
    store = Store(folder)
    return {training: len(store.records(training)) for training in store.trainings()}


def test_the_settings_that_go_on_are_those_of_a_replay_and_have_the_full_studys_numbers(full, halved):
    whole, trials = study.load(full).history(), study.load(halved).trials()
    for method in ("mean", "cvar"):
        own, ends = trials[trials["method"] == method], replayed(whole[whole["method"] == method], [2, 4, 8], 2)
        assert sorted(ends.values()) == [2, 2, 2, 4, 4, 8, 9]
        assert list(own["epoch"]) == [ends[step] for step in own["optimizer.lr"]]
        assert list(own["status"]) == ["complete" if epoch == 9 else "stopped" for epoch in own["epoch"]]
    assert set(trials.query("method == 'flooding'")["status"]) == {"complete"}
    ours, theirs = (each.set_index(["trial_id", "epoch"]) for each in (study.load(halved).history(), whole))
    assert ours[["val_loss", "test_acc", "norm"]].equals(theirs.loc[ours.index, ["val_loss", "test_acc", "norm"]])
    assert "12 of 14 trials stopped" in study.load(halved).select().summary["note"][0]


def test_every_method_trains_as_many_epochs_and_its_hours_are_counted(halved):
    plan = Store(halved).plan()
    spent = cost.by_method(plan, StoreReader(Store(halved)).outcomes(plan, full_history=True))
    assert list(spent["epochs"]) == [2 * (3 * 2 + 2 * 4 + 8 + 9)] * 2 + [18]
    records = [record for each in Store(halved).trainings() for record in Store(halved).records(each)]
    by_the_clock = sum(record.updated - record.started for record in records) / 1000
    assert spent["cpu_hours"].sum() * 3600 == pytest.approx(by_the_clock, rel=0.1, abs=0.002 * len(records))
    assert not spent["gpu_hours"].any()


def test_without_the_key_the_stopped_trials_go_on_where_they_were(full, halved, tmp_path):
    shutil.copytree(halved, tmp_path, dirs_exist_ok=True)
    assert "goes on from epoch 2 (6)" in study.plan(FULL, tmp_path).methods["why"][0]
    train(FULL, tmp_path)
    assert tables(tmp_path) == tables(full)
    for training in (store := Store(tmp_path)).trainings():
        assert len({record.history["time"][0] for record in store.records(training)}) == 1
    assert study.load(tmp_path).predictions().equals(study.load(full).predictions())


def test_a_folder_with_the_full_study_gives_the_same_tables_and_trains_nothing(full, halved, tmp_path):
    shutil.copytree(full, tmp_path, dirs_exist_ok=True)
    train(HALVED, tmp_path)
    assert tables(tmp_path) == tables(halved)
    assert attempts(tmp_path) == attempts(full)


def test_a_new_metric_trains_nothing(halved, tmp_path):
    shutil.copytree(halved, tmp_path, dirs_exist_ok=True)
    asked = HALVED | {"metrics": ["balanced_acc"]}
    assert study.plan(asked, tmp_path).trainings == 0
    assert study.evaluate(asked, tmp_path)["test_balanced_acc"].notna().sum() == 6
    train(asked, tmp_path)
    assert study.load(tmp_path).select().choices["test_balanced_acc"].notna().sum() == 6


def test_what_is_complete_is_evaluated_while_other_trials_are_missing(halved):
    methods = HALVED["methods"] | {"tilted": {"gamma": [0.1, 0.2]}}
    assert len(study.evaluate(HALVED | {"methods": methods}, halved)) == 6


def test_a_stopped_trial_is_rerun_and_loaded_up_to_its_rung(halved):
    done = study.load(halved)
    stopped = done.trials().query("status == 'stopped' and epoch == 4")["trial_id"].iloc[0]
    again = done.rerun(stopped)
    assert again.identical and list(again.history["epoch"]) == [0, 1, 2, 3, 4]
    before = attempts(halved)
    assert done.model(stopped) is not None and attempts(halved) == before


def test_status_names_each_methods_leader(halved):
    status, chosen = study.load(halved).status(), study.load(halved).select().choices.groupby("method", sort=False)
    assert status.counts["stopped"] == 24 and list(status.methods["finished"]) == [14, 14, 2]
    assert status.methods["leader"][0] == f"optimizer.lr={chosen['optimizer.lr'].first()['mean']:g}"
    assert list(status.methods["val_loss"]) == pytest.approx(list(chosen["val_loss"].mean()))


def test_a_training_that_two_methods_share_is_stopped_for_one_alone(halved, tmp_path):
    slowest = {"criterion": "mean", "optimizer.lr": 0.001}
    done = study.load(train(HALVED | {"methods": {"mean": STEPS, "slowest": slowest}}, tmp_path).location)
    assert (
        done.history(method="mean").to_csv() == study.load(halved).history(method="mean")[list(done.history())].to_csv()
    )
    assert list(done.trials(method="slowest")["epoch"]) == [9, 9]


def test_plain_erm_in_a_grid_goes_on_however_it_scores_so_that_there_are_verdicts(tmp_path):
    methods = {"flooding": {"theta": [0.5, 2]}, "cvar": {"beta": [0, 0.1, 0.2, 0.3, 0.4]}}
    file = HALVED | {"methods": methods, "optimizer": {"lr": 0.003}, "select": {"metric": "val_loss"}}
    done = study.load(train(file, tmp_path).location)
    complete = done.trials(method="cvar").query("status == 'complete'")
    assert len(set(complete["beta"]) - {0}) == 1 and 0 in set(complete["beta"])
    assert set(done.verdicts()["baseline"]) == {"plain ERM"}


def test_draws_folds_and_a_confirmation(tmp_path):
    search = {"space": {"optimizer.lr": {"loguniform": [0.001, 1]}}, "draws": 4, "confirm": 1, "halving": HALVING}
    x, y = load_iris(return_X_y=True)
    np.savez(tmp_path / "iris.npz", x=x, y=y)
    file = FULL | {
        "dataset": {"path": str(tmp_path / "iris.npz"), "folds": 2},
        "seeds": 1,
        "epochs": 3,
        "methods": {"mean": {}},
    }
    store = train(file | {"search": search}, tmp_path := tmp_path / "study")
    trials = study.load(tmp_path).trials()
    for _, own in trials.groupby("fold"):
        assert own.groupby(["stage", "status"]).size().to_dict() == {
            ("confirm", "complete"): 1,
            ("draw", "complete"): 2,
            ("draw", "stopped"): 2,
        }
    plan = store.plan()
    [drawn] = draws.finished(plan.searched, StoreReader(store).outcomes(plan, full_history=True))
    curve = draws.budget_curve(plan, drawn, ["val_loss"])
    early = (
        study.load(tmp_path)
        .history()
        .query("stage == 'draw' and epoch <= 2")
        .groupby(["fold", "draw"])["val_loss"]
        .min()
    )
    assert drawn.rung == 2 and not curve["no_winner"].any()
    assert list(curve["val_loss"][[0, 3]]) == pytest.approx([early.mean(), early.groupby("fold").min().mean()])
    assert math.isnan(draws.luck(plan, drawn, ["test_acc"])["test_acc"])
    outcomes = StoreReader(store).outcomes(plan, full_history=True)
    survivor = next(trial for trial in plan.searched.trials if not trial.is_stopped)
    assert not draws.finished(plan.searched, outcomes | {survivor.id: replace(outcomes[survivor.id], status="running")})


def test_a_large_tables_rungs_lie_within_the_fewer_epochs_that_it_gets(tmp_path):
    def planned(first):
        keys = {"batch_size": 2, "methods": {"mean": STEPS}, "search": {"halving": {"first_epochs": first}}}
        file = study_of(patients(1000), tmp_path, {}, **keys)
        del file["epochs"]
        return launch.prepare(search_spaces.load(file), Store(tmp_path / "study"), False, False)[0].plan

    plan = planned(3)
    assert (plan.goal.epochs, plan.search.rungs) == (20, [3, 9])
    with pytest.raises(InputError, match="with 20 epochs this would save next to nothing"):
        planned(30)


def test_the_rules_preference_decides_among_equal_scores(tmp_path):
    steps = {"optimizer.lr": [1e-6, 2e-6, 1e-5]}  # too small to change a prediction
    keys = {"methods": {"mean": steps}, "seeds": 1, "search": {"halving": {"first_epochs": 1}}}
    file = study_of(patients(), tmp_path, {}, **keys, select={"epoch": "last", "prefer": "val_loss"})
    done = study.load(train(file, tmp_path / "study").location)
    at_rung = done.history().query("epoch == 1").reset_index()
    assert at_rung["val_acc"].nunique() == 1 and at_rung["val_loss"].idxmin() == 2
    assert list(done.trials()["status"]) == ["stopped", "stopped", "complete"]


def test_a_preference_that_one_seed_lacks_is_decided_by_the_others_as_in_a_selection(full):
    plan, store = Store(full).plan(), Store(full)
    plan = plan.only(trial for trial in plan.trials if trial.setting.method == "mean")
    plan = replace(plan, rule=replace(plan.rule, epoch="last", within=100, prefer="val_acc"))
    outcomes = {trial.id: Outcome.of(store.records(trial.training), plan.goal) for trial in plan.trials}
    for trial in (trial for trial in plan.trials if trial.seed == plan.trials[0].seed):
        history = outcomes[trial.id].history
        outcomes[trial.id] = replace(outcomes[trial.id], history=history | {"val_acc": [None] * len(history["epoch"])})
    others = [trial for trial in plan.trials if trial.seed != plan.trials[0].seed]
    best = max(others, key=lambda trial: outcomes[trial.id].history["val_acc"][-1]).setting
    assert halving.ranked(plan, outcomes)[0][0] == selection.winner(plan, outcomes) == best != plan.settings[0]


def test_a_trial_at_a_rung_is_called_waiting_before_and_after_it_is_chosen_to_go_on(halved):
    plan, store = Store(halved).plan(), Store(halved)
    trial = next(trial for trial in plan.trials if trial.is_stopped and trial.until == 2)
    for until in (2, 4, None):
        going = replace(trial, until=until, is_stopped=False)
        outcome = Outcome.of(store.records(trial.training), plan.goal.up_to(until)).of_trial(going)
        assert labels.name(going, outcome).startswith("waiting: ")


def test_mlflow_shows_a_trial_at_a_rung_as_finished_and_not_as_killed(tmp_path):
    run(HALVED, tmp_path, Uneven(lambda: False))
    study.load(tmp_path).sync()
    runs = mlflow_runs(tmp_path, "halving")[1].values()
    assert {each.info.status for each in runs if each.info.run_name.startswith("waiting: ")} == {"FINISHED"}


def test_scores_within_the_rules_margin_count_as_equal_at_a_rung(full, tmp_path):
    shutil.copytree(full, tmp_path, dirs_exist_ok=True)
    rule = {"metric": "val_loss", "epoch": "last", "per": "mean", "within": 100, "prefer": "norm"}
    train(HALVED | {"select": rule, "search": {"halving": {"first_epochs": 2, "factor": 7}}}, tmp_path)
    at_rung = study.load(full).history(method="mean").query("epoch == 2").groupby("optimizer.lr")
    going = study.load(tmp_path).trials(method="mean").query("status == 'complete'")["optimizer.lr"]
    assert set(going) == {at_rung["norm"].mean().idxmin()} != {at_rung["val_loss"].mean().idxmin()}


def test_settings_that_diverged_early_take_no_place_when_methods_are_levelled(halved):
    plan = Store(halved).plan()
    outcomes = StoreReader(Store(halved)).outcomes(plan, full_history=True)
    whole = selection.select(plan, outcomes, plan.rule).choices.query("method == 'mean'")
    outcomes |= {t.id: Outcome(status="diverged") for t in plan.trials if t.is_stopped and t.setting.method == "mean"}
    lagging = next(t for t in plan.trials if t.setting.method == "cvar" and t.until == 8 and t.seed == whole["seed"][0])
    plan = plan.only(replace(t, until=None, is_stopped=False) if t is lagging else t for t in plan.trials)
    chosen = selection.select(plan, outcomes | {lagging.id: Outcome()}, plan.rule).choices
    assert list(chosen.query("method == 'mean'")["trial_id"]) == list(whole["trial_id"])


def test_a_rung_that_waits_for_a_failed_trial_takes_no_results_from_other_methods(tmp_path):
    keys = {"methods": {"mean": {}, "cvar": {"beta": [0.1, 0.5]}}, "search": {"halving": {"first_epochs": 1}}}
    store = train(study_of(patients(), tmp_path, {"folds": 2}, **keys), tmp_path / "study")
    outcomes = StoreReader(store).outcomes(plan := store.plan(), full_history=True)
    stuck = [trial for trial in plan.trials if trial.setting.method == "cvar" and trial.fold == 1]
    plan = plan.only(replace(t, until=1, is_stopped=False) if t in stuck else t for t in plan.trials)
    outcomes |= {trial.id: Outcome() for trial in stuck} | {stuck[0].id: Outcome(status="failed")}
    assert list(selection.select(plan, outcomes, plan.rule).summary["n"]) == [2, 0]


@pytest.mark.parametrize(
    ("changes", "rungs"),
    [({"epochs": 100}, [11, 33]), ({"epochs": 120}, [11, 33, 99]), ({"epochs": 100, "evaluate_every": 10}, [20, 40])],
)
def test_the_rungs_are_evaluated_epochs_and_none_is_near_the_end(changes, rungs):
    assert search_spaces.load(FULL | changes | {"search": {"halving": {"first_epochs": 11}}}).search.rungs == rungs


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"search": {"halving": {"first_epochs": 9}}}, "would save next to nothing"),
        ({"search": {"halving": {"first_epochs": 2, "factor": 1}}}, "search.halving.factor"),
        ({"search": {"halving": HALVING, "draws": 2, "adaptive": 2}}, "every setting's final score"),
        ({"select": {"metric": "test_acc", "oracle": True}}, "search.halving would follow the test results"),
    ],
)
def test_what_cannot_be_halved_is_refused(changes, said, tmp_path):
    with pytest.raises(InputError, match=said):
        study.plan(HALVED | changes, tmp_path)


@pytest.mark.services
def test_on_ray_it_ends_with_the_same_tables_also_in_mlflow_alone(halved, shared_ray, tmp_path):
    study.run(HALVED, tmp_path, progress=False)
    assert tables(tmp_path) == tables(halved)
    assert tables(tracking_uri=f"sqlite:///{tmp_path}/mlflow.db", experiment="halving") == tables(halved)
