"""Exports a trial as an MLflow model."""

import os
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from study.api.lookup import Lookup
from study.core.errors import InputError, StudyError
from study.core.plan import Trial
from study.redaction import redacted
from study.tracking import address, destination, sync

if TYPE_CHECKING:
    import pandas as pd

    from study.export.predictor import Predictor


@dataclass(frozen=True, kw_only=True)
class Export:
    """A model that was exported.

    Attributes:
        folder: Where it is.
        epoch: The epoch of its weights.
        takes: In words, what its `predict` takes.
        uri: What `mlflow.pyfunc.load_model` takes: `models:/NAME/VERSION` if it was registered, and else the folder.
    """

    folder: Path
    epoch: int
    takes: str
    uri: str


def export(
    lookup: Lookup, trial_id: str, out: str | os.PathLike[str], register: str | None, epoch: int | None, is_typed: bool
) -> Export:
    folder = _target(out)
    goal, trial, outcome = lookup.find(trial_id)
    kept = lookup.kept(trial, goal, outcome)
    epoch = kept.selected_epoch if epoch is None else int(epoch)
    from study.export import trained
    from study.tracking import model

    if register is not None:
        model.check_name(register)
    network = lookup.model(trial, kept, epoch)
    described, classes, encoding = _with_its_data(lookup, trial)
    inputs = trained.inputs_of(described.specification, encoding, is_typed)
    origin = {"trial_id": trial.id, "task": trial.setting.task, "method": trial.setting.method, "seed": trial.seed}
    plan = lookup.source.plan()
    origin |= {"study": plan.name, "epoch": epoch} | ({"selected_on": "test"} if plan.rule.oracle else {})
    _write(*trained.predictor(described, network, inputs, classes), folder, origin)
    uri = str(folder) if register is None else _register(lookup, trial, folder, register)
    return Export(folder=folder, epoch=epoch, takes=inputs.describe(), uri=uri)


def _target(out: str | os.PathLike[str]) -> Path:
    if "://" in str(out):
        raise InputError(redacted(f"--out {out} is an address: a model is written to a folder on this machine"))
    folder = Path(out).expanduser().resolve()
    if folder.is_file() or (folder.is_dir() and any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder: delete it, or give --out another")
    return folder


def _with_its_data(lookup: Lookup, trial: Trial) -> tuple[Trial, list[str], Any]:
    """The trial with its data's shapes, the classes, and a table's encoding. What no plan has is read from the data."""
    from study.data import built_in

    data, store = trial.specification.data, lookup.source.store
    is_table = data.name in ("table", *built_in.TABLES)
    for plan in store.plans() if store else [lookup.source.plan()]:
        is_whole = data.outputs and data.key in plan.classes and (data.key in plan.encodings or not is_table)
        if is_whole and any(each.id == trial.id for each in plan.trials):
            return trial, plan.classes[data.key], plan.encodings.get(data.key)
    examples = lookup.examples(trial)
    shaped = replace(data, input_shape=list(examples.input_shape), outputs=examples.outputs)
    return replace(trial, data=shaped), list(examples.classes), examples.encoding


def _write(predictor: "Predictor", answer: "pd.DataFrame", folder: Path, origin: dict[str, Any]) -> None:
    from study.export import inputs
    from study.learners.models import is_torchvision
    from study.plugins import bundle
    from study.tracking import model

    own, name = predictor.specification.plugins.values(), predictor.specification.model.name
    if predictor.specification.estimator:
        libraries = ["skops", "sklearn"]
    else:
        libraries = ["torchvision"] * (name not in predictor.specification.plugins and is_torchvision(name))
    code = bundle.of("study.export.loader", own, libraries)
    try:
        with tempfile.TemporaryDirectory() as temporary:
            scratch = Path(temporary)
            predictor.save(scratch / "predictor")
            model.save(
                scratch / "model",
                loader=code.loader,
                code=code.write(scratch),
                data=scratch / "predictor",
                requirements=code.requirements,
                inputs=predictor.inputs.schema(),
                input_example=predictor.inputs.example() if isinstance(predictor.inputs, inputs.TableRows) else None,
                output_example=answer,
                metadata=origin,
            )
            shutil.copytree(scratch / "model", folder, dirs_exist_ok=True)
    except OSError as error:
        cure = "Fix that, or give --out another folder"
        raise StudyError(f"cannot write {error.filename or folder}: {error.strerror or error}. {cure}") from None


def _register(lookup: Lookup, trial: Trial, folder: Path, name: str) -> str:
    from study.tracking import model
    from study.tracking.reader import MlflowReader

    source, store = lookup.source, lookup.source.store
    try:
        if store is not None:
            uri = address.of_store(store, lookup.tracking_uri)
            experiment = destination.experiment(store, uri, source.plan().name)
        else:
            assert isinstance(source, MlflowReader)
            uri, experiment = address.checked(str(lookup.tracking_uri)), source.experiment
        if (run_id := model.run_of(uri, experiment, trial.id)) is None and store is not None:
            sync.sync(store, uri)
            run_id = model.run_of(uri, experiment, trial.id)
        if run_id is None:
            raise StudyError(f"{trial.id} is of an earlier study file, and MLflow has no run of it to link it to")
        return model.register(uri, experiment, run_id, folder, name)
    except StudyError as error:
        raise StudyError(f"the model is in {folder}, but was not registered: {error}") from None
