"""Real images as files, through the `study` command, Ray and the Dataset that the manual shows."""

import os
import re
import sys
from pathlib import Path

import pytest
import yaml
from PIL import Image

import study
from study.data import readers
from tests.in_process import train
from tests.processes import Family, private_environment, wait_for
from tests.stored import records, results, resumed

pytestmark = [pytest.mark.services, pytest.mark.slow]

MANUAL = Path(__file__).parents[2] / "docs" / "streaming.md"
MNIST = os.getenv("MNIST_ROOT")  # a folder with its four files. Without it, Debian's Fashion-MNIST stands in
WAITING = """
import pathlib, time
import criteria

class Mean(criteria.Criterion):
    def __init__(self, folder: str):
        super().__init__()
        self.folder = pathlib.Path(folder)

    def forward(self, losses, epoch):
        while epoch == 3 and (self.folder / "wait").exists():
            (self.folder / "waiting").touch()
            time.sleep(0.1)
        return losses.mean(-1)
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    splits = (readers.read("mnist", Path(MNIST)) if MNIST else readers.read("fashion_mnist", None)).splits
    for name, count in (("train", 2000), ("test", 500)):
        for index, (x, y) in enumerate(zip(splits[name].x[:count], splits[name].y, strict=False)):
            (folder / "digits" / name / str(y)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(x[0]).save(folder / "digits" / name / str(y) / f"{index}.png")
    (folder / "mine.py").write_text(re.search(r"(?s)```python\n(from torchvision.*?)```", MANUAL.read_text())[1])
    (folder / "waiting.py").write_text(WAITING)
    return folder


def study_file(project, workers):
    keys = {"name": "killed", "dataset": "./mine.py:digits", "seeds": 1, "epochs": 4, "batch_size": 50}
    keys |= {"methods": {"mean": {"criterion": "./waiting.py:Mean", "folder": str(project)}}}
    keys |= {"checkpoint": {"seconds": 0.001}, "resources": {"cpu": max(1, workers), "loader_workers": workers}}
    (project / "study.yaml").write_text(yaml.safe_dump(keys))
    return project / "study.yaml"


@pytest.fixture(scope="module")
def unbroken(project):
    train(study_file(project, 0), project / "unbroken")
    assert study.load(project / "unbroken").trials()["test_acc"].item() > 0.65
    return results(project / "unbroken")


@pytest.mark.parametrize("workers", [0, 2])
def test_a_study_killed_within_an_epoch_resumes_and_reruns_bit_for_bit(project, unbroken, folder, tmp_path, workers):
    def start():
        command = [sys.executable, "-m", "study", "run", study_file(project, workers), "--dir", folder]
        return Family(command, private_environment(tmp_path / "home"), tmp_path / "log", cwd=tmp_path)

    def has_checkpoint():
        return any(saved["epoch"] == 2 for [record] in records(folder).values() for saved in record["checkpoints"])

    (project / "waiting").unlink(missing_ok=True)
    (project / "wait").touch()
    with start() as driver:
        driver.until(lambda: (project / "waiting").exists() and has_checkpoint(), 400)
        trainers = driver.titled("ray::")
        assert sum(each.parent() in trainers for each in trainers) == workers
        driver.process.kill()
        wait_for(lambda: not driver.titled("ray::"))
    (project / "wait").unlink()
    with start() as driver:
        assert driver.wait(600) == 0, driver.output
    assert (resumed(folder), results(folder)) == (1, unbroken)
    assert study.load(folder).rerun(next(iter(unbroken)), trust_code=True).identical
