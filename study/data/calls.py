"""Calls a user's data function."""

import contextlib
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from study import plugins
from study.core.errors import InputError
from study.core.specification import Plugin
from study.data.options import ReadOptions


def call(plugin: Plugin, folder: Path | None, options: ReadOptions) -> Any:
    """The function runs in `folder`, so that its paths are relative to the study file like all others."""
    function, arguments = plugins.load(plugin), plugins.with_secrets(plugin, options.arguments)
    try:
        with contextlib.chdir(folder or Path.cwd()), seeded(options.seed or 0):
            return function(**arguments, **({"seed": options.seed} if options.per_seed else {}))
    except (Exception, SystemExit) as error:
        raise InputError(f"{options.function} failed: {plugins.explain(error, [plugin])}") from error


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds the global generators. Data that differed on each call would be trained again by every run."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            random.seed(seed)
            np.random.seed(seed % 2**32)
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
