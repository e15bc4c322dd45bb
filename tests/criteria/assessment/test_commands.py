import io
import json
import math
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import criteria
import study
from study.cli.criteria_commands import app
from study.core.errors import InputError

PLUGIN = """
import criteria

def halve(losses):
    return losses / 2

class Spread(criteria.Criterion):
    def __init__(self, scale: float):
        super().__init__()
        self.scale = scale

    def forward(self, losses):
        return losses.mean(-1) + self.scale * losses.std(-1, correction=0)

class Broken(criteria.Criterion):
    def forward(self, losses):
        return losses.average()
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(PLUGIN)
    (tmp_path / "losses.csv").write_text("a;b\n" + "0;0,5\n1;0,5\n" * 50)
    (tmp_path / "words.csv").write_text("a\n1\noops\n")
    return tmp_path


def run(command):
    return CliRunner().invoke(app, command, catch_exceptions=False)


def table(command):
    return pd.read_csv(io.StringIO(run(f"{command} --format csv").stdout), keep_default_na=False)


def test_list_has_every_criterion_with_its_parameters():
    rows = table("list").set_index("name")
    assert list(rows.index) == criteria.names()
    assert rows.loc["cvar", "parameters"] == "beta, threshold=exact, shift_cost=0.0"
    assert rows["description"].str.len().min() > 10


@pytest.mark.parametrize(
    ("arguments", "verdict", "plateau", "witness"),
    [
        ("cvar beta=0.9", "included", "0.1 to 1", ""),
        ("cvar:beta=0.9", "included", "0.1 to 1", ""),
        ("tilted gamma=-1e3", "same", "", ""),
        ("flooding theta=0.3", "none", "", "0, 0.3, 1"),
        ("flooding theta=0.3 --error-rates 0.3 0.5", "same", "", ""),
        ("expected f=./mine.py:halve", "same", "", ""),
        ("./mine.py:Spread scale=1000", "extreme", "", "0, 0.5, 1"),
    ],
)
def test_collapse_prints_one_row(arguments, verdict, plateau, witness):
    result = run(f"collapse {arguments} --format json")
    (row,) = json.loads(result.stdout)
    assert (row["verdict"], row["plateau"], row["witness"]) == (verdict, plateau, witness)
    assert "numerical check" in result.stderr


def test_assess_has_a_row_for_each_model_and_risk():
    risks = ["mean", "cvar:beta=0.5,threshold=exact", "./mine.py:Spread:scale=2", "expected:f=./mine.py:halve"]
    rows = table("assess losses.csv --bound 1 --delta 0.1 --risk " + " --risk ".join(risks))
    assert list(rows) == ["model", "risk", "value", "lower", "upper", "description"]
    assert list(zip(rows["model"], rows["risk"], strict=True)) == [(model, risk) for model in "ab" for risk in risks]
    assert list(rows["value"]) == pytest.approx([0.5, 1, 1.5, 0.25, 0.5, 0.5, 0.5, 0.25])
    assert rows["upper"][0] == pytest.approx(0.5 + math.sqrt(math.log(40) / 200))
    assert rows["description"][1] == "mean of the worst 50%"


def test_without_a_bound_the_command_says_how_to_get_upper_limits():
    assert list(table("assess losses.csv")["upper"]) == [math.inf] * 4
    assert "--bound" in run("assess losses.csv").stderr


def test_the_other_tables():
    excess = table("assess losses.csv --bound 1 --risk cvar:beta=0.5 --table excess").iloc[0]
    assert (excess["model"], excess["holder_bound"]) == ("b", pytest.approx(4 * math.sqrt(math.log(80) / 200)))
    assert table("assess losses.csv --table complexity")["orderings"].tolist() == [1]


def test_a_folder_is_read_as_a_study(folder, monkeypatch):
    loaded = {"out": SimpleNamespace(test_losses=lambda **_: {"cvar": np.array([1, 2], dtype=np.float32)})}
    monkeypatch.setattr(study, "load", loaded.__getitem__, raising=False)
    (folder / "out").mkdir()
    assert table("assess out --risk mean")[["model", "value"]].to_numpy().tolist() == [["cvar", 1.5]]


@pytest.mark.parametrize("command", ["assess losses.csv", "collapse mean"])
def test_plots_are_written(folder, command):
    run(f"{command} --plot figure.svg")
    assert "<svg" in (folder / "figure.svg").read_text()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("collapse cvra", "did you mean 'cvar'"),
        ("collapse cvar", "'beta' is missing"),
        ("collapse cvar beta=1", r"beta must be in \[0, 1\)"),
        ("collapse cvar 0.9", "write '0.9' as KEY=VALUE"),
        ("collapse cvar beta=0.1 beta=0.2", "beta is given twice"),
        ("collapse mean --error-rates 0 50", "least < greatest"),
        ("collapse mean --plot figure.docx", "docx"),
        ("collapse mean --plot absent/figure.png", "absent/figure.png: No such file"),
        ("collapse ./mine.py:halve", "subclass of criteria.Criterion"),
        ("collapse ./absent.py:Spread", "absent.py"),
        ("collapse ./mine.py:Broken", r"AttributeError.*\n.*mine.py, line 17: return losses.average"),
        ("assess absent.csv", "absent.csv: No such file"),
        ("assess words.csv", "words.csv: row 3, column 'a': 'oops'"),
        ("assess losses.csv --bound 0.9", "loss number 2 of 'a' is 1, above the stated bound"),
        ("assess losses.csv --risk cvar:0.9", "KEY=VALUE"),
        ("assess losses.csv --risk cvar:beta=0,9", "beta must be a number, not '0,9'"),
    ],
)
def test_bad_input_is_an_input_error(command, message):
    with pytest.raises(InputError, match=message):
        run(command)
