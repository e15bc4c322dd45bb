"""The report of a real study with groups, further splits and corruptions, and of tasks that differ in them."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import study
from study.reporting.report.figures import canvas
from tests.in_process import train
from tests.reporting.stores import Page, compiled

OWN = """
import numpy as np

def make(seed, groups: bool = True):
    generator, found = np.random.default_rng(seed), {}
    for split in ("train", "test", "test_far"):
        y = generator.integers(2, size=90)
        found |= {f"x_{split}": np.eye(2)[y] + generator.normal(size=(90, 2)), f"y_{split}": y}
        if groups and split != "test_far":
            found[f"g_{split}"] = np.repeat(["=1+1", "<script>&", f"50%_$x^{seed % 2}$"], [50, 35, 5])
    return found

def shake(inputs, severity: float = 1):
    return inputs + severity * np.random.normal(size=inputs.shape)
"""
SHAKEN = {"test_shake": {"corruption": "./own.py:shake", "severity": [1, 3]}}
GROUP_TABLES = ("worst_group", "groups", "group_comparison")
DATASET = {"name": "./own.py:make", "per_seed": True}


@pytest.fixture
def file(tmp_path, monkeypatch, without_mlflow):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(OWN)
    methods = {"mean": {}, "slow": {"criterion": "mean", "optimizer.lr": 1e-4}}
    return {"dataset": DATASET, "model": "linear", "seeds": [1, 2, 3], "epochs": 2, "batch_size": 8, "methods": methods}


def undrawn(figure, name, title, caption, warning=""):
    return canvas.Picture(name=name, title=title, caption=caption + warning, width=1, pdf=b"", png=b"")


@pytest.fixture
def without_pixels(monkeypatch):
    """Figures are built, but not laid out or saved, which takes most of a report's time."""
    monkeypatch.setattr(canvas, "picture", undrawn)


def reported(file, **options):
    opened = study.load(train(file, "out").location)
    page = opened.report(**options)
    tables = {path.stem: pd.read_csv(path) for path in page.parent.glob("tables/*.csv")}
    return opened, page, tables


def test_groups_and_splits_have_their_tables_figures_and_paired_tests(file, tmp_path, without_pixels):
    file |= {"dataset": DATASET | {"splits": SHAKEN}, "metrics": ["worst_group_acc", "worst_group_loss"]}
    opened, page, tables = reported(file | {"report": {"columns": ["test_acc", "test_worst_group_acc"]}})
    chosen, rows = opened.select().choices.set_index("method"), opened.groups().set_index(["split", "group", "method"])

    worst = tables["worst_group"].set_index(["split", "method"]).loc["test", "slow"]
    for metric in ("acc", "loss", "worst_group_acc", "worst_group_loss"):
        assert worst[f"{metric}_mean"] == pytest.approx(chosen.loc["slow", f"test_{metric}"].mean())
    tests = tables["group_comparison"].set_index(["group", "metric"])
    for metric, sign in (("acc", 1), ("loss", -1)):
        slow, plain = (rows.sort_index().loc["test", "<script>&", each][metric].values for each in ("slow", "mean"))
        found, wanted = tests.loc["<script>&", metric], stats.ttest_rel(slow, plain)
        assert (found["p"], found["lower"]) == pytest.approx((wanted.pvalue, wanted.confidence_interval().low))
        clear = "better" if sign * wanted.statistic > 0 else "worse"
        assert found["p_holm"] > found["p"] and found["verdict"] == (clear if found["p_holm"] < 0.05 else "unclear")
    small = tables["groups"].query("split == 'test' and method == 'mean' and note.notna()")
    assert small[["n", "examples"]].to_numpy().tolist() == [[2, 5], [1, 5]]

    shaken = tables["splits"].query("severity == 3 and method == 'slow'").iloc[0]
    assert (shaken["split"], shaken["corruption"]) == ("test_shake_3", "shake")
    assert shaken["acc_std"] == pytest.approx(np.std(chosen.loc["slow", "test_shake_3_acc"].values, ddof=1))
    assert {"test_far_acc", "test_shake_1_worst_group_loss"} <= set(tables["comparison"]["metric"])

    figures = {path.stem for path in page.parent.glob("figures/*/*.pdf")}
    assert {"groups", "worst-group", "severity-acc", "severity-worst_group_acc", "splits-acc", "tradeoff"} <= figures
    assert "splits-worst_group_acc" not in figures
    heading = (page.parent / "tables/summary.tex").read_text().splitlines()[3]
    assert heading == r"Method & Seeds & Epoch & Test accuracy (\%) & Test worst-group accuracy (\%) \\"
    text = Page(page)
    assert ("<script>&" in text.text, "script" in text.tags) == (True, False)
    assert "'=1+1" in set(tables["groups"]["group"])
    assert "test_far_worst_group_acc, test_far_worst_group_loss are empty" in text.text
    assert all((page.parent / link).exists() if link[0] != "#" else link[1:] in text.ids for link in text.links)
    compiled(sorted(page.parent.glob("tables/*.tex")), tmp_path)


def test_tasks_that_differ_diverged_trials_and_one_seed_break_nothing(file, without_pixels, caplog):
    file["tasks"] = [
        {"name": "grouped", "dataset": DATASET | {"splits": SHAKEN}},
        {"name": "plain", "dataset": "digits"},
        {"name": "quantity", "dataset": DATASET | {"regression": True}},
        {"name": "lost", "dataset": DATASET | {"regression": True}, "optimizer.lr": 1e30},
    ]
    file["methods"] = {"cvar": {"beta": [0], "threshold": "exact"}, "focal": {"criterion": "mean", "batch_size": 30}}
    file["methods"]["wild"] = {"criterion": "mean", "optimizer.lr": 1e30, "optimizer.weight_decay": 1e30}
    opened, page, tables = reported(file | {"seeds": 1, "report": {"columns": ["test_far_loss"]}})
    assert set(opened.groups()["task"]) == set(tables["groups"]["task"]) == {"grouped", "quantity"}
    assert tables["groups"].query("task == 'quantity'")["acc_mean"].isna().all()
    assert set(tables["group_comparison"]["verdict"]) == {"same", "unclear", "too few examples"}
    planned, listed = (line for line in caplog.messages if "too small to measure" in line)
    assert "(quantity, lost)" in planned and listed.count("has 5 in test;") == 1
    assert Page(page).text.count("fewer than 20 examples") == 1
    assert all("too small to measure: " in (page.parent / f"tables/{name}.tex").read_text() for name in GROUP_TABLES)
    splits = tables["splits"].groupby("task")["split"].nunique().to_dict()
    assert splits == {"grouped": 4, "quantity": 2}
    notes = opened.select().summary.set_index(["task", "method"])["note"]
    assert (notes["plain", "cvar"], notes["grouped", "wild"]) == (
        "test_far_loss is empty (the task lacks the split)",
        "1 of 1 trials diverged",
    )


def test_groups_of_three_columns_have_whole_names_that_stay_apart(file, tmp_path, monkeypatch):
    table = pd.DataFrame({"race": ["Amer-Indian-Eskimo", "Asian-Pac-Islander"] * 40, "sex": "Female", "age": range(80)})
    table.assign(income=["<=50K", "<=50K", ">50K", ">50K"] * 20).to_csv("people.csv", index=False)
    dataset = {"path": "./people.csv", "label": "income", "group": ["race", "sex", "income"], "ignore": ["sex", "age"]}
    figures, picture = {}, canvas.picture

    def kept(figure, name, *words):
        figures[name] = figure
        return (picture if name == "groups" else undrawn)(figure, name, *words)

    monkeypatch.setattr(canvas, "picture", kept)
    reported(file | {"dataset": dataset, "seeds": 1, "epochs": 1})
    labels = figures["groups"].axes[0].get_yticklabels()
    assert labels[0].get_text().replace("\n", " ").startswith("race: Amer-Indian-Eskimo, sex: Female, income: <=50K (")
    assert not any(a.get_window_extent().overlaps(b.get_window_extent()) for a, b in itertools.pairwise(labels))


def test_groups_that_came_late_are_there_and_different_groups_get_no_verdict(file, without_pixels):
    file |= {"dataset": DATASET | {"groups": False}, "seeds": 2, "methods": {"cvar": {"beta": 0}}, "balance": "classes"}
    train(file, "out")
    file["dataset"] = DATASET
    _, page, tables = reported(file)
    assert ("groups" in tables, "--retrain --trust-code" in Page(page).text) == (True, False)
    file["methods"]["other"] = {"criterion": "mean", "dataset.group": "class"}
    _, page, tables = reported(file, retrain=True, trust_code=True)
    verdicts = tables["group_comparison"].groupby("method")["verdict"].unique().map(list).to_dict()
    assert verdicts == {"cvar": ["same"], "other": ["incomparable"]}
    assert "different groups" in Page(page).text
    assert "Here it trains with “balance: classes”" in Page(page).text
