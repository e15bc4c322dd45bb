"""No table, sentence or marker claims more than is known."""

from dataclasses import replace

import pytest

import study
from study.core.search import CONFIRM, Search
from study.reporting.report import latex, result_tables, verdict_words
from study.store.store import Store
from tests.reporting.stores import grid, plan_of, results_of, write

SEEDS = range(1, 9)


def made(folder, plan, status=lambda trial: "complete"):
    """Every method but the mean has half its loss, on every example."""
    store = Store(write(folder, plan, status))
    for trial in (trial for trial in plan.trials if trial.setting.method != "mean"):
        for record in store.records(trial.training):
            history = record.history | {"test_loss": [0.01 * trial.seed] * len(record.history["epoch"])}
            store.save_record(trial.training, replace(record, history=history))
    return results_of(folder)


def bold(table):
    names = [cell.text for cell in table.columns[0].cells]
    return {(names[row], each.heading) for each in table.columns for row, cell in enumerate(each.cells) if cell.strong}


def loss_verdicts(results):
    return results.tests.main.query("metric == 'test_loss'").set_index("method")["verdict"].to_dict()


def test_a_method_that_lost_seeds_is_neither_better_nor_bold(tmp_path):
    def status(trial):
        return "diverged" if trial.setting.method == "fragile" and trial.seed > 5 else "complete"

    settings = grid("mean") + grid("sound", "cvar", beta=[0.5]) + grid("fragile", "cvar", beta=[0.9])
    results = made(tmp_path / "a", plan_of(settings, SEEDS), status)
    assert loss_verdicts(results) == {"sound": "better", "fragile": "unclear"}
    marked = bold(result_tables.summary(results))
    assert ("sound", "Test loss") in marked
    assert not [pair for pair in marked if pair[0] == "fragile" or "norm" in pair[1]]
    text = dict(verdict_words.of_main_metrics(results, "digits"))["Test loss"]
    assert "sound lowers the test loss by" in text and "no verdict on fragile, because one side lacks seeds" in text
    assert "fragile: some seeds have no result" in latex.of(result_tables.comparison(results))
    own = results.tests.intervals.query("metric == 'test_loss'").set_index("method")["note"].to_dict()
    assert own == {"mean": "", "sound": "", "fragile": "no result on 3 of 8 seeds"}
    assert "no result on 3 of 8 seeds" in latex.of(result_tables.intervals(results))
    made(tmp_path / "b", plan_of(grid("mean"), SEEDS))
    found = study.compare(tmp_path / "b", tmp_path / "a", baseline="mean").differences.query("metric == 'test_loss'")
    assert list(found["verdict"])[1:] == ["better", "unclear"]


def test_more_settings_give_at_most_a_better_setting_which_is_not_bold(tmp_path):
    results = made(tmp_path, plan_of(grid("mean") + grid("tuned", "mean", lr=[0.1, 0.2, 0.3]), SEEDS))
    assert loss_verdicts(results) == {"tuned": "better setting"}
    assert "textbf{better" not in latex.of(result_tables.comparison(results))
    assert "The selected setting of tuned lowers" in dict(verdict_words.of_main_metrics(results, "digits"))["Test loss"]


def test_a_winner_that_was_never_confirmed_is_neither_better_nor_bold(tmp_path, caplog):
    settings = grid("mean") + grid("sound", "cvar", beta=[0.5]) + grid("waiting", "cvar", beta=[0.9])
    fresh = plan_of([replace(each, stage=CONFIRM) for each in settings[:2]], range(11, 19)).trials
    plan = plan_of(settings, (0, 1, 2), search=Search(confirmation_seeds=list(range(11, 19))))
    results = made(tmp_path, replace(plan, trials=plan.trials + fresh))
    assert loss_verdicts(results) == {"sound": "better"}
    marked = bold(result_tables.summary(results))
    assert ("sound", "Test loss") in marked and "waiting" not in dict(marked)
    study.load(tmp_path).verdicts()
    assert "waiting has no selected trial on the fresh seeds, so it has no verdict" in caplog.text


@pytest.mark.parametrize(("baseline", "name"), [(None, "plain ERM"), ("other", "other")])
def test_without_the_examples_a_verdict_holds_for_this_test_set_and_says_so(tmp_path, baseline, name):
    made(tmp_path, plan_of(grid("mean") + grid("other", "cvar", beta=[0.5]), SEEDS, baseline=baseline))
    for file in tmp_path.rglob("*.safetensors"):
        file.unlink()
    results = results_of(tmp_path)
    assert list(loss_verdicts(results).values()) == [f"{'worse' if baseline else 'better'} on this test set"]
    table = result_tables.comparison(results)
    assert "only the variation between seeds" in latex.of(table) and "textbf" not in latex.of(table)
    text = dict(verdict_words.of_main_metrics(results, "digits"))["Test loss"]
    assert f"minus {name}," in table.caption and text.endswith(", on this test set.")
