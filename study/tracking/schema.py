"""What MLflow's client has no call for. Above all, which MLflow made a database: the client would migrate it."""

import sqlalchemy
from alembic.script import ScriptDirectory
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.store.db import utils

from study.tracking import address

_OF_RUNS = {"experiments", "experiment_tags", "runs", "tags", "params", "metrics", "latest_metrics"}


def engine(uri: str) -> sqlalchemy.Engine:
    return sqlalchemy.create_engine(address.with_driver(uri), poolclass=sqlalchemy.NullPool)


def opened(uri: str) -> MlflowClient:
    """It creates or migrates the tables, unless they are current."""
    client = MlflowClient(address.with_driver(uri), address.with_driver(uri))
    # MLflow keeps its connections for the life of the process, and they may lead to a file that was since replaced.
    client._tracking_client.store.engine.dispose()
    return client


def is_current(uri: str) -> bool:
    """The two questions that MLflow asks on opening."""
    try:
        utils._verify_schema(engine(uri))
    except MlflowException:
        return False
    return bool(utils._all_tables_exist(engine(uri)))


def is_newer(uri: str) -> bool:
    """Whether its tables were last migrated by a step that this MLflow does not know."""
    if "alembic_version" not in _tables(uri):
        return False
    known = ScriptDirectory.from_config(utils._get_alembic_config("sqlite://")).walk_revisions()
    return utils._get_schema_version(engine(uri)) not in {None, *(each.revision for each in known)}


def has_runs(uri: str) -> bool:
    """Whether it has the tables that hold runs in every version."""
    return _tables(uri) >= _OF_RUNS


def is_unused(uri: str) -> bool:
    """Whether MLflow's tables can be added without touching a table that is there."""
    return not _tables(uri) & {"alembic_version", *_OF_RUNS}


def migrate(uri: str) -> None:
    utils._upgrade_db(engine(uri))


def follow_move(uri: str, experiment_id: str, old: str, new: str) -> None:
    """MLflow stores absolute paths and has no call to change them. After a move it would write to the old folder."""
    runs = sqlalchemy.table("runs", sqlalchemy.column("artifact_uri", sqlalchemy.String))
    experiments = sqlalchemy.table("experiments", sqlalchemy.column("artifact_location"))
    ours = sqlalchemy.column("experiment_id") == int(experiment_id)
    with engine(uri).begin() as connection:
        moved = runs.update().where(ours, runs.c.artifact_uri.startswith(old, autoescape=True))
        connection.execute(moved.values(artifact_uri=sqlalchemy.func.replace(runs.c.artifact_uri, old, new)))
        connection.execute(experiments.update().where(ours).values(artifact_location=new))


def _tables(uri: str) -> set[str]:
    return set(sqlalchemy.inspect(engine(uri)).get_table_names())
