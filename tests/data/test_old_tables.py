"""A study of tables that release 6e2580d stored, with one file that it read correctly and five that it misread."""

import shutil
from pathlib import Path

import pytest

import study
from study.core.errors import InputError
from study.store.store import Store

DATA = {
    "right": "right.csv",
    "index": "index.csv",
    "labels": "labels.csv",
    "dates": "dates.csv",
    "quotes": "quotes.tsv",
    "stops": "right.csv",
}
OLD_DEFAULTS = "normalize: false\noptimizer: {name: sgd, lr: 0.1}\nselect: {epoch: last}\n"


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "stores" / "format-1-tables", tmp_path / "old")


def plan(folder, task, keys=""):
    start = (folder / "study.yaml").read_text().partition("tasks:")[0] + OLD_DEFAULTS
    (folder / "one.yaml").write_text(f"{start}tasks: [{{name: {task}, dataset: {{path: ./{DATA[task]}, {keys}}}}}]")
    return study.plan(folder / "one.yaml", folder, take_over=True)


def test_a_table_that_was_read_correctly_reruns_with_its_own_numbers(old):
    done = study.load(old)
    [trial] = done.trials().query("task == 'right'")["trial_id"]
    assert done.rerun(trial, data=old / "right.csv").difference < 2e-4  # which holds across processors


@pytest.mark.parametrize("task", list(DATA)[1:])
def test_a_table_that_was_misread_keeps_its_results_and_rerun_names_its_release(old, task):
    done = study.load(old)
    [trial] = done.trials().query("task == @task and status == 'complete' and test_loss > 0")["trial_id"]
    with pytest.raises(InputError, match=r"6e2580d, which stored this trial, .* that release repeats it"):
        done.rerun(trial, data=old / DATA[task])


def test_a_rerun_notices_other_data(old):
    done = study.load(old)
    [trial] = done.trials().query("task == 'right'")["trial_id"]
    (old / "broken.csv").write_text("no table")
    for name in ("labels.csv", "broken.csv"):
        with pytest.raises(InputError, match="the data that this trial was trained on"):
            done.rerun(trial, data=old / name)


@pytest.mark.parametrize(("task", "keys"), [("right", ""), ("dates", "categorical: day")])
def test_what_is_read_as_before_is_not_trained_again(old, task, keys):
    assert plan(old, task, keys).missing == 0


@pytest.mark.parametrize(
    ("task", "keys", "reason"),
    [
        ("index", "", "6e2580d read it differently"),
        ("labels", 'relabel: {"1": "1"}', "dataset.relabel changed"),
        ("dates", "ignore: day", "dataset.ignore changed"),
        (
            "stops",
            "test: ./stops.csv, relabel: {ash.: ash, elm.: elm}, keep_together: false",
            "dataset.relabel",
        ),
    ],
)
def test_plan_says_why_it_would_train_again(old, task, keys, reason):
    # Without its index or its dates, a table is the same as that of the first task.
    shutil.rmtree(old / "trainings" / Store(old).plan().trials[0].training)
    preview = plan(old, task, keys)
    assert preview.missing == 1 and any(reason in str(cell) for cell in preview.methods.iloc[0])


@pytest.mark.parametrize(
    ("task", "keys", "cause"),
    [
        ("dates", "", "holds dates"),
        ("quotes", "ignore: note", "quotation mark"),
        ("stops", "test: ./stops.csv", "relabel"),
    ],
)
def test_plan_refuses_what_cannot_be_read_correctly(old, task, keys, cause):
    with pytest.raises(InputError, match=cause):
        plan(old, task, keys)
