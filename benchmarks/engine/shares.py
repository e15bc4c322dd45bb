"""Where one CPU thread's time goes, by torch's operator and the shape of its first input.

python -m benchmarks.engine.shares
"""

from collections import Counter
from collections.abc import Callable
from functools import partial

import torch

from benchmarks.engine import small, tabular, workloads
from benchmarks.engine.cpu import CPU, GOAL, epoch
from benchmarks.engine.workloads import BATCH, MEAN, MLP, RESNET, SEEDS, specification
from study.learners import machine
from study.learners.gradient import GradientLearner

_ROWS = 20


def print_shares(title: str, work: Callable[[], object]) -> None:
    work()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True) as profile:
        work()
    seconds: Counter[str] = Counter()
    for event in profile.key_averages(group_by_input_shape=True):
        seconds[f"{event.key} {event.input_shapes[0] if event.input_shapes else ''}"] += event.self_cpu_time_total / 1e6
    print(f"{title}: {seconds.total():.2f} s in operators")
    for name, taken in seconds.most_common(_ROWS):
        print(f"{taken / seconds.total():7.1%}  {name}")


def main() -> None:
    machine.keep_freed_memory()
    print(machine.processor())
    with machine.configured(CPU, 1, "tf32"):
        images = workloads.noise((1, 28, 28), 60_000, 10_000, CPU)
        for title, each, data in (
            ("Fashion-MNIST", specification(MLP), images),
            ("fashion-small", small.specification(MEAN), images),
            ("Adult-sized", tabular.specification(), workloads.noise((tabular.ADULT_COLUMNS,), 32_561, 16_281, CPU)),
        ):
            print_shares(f"{title} model-epoch", partial(epoch, GradientLearner(each, SEEDS[0], data, GOAL)))
        resnet = GradientLearner(specification(RESNET), SEEDS[0], workloads.noise((3, 32, 32), 1000, BATCH, CPU), GOAL)
        print_shares("ResNet-34 step", lambda: resnet.step(resnet.source.samples(1)[0]))


if __name__ == "__main__":
    main()
