"""What a reader needs is said where the results are, and names and numbers are whole."""

import itertools
from dataclasses import replace

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

import study
from study.core.columns import MetricColumn
from study.core.metrics import REGISTRY
from study.core.plan import Goal, Rule
from study.reporting.report import columns, hyperparameters, latex, names, result_tables, trial_tables
from study.reporting.report.figures import canvas, curves, differences, grids, intervals, looks, tradeoff
from tests.reporting.stores import SPECIFICATION, Page, grid, plan_of, results_of, write

NOISY = replace(SPECIFICATION, data=replace(SPECIFICATION.data, treatment={"label_noise": 0.2}), batch_size=64)


def texts(table):
    return [list(map(str, row)) for row in zip(*(column.cells for column in table.columns), strict=True)]


def test_the_summary_says_why_a_method_has_no_result_and_what_each_task_is(tmp_path):
    settings = grid("mean", task="clean") + grid("cvar", task="clean", beta=[0.5, 0.9])
    settings += grid("mean", task="noisy", base=NOISY) + grid("cvar", task="noisy", base=NOISY, lr=[1e12])

    def status(trial):
        if trial.setting.method == "mean":
            return "failed" if (trial.setting.task, trial.seed) == ("noisy", 2) else "complete"
        return "complete" if trial.setting.values == {"beta": 0.5} else "diverged"

    results = results_of(write(tmp_path, plan_of(settings), status))
    summary = result_tables.summary(results)
    assert summary.warnings[:2] == [
        "[noisy] Plain ERM: the means leave out 1 of 3 seeds, on which every trial failed "
        "(ZeroDivisionError: <b>by zero).",
        "[noisy] CVaR: no result, because every trial diverged (a loss or a weight was not finite in epoch 1).",
    ]
    assert summary.footnotes == [
        "clean: dataset = digits, batch_size = 200.",
        "noisy: dataset = digits, dataset.label_noise = 0.2, batch_size = 64.",
    ]
    assert "every trial diverged." in latex.of(summary) and r"dataset.label\_noise = 0.2" in latex.of(summary)
    assert "optimizer.lr = 10¹²" in texts(trial_tables.incomplete(results))[-1]


def test_a_study_that_diverged_whole_says_so_in_its_results(tmp_path, without_mlflow):
    plan = plan_of(grid("mean", base=NOISY) + grid("cvar", base=NOISY, beta=[0.5]))
    text = Page(study.load(write(tmp_path, plan, lambda trial: "diverged")).report()).text
    first = text[text.index("Nothing is selected, so") : text.index("Was it tuned", text.index("Nothing is"))]
    assert "Every method: no result, because every trial diverged" in first and "dataset.label_noise = 0.2" in first


def test_hyperparameters_that_did_not_vary_have_no_deviation(tmp_path):
    settings = grid("mean") + grid("dro", radius=[0.3398]) + grid("own", "x", widths=[[1e12, 2]], kind=["a", "b"])
    plan = plan_of(settings, rule=Rule(per="mean"))
    rows = texts(hyperparameters.table(results_of(write(tmp_path, plan))))
    assert rows[:2] == [["DRO", "radius ε", "0.3398 (fixed)"], ["own", "widths", "[10¹², 2] (fixed)"]]
    assert rows[2][2] in ("a", "b")


def test_a_per_cent_has_a_decimal_however_wide_its_spread():
    accuracy, loss = (MetricColumn(REGISTRY[name], "val") for name in ("acc", "loss"))
    assert [columns.decimals(column, [50, 90], [28]) for column in (accuracy, loss)] == [1, 0]


def test_plain_erm_has_one_name():
    assert names.methods(["mean", "cvar"], ["mean"]) == {"mean": "Plain ERM", "cvar": "CVaR"}
    assert names.methods(["plain ERM", "mean"], ["plain ERM"]) == {"plain ERM": "Plain ERM", "mean": "mean"}


def test_built_in_names_are_whole_and_titles_stay_apart(tmp_path, monkeypatch):
    longest = sorted(REGISTRY.values(), key=lambda metric: len(metric.title))[-2:]
    shown = tuple(f"test_{metric.name}" for metric in longest)
    axes = {
        "model": ["mobilenet_v3_small", "shufflenet_v2_x0_5"],
        "optimizer.weight_decay": [0.001, 0.01],
        "lr": [0.01, 0.1],
    }
    keys = {"goal": Goal(epochs=2, requested=tuple(longest)), "rule": Rule(metric=f"val_{longest[-1].name}")}
    results = results_of(write(tmp_path, plan_of(grid("mean") + grid("x", **axes), headline=(*shown, "norm"), **keys)))
    monkeypatch.setattr(canvas, "picture", lambda figure, *_: figure)
    found, column = looks.of_methods(results), results.columns[shown[-1]]
    with canvas.styled():
        figures = [f for kind in (grids, differences, tradeoff, curves) for f in kind.draw(results, "digits", found)]
        means = intervals.Panel.of_means(results.selection.summary, "task", column)
        tests = intervals.Panel.of_tests(results.tests.main, "task", column, results.baseline)
        figures.append(intervals.figure({"digits": "a group with a long name"}, [means, tests, means], found))
        for figure in figures:
            figure.set_dpi(50)
            FigureCanvasAgg(figure).draw()
            assert [text.get_text() for text in figure.findobj(Text) if "…" in text.get_text()] == []
            assert min(each.bbox.height for each in figure.axes) > 0.2 * figure.dpi
            labels = [text for each in figure.axes for text in (each.title, each.xaxis.label, each.yaxis.label)]
            boxes = {text: text.get_window_extent() for text in labels if text.get_text()}
            assert not [pair for pair in itertools.combinations(boxes, 2) if boxes[pair[0]].overlaps(boxes[pair[1]])]
            assert all(figure.bbox.padded(1).contains(*corner) for box in boxes.values() for corner in box.corners())
