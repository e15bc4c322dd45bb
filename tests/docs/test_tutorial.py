"""The tutorial, as a reader follows it: in a shell, in a folder of their own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

TEXT = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
BLOCK = re.compile(r"(?:as `([\w.]+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)


@pytest.mark.services
@pytest.mark.slow
def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for name in ("criteria.py", "study.py"):  # neither the command nor its workers may take these for ours
        Path(name).write_text("raise SystemExit('a file in the working folder was imported')")
    printed, names = "", {}
    for file, language, text in BLOCK.findall(TEXT):
        if file:
            Path(file).write_text(text)
        elif language == "sh":
            ended = subprocess.run(["bash", "-ec", text], capture_output=True, text=True, check=False)
            assert ended.returncode == 0, f"{text}\n{ended.stderr}"
            printed += ended.stdout + ended.stderr
        else:
            exec(text, names)

    assert "21 to train" in printed and "56 trials of 20 epochs" in printed and "35 to train" in printed
    assert "identical to the stored curve" in printed and "warning" not in printed
    assert "mine" in Path("studies/tumours/report/index.html").read_text()
    assert (names["predicted"].numpy() == (pd.read_csv("tumours.csv")["diagnosis"] == "malignant")).mean() > 0.95


def test_python_m_study_passes_over_a_users_criteria_py(tmp_path):
    (tmp_path / "criteria.py").write_text("raise SystemExit('imported')")
    ended = subprocess.run([sys.executable, "-m", "study", "criteria", "list"], cwd=tmp_path, capture_output=True)
    assert ended.returncode == 0 and b"softad" in ended.stdout
