"""What it takes to join a cluster: Ray's settings here, and the package and the credentials that are sent there."""

import importlib
import json
import os
import sys
from pathlib import Path
from typing import Any

from study.host import environment

_PACKAGES = ("criteria", "search_spaces", "study")
FOR_BUCKETS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_EC2_METADATA_DISABLED",
)


def of_store(store: str) -> dict[str, Any]:
    """A running cluster sees nothing of this process's environment but what is named here."""
    names = ("RISKSWEEP_SKIP_PATHS", *(FOR_BUCKETS if store.startswith("s3://") else ()))
    return {
        "py_modules": [str(Path(__file__).parents[2] / package) for package in _PACKAGES],
        "env_vars": {name: os.environ[name] for name in names if name in os.environ},
        "excludes": ["__pycache__"],
    }


def is_in_a_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def uploaded_folder() -> Path | None:
    """In a job's driver, the copy of the folder that was uploaded with the job."""
    config = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    return Path.cwd() if (config.get("runtime_env") or {}).get("working_dir") else None


def copy_here(uploaded: Path) -> Path:
    """In a worker, its node's copy of that folder. It is found on the path, as Tune changes the working folder."""
    return next(
        (Path(each).resolve() for each in sys.path if Path(each).name == uploaded.name and Path(each).is_dir()),
        uploaded,
    )


def to_join() -> dict[str, str | None]:
    """Environment variables of this process."""
    # Before 2.61, Ray ignores a token unless a mode is set as well.
    mode = os.environ.get("RAY_AUTH_MODE", "token" if os.environ.get("RAY_AUTH_TOKEN") else None)
    # Under `uv run`, Ray would upload the working folder and install its project again. A job's owner may count on it.
    return {"RAY_AUTH_MODE": mode} | ({} if is_in_a_job() else {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"})


def import_ray_to_join() -> None:
    """Ray reads those variables as it is imported, so call this first. A program that has imported it keeps its own."""
    with environment.changed(to_join()):
        importlib.import_module("ray")
