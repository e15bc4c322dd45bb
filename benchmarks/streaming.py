"""Data that streams: an epoch beside a plain loop over a DataLoader, and the memory at ten times the examples.

    python -m benchmarks.streaming [--data mnist --root FOLDER] [--examples 10000] [--rounds 5] [--only time|memory]

The epoch reads real images from PNG files, through torchvision's ImageFolder and RandomAffine. Its model is small and
takes no fast path, so that the reading decides. Times are wall times, so run it on a quiet machine.
"""

import argparse
import resource
import runpy
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
import yaml
from PIL import Image
from torch.utils.data import DataLoader, Subset

import search_spaces
from benchmarks.engine.figures import Figure
from study.data import readers
from study.data.resident import Resident
from study.learners.cohorts.cohort import Cohort
from study.learners.gradient import GradientLearner
from study.planning.planner import prepare
from tests.in_process import train

BATCH, MOST_TIME = 200, 1.1
SGD = {"lr": 0.01, "momentum": 0.9}
ITEM_BYTES = 3 * 32 * 32 * 4
# An example's outputs, losses, label, hash and place in the lists of rows, with the copies made to score them.
MOST_BYTES = 500
PLUGIN = """
import math

import torch
from torch import nn
from torchvision import transforms
from torchvision.datasets import ImageFolder


def files():
    plain = [transforms.Grayscale(), transforms.ToTensor()]
    moved = [plain[0], transforms.RandomAffine(10, translate=(0.1, 0.1)), plain[1]]
    parts = {"train": ("train", moved), "train_eval": ("train", plain), "test": ("test", plain)}
    return {name: ImageFolder(folder, transforms.Compose(steps)) for name, (folder, steps) in parts.items()}


class Made(torch.utils.data.Dataset):
    # It keeps nothing for an example, so all growth of the memory is the study's.
    def __init__(self, examples: int):
        self.examples = examples

    def __len__(self):
        return self.examples

    def __getitem__(self, index):
        return torch.full((3, 32, 32), index / self.examples), index % 10


def network(input_shape, num_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(input_shape), 100), nn.ReLU(), nn.Linear(100, num_classes))
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", choices=("fashion_mnist", "mnist"), default="fashion_mnist")
    parser.add_argument("--root", type=Path)
    parser.add_argument("--examples", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=("time", "memory"))
    options, met = parser.parse_args(), []
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).joinpath("mine.py").write_text(PLUGIN)
        if options.only != "memory":
            _write_images(folder, options.data, options.root, options.examples)
            for figure in (each for workers in (0, 2) for each in _times(folder, workers, options.rounds)):
                print(figure, flush=True)
                met.append(figure.met)
        if options.only != "time":
            met.append(_memory(folder, options.examples))
    return int(not all(met))


def _write_images(folder: Path, data: str, root: Path | None, count: int) -> None:
    splits = readers.read(data, root).splits
    for name, size in (("train", count), ("test", count // 5)):
        for index, (x, y) in enumerate(zip(splits[name].x[:size], splits[name].y, strict=False)):
            (folder / name / str(y)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(x[0]).save(folder / name / str(y) / f"{index}.png")


def _study_file(folder: Path, dataset: Any) -> Path:
    keys = {"dataset": dataset, "model": "./mine.py:network", "methods": {"mean": {}}, "batch_size": BATCH}
    keys |= {"seeds": 1, "epochs": 1, "optimizer": {"name": "sgd", **SGD}}
    (folder / "study.yaml").write_text(yaml.safe_dump(keys))
    return folder / "study.yaml"


def _times(folder: Path, workers: int, rounds: int) -> Iterator[Figure]:
    prepared = prepare(search_spaces.load(_study_file(folder, "./mine.py:files")))
    [trial], [examples] = prepared.plan.trials, prepared.examples.values()
    training = GradientLearner(
        trial.specification, 0, Resident.of(examples, torch.device("cpu"), workers), prepared.plan.goal
    )
    with chdir(folder):
        mine = runpy.run_path("mine.py")
        datasets, model = mine["files"](), mine["network"](examples.input_shape, examples.outputs)
        optimizer = torch.optim.SGD(model.parameters(), **SGD)
        trained = Subset(datasets["train"], torch.cat(training.source.samples(1))[:, 0].tolist())

        def plain_steps() -> None:
            for x, y in DataLoader(trained, BATCH, shuffle=True, num_workers=workers):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(x), y).backward()
                optimizer.step()

        @torch.no_grad()
        def plain_evaluation() -> None:
            for name in ("train_eval", "test"):
                loss = right = 0
                for x, y in DataLoader(datasets[name], BATCH, num_workers=workers):
                    loss += torch.nn.functional.cross_entropy(outputs := model(x), y, reduction="sum")
                    right += (outputs.argmax(1) == y).sum()

        work = [Cohort([training]).train_epoch, plain_steps, training.evaluate, plain_evaluation]
        # Whole rounds, so that a slow spell of the machine falls on both sides alike.
        seconds = [[_seconds(each) for each in work] for _ in range(rounds)]
    steps, plain, evaluation, its_pass = map(statistics.median, zip(*seconds, strict=True))
    yield Figure(f"steps, {workers} workers", steps, "a plain loop", plain, MOST_TIME)
    yield Figure(f"and evaluation, {workers} workers", steps + evaluation, "a plain loop", plain + its_pass, MOST_TIME)


def _seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def _memory(folder: Path, count: int) -> bool:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        small, large = (fresh.submit(_peak_bytes, folder, size).result() for size in (count, 10 * count))
    each = (large - small) / (9 * count)
    verdict = "met" if each <= MOST_BYTES else "MISSED"
    print(
        f"peak memory: {small / 1e6:.0f} MB with {count:,} examples, {large / 1e6:.0f} MB with {10 * count:,}. An "
        f"input of {ITEM_BYTES:,} bytes adds {each:.0f} (target {MOST_BYTES}: {verdict})"
    )
    return each <= MOST_BYTES


def _peak_bytes(folder: Path, count: int) -> int:
    """Of a whole study of one epoch, from its plan to its stored results."""
    torch.set_num_threads(1)
    store = train(_study_file(folder, {"name": "./mine.py:Made", "examples": count}), folder / f"study-{count}")
    [record] = store.records(store.plan().trials[0].training)
    assert record.status == "complete", record.error
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


if __name__ == "__main__":
    sys.exit(main())
