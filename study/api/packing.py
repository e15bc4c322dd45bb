"""Writes a study as a pack: one zip file, from which someone else can reproduce it."""

import contextlib
import logging
import os
import shlex
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import pandas as pd

from study.core.errors import InputError
from study.reporting import formats
from study.sharing import archive, contents, local_files, received
from study.sharing.anonymity import Identity
from study.store.store import Store


@contextlib.contextmanager
def _reading_quietly() -> Iterator[None]:
    """The data is read only to check it. `run` has said what it holds."""
    logger = logging.getLogger("study.data")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


@_reading_quietly()
def pack(
    store: Store,
    tables: Mapping[str, pd.DataFrame],
    out: str | os.PathLike[str],
    with_data: bool,
    allowed: Iterable[str] | None,
    is_trusted: bool,
) -> Path:
    """`tables` include the selection's `choices`. `allowed` is None, or what an anonymous pack may still say."""
    if "://" in str(out):
        raise InputError("--out is an address: a pack is written to a file on this machine")
    archive.require_replaceable(target := Path(out).expanduser().absolute())
    if tables["choices"].empty:
        raise InputError(f"{store.location} has no complete trial: run the study first")
    plan = store.plan().without_secrets()
    if with_data and not is_trusted and (code := {name for each in local_files.data_of(plan) for name in each.plugins}):
        raise InputError(
            f"--with-data reads the data to find its files, which runs code that came with the study "
            f"({', '.join(sorted(code))}). If you trust it, add --trust-code (in Python, trust_code=True)"
        )
    trainings, selected = {trial.id: trial.training for trial in plan.trials}, defaultdict(set)
    for trial_id, epoch in tables["choices"][["trial_id", "epoch"]].to_numpy():
        selected[trainings[trial_id]].add(int(epoch))
    found = contents.gather(store, plan, selected, with_data, allowed)
    files = found.files | {
        f"tables/{name}.csv": formats.render(found.relabelled(table), "csv").encode() for name, table in tables.items()
    }
    if found.identity:
        _refuse_names(files, found.identity)
    with archive.written(target, files) as written:
        if with_data and any(each.plugin for each in local_files.data_of(plan)):
            _check_functions(archive.Archive(written))
    return target


def _refuse_names(files: Mapping[str, archive.Content], identity: Identity) -> None:
    """What is left is in the user's code, data or labels, where a change could change the results."""
    for name, content in files.items():
        if word := identity.found_in(name.encode()) or identity.found_in(content):
            raise InputError(
                f"the pack would not be anonymous, because its file {name} has {word!r}, which is a path or a name "
                "on this machine. Take it out, and run the study file again. If it says nothing about you there, add "
                f"--allow {shlex.quote(word)}"
            )


def _check_functions(written: archive.Archive) -> None:
    """Each data function must give the same data from the pack's files alone."""
    with tempfile.TemporaryDirectory(dir=written.path.parent) as temporary:
        written.unpack(folder := Path(temporary).resolve())
        for data in (each for each in local_files.data_of(received.plan_in(written, folder)) if each.plugin):
            cure = "open it by a path that is relative to the study file, or that is an argument of the function"
            function = data.parameters["function"]
            try:
                files = local_files.opened_files(data, None)
            except InputError as error:
                raise InputError(f"{function} lacks a file in the pack: name it in an argument.\n{error}") from None
            if outside := sorted(file for file in files if not file.is_relative_to(folder)):
                raise InputError(f"{function} reads {outside[0]}, which another machine will not have: {cure}")
