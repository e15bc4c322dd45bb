"""Studies that are unfinished, unusual, or named to do harm."""

import shlex
import shutil
from dataclasses import replace

import pandas as pd
import pytest

import study
from search_spaces import paper as protocol
from study.core.metrics import REGISTRY
from study.core.plan import Goal, Rule
from study.core.specification import Component, Data, Options, Plugin
from study.reporting.report import findings, hyperparameters, names, result_tables, trial_tables
from study.reporting.report.figures import looks
from study.store.store import Store
from tests.reporting.stores import FORMAT_1, SPECIFICATION, Page, compiled, grid, plan_of, results_of, write

pytestmark = [pytest.mark.usefixtures("without_mlflow"), pytest.mark.filterwarnings("error::UserWarning")]

HOSTILE = "=<script>$x_{$ 5% & \\input{y} ../'a' --b 漢β"
FASHION = replace(SPECIFICATION, data=Data(name="fashion_mnist", fingerprint="0"))


def test_hostile_names_stay_text_on_an_awkward_study(tmp_path):
    settings = grid("mean", task=HOSTILE) + grid(HOSTILE, "x", task=HOSTILE, kind=[HOSTILE, "_b"], widths=[[1, 2], [3]])

    def status(trial):
        return {(2, "_b"): "failed", (3, "_b"): "diverged"}.get(
            (trial.seed, trial.setting.values.get("kind")), "complete"
        )

    plan = plan_of(settings, goal=Goal(epochs=7, every=3), name=HOSTILE, text=HOSTILE, rule=Rule(metric="val_loss"))
    folder = write(tmp_path / "it's a $(study)", plan, status, regression=[HOSTILE])
    report = study.load(folder).report().parent
    page = Page(report / "index.html")
    assert "script" not in page.tags
    assert HOSTILE in page.text and "ZeroDivisionError: <b>by zero" in page.text
    assert "accuracy" not in page.text.lower()
    assert all((report / link).is_file() for link in page.links if not link.startswith("#"))
    assert all(
        set(link) <= set("abcdefghijklmnopqrstuvwxyz0123456789-_./#") and ".." not in link for link in page.links
    )
    choices = pd.read_csv(report / "tables" / "choices.csv")
    assert set(choices["task"]) == {f"'{HOSTILE}"}
    assert shlex.split(choices["rerun"][0])[2] == str(folder)
    assert "(10 pages" in compiled((report / "tables").glob("*.tex"), tmp_path)


def test_a_study_with_one_seed_half_done_and_two_tasks(tmp_path):
    settings = [s for task in ("begun", "waiting") for s in grid("cvar", task=task, beta=[0.0, 0.5, 0.9])]

    def status(trial):
        return "complete" if trial.setting.task == "begun" and trial.setting.values["beta"] < 0.9 else "pending"

    index = study.load(write(tmp_path, plan_of(settings, seeds=[1], rule=Rule(epoch=4)), status)).report()
    text = Page(index).text
    assert "Provisional. No result yet from 4 of 6 trials, so any number here may change." in text
    assert "Plain ERM is CVaR at β = 0, which trains the mean loss. It has no selected trial" in text
    assert "The store lacks results on each example at the selected epochs" in text
    assert [path.name for path in (index.parent / "figures").iterdir()] == ["begun"]
    summary = pd.read_csv(index.parent / "tables" / "summary.csv")
    assert list(summary["n"]) == [1, 1, 0, 0]
    assert summary["test_loss_std"].isna().all()


def test_a_study_with_nothing_complete(tmp_path):
    index = study.load(write(tmp_path, plan_of(grid("cvar", beta=[0.0, 0.5])), lambda trial: "pending")).report()
    page = Page(index)
    assert "Nothing is selected yet" in page.text and not page.loads
    assert pd.read_csv(index.parent / "tables" / "incomplete.csv")["trials"].sum() == 6


def test_a_grid_that_all_diverged_gets_a_sentence_and_no_empty_axes(tmp_path):
    settings = grid("cube", "x", a=[1, 2, 3, 4], b=[0.001, 0.01, 0.1], c=[True, False, None])
    index = study.load(write(tmp_path, plan_of(settings, seeds=[1]), lambda trial: "diverged")).report()
    assert "cube: no result, because every trial diverged" in Page(index).text and not Page(index).loads


def test_without_plain_erm_the_report_says_so(tmp_path):
    results = results_of(write(tmp_path, plan_of(grid("cvar", beta=[0.5]))))
    assert "there is no plain ERM to compare with" in findings.baseline(results, "digits")
    assert result_tables.comparison(results) is None


def test_the_reference_is_the_plain_setting_at_the_rules_epoch(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "store")
    store, rule = Store(folder), Rule(metric="val_loss", epoch="best")
    expected = study.load(folder).select("val_loss", "best").choices.query("method == 'mean'")
    plan = store.plan()
    store.save_plan(replace(plan, rule=rule, trials=tuple(t for t in plan.trials if t.setting.method != "mean")))
    results = results_of(folder)
    assert list(results.chosen("digits")["plain ERM"]["test_loss"]) == list(expected["test_loss"])
    assert results.settings["test_loss_mean"][0] == pytest.approx(expected["test_loss"].mean())
    assert "plain ERM" not in set(trial_tables.choices(results, ["DIR"]).data["method"])


def test_class_metrics_are_reported_in_per_cent(tmp_path):
    goal = Goal(epochs=2, requested=(REGISTRY["balanced_acc"],))
    table = result_tables.test_metrics(results_of(write(tmp_path, plan_of(grid("mean"), goal=goal))))
    assert table.columns[-1].heading == "Test balanced accuracy (%)"
    assert float(table.columns[-1].cells[0].text) == pytest.approx(100 * table.data["test_balanced_acc_mean"][0], 1e-2)


def test_a_rerun_of_a_plugin_asks_for_trust(tmp_path):
    plugged = replace(SPECIFICATION, plugins={"./m.py:M": Plugin(attribute="M", revision="0", path="m.py")})
    results = results_of(write(tmp_path, plan_of(grid("mean") + grid("mine", base=plugged), seeds=[1])))
    commands = trial_tables.choices(results, ["DIR"]).data["rerun"]
    assert [command.endswith(" --trust-code") for command in commands] == [False, True]


def test_many_methods_look_different(tmp_path):
    settings = [setting for number in range(40) for setting in grid(f"m{number}", "x")]
    found = looks.of_methods(results_of(write(tmp_path, plan_of(settings), lambda trial: "pending")))
    assert len({(look.colour, look.marker) for look in found.values()}) == 40


def test_file_names_differ_on_a_file_system_that_ignores_case():
    labels = ["cvar", "CVaR", "a/b", "a b", "a-b", "..", "", "con", "漢", "字", "x" * 300, "x" * 301]
    files = [names.file(label) for label in labels]
    assert len({file.lower() for file in files}) == len(labels)
    assert files[0] == "cvar" and "con" not in files and all(0 < len(file) < 50 for file in files)


def test_the_papers_values_stand_beside_its_own_protocol():
    betas = [tenths / 10 for tenths in range(10)]
    plan = plan_of(grid("cvar", base=FASHION, beta=betas), protocol.SEEDS, Goal(epochs=250))
    assert hyperparameters.published(plan, "digits", "cvar", "beta") == hyperparameters.Published(0.46, 0.13, [])


def test_the_papers_values_are_labelled_beside_a_shortened_protocol(tmp_path):
    subset = replace(FASHION, data=replace(FASHION.data, treatment={"subset": 3000}))
    table = hyperparameters.table(results_of(write(tmp_path, plan_of(grid("softad", base=subset, theta=[0.1])))))
    assert table.columns[-1].heading == "Paper (full protocol)"
    assert "8 epochs, not 250; a subset of the data" in table.caption
    assert list(table.data.loc[0, ["paper_mean", "paper_std"]]) == [0.01, 0]


@pytest.mark.parametrize(
    "base",
    [
        SPECIFICATION,
        replace(FASHION, model=Component("resnet18")),
        replace(FASHION, batch_size=64),
        replace(FASHION, options=Options(flip=True)),
        replace(FASHION, optimizer=Component("sgd", {"momentum": 0.9, "weight_decay": 0.01})),
        replace(FASHION, data=replace(FASHION.data, treatment={"label_noise": 0.2})),
    ],
)
def test_the_papers_values_stay_away_from_other_experiments(base):
    assert hyperparameters.published(plan_of(grid("cvar", base=base, beta=[0.5])), "digits", "cvar", "beta") is None
