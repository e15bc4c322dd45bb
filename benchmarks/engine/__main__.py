"""The engine's speed, each figure beside its baseline in the same run.

    python -m benchmarks.engine [PART ...]    one CPU thread; all by default
    python -m benchmarks.engine gpu           the figures for one GPU

The parts for a CPU are: mlp bf16 objectives digits together resnet algorithm small adult thresholds
The exit status is 1 if a target is missed.
"""

import argparse
from pathlib import Path

import torch

from benchmarks.engine import cpu, gpu, small, tabular
from study.core.errors import InputError
from study.learners import machine

ON_A_CPU = cpu.PARTS | {"small": small.figures, "adult": tabular.adult, "thresholds": tabular.thresholds}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--repeats", type=int, default=3, help="rounds on a CPU, and epochs timed on a GPU")
    parser.add_argument("--data", type=Path, help="the folder of Fashion-MNIST, if it is not in the usual place")
    parser.add_argument("--adult", type=Path, help="the same for Adult")
    options = parser.parse_args()
    parts = ON_A_CPU | {"gpu": gpu.figures}
    if unknown := [part for part in options.parts if part not in parts]:
        parser.error(f"unknown part {unknown[0]!r}: choose from {', '.join(parts)}")
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    if "gpu" in options.parts and not torch.cuda.is_available():
        parser.error("torch finds no GPU here: run the part gpu on a machine that has one")

    machine.keep_freed_memory()  # as in a worker. The baselines gain by it too
    met = True
    print(f"{machine.processor()}, one thread, torch {torch.__version__}")
    for part in options.parts or ON_A_CPU:
        try:
            with machine.configured(torch.device("cuda" if part == "gpu" else "cpu"), 1, "tf32"):
                for figure in parts[part](options.repeats, options.adult if part == "adult" else options.data):
                    print(figure, flush=True)
                    met &= figure.met
        except InputError as error:
            parser.error(str(error))
    return int(not met)


if __name__ == "__main__":
    raise SystemExit(main())
