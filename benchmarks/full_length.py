"""Three of the paper's trainings on Fashion-MNIST at their full length, on the engine alone.

    python -m benchmarks.full_length [--epochs 250] [--seed 17716]

It prints a row every 25 epochs. Evaluation changes no weight, so the rows are those that a study would store.
"""

import argparse
import time
from pathlib import Path

from benchmarks.engine import workloads
from study.core.plan import Goal
from study.core.specification import Component
from study.learners import machine
from study.learners.gradient import GradientLearner

CRITERIA = [Component("mean"), Component("flooding", {"theta": 0.01}), Component("softad", {"theta": 0.01})]
METRICS = ("train_loss", "test_loss", "test_acc", "norm")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--epochs", type=int, default=250)
    parser.add_argument("--seed", type=int, default=workloads.SEEDS[0])
    parser.add_argument("--data", type=Path, help="the folder of Fashion-MNIST, if it is not in the usual place")
    options = parser.parse_args()

    device, goal = machine.best_device(), Goal(epochs=options.epochs, every=25)
    data = workloads.real("fashion_mnist", device, options.data)
    print(machine.environment(device, 1))
    print("method", "epoch", *METRICS, "cpu_seconds", sep="\t", flush=True)
    for criterion in CRITERIA:
        with machine.configured(device, 1, "tf32"):
            start = time.process_time()
            training = GradientLearner(workloads.specification(workloads.MLP, criterion), options.seed, data, goal)
            while training.epoch < goal.epochs:
                training.train_epoch()
                if goal.evaluates(training.epoch):
                    metrics = training.evaluate()
                    row = ["diverged"] if metrics is None else [f"{metrics[name]:.5g}" for name in METRICS]
                    print(
                        criterion.name, training.epoch, *row, f"{time.process_time() - start:.0f}", sep="\t", flush=True
                    )


if __name__ == "__main__":
    main()
