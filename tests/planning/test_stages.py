"""A search through its stages, trained in this process."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import search_spaces
import study
from search_spaces import distributions, draws
from study.core.search import Axis
from study.planning import proposals
from study.planning.planner import prepare
from study.store.store import Store
from tests.faulty import study_with
from tests.in_process import train
from tests.searches import FILE, SPACE, searching, tables
from tests.stored import records

SMALL = searching(FILE | {"seeds": 1, "methods": {"cvar": FILE["methods"]["cvar"]}}, draws=3, confirm=1)


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    return train(FILE, tmp_path_factory.mktemp("fresh")).location


def values(folder):
    return [(s.method, s.stage, s.draw, s.round, s.values) for s in Store(folder).plan().settings]


def test_a_grown_search_equals_a_fresh_one_and_trains_nothing_twice(fresh, tmp_path):
    for keys in (
        {"draws": 4, "adaptive": 0, "confirm": 0},
        {"adaptive": 0, "confirm": 0},
        {"adaptive": 1, "confirm": 0},
    ):
        train(searching(**keys), tmp_path)
    train(FILE, tmp_path)
    assert tables(tmp_path) == tables(fresh)
    assert {training: len(attempts) for training, attempts in records(tmp_path).items()} == dict.fromkeys(
        records(fresh), 1
    )
    stages = [("draw", k, None) for k in range(8)] + [("adaptive", 8, 1), ("adaptive", 9, 1), ("adaptive", 10, 2)]
    assert [each[1:4] for each in values(fresh) if each[1] != "confirm"] == stages * 2
    assert len(list(Store(fresh).plans())) == 1


def test_proposals_are_dropped_when_what_they_came_from_changes(tmp_path):
    first = tables(train(SMALL, tmp_path / "grown").location)
    proposed = values(tmp_path / "grown")[3:6]
    others = [searching(SMALL, draws=5), searching(SMALL, draws=2), SMALL | {"seeds": 2, "epochs": 3}]
    for number, file in enumerate(others):
        assert tables(train(file, tmp_path / "grown").location) == tables(train(file, tmp_path / f"{number}").location)
    assert values(tmp_path / "0")[5:8] != proposed
    assert tables(train(SMALL, tmp_path / "grown").location) == first


def test_other_generators_change_nothing_that_is_stored(fresh, tmp_path, monkeypatch):
    folder = shutil.copytree(fresh, tmp_path / "copy")
    train(searching(draws=2, adaptive=0, confirm=0), folder)
    sobol = draws.sobol
    monkeypatch.setattr(draws, "sobol", lambda seed, *shape: sobol(seed + 1, *shape))
    monkeypatch.setattr(proposals, "propose", None)
    assert tables(train(FILE, folder).location) == tables(fresh)

    more = searching(FILE | {"methods": FILE["methods"] | {"dro": {"batch_size": [50, 100]}}}, draws=9)
    stored, new = (prepare(search_spaces.load(more), store).plan.settings for store in (Store(folder), None))
    rates = [each[4]["optimizer.lr"] for each in values(fresh)[:8]]
    assert [s.values["optimizer.lr"] for s in stored if s.draw < 8] == rates * 3
    assert [s.values["optimizer.lr"] for s in new[:8]] != rates


def test_changing_every_test_label_changes_no_proposal_and_no_winner(tmp_path):
    x = np.random.default_rng(0).normal(size=(300, 4))
    y = (x[:, 0] + x[:, 1] ** 2 > 1).astype(int)
    found = []
    for name, labels in (("true", y[200:]), ("flipped", 1 - y[200:])):
        (tmp_path / name).mkdir()
        np.savez(tmp_path / name / "mine.npz", x_train=x[:200], y_train=y[:200], x_test=x[200:], y_test=labels)
        store = train(SMALL | {"dataset": str(tmp_path / name / "mine.npz")}, tmp_path / name / "out")
        found.append((values(store.location), study.load(store.location).trials()))
    (settings, trials), (other_settings, other_trials) = found
    assert settings == other_settings and [each[1] for each in settings[3:]] == ["adaptive"] * 3 + ["confirm"]
    assert list(trials["test_acc"]) == pytest.approx(list(1 - other_trials["test_acc"]))


def test_proposals_are_told_the_mean_score_under_the_rule_and_that_divergence_is_the_worst(tmp_path, monkeypatch):
    told, propose = [], proposals.propose
    monkeypatch.setattr(proposals, "propose", lambda *given: told.append(given[1]) or propose(*given))
    file = SMALL | {"seeds": 2, "select": {"metric": "val_loss", "epoch": "best"}, "methods": {"mean": {}}}
    space = {"optimizer.lr": [0.1, 0.3, 30, 3e38], "optimizer.weight_decay": [0.1, 0.2]}
    done = study.load(train(searching(file, space=space, draws=7, confirm=0), tmp_path).location)
    trials = done.trials().query("stage == 'draw'")
    best = done.history().groupby("trial_id")["val_loss"].min()
    expected = (-trials["trial_id"].map(best)).where(trials["status"] == "complete", -np.inf).groupby(trials["draw"])
    [scores] = told
    assert list(scores.values()) == pytest.approx([np.mean(list(each)) for _, each in expected])
    assert -np.inf in scores.values() and len(done.trials()) == 16


def test_proposals_gather_near_the_best_and_are_all_new():
    axes = {"a": distributions.Range("loguniform", 1e-4, 1), "b": distributions.Choice(["x", "y"])}
    places = [(axes["a"].coordinate((k + 0.5) / 24), k % 2) for k in range(24)]
    scores = {place: -abs(np.log10(place[0]) + 3) for place in places}
    found = [proposals.propose(axes, scores, 4, [seed]) for seed in range(5)]
    assert all(len(set(each) - set(places)) == 4 for each in found)
    assert np.median([abs(np.log10(a) + 3) for each in found for a, _ in each]) < 0.5  # at random it is 1


def test_the_summary_is_of_fresh_seeds_with_the_searchs_estimate_beside_it(fresh):
    done = study.load(fresh)
    trials, chosen = done.trials(), done.select()
    for method, row in chosen.summary.set_index("method").iterrows():
        own = trials[trials["method"] == method]
        searched, confirmed = own[own["stage"] != "confirm"], own[own["stage"] == "confirm"]
        winner = searched[searched["draw"] == searched.groupby("draw")["val_acc"].mean().round(9).idxmax()]
        assert set(confirmed["optimizer.lr"]) == set(winner["optimizer.lr"])
        assert list(confirmed["seed"]) == Store(fresh).plan().search.confirmation_seeds
        assert not set(confirmed["seed"]) & set(searched["seed"])
        for name in ("test_acc", "val_acc"):
            assert row[f"{name}_mean"] == confirmed[name].mean()
            assert row[f"search_{name}_mean"] == winner[name].mean()
        assert "on 2 fresh seeds" in row["note"]
    other = done.select(epoch=0)
    assert set(other.choices["draw"]) == {0} and set(other.choices["stage"]) == {"draw"}
    assert all("not confirmed: the study file's rule chose another" in note for note in other.summary["note"])


def test_evaluate_measures_the_confirmed_winners(fresh):
    measured = study.evaluate(FILE | {"metrics": ["balanced_acc"]}, fresh)
    assert list(measured["trial_id"]) == list(study.load(fresh).select().choices["trial_id"])
    assert set(measured["stage"]) == {"confirm"} and measured["test_balanced_acc"].notna().all()


def test_a_grid_is_confirmed_on_each_fresh_seeds_own_data(tmp_path, caplog):
    (tmp_path / "mine.py").write_text(
        "import numpy as np\n"
        "def make(seed):\n"
        "    x = np.random.default_rng(seed).normal(size=(100, 3))\n"
        "    return {'x': x, 'y': x[:, 0] > 0}\n"
    )
    dataset = {"name": f"{tmp_path}/mine.py:make", "per_seed": True}
    file = FILE | {"dataset": dataset, "methods": {"cvar": {"beta": [0, 0.5]}}, "select": {"per": "seed"}}
    plain = prepare(search_spaces.load(file | {"search": None})).plan.trials
    plan = train(file | {"search": {"confirm": 2}}, tmp_path / "out").plan()
    assert [trial.id for trial in plan.searched.trials] == [trial.id for trial in plain]
    assert [trial.setting.stage for trial in plan.trials] == ["grid"] * 4 + ["confirm"] * 2
    assert [trial.data.parameters["seed"] for trial in plan.trials[4:]] == plan.search.confirmation_seeds
    assert "read as 'mean'" in caplog.text and "Add the method 'mean: {}'" in caplog.text
    assert study.load(tmp_path / "out").rerun(plan.trials[-1].id, trust_code=True).matches


def test_a_failed_trial_stops_its_method_alone_until_it_is_mended(tmp_path):
    faulty = study_with(tmp_path / "faults", levels=2)["methods"]
    file = searching(SMALL | {"methods": faulty | {"mean": {}}}, draws=2, adaptive=1)
    (fault := tmp_path / "faults" / "raise-1").write_text("2")
    fault.with_name("raise-0").write_text("2")
    done = study.load(train(file, tmp_path / "out").location)
    status, words = (
        done.status(),
        "the search stopped because a trial failed. Still to train: 1 adaptive setting and the",
    )
    assert (status.trials, status.counts["failed"], status.counts["pending"]) == (8, 2, 2)
    assert status.unfinished == (f"digits, faulty: {words} fresh seeds",)
    assert [words in note for note in done.select().summary["note"]] == [True, False]
    fault.unlink(), fault.with_name("raise-0").unlink()
    assert tables(train(file, tmp_path / "out").location) == tables(train(file, tmp_path / "whole").location)


def test_plan_counts_every_stage_and_says_when_budgets_are_unequal(fresh, tmp_path, caplog):
    before = study.plan(FILE, tmp_path)
    assert (before.trials, before.missing, list(before.methods["settings"]), before.budgets) == (48, 48, [11, 11], "")
    assert (study.plan(FILE, fresh).missing, study.plan(searching(confirm=3), fresh).missing) == (0, 2)
    assert study.plan(searching(space={}), tmp_path).budgets.endswith(": 11 settings for cvar; 1 for mean.")
    assert "mean has only 1 setting, and the search asks for 11" in caplog.text
    grid = FILE | {"search": None, "methods": {"cvar": {"beta": [0, 0.5]}}}
    assert study.plan(grid, tmp_path).budgets.endswith(": 2 settings for cvar; 1 for plain ERM.")


def test_a_drawn_step_size_that_is_too_large_brings_no_advice_to_fix_it(tmp_path, caplog):
    file = SMALL | {"epochs": 30}
    study.plan(searching(file, space={"optimizer.lr": [0.1, 1e30]}), tmp_path)
    assert "may diverge" not in caplog.text
    study.plan(searching(file, space={"optimizer.lr": 1e30}), tmp_path)
    assert "may diverge" in caplog.text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"beta": {"uniform": [0, 1.01]}}, "methods.cvar.beta"),
        ({"threshold": ["exact", "Exact"]}, "methods.cvar.threshold: this lists one value twice"),
        ({"batch_size": {"loguniform": [16, 512]}}, "must be a whole number"),
    ],
)
def test_a_value_that_only_a_later_round_might_propose_is_refused_at_once(keys, message):
    with pytest.raises((study.InputError, search_spaces.StudyFileError), match=message):
        prepare(search_spaces.load(searching(FILE | {"methods": {"cvar": keys}}, draws=1)))


def test_an_edge_is_the_outer_twentieth_of_a_range_on_its_own_scale(fresh):
    plan = Store(fresh).plan()
    axis = Axis(kind="loguniform", values=SPACE["optimizer.lr"]["loguniform"], is_shared=True)
    assert plan.search.axes["mean"] == {"optimizer.lr": axis}
    assert [axis.is_edge(lr) for lr in (0.012, 0.013, 0.79, 0.8)] == [True, False, False, True]
    assert [replace(axis, kind="choice", values=[1, 2, 3]).is_edge(k) for k in (1, 2, 3)] == [True, False, True]
    for setting in plan.settings:
        inside = 0.01259 < setting.values["optimizer.lr"] < 0.7944 and 0.045 < setting.values.get("beta", 0.5) < 0.855
        assert setting.edge != inside
