"""How a study looks in MLflow: the parameters and tags of a trial's run, and the plan in the summary run's tags.

All that selection and reruns need is in tags, which live in MLflow's database. Artifacts may be out of reach.
"""

import base64
import json
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from study.core.by_group import is_group
from study.core.columns import FOLD
from study.core.history import INDEX, History, definitions, group_places, groups_at, last_epoch
from study.core.plan import Goal, Plan, Trial
from study.core.records import STATUSES, Outcome, Status
from study.core.search import ADAPTIVE, CONFIRM, DRAW, GRID
from study.core.specification import Component, Parent, digest
from study.core.splits import GROUPS
from study.redaction import redacted
from study.store import migrations
from study.tracking.services import Service

VERSION = 3  # raise it when runs that exist must be brought up to date
NAME, COLOUR, NOTE = "mlflow.runName", "mlflow.runColor", "mlflow.note.content"
WRITTEN = "risksweep.written"  # see edits.py
STATE = "risksweep.state"  # see state.py
TRIAL_ID = "trial_id"
KIND = "kind"  # "trial" or "summary"
FORMAT = "risksweep.format"  # on the experiment and its summary run
RECORD = "risksweep.record"  # the attempt and epoch that the run's metrics have reached
DEFINITIONS = "risksweep.risks"  # hashes of the definitions of its optional metrics
ENDS_IN_GAP = "risksweep.ends_in_gap"  # MLflow's latest value of some metric is then from an earlier epoch
GAPS = "risksweep.gaps"  # a hash of the epochs that metrics which were added later lack, and their names
GROUPS_EPOCH = "risksweep.groups_epoch"  # the epoch of the latest values by group
SEARCH = ("stage", "draw", "round")
ENVIRONMENT = "environment."
_PLAN = "risksweep.plan"
PLAN_FILE = "plan.json"
_OTHER_TAGS = 10  # of the summary run
# Without the second tag the UI opens on its views for language models, which show no runs.
EXPERIMENT_TAGS = {FORMAT: "1", "mlflow.experimentKind": "custom_model_development"}
UI_QUERY = "?workflowType=machine_learning"  # a link needs this too
ARTIFACTS = "mlflow-artifacts"

RUN_STATUS = {
    "pending": "KILLED",
    "running": "RUNNING",
    "complete": "FINISHED",
    "diverged": "FINISHED",
    "failed": "FAILED",
    "stopped": "FINISHED",
}


def artifact_folder(experiment: str) -> str:
    """Beside a SQLite file, or in the study's folder."""
    return f"{ARTIFACTS}/{digest(experiment, 12)}"


def parameters(trial: Trial, service: Service) -> dict[str, str]:
    """Only what the trial's id fixes, as MLflow refuses a parameter that changes."""
    found: dict[str, Any] = {"task": trial.setting.task, "method": trial.setting.method, "seed": trial.seed}
    if trial.fold or trial.specification.data.has_folds:
        found[FOLD] = trial.fold
    for name, part in vars(trial.specification).items():
        if isinstance(part, Component):
            prefix = "" if name == "criterion" else f"{name}."
            found = {prefix + key: value for key, value in part.parameters.items()} | found | {name: part.name}
        elif isinstance(part, Parent):
            found["after.epochs"] = part.epochs
        elif part is not None and name not in ("data", "options", "plugins"):
            found[name] = part
    data = trial.specification.data
    found |= {"dataset": data.name} | {f"dataset.{name}": value for name, value in data.treatment.items()}
    found |= trial.specification.options.to_json() | trial.setting.values
    return {key(name): _text(value)[: service.longest_parameter] for name, value in found.items()}


def tags(plan: Plan, trial: Trial, outcome: Outcome, service: Service) -> dict[str, str]:
    found: dict[str, Any] = {
        KIND: "trial",
        TRIAL_ID: trial.id,
        "task": trial.setting.task,
        "method": trial.setting.method,
        "status": outcome.status,
        "in_plan": True,
        "specification": trial.specification.to_json() | {"seed": trial.seed},
    }
    if plan.search is not None:
        found |= {name: value for name in SEARCH if (value := getattr(trial.setting, name)) is not None}
    found |= {ENVIRONMENT + name: value for name, value in outcome.environment.items()}
    if outcome.cause:
        found["cause"] = redacted(outcome.cause)[-service.longest_tag :]
    if commit := outcome.environment.get("commit"):
        found["mlflow.source.git.commit"] = commit.removesuffix("-dirty")
    if names := plan.groups.get(trial.specification.data.key):  # the keys of their metrics have only their positions
        found[GROUPS] = json.dumps(dict(enumerate(names)), ensure_ascii=False)
    return {name: _text(value)[: service.longest_tag] for name, value in found.items()}


def status(run_tags: Mapping[str, str]) -> Status:
    return next((status for status in STATUSES if status == run_tags.get("status")), "pending")


def optional_tags(run_tags: Mapping[str, str]) -> set[str]:
    """Those of a run's tags that only some trials have. A user's tag may have one of their names, and is left out."""
    found = {DEFINITIONS, GAPS}
    if run_tags.get("status") in ("diverged", "failed"):
        found.add("cause")
    if run_tags.get(GROUPS, "").startswith('{"0": '):
        found.add(GROUPS)
    if run_tags.get("stage") in (GRID, DRAW, ADAPTIVE, CONFIRM):
        found.update(SEARCH)
    return found


def lasting_tags(run_tags: Mapping[str, str]) -> dict[str, str]:
    """What a run hands on to one that replaces it: all that may be a user's."""
    ours = {RECORD, ENDS_IN_GAP, GROUPS_EPOCH, "epoch", "mlflow.source.git.commit", *optional_tags(run_tags)}
    return {name: value for name, value in run_tags.items() if name not in ours and not name.startswith(ENVIRONMENT)}


def metric_names(history: History, first: Sequence[str], service: Service) -> list[str]:
    """The metrics that fit into a run. Those by group go first and together, and the `first` ones go last."""
    names = [name for name in history if name not in INDEX]
    if len(names) <= service.most_metric_names:
        return names
    return sorted((n for n in names if not is_group(n)), key=lambda n: n not in first)[: service.most_metric_names]


def progress_tags(outcome: Outcome, goal: Goal, service: Service) -> dict[str, str]:
    """They say which metrics a run has, so they are written after those metrics."""
    epoch = last_epoch(outcome.history)
    optional = definitions(outcome.history, goal)
    attempt = outcome.record.attempt if outcome.record else ""
    found = {"epoch": "" if epoch is None else str(epoch), RECORD: f"{attempt}:{epoch}"}
    curves = [outcome.history[name] for name in optional if name in outcome.history]
    if broken := [values for values in curves if None in values and set(values) != {None}]:
        found[ENDS_IN_GAP] = _text(any(values[-1] is None for values in broken))
    for at in reversed(outcome.history.get("epoch", []) if optional.keys() & goal.grouped_splits else []):
        if groups_at(outcome.history, goal, at):
            found[GROUPS_EPOCH] = str(at)
            break
    if outcome.record and (outcome.with_gaps or outcome.record.groups_with_gaps(goal)):
        found[GAPS] = " ".join([digest(outcome.record.gaps, 8), *sorted(outcome.with_gaps)])[: service.longest_tag]
    hashes = " ".join(digest(pair, 8) for pair in optional.items())
    return found | ({DEFINITIONS: hashes[: service.longest_tag]} if optional else {})


def with_gaps(run_tags: Mapping[str, str]) -> frozenset[str]:
    return frozenset(run_tags.get(GAPS, "").split()[1:])


def grouped_splits(run_tags: Mapping[str, str], goal: Goal) -> set[str]:
    """The splits whose metrics by group are of the goal's groups, and not of those that an earlier file had."""
    defined = run_tags.get(DEFINITIONS, "").split()
    return {split for split, place in group_places(goal).items() if digest((split, place), 8) in defined}


def key(name: str) -> str:
    """MLflow takes letters, digits and a few signs in a key, and nothing that reads as a path."""
    safe = re.sub(r"[^\w.\- ]|^\.", "_", name)[:240]
    return safe if safe == name else f"{safe}-{digest(name, 6)}"


def plan_tags(plan: Plan, service: Service) -> dict[str, str]:
    """The plan, compressed and cut into tags of the length that MLflow allows.

    Each piece's name has the plan's hash. The last tag gives that hash and the number of pieces, and is written after
    them, so a reader gets the old plan or the new one while it is being replaced. If there is no room for the pieces of
    two such plans, their number is 0, and the plan is an artifact.
    """
    packed = base64.b64encode(zlib.compress(json.dumps(plan.to_json()).encode())).decode()
    name = digest(packed, 8)
    pieces = [packed[start : start + service.longest_tag] for start in range(0, len(packed), service.longest_tag)]
    if 2 * len(pieces) + _OTHER_TAGS > service.most_tags:
        pieces = []
    return {f"{_PLAN}.{name}.{index}": piece for index, piece in enumerate(pieces)} | {_PLAN: f"{name}.{len(pieces)}"}


def is_plan_tag(name: str) -> bool:
    return name.startswith(_PLAN)


def plan_from(run_tags: Mapping[str, str], artifact: Callable[[str], bytes]) -> Plan | None:
    if _PLAN not in run_tags:
        return None
    name, _, count = run_tags[_PLAN].partition(".")
    if count == "0":
        return migrations.plan(json.loads(artifact(PLAN_FILE)))
    packed = "".join(run_tags[f"{_PLAN}.{name}.{index}"] for index in range(int(count)))
    return migrations.plan(json.loads(zlib.decompress(base64.b64decode(packed))))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
