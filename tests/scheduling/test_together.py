"""Methods advance together, so a study that is stopped at any moment compares them fairly."""

import contextlib
import json
import random

import pytest

import search_spaces
import study
from study.api import evaluation, launch
from study.core.errors import InputError
from study.execution import packs
from study.store.store import Store
from tests.clinics import patients, study_of
from tests.faulty import study_with
from tests.in_process import ThisProcess, train, work
from tests.searches import FILE, searching, tables

THREE = searching(FILE | {"methods": FILE["methods"] | {"tilted": {"gamma": {"uniform": [0, 1]}}}}, draws=2, adaptive=6)


class Uneven(ThisProcess):
    """Three workers that end their packs in a random order. `after_pack` says whether to go on."""

    slots, workers = 3, "abc"

    def __init__(self, after_pack, slowest=None):
        self.after_pack, self.slowest, self.draw = after_pack, slowest, random.Random(0)

    def work_for(self, dispatcher):
        held = {}
        while True:
            held |= {name: items for name in self.workers if name not in held and (items := dispatcher.take(name))}
            if not held:
                return ""
            quick = [
                n for n, items in held.items() if all(i.specification.criterion.name != self.slowest for i in items)
            ]
            name = self.draw.choice(quick or list(held))
            work(held.pop(name), dispatcher.prepared, Store(dispatcher.launch.store), dispatcher.launch)
            dispatcher.finish(name, packs.PackResult())
            if not self.after_pack():
                dispatcher.monitor.ends = 0


def run(file, folder, machines):
    planned, watcher = launch.prepare(search_spaces.load(file), Store(folder), curves=False, take_over=True)
    launch.launch(planned, watcher, machines, lambda *_: contextlib.nullcontext(), progress=False)


def test_no_method_is_ever_more_than_a_round_ahead_however_slow_another_is(tmp_path):
    leads = []

    def look():
        trials, statuses = Store(tmp_path / "uneven").plan().searched.trials, study.load(tmp_path / "uneven").trials()
        done = set(statuses.query("status == 'complete'")["trial_id"])
        rounds = {is_done: [t.setting.round or 0 for t in trials if (t.id in done) == is_done] for is_done in (1, 0)}
        leads.append(max(rounds[1]) - min(rounds[0], default=max(rounds[1])))
        return True

    run(THREE, tmp_path / "uneven", Uneven(look, slowest="cvar"))
    assert max(leads) == 1
    assert tables(tmp_path / "uneven") == tables(train(THREE, tmp_path / "fresh").location)


def test_on_a_grid_a_slow_method_lags_only_by_the_settings_that_are_being_trained(tmp_path):
    steps = {"optimizer.lr": [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1]}
    methods = {"mean": steps, "cvar": {"beta": 0.1, **steps}, "tilted": {"gamma": 0.1, **steps}}
    leads = []

    def look():
        trials = study.load(tmp_path).trials()
        done = (trials["status"] == "complete").groupby(trials["method"]).sum()
        leads.append(done.max() - done.min())
        return True

    machines = Uneven(look, slowest="cvar")
    machines.slots, machines.workers = 2, "ab"
    run(FILE | {"seeds": 1, "methods": methods, "search": {}}, tmp_path, machines)
    assert leads[-1] == 0 < max(leads) <= machines.slots


@pytest.mark.parametrize("count", [3, 5, 8])
def test_a_stopped_study_selects_among_equally_many_settings_on_each_seed(count, tmp_path):
    steps = {"optimizer.lr": [0.001, 0.003, 0.01, 0.03, 0.1]}  # each is better than the one before
    methods = {"mean": steps, "cvar": {"beta": 0.1, **steps}, "tilted": {"gamma": 0.1, **steps}}
    file = FILE | {"methods": methods, "select": {"metric": "val_loss"}, "search": {}}
    left = iter(range(count - 1, -9, -1))
    run(file, tmp_path, Uneven(lambda: next(left) > 0, slowest="cvar"))
    done = study.load(tmp_path)
    finished = done.trials().query("status == 'complete'")
    common = finished.groupby(["seed", "method"]).size().unstack().fillna(0).min(axis="columns")
    counted = finished[finished.groupby(["seed", "method"]).cumcount() < finished["seed"].map(common)]
    assert 0 < len(counted) <= len(finished) < 30
    best = counted.loc[counted.groupby(["seed", "method"])["val_loss"].idxmin()]
    assert set(done.select().choices["trial_id"]) == set(best["trial_id"])
    assert done.select().summary["note"].str.contains("left out until").any() == (len(counted) < len(finished))
    assert set(study.evaluate(file, tmp_path)["trial_id"]) == set(best["trial_id"])


def test_evaluate_leaves_out_the_trials_that_end_while_it_measures(tmp_path, monkeypatch):
    file = FILE | {"methods": {"mean": {"optimizer.lr": [0.001, 0.01, 0.1]}}, "search": {}}
    run(file, tmp_path, Uneven(lambda: False, slowest="mean"))
    before, scored = set(study.evaluate(file, tmp_path)["trial_id"]), evaluation._scored
    monkeypatch.setattr(evaluation, "_scored", lambda *arguments: (scored(*arguments), train(file, tmp_path))[0])
    assert set(study.evaluate(file, tmp_path)["trial_id"]) == before
    assert set(study.load(tmp_path).select().choices["trial_id"]) != before


def test_a_study_that_has_results_in_only_one_task_is_not_ranked_across_tasks(tmp_path, command):
    machines = Uneven(lambda: False)
    machines.slots, machines.workers = 1, "a"
    run(study_of(patients(), tmp_path, {"leave_out": "hospital"}, methods={"mean": {}}), tmp_path / "s", machines)
    ended = command("across-tasks", tmp_path / "s")
    assert (ended.code, "there is nothing to rank" in ended.err) == (2, True)


def test_pruning_a_stopped_study_keeps_the_weights_of_a_winner_that_is_ahead(tmp_path):
    steps = {"optimizer.lr": [0.001, 0.01, 0.1]}  # each is better than the one before
    file = FILE | {"seeds": 1, "methods": {"mean": steps}, "select": {"metric": "val_loss"}, "search": {}}
    [winner] = study.load(train(file, tmp_path).location).select().choices["trial_id"]
    machines = Uneven(lambda: False)
    machines.workers = "a"
    run(file | {"methods": {"mean": steps, "cvar": {"beta": 0.1, **steps}}}, tmp_path, machines)
    assert winner not in set(study.load(tmp_path).select().choices["trial_id"])
    assert study.load(tmp_path).prune("selected")
    [training] = (trial.training for trial in Store(tmp_path).plan().trials if trial.id == winner)
    assert Store(tmp_path).drop_checkpoints(training)


def test_hours_must_be_positive(tmp_path):
    for hours in (0, -1, float("nan")):
        with pytest.raises(InputError, match="hours must be above 0"):
            study.run(FILE, tmp_path, hours=hours)


@pytest.mark.services
@pytest.mark.slow
def test_hours_stops_in_good_order_and_the_same_command_goes_on(shared_ray, command, tmp_path):
    file = study_with(tmp_path / "faults", levels=2, epochs=40)
    (tmp_path / "study.yaml").write_text(json.dumps(file))
    (tmp_path / "faults" / "slow").write_text("0.5")
    folder = tmp_path / "out"
    ended = command("run", tmp_path / "study.yaml", "--dir", folder, "--hours", 8 / 3600)
    assert ended.code == 0 and "The time is up" in ended.err
    assert study.load(folder).status().counts["pending"] == 2
    assert "It is not running" in command("status", folder, "--watch").out
    (tmp_path / "faults" / "slow").unlink()
    assert command("run", tmp_path / "study.yaml", "--dir", folder).code == 0
    assert tables(folder) == tables(train(file, tmp_path / "fresh").location)
