"""Writes a model in MLflow's format, and puts it in the model registry."""

import contextlib
import json
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from study.core.errors import InputError
from study.tracking import client, layout
from study.tracking.guard import settings

# isort: split

from mlflow import pyfunc
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, Schema

_TYPES = {"i": "long", "f": "double", "O": "string"}  # by numpy's kind


def save(
    folder: Path,
    *,
    loader: str,
    code: Path,
    data: Path,
    requirements: Sequence[str],
    inputs: Sequence[Mapping[str, Any]],
    input_example: pd.DataFrame | None,
    output_example: pd.DataFrame,
    metadata: Mapping[str, Any],
) -> None:
    """`loader` is a module in the package `code`, and gets the folder `data`. `inputs` is the signature's, as JSON."""
    outputs = Schema([ColSpec(_TYPES[dtype.kind], str(name)) for name, dtype in output_example.dtypes.items()])
    # From a working folder that has a uv.lock, MLflow would copy that project's requirements into the model.
    # Its warnings are advice on this call, which our users cannot follow.
    with contextlib.chdir(data), warnings.catch_warnings(action="ignore"), settings.applied():
        pyfunc.save_model(
            str(folder),
            loader_module=loader,
            data_path=str(data),
            code_paths=[str(code)],
            pip_requirements=list(requirements),
            signature=ModelSignature(Schema.from_json(json.dumps(inputs)), outputs),
            input_example=input_example,
            metadata=dict(metadata),
        )


def check_name(name: str) -> None:
    if not name.strip(" .") or set(name) & set("/:@"):
        raise InputError(f"--register {name!r}: give the model a name, without '/', ':' or '@'")


def run_of(uri: str, experiment: str, trial_id: str) -> str | None:
    with client.explained(uri), contextlib.suppress(InputError):  # the database or the experiment is not there yet
        connected = client.connect(uri)
        experiment_id = client.experiment(connected, uri, experiment).experiment_id
        runs = client.all_runs(connected, experiment_id, f"tags.{layout.TRIAL_ID} = '{trial_id}'")
        return next((str(run.info.run_id) for run in runs), None)
    return None


def register(uri: str, experiment: str, run_id: str, folder: Path, name: str) -> str:
    """Adds the model to the run's artifacts, as the name's next version. Returns the address that loads it."""
    model = Model.load(folder)
    under = f"model-{model.model_uuid!s:.8}"  # a later export must not change an earlier version's files
    with client.explained(uri):
        connected = client.connect(uri, create=True)
        client.experiment(connected, uri, experiment, create=True)  # which follows a study that has moved
        client.log_folder(connected, run_id, folder, under)
        try:
            client.patiently(lambda: connected.create_registered_model(name))
        except MlflowException as error:
            if error.error_code not in ("RESOURCE_ALREADY_EXISTS", "ALREADY_EXISTS"):
                raise
        source = f"{connected.get_run(run_id).info.artifact_uri}/{under}"
        tags = {key: str(value) for key, value in (model.metadata or {}).items()}
        version = client.patiently(
            lambda: connected.create_model_version(name, source, run_id, tags),
            lambda: next(
                (v for v in connected.search_model_versions(f"run_id = '{run_id}'") if v.source == source), None
            ),
        )
    return f"models:/{name}/{version.version}"
