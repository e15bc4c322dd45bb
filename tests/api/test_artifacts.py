"""A rule that changes after training selects an epoch whose outputs were not kept."""

import shlex

import pandas as pd
import pytest

import study
from study.reporting.report.page import _FIGURES
from study.tracking import sync
from tests.in_process import train
from tests.reporting.stores import Page

FILE = {"name": "first", "dataset": {"name": "digits", "subset": 60}, "model": "linear", "seeds": [3], "epochs": 6}
FILE |= {"methods": {"mean": {}}}
# So large a step that the validation loss is least before the end.
BEST = FILE | {"optimizer": {"lr": 40}, "select": {"metric": "val_loss", "epoch": "best"}}


def test_the_report_names_the_epoch_and_its_own_command_gives_the_tail_risks(tmp_path, command, monkeypatch):
    monkeypatch.setattr(sync, "sync", lambda *_, **__: "")
    monkeypatch.setattr("study.reporting.report.page._FIGURES", dict.fromkeys(_FIGURES, lambda *_: []))
    monkeypatch.setattr("study.api.launch._fill_outputs", lambda *_: None)  # as if the data had been gone
    train(BEST | {"select": {}}, tmp_path / "my study")
    done = study.load(train(BEST, tmp_path / "my study").location)
    [chosen] = done.select().choices.to_dict("records")
    page = done.report()
    assert "Epoch &" in (page.parent / "tables/summary.tex").read_text()
    assert "No per-example losses for Plain ERM" in Page(page).text
    advice = Page(page).text.partition("are stored: study ")[2].partition(" Selection and gaps")[0]
    assert command(*shlex.split(advice)).code == 0
    assert "No per-example losses" not in Page(done.report()).text  # what was trained again is kept
    assert pd.read_csv(page.parent / "tables/tail_risks.csv")["mean_mean"][0] == pytest.approx(chosen["test_loss"])
