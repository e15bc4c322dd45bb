"""What must work on an image that has torch, and none of the libraries for studies."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from benchmarks import gpu_image
from benchmarks.engine import gpu

SCRIPT = """
import importlib, pkgutil, sys
lacking = ["mlflow", "pydantic", "ray", "yaml", "search_spaces", "sklearn", "safetensors", "typer", "psutil"]
lacking += ["threadpoolctl", "skops"]
sys.modules.update(dict.fromkeys(lacking))  # importing one now fails
for package in map(importlib.import_module, ["criteria", "study.data", "study.learners"]):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        print(importlib.import_module(module.name).__name__)
import torch._dynamo  # once, and not again in each step's fork
from benchmarks.gpu_image import main
sys.exit(main())
"""


def test_the_engine_imports_and_the_command_for_a_gpu_runs_small(tmp_path):
    command = [sys.executable, "-c", SCRIPT, tmp_path, "--small"]
    ended = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    written = {path.name: path.read_text(errors="replace") for path in tmp_path.iterdir()}
    assert ended.returncode == 0, [ended.stderr, *(written.get(name) for name in ("tests.log", "benchmark.log"))]
    assert {"criteria.tables.reader", "study.data.tabular", "study.learners.cohorts.graphs"} <= set(
        ended.stdout.split()
    )
    assert ended.stdout.endswith(written["summary.txt"]) and written["summary.txt"].count("passed") == 6
    assert written["tests.log"].count("PASSED") >= 16
    figures = [json.loads(line) for line in written["figures.jsonl"].splitlines()]
    assert [figure["baseline"][:5] for figure in figures] == [*["plain"] * 4, "five ", "plain"]
    assert "aten::baddbmm" in written["profile.txt"] and written["trace.json.gz"]
    assert len(written["operations.jsonl"].splitlines()) == 4
    assert json.loads(written["doctor.json"])["checks"][0]["status"] == "ok"


def test_a_step_that_crashes_or_hangs_loses_no_other(tmp_path):
    def crashes(run):
        run.say("so far")
        os.kill(os.getpid(), signal.SIGKILL)

    def hangs(run):
        time.sleep(600)

    def last(run):
        return True

    run = gpu_image.Run(tmp_path, gpu.SMALL, time.monotonic() + 600)
    assert not gpu_image.run_steps(run, {crashes: 1, hangs: 1e-4, last: 1})
    lines = [line.split(" after")[0] for line in (tmp_path / "summary.txt").read_text().splitlines() if line]
    assert lines == ["so far", "crashes: CRASHED", "hangs: STOPPED at its time limit", "last: passed"]


def test_a_study_that_outlasts_the_time_is_called_extrapolated():
    assert "extrapolated from 50%" in next(gpu.fashion(gpu.SMALL, deadline=0)).work


@pytest.mark.parametrize(("options", "said"), [([], "finds no GPU"), (["--small", "--data", "."], "lacks Fashion")])
def test_it_neither_downloads_nor_passes_for_want_of_a_gpu(tmp_path, monkeypatch, capsys, options, said):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr(sys, "argv", ["gpu_image", "results", *options])
    with pytest.raises(SystemExit, match="2"):
        gpu_image.main()
    assert (said in capsys.readouterr().err, list(tmp_path.iterdir())) == (True, [])
