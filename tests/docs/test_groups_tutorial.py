"""The second tutorial, on made-up people. Its commands run in this process, so that they can share a Ray."""

import shlex
import shutil
from pathlib import Path

from tests import adult_files
from tests.docs.test_tutorial import BLOCK

TEXT = (Path(__file__).parents[2] / "docs/tutorial-groups.md").read_text()


def test_the_tutorial_on_groups(tmp_path, monkeypatch, command, empty_mlflow, shared_ray):
    monkeypatch.chdir(tmp_path)
    adult_files.write(tmp_path, rows=(3000, 1000))
    Path("studies/income").mkdir(parents=True)
    shutil.copy(empty_mlflow, "studies/income")
    printed, names = {}, {}
    for file, language, text in BLOCK.findall(TEXT):
        if file:
            Path(file).write_text(text)
        elif language == "sh":
            _, *arguments = shlex.split(text)
            ended = command(*arguments)
            assert ended.code == 0, f"{text}\n{ended.err}"
            printed[arguments[0]] = ended.out
        elif language == "python":
            exec(text, names)

    assert "test_worst_group_acc_mean" in printed["run"] and "sex=Female, income=>50K" in printed["groups"]
    worst = names["table"].min()
    assert names["table"].shape == (4, 3) and names["table"]["erm"].idxmin() == "sex=Female, income=>50K"
    assert min(worst["balanced"], worst["group_dro"]) > worst["erm"] + 0.1
    assert "sex=Female" in Path("studies/income/report/index.html").read_text()
