"""The experiment that a study's runs go to, and what is checked of it before anything is stored."""

import logging
import os
import shlex
from collections.abc import Iterable

from study.core.errors import InputError
from study.core.specification import digest
from study.redaction import redacted
from study.store.store import Store
from study.tracking import address, layout, services
from study.tracking.experiment import FoundRun

_NAMES = "risksweep-experiments.json"
_VARIABLE = "MLFLOW_TRACKING_URI"
log = logging.getLogger(__name__)


def experiment(store: Store, uri: str, study: str, given: str | None = None) -> str:
    """The name that is given, or else the last one that was given for this address, or else the study's own."""
    name = _names(store).get(_key(store, uri, study), study) if given is None else given
    services.of(uri).check_name(name)
    return name


def remember(store: Store, uri: str, study: str, given: str | None) -> None:
    """So that a later command without `--experiment` does not copy every run to a second experiment."""
    if given is not None and (names := _names(store)).get(key := _key(store, uri, study)) != given:
        store.files.write_json(_NAMES, names | {key: given})


def refuse_another_study(store: Store, uri: str, name: str, runs: Iterable[FoundRun]) -> None:
    """Two studies of one name may share an MLflow. The second must not take the first's experiment unasked."""
    planned = (run for run in runs if run.is_active and run.tags.get("in_plan") != "false")
    trials = {run.tags[layout.TRIAL_ID] for run in planned if layout.TRIAL_ID in run.tags}
    if address.is_own(store, uri) or name != store.plan().name or _key(store, uri, name) in _names(store):
        return
    for plan in store.plans():
        if not (trials := trials - {trial.id for trial in plan.trials}):
            return
    apart, same = (shlex.quote(f"--experiment={each}") for each in (f"{name}-2", name))
    raise InputError(
        f"the experiment {name!r} at {uri} holds another study's runs. To keep the two apart, add "
        f"{apart}. To show this study there instead, add {same}"
    )


def check(store: Store, given_uri: str | None, study: str, given_experiment: str | None) -> None:
    """Refuses an MLflow that can never take the runs. One that is only out of reach must not stop a launch."""
    uri = address.of_store(store, given_uri)
    mention_variable(given_uri)
    experiment(store, uri, study, given_experiment)
    if address.is_database(uri) and not address.is_own(store, uri):
        from study.tracking import client

        client.refuse_other_version(uri)


def mention_variable(given_uri: str | None) -> None:
    """Users of MLflow expect it to count. It does not, so that a study never leaves this machine unasked."""
    if given_uri is None and os.environ.get(_VARIABLE):
        log.warning(
            '%s is set, but the runs go to the study\'s own mlflow.db. To use it, add --tracking-uri "$%s".',
            *[_VARIABLE] * 2,
        )


def _key(store: Store, uri: str, study: str) -> str:
    """It stays when the folder moves or a password changes."""
    return digest([redacted(uri).rstrip("/") if address.is_elsewhere(store, uri) else None, study])


def _names(store: Store) -> dict[str, str]:
    try:
        return {key: str(name) for key, name in (store.files.read_json(_NAMES) or {}).items()}
    except (ValueError, AttributeError):
        raise InputError(f"{store.location}/{_NAMES} is damaged: delete it, and give --experiment again") from None
