"""A learned threshold that never reached its quantile is reported, and one that did is not."""

import json
import shutil

import numpy as np
import pytest
import torch
from scipy import optimize

import criteria
import study
from study.reporting.report import latex, result_tables, verdict_words
from tests.in_process import train
from tests.reporting.stores import results_of
from tests.stored import records

METHODS = {
    "mean": {},
    "cvar": {"beta": [0, 0.8]},
    "dro": {"radius": 2},
    "cubic": {"criterion": "dro", "radius": 1, "order": 3},
    "exact": {"algorithm": "none", "criterion": "cvar", "beta": 0.8, "threshold": "exact"},
}


def prices(folder, scale):
    random = np.random.default_rng(2)
    x = random.normal(size=(300, 4))
    np.savez(folder / "prices.npz", x=x, y=scale * (x[:, 0] + random.normal(size=300)))
    data = {"path": str(folder / "prices.npz"), "regression": True}
    steps = {"optimizer": {"name": "sgd", "lr": 0.003}, "batch_size": 32, "epochs": 12, "evaluate_every": 3}
    steps |= {"threshold": "learned", "normalize_labels": False, "select": {"epoch": "last"}}
    return {"name": "prices", "dataset": data, "model": "linear", "seeds": 2, "methods": METHODS} | steps


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    train(prices(folder, 200), folder / "store")
    return folder / "store"


def warned(done, words="never reached", **rule):
    summary = done.select(**rule).summary
    return {row["method"]: row["note"] for row in summary.to_dict("records") if words in row["note"]}


@pytest.mark.parametrize(
    "criterion",
    [criteria.create("cvar", beta=beta, threshold="learned") for beta in (0.1, 0.75, 0.999)]
    + [
        criteria.create("dro", radius=r, order=c, threshold="learned")
        for r in (0.01, 0.5, 30, 1e4)
        for c in (1.5, 2, 3)
    ],
    ids=repr,
)
@pytest.mark.parametrize("size", [1, 3, 401])
def test_the_target_minimises_the_objective(criterion, size):
    losses, criterion = torch.tensor(500 * np.random.default_rng(0).exponential(size=size)), criterion.double()

    def objective(theta):
        with torch.no_grad():
            criterion.theta.fill_(theta)
            return float(criterion(losses))

    least = optimize.minimize_scalar(objective, bounds=(-1e5, 1e5), method="bounded").fun
    assert objective(criterion.best_threshold(losses)) == pytest.approx(least, rel=2e-3)


def test_the_note_has_the_threshold_its_quantile_and_the_cures(large):
    done = study.load(large)
    notes = warned(done)
    assert list(notes) == list(warned(done, epoch=6)) == ["cvar", "dro", "cubic"]
    assert "never reached its quantile in 2 of 2 trials (beta=0.8, seed " in notes["cvar"]
    assert all(cure in notes["cvar"] for cure in ("threshold: exact", "normalize_labels", "optimizer.lr"))
    row = done.trials(method="cvar", seed=int(notes["cvar"].split("seed ")[1].split(":")[0])).iloc[-1]
    assert f": {row['learned_theta']:.3g} at epoch 12" in notes["cvar"]
    # Squared errors of normal noise: their 0.8-quantile is 1.64 times their mean.
    quantile = float(notes["cvar"].split("the quantile is ")[1].split(")")[0].replace(",", ""))
    assert quantile == pytest.approx(1.64 * row["train_loss"], rel=0.2)
    assert "threshold_target" not in [*done.history(), *done.rerun(row["trial_id"]).history]


def test_in_small_units_it_arrives_and_nothing_is_said(tmp_path):
    done = study.load(
        train(prices(tmp_path, 0.3) | {"optimizer": {"name": "sgd", "lr": 0.01}}, tmp_path / "store").location
    )
    assert not warned(done, "threshold")


def test_the_papers_recipe_on_digits_raises_no_alarm(tmp_path):
    methods = {"cvar": {"beta": [0.1, 0.9]}, "dro": {"radius": [0.006, 40.5]}}
    file = {"name": "d", "dataset": "digits", "model": {"hidden": 128}, "seeds": 1, "epochs": 20, "methods": methods}
    assert not warned(study.load(train(file | {"threshold": "learned"}, tmp_path).location), "threshold")


def test_each_way_to_miss_has_its_own_words_and_cure(tmp_path):
    (tmp_path / "tiny.py").write_text(
        "import torch\ndef loss(o, y): return torch.nn.functional.cross_entropy(o, y, reduction='none') / 1000"
    )
    methods = {
        "late": {"criterion": "dro", "radius": 40.5},
        "unstable": {"criterion": "cvar", "beta": 0.995},
        "above": {"criterion": "cvar", "beta": 0.995, "loss": f"{tmp_path}/tiny.py:loss"},
    }
    file = {"name": "d", "dataset": "digits", "model": {"hidden": 128}, "seeds": 1, "epochs": 6, "methods": methods}
    done = study.load(train(file | {"threshold": "learned"}, tmp_path / "store").location)
    notes = warned(done, "threshold")
    assert list(notes) == ["unstable", "above"]
    assert notes["unstable"].endswith("use a smaller optimizer.lr, as the losses grew in training")
    assert "overshot and stayed far above its quantile" in notes["above"]
    assert list(warned(done, "had not yet reached", epoch=2)) == ["late"]


def test_mlflow_alone_gives_the_same_notes(large, empty_mlflow, tmp_path):
    uri = f"sqlite:///{shutil.copy(empty_mlflow, tmp_path)}"
    study.load(large).sync(uri)
    assert warned(study.load(tracking_uri=uri, experiment="prices")) == warned(study.load(large)) != {}


def test_a_record_without_targets_is_judged_by_its_mean_loss(large, tmp_path):
    folder = shutil.copytree(large, tmp_path / "store")
    for training, [record] in records(folder).items():
        record["history"].pop("threshold_target", None)
        (folder / "trainings" / training / f"{record['attempt']}.json").write_text(json.dumps(record))
    notes = warned(study.load(folder), "probably never reached")
    assert list(notes) == ["cvar", "dro", "cubic"]
    assert "where the mean training loss is" in notes["cvar"]


def test_the_report_says_it_beside_the_verdict_and_in_the_tables_for_a_paper(large):
    results = results_of(large)
    assert "no finding about CVaR, DRO or cubic" in dict(verdict_words.of_main_metrics(results, "prices"))["Test loss"]
    for table in (result_tables.summary(results), result_tables.comparison(results)):
        assert "CVaR: the learned threshold never reached its quantile" in " ".join(table.warnings)
        assert "the learned threshold missed" in latex.of(table) and "threshold: exact" not in latex.of(table)
    flagged = table.data.loc[table.data["note"].str.contains("threshold"), "method"]
    assert set(flagged) == {"cvar", "dro", "cubic"}


@pytest.mark.services
def test_run_warns_and_the_command_says_it_only_below_its_table(large, folder, caplog, command):
    shutil.copytree(large, folder, dirs_exist_ok=True)
    study.run(prices(large.parent, 200), folder, progress=False)
    assert "prices, cvar: the learned threshold never reached its quantile" in caplog.text
    (file := large.parent / "prices.yaml").write_text(json.dumps(prices(large.parent, 200)))
    ended = command("run", file, "--dir", folder, "--take-over")
    assert "never reached" in " ".join(ended.out.split()) and "never reached" not in ended.err
