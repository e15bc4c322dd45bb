"""What a verdict makes of its test examples: how many a metric rests on, and whether the seeds share them."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import study
from study.data.examples import Examples, Split
from study.planning import held_out
from study.reporting.report import group_tables, latex, result_tables
from tests.in_process import train
from tests.reporting.stores import results_of

CODE = """
import numpy as np

def rare(seed=0):
    random, found = np.random.default_rng(seed), {}
    for split in ("train", "test"):
        y = (np.arange(200) % 40 == 0) * 1
        found |= {f"x_{split}": random.normal(size=(200, 2)) + y[:, None], f"y_{split}": y}
        found[f"g_{split}"] = (np.arange(200) < 12) * 1
    return found

def drawn(seed, anew: bool):
    random = np.random.default_rng(seed if anew else 0)
    y = random.integers(2, size=300)
    x, order = random.normal(size=(300, 2)) + y[:, None], np.random.default_rng(seed).permutation(300)
    return {"x_train": x[order[:200]], "y_train": y[order[:200]], "x_test": x[order[200:]], "y_test": y[order[200:]]}

def recall(predicted, labels): return predicted[labels == 1].double().mean()
def greatest(losses): return losses.max()
def tenth(losses): return losses.topk(len(losses) // 10).values.mean()
def average(losses): return losses.mean()
def spread(losses): return losses.std()
"""
FILE = {"name": "held", "model": "linear", "seeds": 4, "epochs": 2, "batch_size": 40, "select": {"epoch": "last"}}
FILE |= {
    "optimizer": {"name": "sgd", "lr": 0.001},
    "methods": {"mean": {}, "fast": {"criterion": "mean", "optimizer.lr": 0.3}},
}


@pytest.fixture(autouse=True)
def code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(CODE)


def seeds_data(kind, seed):
    own = np.random.default_rng([seed, 1])
    random = own if "fresh" in kind else np.random.default_rng(0)
    size = 1500 if "sample" in kind else 300
    y = np.arange(size) % 2 if "balanced" in kind else random.integers(2, size=size)
    x = random.integers(2, size=(size, 3)) if "discrete" in kind else random.normal(size=(size, 3)) + y[:, None]
    order = np.arange(size) if "fresh" in kind else own.permutation(size)
    rows = {"train": order[:200], "test": np.arange(100) if "fixed" in kind else order[200:300]}
    x = (x - x[rows["train"]].mean(0)) / x[rows["train"]].std(0) if "scaled" in kind else x
    return Examples(splits={s: Split(x[r].astype("float32"), y[r]) for s, r in rows.items()}, classes=("a", "b"))


@pytest.mark.parametrize("seeds", [5, 30])
@pytest.mark.parametrize(
    ("kind", "overlaps"),
    [(kind, True) for kind in ("table", "scaled table", "discrete table", "sample of a table")]
    + [(kind, False) for kind in ("fresh", "fresh discrete", "fresh balanced discrete", "fresh scaled", "fixed")],
)
def test_repeated_splits_are_told_from_fresh_data_and_from_one_test_set(kind, overlaps, seeds):
    found = held_out.sizes({str(seed): seeds_data(kind, seed) for seed in range(seeds)}, {"per_seed": True})
    assert {each["test"].overlaps for each in found.values()} == {overlaps}


def test_repeated_splits_claim_only_what_the_seeds_show():
    tasks = [
        {"name": f"t{anew}", "dataset": {"name": "./mine.py:drawn", "per_seed": True, "anew": anew}}
        for anew in (True, False)
    ]
    done = study.load(train(FILE | {"tasks": tasks, "seeds": 8, "metrics": ["auc"]}, "out").location)
    rows = done.verdicts().query("metric == 'test_loss'")
    assert list(rows["verdict"]) == ["better", "better on this test set"]
    assert list(rows["basis"]) == ["seeds and examples", "seeds"]
    losses = done.trials().pivot(index=["task", "seed"], columns="method", values="test_loss")
    expected = [stats.ttest_rel(*losses.loc[task].T.to_numpy()).pvalue for task in rows["task"]]
    assert list(rows["p"]) == pytest.approx(expected)
    text = latex.of(result_tables.comparison(results_of("out")))
    assert "may share examples" in text and "not at hand" not in text
    assert done.intervals().query("metric == 'test_auc'")["upper"].lt(1).all()


def test_too_few_examples_give_no_verdict_and_no_bold_with_or_without_the_outputs():
    own = [
        {"name": name, "function": f"./mine.py:{name}", "better": "lower"}
        for name in ("recall", "greatest", "tenth", "average", "spread")
    ]
    file = FILE | {"dataset": {"name": "./mine.py:rare"}, "metrics": [*own, "worst_class_acc", "worst_group_loss"]}
    file |= {"risks": {"tail": {"criterion": "cvar", "beta": 0.95}}}
    file |= {"report": {"columns": ["test_loss", "test_tail", "test_worst_group_loss"]}}
    train(file, "out")
    by_sizes = {
        "loss": 200,
        "recall": 5,
        "average": 200,
        "spread": 200,
        "worst_class_acc": 5,
        "worst_group_loss": 12,
        "tail": 10,
    }

    def counts(names):
        found = results_of("out")
        return {name: found.examples(found.tasks[0], found.columns[f"test_{name}"]) for name in names}

    expected = by_sizes | {"greatest": 2, "tenth": 20}
    assert counts(expected) == expected
    results = results_of("out")
    tables = result_tables.summary(results), result_tables.tail_risks(results), group_tables.worst_group(results)
    bold = [{each.heading for each in table.columns if any(cell.strong for cell in each.cells)} for table in tables]
    assert bold[:2] == [{"Test loss"}, {"Mean", "Worst 10%"}]
    assert bold[2] and not any("orst" in heading for heading in bold[2])

    for stored in [*Path("out").rglob("*.outputs.*"), *Path("out").rglob("*.resampled.json")]:
        stored.unlink()
    assert counts(by_sizes) == by_sizes
    done = study.load("out")
    compared = study.compare(done, study.load(train(file, "other").location), baseline="mean").differences
    for table in (done.verdicts(), compared.query("method == 'fast'")):
        found = table.set_index("metric")["verdict"]
        assert list(found[["test_tail", "test_worst_group_loss"]]) == ["too few examples"] * 2
        assert found["test_loss"] != "too few examples"
