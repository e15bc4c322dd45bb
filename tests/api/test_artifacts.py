"""Which epoch a model is from, and whose weights `prune` deletes."""

import shlex

import pandas as pd
import pytest

import study
from study.tracking import sync
from tests.in_process import train
from tests.reporting.stores import Page

FILE = {"name": "first", "dataset": {"name": "digits", "subset": 60}, "model": "linear", "seeds": [3], "epochs": 6}
FILE |= {"methods": {"mean": {}}}
# So large a step that the validation loss is least before the end.
BEST = FILE | {"optimizer": {"lr": 40}, "select": {"metric": "val_loss", "epoch": "best"}}


def test_the_last_epochs_model_comes_with_a_warning_that_names_the_selected_one(tmp_path, caplog):
    done = study.load(train(BEST, tmp_path).location)
    [trial], history = done.trials()["trial_id"], done.history()
    best = history["val_loss"].idxmin()
    assert best < 6
    done.model(trial, epoch=6)
    assert not caplog.text
    done.model(trial)
    assert f"at its last epoch, 6, but selection reports it at epoch {best}." in caplog.text
    for call in (done.test_losses, done.classes):
        caplog.clear()
        call()
        assert f"selected epoch ({best}), and the last epoch is 6" in caplog.text


def test_under_the_default_rule_nothing_warns(tmp_path, caplog):
    done = study.load(train(FILE, tmp_path).location)
    done.model(done.trials()["trial_id"][0])
    done.test_losses()
    assert not caplog.text


def test_the_report_names_the_epoch_and_its_own_command_gives_the_tail_risks(tmp_path, command, monkeypatch):
    monkeypatch.setattr(sync, "sync", lambda *_, **__: "")
    monkeypatch.setattr("study.reporting.report.page._FIGURES", {"tradeoff": lambda *_: []})
    done = study.load(train(BEST, tmp_path / "my study").location)
    [chosen] = done.select().choices.to_dict("records")
    page = done.report()
    assert "Epoch &" in (page.parent / "tables/summary.tex").read_text()
    assert f"the rule selected an earlier one ({chosen['epoch']})" in Page(page).text
    advice = Page(page).text.partition("again with: study ")[2].partition(" Selection and gaps")[0]
    assert command(*shlex.split(advice)).code == 0
    assert "No per-example losses" not in Page(page).text
    assert pd.read_csv(page.parent / "tables/tail_risks.csv")["mean_mean"][0] == pytest.approx(chosen["test_loss"])


def test_another_studys_folder_is_named_and_its_weights_stay_unless_asked(tmp_path, command, caplog):
    second = FILE | {"name": "second", "seeds": [3, 4, 5]}
    train(FILE | {"seeds": [2, 3]}, tmp_path)
    study.plan(FILE, tmp_path)
    assert not caplog.text
    study.plan(second, tmp_path)
    assert "holds the study 'first', and this file's study is 'second'" in caplog.text
    train(second, tmp_path)
    warned = command("prune", tmp_path, "--keep", "none").err
    assert "also holds the study 'first', whose weights stay while 'second' is pruned" in warned
    assert len(list(tmp_path.rglob("*.checkpoint.*"))) == 2
    assert "warning" not in command("prune", tmp_path, "--keep", "none", "--all-studies").err
    assert not list(tmp_path.rglob("*.checkpoint.*"))
