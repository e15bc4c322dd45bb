"""The answer's sentences, and how text and tables are fitted into a width."""

from dataclasses import replace

import pandas as pd
import pytest

import study
from study.analysis.verdicts import UNCLEAR, Verdict
from study.core.columns import MetricColumn
from study.core.metrics import REGISTRY
from study.core.plan import Rule
from study.reporting import terminal, text_table
from study.reporting.report import (
    answer,
    conclusions,
    latex,
    protocol,
    result_tables,
    trial_tables,
    trust,
    tuning,
    verdict_words,
)
from study.reporting.report.table import Cell, Column, Table, words
from tests.in_process import train
from tests.reporting.stores import grid, plan_of, results_of, widths, write
from tests.reporting.test_claims import SEEDS, made

BY_LOSS = Rule(metric="val_loss")


def test_a_gain_is_given_with_its_interval_and_a_method_that_lost_seeds_gets_none(tmp_path):
    def status(trial):
        return "diverged" if trial.setting.method == "fragile" and trial.seed > 5 else "complete"

    settings = grid("mean") + grid("sound", "cvar", beta=[0.5]) + grid("fragile", "cvar", beta=[0.9])
    results = made(tmp_path, plan_of(settings, SEEDS, rule=BY_LOSS), status)
    test = results.tests.main.query("method == 'sound' and primary").iloc[0]
    first, second = answer.of(results, "digits")
    size, ends = f"{-test['difference']:.2f}", f"{-test['upper']:.2f} to {-test['lower']:.2f}"
    assert first.startswith(f"Compared with plain ERM, sound lowers the test loss by {size} (95% interval: {ends})")
    assert second == "There is no verdict on fragile, because one side lacks seeds that the other has."
    checks = {check.title: check for check in trust.checks(results, "digits")}
    assert checks["Lost seeds"][1:] == (False, "fragile has no result on 3 of 8 seeds.")
    assert checks["Equal tuning"].is_met and not checks["Other baselines"].is_met


def test_a_gain_from_more_settings_is_claimed_for_the_setting_alone(tmp_path):
    plan = plan_of(grid("mean") + grid("tuned", "mean", lr=[0.1, 0.2, 0.3]), SEEDS, rule=BY_LOSS)
    results = made(tmp_path, plan)
    assert "ERM, the selected setting of tuned lowers the test loss" in answer.of(results, "digits")[0]
    checks = {check.title: check for check in trust.checks(results, "digits")}
    assert answer.limits(results) and not checks["Equal tuning"].is_met and not checks["Fresh seeds"].is_met
    assert "other mean-loss methods, the best is tuned" in checks["Other baselines"].text


@pytest.mark.parametrize(
    ("settings", "seeds", "status", "said"),
    [
        (grid("mean") + grid("dro"), [1], "complete", "with one seed there is no test"),
        (grid("mean") + grid("dro"), [1], "pending", "No method has a result yet."),
        (grid("mean"), [1, 2], "complete", "Plain ERM is the only method"),
        (grid("dro") + grid("softad"), [1, 2], "complete", "there is no plain ERM to compare with"),
    ],
)
def test_without_a_test_the_answer_says_why(tmp_path, settings, seeds, status, said):
    text = study.load(write(tmp_path, plan_of(settings, seeds), lambda trial: status)).answer()
    assert said in " ".join(text.split()) and "raises" not in text


def test_an_unclear_interval_near_zero_has_no_signed_zero_and_names_the_correction():
    def unclear(lower):
        keys = {"task": "", "method": "", "title": "mine", "needs": "seeds", "missed_threshold": False}
        column = MetricColumn(REGISTRY["loss"], "test")
        return verdict_words.Test(
            **keys, column=column, claim=Verdict(UNCLEAR), difference=0.01, lower=lower, upper=0.021
        )

    assert unclear(-0.0004).signed() == "+0.0100 (−0.0004 to +0.0210)"
    assert unclear(-1e-9).signed() == "+0.0100 (0.0000 to +0.0210)"
    assert not list(verdict_words.lost_to_correction([unclear(-0.0004)]))
    (said,) = verdict_words.lost_to_correction([unclear(0.0004)])
    assert said.startswith("For mine, the interval excludes 0") and "several methods" in said


def test_a_winner_among_two_values_is_not_said_to_be_at_an_end(tmp_path):
    results = made(tmp_path, plan_of(grid("mean") + grid("cvar", beta=[0.5, 0.9]), SEEDS, rule=BY_LOSS))
    assert tuning.at_ends(results, "digits") == (
        "For CVaR (β), only two values were tried, so another value may do better."
    )


def test_trials_that_halving_stopped_are_no_gap(tmp_path):
    file = {"dataset": {"name": "digits", "subset": 100}, "model": "linear", "seeds": 1, "epochs": 3}
    search = {"space": {"optimizer.lr": {"loguniform": [0.01, 1]}}, "draws": 4, "halving": {"first_epochs": 1}}
    results = results_of(train(file | {"methods": {"mean": {}}, "search": search}, tmp_path).location)
    summary = result_tables.summary(results)
    assert not summary.warnings and "Trials complete" not in [column.heading for column in summary.columns]
    assert trial_tables.incomplete(results).data[["status", "trials"]].to_numpy().tolist() == [["stopped", 2]]
    assert "2 complete and 2 stopped" in conclusions.of_trials(results)
    assert "Halving may have stopped" in tuning.conclusion(results, "digits")
    assert "kept the best 1 in 3 of each method's settings at epoch 1" in protocol.paragraph(results)


def test_a_table_of_any_width_keeps_every_cell_and_fits(tmp_path):
    numbers = [Column(f"Worst of {n}", [Cell(f"{n}.123", "0.456", strong=True)] * 2, True) for n in range(100, 114)]
    labels = [words("Method", ["WM" * 40, "漢字 a_b"], role="key"), words("Note", ["a long note " * 20, ""])]
    table = Table(name="", caption="", data=pd.DataFrame(), columns=[*labels, *numbers], warnings=["m" * 200])
    text = text_table.of(table, 80)
    assert max(map(len, text.splitlines())) <= 80 and all(text.count(f"{n}.123 ± 0.456") == 2 for n in range(100, 114))
    assert text.count("漢字 a_b") == text.count("Method") > 1
    (tmp_path / "in").mkdir()
    for name, each in {"wide": table, "narrow": replace(table, is_narrow=True)}.items():
        (tmp_path / "in" / f"{name}.tex").write_text(latex.of(each))
    found = widths((tmp_path / "in").iterdir(), tmp_path)
    assert found["wide"] <= 6.75 * 72.27 and found["narrow"] <= 3.25 * 72.27


def test_wrapping_keeps_what_is_to_be_pasted_whole():
    text = (
        "Each plugin's trial lacks it, so write 'threshold: exact' or run this: study report a --retrain\n    a: "
        + "b " * 30
    )
    assert terminal.wrapped(text, 45).splitlines() == [
        "Each plugin's trial lacks it, so write",
        "'threshold: exact' or run this:",
        "study report a --retrain",
        "    a: " + "b " * 30,
    ]


def test_each_part_of_a_wide_curve_has_its_epochs():
    curve = pd.DataFrame({"epoch": [7]} | {f"a_long_metric_{number}": [0.5] for number in range(9)})
    parts = text_table.of_frame(curve, 80).split("\n\n")
    assert len(parts) > 1 and {part.split()[0] for part in parts} == {"epoch"}


@pytest.mark.parametrize(("note", "heading"), [("", "method"), (None, "method"), ("at an edge", "method  note")])
def test_a_column_of_notes_is_printed_only_if_it_has_one(note, heading):
    frame = pd.DataFrame({"method": ["mean", "cvar"], "note": ["", note]})
    assert text_table.of_frame(frame, 80).splitlines()[0] == heading
