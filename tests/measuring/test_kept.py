"""What a trial keeps, and the questions that are then answered without training."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics

import search_spaces
import study
from study.learners.cohorts.cohort import Cohort
from study.learners.gradient import GradientLearner
from study.measuring import outputs
from study.planning.planner import prepare
from study.store.store import Store
from tests.analysis import by_hand
from tests.in_process import run_worker, train
from tests.reporting.stores import results_of
from tests.stored import results, snapshot

OWN = """
def margin(outputs, labels):
    return outputs.double().gather(1, labels[:, None]).mean()
"""
MARGIN = {"name": "margin", "function": "./own.py:margin", "better": "higher"}
DATASET = {"path": "./people.csv", "label": "fate", "ignore": ["town"], "group": "town", "test_fraction": 0.4}
NEW = {"metrics": ["auc", "worst_group_acc", MARGIN], "risks": {"tail": {"criterion": "cvar", "beta": 0.7}}}


def people(size=300, seed=0):
    random = np.random.default_rng(seed)
    y = random.integers(2, size=size)
    table = pd.DataFrame(random.normal(size=(size, 4)) + 0.8 * y[:, None], columns=list("abcd")).round(4)
    return table.assign(town=random.choice(["=east", "west"], size), fate=np.array(["gone", "stays"])[y])


@pytest.fixture
def file(tmp_path, monkeypatch):
    """Its best epochs come before the last."""
    monkeypatch.chdir(tmp_path)
    Path("own.py").write_text(OWN)
    people().to_csv("people.csv", index=False)
    keys = {"name": "kept", "dataset": DATASET, "model": {"name": "plain_mlp", "hidden": [32]}, "batch_size": 24}
    keys |= {"optimizer": {"name": "adam", "lr": 0.05}, "seeds": 3, "epochs": 6}
    return keys | {"methods": {"mean": {}, "cvar": {"beta": 0.5}}, "select": {"metric": "val_loss", "epoch": "best"}}


@pytest.fixture
def forbid_training(monkeypatch):
    return lambda: monkeypatch.setattr(Cohort, "train_epoch", lambda *_: pytest.exit("an epoch was trained", 1))


def done(file, folder="out", **options):
    return study.load(train(file, folder, **options).location)


def assert_same(table, other):
    pd.testing.assert_frame_equal(table, other, check_exact=True)


def assert_same_answers(one, other, without="^$"):
    for table in (lambda s: s.trials(), lambda s: s.select().choices, lambda s: s.select().summary):
        assert_same(*(table(s).drop(columns=table(s).filter(regex=without).columns) for s in (one, other)))
    for table in (study.Study.verdicts, study.Study.intervals, study.Study.predictions):
        assert_same(table(one), table(other))


def test_without_its_data_a_study_gives_all_that_its_tables_say(file, forbid_training, tmp_path):
    from mlflow import pyfunc

    opened, fresh, rows = done(file), done(file | NEW, "fresh"), people()
    Path("people.csv").unlink()
    forbid_training()
    chosen, table, groups = opened.select().choices, opened.predictions(), opened.groups()
    assert (chosen["epoch"] < 6).any()
    columns = ["task", "method", "seed", "fold", "split", "row", "group", "label", "prediction", "loss"]
    assert list(table) == [*columns, "probability_gone", "probability_stays"]
    assert list(table["label"]) == list(rows["fate"][table["row"]])
    assert all(town in group for town, group in zip(rows["town"][table["row"]], table["group"], strict=True))
    for trial in chosen.itertuples():
        own = table[(table["method"] == trial.method) & (table["seed"] == trial.seed)]
        assert own["row"].is_unique and own.groupby("split").size().to_dict() == {"test": 120, "val": 36}
        for split, part in own.groupby("split"):
            assert (part["label"] == part["prediction"]).mean() == getattr(trial, f"{split}_acc")
            assert part["loss"].mean() == pytest.approx(getattr(trial, f"{split}_loss"), rel=1e-12)
        x = torch.tensor(rows.loc[own["row"], list("abcd")].to_numpy(), dtype=torch.float32)
        chances = opened.model(trial.trial_id)(x).softmax(1)[:, 1].detach()
        np.testing.assert_allclose(chances, own["probability_stays"], atol=1e-5)
    served = pyfunc.load_model(opened.export(trial.trial_id, tmp_path / "model").uri).predict(rows.loc[own["row"]])
    assert list(served["prediction"]) == list(own["prediction"])
    by_group = table.groupby(["method", "seed", "split", "group"])["loss"].mean()
    assert groups.set_index(by_group.index.names)["loss"][by_group.index].tolist() == pytest.approx(by_group.tolist())
    worst = table.query("split == 'test'").groupby(["method", "seed"])["loss"].apply(lambda x: x.nlargest(12).mean())
    tails = results_of("out").tail_risks.set_index("method")["cvar90_mean"]
    assert tails.to_dict() == pytest.approx(worst.groupby("method").mean().to_dict())

    assert (study.plan(file | NEW, "out").missing, study.plan(file | NEW, "out").to_measure) == (0, 6)
    assert_same_answers(done(file | NEW), fresh, without="train_(auc|worst|margin|tail)")
    test = own[own["split"] == "test"]
    expected = metrics.roc_auc_score(test["label"], test["probability_stays"])
    assert opened.select().choices["test_auc"].iloc[-1] == pytest.approx(expected)
    with pytest.raises(study.InputError, match="does not exist"):
        study.plan(file | {"seeds": 4}, "out")
    with pytest.raises(study.InputError, match=r"needs val_auc in every epoch.*people.csv does not exist"):
        study.plan(file | {"metrics": ["auc"], "select": {"metric": "val_auc", "epoch": "best"}}, "out")


def test_a_new_metric_risk_grouping_and_split_train_nothing_and_only_their_curves_have_gaps(file, monkeypatch, folder):
    people(50, seed=1).to_csv("later.csv", index=False)
    plain = {key: value for key, value in DATASET.items() if key != "group"}
    wider = file | NEW | {"dataset": DATASET | {"splits": {"test_later": "./later.csv"}}}
    done(file | {"dataset": plain}, folder).sync()
    fresh = done(wider, "fresh")
    with monkeypatch.context() as patch:
        patch.setattr(Cohort, "train_epoch", lambda *_: pytest.exit("an epoch was trained", 1))
        late = done(wider, folder)
        assert_same_answers(late, fresh)
        assert_same(late.groups(), fresh.groups())
        before = snapshot(folder / "trainings")
        assert study.plan(wider, folder).to_measure == 0 and done(wider, folder)
        assert snapshot(folder / "trainings") == before
    late.sync()
    alone = study.load(tracking_uri=f"sqlite:///{folder}/mlflow.db", experiment="kept")
    assert_same(alone.select().choices, fresh.select().choices)
    assert_same(alone.groups(), fresh.groups())
    assert set(alone.verdicts()["basis"]) == {"seeds"}
    assert late.history().groupby("trial_id")["test_auc"].count().max() == 2
    assert late.rerun(late.trials()["trial_id"][0], trust_code=True).identical
    assert "added after training" in late.select(epoch=0).summary["note"][0]
    for opened in (late, alone):
        with pytest.raises(study.InputError, match="--curves"):
            opened.select("val_auc")
    [why] = set(study.plan(wider, folder, set={"select.metric": "val_auc"}).methods["why"])
    assert why == "selecting the best epoch needs val_auc in every epoch, and it is new, so from the start (3)"

    done(wider, folder, curves=True).sync()
    assert study.plan(wider, folder, curves=True).missing == 0
    for opened in (late, alone):
        assert_same(opened.history(), fresh.history())
        assert_same(opened.groups(epoch=1), fresh.groups(epoch=1))


def test_pruning_keeps_the_outputs_and_what_is_trained_again_is_kept(file, forbid_training, caplog):
    opened, fresh = done(file), done(file | NEW, "fresh")
    trial = opened.trials()["trial_id"][0]
    weights = opened.model(trial).state_dict()
    assert opened.prune("none") and not [*Path("out").rglob("*.weights.*"), *Path("out").rglob("*.checkpoint.*")]
    torch.testing.assert_close(opened.model(trial).state_dict(), weights, rtol=0, atol=0)
    assert "trained again" in caplog.text
    forbid_training()
    torch.testing.assert_close(opened.model(trial).state_dict(), weights, rtol=0, atol=0)
    assert_same_answers(done(file | NEW), fresh, without="train_(auc|worst|margin|tail)")
    assert "lack the new columns of the training split, as their weights were pruned" in caplog.text
    assert_same(opened.groups(), fresh.groups())


def test_outputs_beyond_the_limit_are_computed_from_the_weights(file, forbid_training, monkeypatch):
    fresh = done(file | NEW, "fresh")
    monkeypatch.setattr(outputs, "LIMIT_BYTES", 100)
    done(file)
    assert not any(name.endswith(".outputs") for _, tensors in results("out").values() for name in tensors)
    forbid_training()
    assert_same_answers(done(file | NEW), fresh)


@pytest.mark.parametrize("epoch", ["best", 2])
def test_the_selected_epoch_is_kept_through_interruptions_and_more_epochs(file, forbid_training, epoch):
    file |= {"select": {"metric": "val_loss", "epoch": epoch}}
    prepared, store = prepare(search_spaces.load(file | {"epochs": 4})), Store("out")
    store.save_plan(prepared.plan)
    for launch in range(40):
        answers = iter([True, True, False])
        run_worker(
            prepared, store, lambda answers=answers: next(answers, False), checkpoint_seconds=0, token=str(launch)
        )
    assert study.load("out").status().counts["complete"] == 6
    grown, fresh = done(file | NEW), done(file | NEW, "fresh")
    forbid_training()
    assert_same_answers(grown, fresh)
    for trial in fresh.trials()["trial_id"]:
        torch.testing.assert_close(grown.model(trial).state_dict(), fresh.model(trial).state_dict(), rtol=0, atol=0)
    # Besides those of the last epoch: the shorter study's two epochs, and the selected one.
    assert max(len(list(each.glob("*.outputs.*"))) for each in Path("out/trainings").iterdir()) <= 5
    assert max(len(list(each.glob("*.weights.*"))) for each in Path("out/trainings").iterdir()) == 1


@pytest.mark.parametrize(
    "change", [{"select": {"metric": "val_acc", "epoch": 2}}, {"epochs": 3, "select": {"epoch": "last"}}]
)
def test_a_changed_rule_gives_the_verdicts_of_a_fresh_study(file, forbid_training, change):
    file["methods"] = {"cvar": {"beta": [0.0, 0.3, 0.6]}}  # with plain ERM inside the grid
    first, fresh = done(file), done(file | change, "fresh")
    kept = set(first.history().set_index(["trial_id", "epoch"])["val_loss"].groupby("trial_id").idxmin())
    chosen = results_of("fresh").choices
    lacking = {
        (t.removesuffix("-reference"), epoch) for t, epoch in zip(chosen["trial_id"], chosen["epoch"], strict=True)
    } - kept
    preview = study.plan(file | change, "out")
    assert (preview.missing, preview.to_repeat) == (0, len(lacking)) and lacking
    changed = done(file | change)
    forbid_training()
    assert_same_answers(changed, fresh)
    assert study.plan(file | change, "out").to_repeat == 0 and done(file | change)


def test_a_longer_run_that_diverges_leaves_the_shorter_ones_weights(file, forbid_training, monkeypatch):
    file |= {"checkpoint": {"seconds": 0.001}}
    opened = done(file)
    before = {trial: opened.model(trial).state_dict() for trial in opened.trials()["trial_id"]}
    with monkeypatch.context() as patch:
        evaluate = GradientLearner.evaluate
        patch.setattr(GradientLearner, "evaluate", lambda self: None if self.epoch == 10 else evaluate(self))
        assert set(done(file | {"epochs": 12}).trials()["status"]) == {"diverged"}
    forbid_training()
    opened = done(file)
    for trial, weights in before.items():
        torch.testing.assert_close(opened.model(trial).state_dict(), weights, rtol=0, atol=0)


def test_ids_do_not_depend_on_the_order_of_the_tasks_or_on_each_other(file, forbid_training):
    plain = {key: value for key, value in DATASET.items() if key != "group"}
    tasks = [{"name": "towns"}, {"name": "plain", "dataset": plain | {"group": "fate"}}]
    first = done(file | {"tasks": tasks}).history().set_index(["trial_id", "epoch"]).sort_index()
    forbid_training()
    for some in (tasks[::-1], tasks[:1], tasks[1:], tasks):
        found = done(file | {"tasks": some}).history().set_index(["trial_id", "epoch"]).sort_index()
        assert_same(found, first[first["task"].isin([task["name"] for task in some])])


def test_rows_follow_a_file_whose_splits_moved_within_it(file, forbid_training):
    table = people().assign(part=["train"] * 200 + ["test"] * 100)
    table.to_csv("people.csv", index=False)
    file["dataset"] = {"path": "./people.csv", "label": "fate", "split_column": "part"}
    assert done(file).predictions(split="test")["row"].min() == 200
    pd.concat([table[200:], table[:200]]).to_csv("people.csv", index=False)
    forbid_training()
    assert done(file).predictions(split="test")["row"].max() == 99


def test_the_verdicts_are_the_definition_on_the_predictions_and_need_no_trust(file, command):
    opened = done(file | NEW | {"report": {"baseline": "cvar", "equivalent_within": {"test_margin": 100}}})
    table = pd.read_csv(io.StringIO(command("predictions", "out", "--split", "test", "--format", "csv").out))
    assert set(table["group"].str[0]) <= {"'", "w", "t"}  # no cell is a formula
    losses = {
        method: rows.pivot(index="seed", columns="row", values="loss") for method, rows in table.groupby("method")
    }
    printed = pd.DataFrame(json.loads(command("verdicts", "out", "--format", "json").out)).set_index("metric")
    assert list(printed.loc["test_loss", ["method", "baseline", "primary"]]) == ["mean", "cvar", True]
    expected = by_hand.of_means(losses["mean"] - losses["cvar"])
    assert list(printed.loc["test_loss", ["lower", "upper", "p"]]) == pytest.approx(expected)
    assert set(printed.drop("norm")["basis"]) == {"seeds and examples"}
    assert printed.loc["test_margin", "verdict"] == "equivalent"
    own = opened.intervals().set_index(["method", "metric"]).loc[("cvar", "test_loss"), ["lower", "upper"]]
    assert list(own) == pytest.approx(by_hand.of_means(losses["cvar"])[:2])
    assert_same(opened.verdicts(), results_of("out").tests.main.drop(columns="claim"))
    assert set(opened.verdicts(baseline="mean")["method"]) == {"cvar"}
    assert "minus cvar" in command("verdicts", "out").err
    for arguments, message in {
        ("verdicts", "out", "--baseline", "mena"): "did you mean 'mean'",
        ("predictions", "out", "--split", "train"): "The choices are val, test",
    }.items():
        assert message in command(*arguments).err
    for report, message in [
        ({"baseline": "nobody"}, "no method 'nobody'"),
        ({"equivalent_within": {"test_acc": 1}}, "for 1 points write 0.01"),
        ({"equivalent_within": {"test_f1": 0.1}}, "measured on request"),
    ]:
        with pytest.raises(study.InputError, match=message):
            study.plan(file | {"report": report}, "out")


def test_regression_predicts_in_the_labels_own_units(file):
    rows = people().assign(a=lambda table: table["a"] * 1000)
    rows.to_csv("people.csv", index=False)
    opened = done(file | {"dataset": {"path": "./people.csv", "label": "a", "regression": True}, "seeds": 1})
    table = opened.predictions(method="mean", split="test")
    assert list(table)[-3:] == ["label", "prediction", "loss"]
    np.testing.assert_allclose(table["label"], rows["a"][table["row"]], rtol=1e-6)
    error = metrics.root_mean_squared_error(table["label"], table["prediction"])
    assert error == pytest.approx(opened.select().choices["test_rmse"][0])


def test_a_plugin_that_draws_from_numpy_reruns_alike(file):
    code = "import random, numpy\ndef jitter(outputs, labels):\n    scale = random.random() + numpy.random.rand()\n"
    Path("noisy.py").write_text(
        code + "    return scale * outputs.logsumexp(1) - outputs[range(len(labels)), labels]\n"
    )
    state = np.random.get_state()[1].copy()
    opened = done(file | {"loss": "./noisy.py:jitter", "seeds": 1, "epochs": 2, "methods": {"mean": {}}})
    assert opened.rerun(opened.trials()["trial_id"][0], trust_code=True).identical
    assert (np.random.get_state()[1] == state).all()
