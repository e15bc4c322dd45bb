"""The tutorials on Adult, with made-up people. Their commands run in this process, so that they can share a Ray."""

import shlex
import shutil
from pathlib import Path

import pytest

import study
from tests import adult_files
from tests.docs.test_tutorial import BLOCK

DOCS = Path(__file__).parents[2] / "docs"


def followed(page, studies, command, empty_mlflow):
    """Returns what each command printed, and the names that the page's Python defined."""
    adult_files.write(Path.cwd(), rows=(3000, 1000))
    for name in studies:
        Path("studies", name).mkdir(parents=True)
        shutil.copy(empty_mlflow, Path("studies", name))
    printed, names = {}, {}
    for file, language, text in BLOCK.findall((DOCS / page).read_text()):
        if file:
            Path(file).write_text(text)
        elif language == "sh":
            _, *arguments = shlex.split(text)
            ended = command(*arguments)
            assert ended.code == 0, f"{text}\n{ended.err}"
            printed[arguments[0]] = ended.out
        elif language == "python":
            exec(text, names)
    return printed, names


@pytest.mark.slow
def test_the_tutorial_on_algorithms(tmp_path, monkeypatch, command, empty_mlflow, shared_ray):
    monkeypatch.chdir(tmp_path)
    printed, _ = followed("tutorial-algorithms.md", ["baselines"], command, empty_mlflow)
    assert "groups, validation rows, a first training" in printed["run"] and "mine" in printed["verdicts"]
    worst = study.load("studies/baselines").select().summary.set_index("method")["test_worst_group_acc_mean"]
    assert worst[["group_dro", "dfr", "trees", "mine"]].min() > worst["mean"] + 0.1


@pytest.mark.slow
def test_the_tutorial_on_groups(tmp_path, monkeypatch, command, empty_mlflow, shared_ray):
    monkeypatch.chdir(tmp_path)
    printed, names = followed("tutorial-groups.md", ["income"], command, empty_mlflow)
    assert (
        "raises the worst group's accuracy" in " ".join(printed["run"].split())
        and "sex=Female, income=>50K" in printed["groups"]
    )
    worst = names["table"].min()
    assert names["table"].shape == (4, 3) and names["table"]["mean"].idxmin() == "sex=Female, income=>50K"
    assert min(worst["balanced"], worst["group_dro"]) > worst["mean"] + 0.1
    assert "sex: Female" in Path("studies/income/report/index.html").read_text()
