"""Losses of different definitions are never compared without a word."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import search_spaces
import study
from study.analysis import loss_definitions
from study.core.plan import Goal, Rule
from study.planning.planner import prepare
from study.reporting.report import columns
from study.reporting.report.figures import canvas
from study.tracking import sync
from tests.in_process import train
from tests.reporting.stores import Page, compiled

FILE = {"name": "losses", "dataset": {"name": "digits", "subset": 200}, "model": "linear", "seeds": 3, "epochs": 2}
LOSS = """
from torch.nn import functional

def scaled(outputs, labels, by=1.0):
    return by * functional.cross_entropy(outputs, labels, reduction="none")
"""


@pytest.fixture(scope="module")
def quarter(tmp_path_factory):
    """A quarter of the loss with four times the step trains the very same models."""
    folder = tmp_path_factory.mktemp("quarter")
    (folder / "loss.py").write_text(LOSS)
    methods = {
        "mean": {},
        "quarter": {"criterion": "mean", "loss": f"{folder}/loss.py:scaled", "loss.by": 0.25, "optimizer.lr": 0.4},
        "cvar": {"beta": [0.3, 0.6], "threshold": "exact"},
    }
    train(FILE | {"methods": methods, "risks": {"cvar90": {"criterion": "cvar", "beta": 0.9}}}, folder / "store")
    return study.load(folder / "store")


def test_the_summary_and_the_test_losses_say_which_loss_each_method_has(quarter, caplog):
    mean, scaled, cvar = quarter.select().summary.to_dict("records")
    assert scaled["test_loss_mean"] == pytest.approx(mean["test_loss_mean"] / 4, rel=1e-4)
    assert "loss.py:scaled, and cannot be compared with the different loss of mean, cvar" in scaled["note"]
    assert mean["note"] == "test_loss is cross_entropy, and cannot be compared with the different loss of quarter"
    assert cvar["note"].endswith(mean["note"])
    quarter.test_losses()
    assert "different losses, which cannot be compared: cvar has cross_entropy; mean has" in caplog.text


def test_the_report_gives_no_verdict_bold_or_front_across_losses(quarter, monkeypatch, tmp_path):
    monkeypatch.setattr(sync, "sync", lambda *_, **__: "")
    printed, picture = {}, canvas.picture

    def spy(figure, name, *arguments):
        drawn = picture(figure, name, *arguments)
        printed[name] = figure.get_supxlabel()
        return drawn

    monkeypatch.setattr(canvas, "picture", spy)
    page = quarter.report()
    tables = page.parent / "tables"
    comparison = pd.read_csv(tables / "comparison.csv").set_index(["method", "metric"])
    for metric in ("test_loss", "test_cvar90"):
        assert comparison.loc[("quarter", metric), "verdict"] == "incomparable"
        assert comparison.loc[("quarter", metric), "difference":"p_holm"].isna().all()
        assert 0 <= comparison.loc[("cvar", metric), "p"] <= comparison.loc[("cvar", metric), "p_holm"]
    assert comparison.loc[("quarter", "test_acc"), "verdict"] == "same"
    assert "quarter cannot be compared with plain ERM" in Page(page).text
    for name in ("summary", "test_metrics", "tail_risks", "settings"):
        text = (tables / f"{name}.tex").read_text()
        assert "& Loss &" in text and "The rows have different losses" in text
        assert (r"\textbf" in text) == (name == "summary")
    assert all(r"\textbf" not in "".join(row.split("&")[:4]) for row in (tables / "summary.tex").open())
    settings = pd.read_csv(tables / "settings.csv")
    assert settings.groupby("loss")["pareto"].any().tolist() == [True, True]
    warned = {name for name, text in printed.items() if text.startswith("Different losses share an axis")}
    assert warned == {"curves", "risk-cvar90", "tradeoff", "losses"}
    compiled(tables.glob("*.tex"), tmp_path)


def test_selecting_among_losses_is_refused_unless_an_earlier_release_stored_that_rule(tmp_path, caplog):
    (tmp_path / "loss.py").write_text(LOSS)
    file = FILE | {"seeds": 1, "loss": f"{tmp_path}/loss.py:scaled", "methods": {"mean": {"loss.by": [1.0, 0.1]}}}
    study.plan(file, tmp_path)
    assert not caplog.text
    for select in ({"metric": "val_loss"}, {"prefer": "val_loss"}):
        with pytest.raises(study.InputError, match=r"val_loss selects among different losses .* by=0\.1 / .* by=1"):
            study.plan(file | {"select": select}, tmp_path)
    store = train(file, tmp_path)
    with pytest.raises(study.InputError, match=r"selects among different losses .* such as val_acc"):
        study.load(tmp_path).select("val_loss")
    assert "different" not in study.load(tmp_path).select().summary["note"][0]
    store.save_plan(replace(store.plan(), rule=Rule(metric="val_loss")))
    assert "selects among" in study.load(tmp_path).select().summary["note"][0]


@pytest.mark.parametrize(
    ("method", "differs_on"),
    [
        ({"optimizer.lr": [0.1, 0.2]}, []),
        ({"dataset.label_noise": [0, 0.2]}, ["train", "val"]),
        ({"dataset.label_noise": [0, 0.2], "dataset.clean_validation": True}, ["train"]),
        ({"dataset.subset": [100, 200]}, ["train", "val"]),
    ],
)
def test_a_definition_covers_the_examples_that_a_loss_is_measured_on(method, differs_on):
    plan = prepare(search_spaces.load(FILE | {"methods": {"mean": method}})).plan
    splits = ("train", "val", "test")
    assert [each for each in splits if len(set(loss_definitions.by_trial(plan, each).values())) > 1] == differs_on


def test_standard_units_and_parameters_count(tmp_path):
    np.savez(tmp_path / "d.npz", x=np.eye(40), y=np.arange(40.0))
    methods = {"mean": {"normalize_labels": [False, True], "loss": "huber", "loss.delta": [1.0, 3.0]}}
    file = FILE | {"dataset": {"path": str(tmp_path / "d.npz"), "regression": True}, "methods": methods}
    file["select"] = {"metric": "val_rmse"}
    names = set(loss_definitions.by_trial(prepare(search_spaces.load(file)).plan, "test").values())
    assert names == {f"huber delta={d}{units}" for d in (1.0, 3.0) for units in ("", " normalize_labels=true")}


def test_each_loss_is_rounded_by_its_own_scale():
    data = pd.DataFrame({"task": "t", "method": "m", "loss": ["a", "a", "b"], "test_loss_mean": [2700, 2900, 0.4321]})
    [column] = columns.estimates(data.assign(test_loss_std=[120, 140, 0.02]), Goal(epochs=1).columns["test_loss"], "")
    assert [cell.text for cell in column.cells] == ["2700", "2900", "0.432"]


def test_a_plugin_counts_by_its_code_and_not_by_its_path(tmp_path):
    for name, text in (("a", LOSS), ("copy", LOSS), ("edited", LOSS.replace("by *", "2 * by *"))):
        (tmp_path / f"{name}.py").write_text(text)
    losses = [f"{tmp_path}/{name}.py:scaled" for name in ("a", "copy", "edited")]
    plan = prepare(search_spaces.load(FILE | {"seeds": 1, "methods": {"mean": {"loss": losses}}})).plan
    assert list(loss_definitions.by_trial(plan, "test").values()) == [losses[0], losses[0], losses[2]]
