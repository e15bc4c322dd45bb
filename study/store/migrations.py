"""What earlier releases stored, as this one would have stored it. This is the only module that knows older formats.

Everything is converted as it is read, and no file is rewritten. So there is no migration to interrupt.
"""

from collections.abc import Mapping
from typing import Any

from study.core import secret_arguments
from study.core.plan import Plan
from study.core.records import Record
from study.core.specification import Specification
from study.core.splits import TEST

# By the version of the rules that they read users' data by.
_RELEASES = {1: "risksweep 0.1.0 at commit 6e2580d", 2: "risksweep 0.1.0 at commit afa0c65"}
# The keys under which a kind of data is read as those releases read it.
_AS_THEY_READ: dict[str, dict[str, Any]] = {
    "images": {"pixel_range": [0, 65535]},
    "function": {"sampled_fingerprint": True},
    "npz": {},
    "table": {},
}
# The parameters at which each of their criteria is the plain mean.
_MEAN_AT: dict[str, dict[str, float]] = {
    "cvar": {"beta": 0},
    "dro": {"radius": 0},
    "tilted": {"gamma": 0},
    "evar": {"beta": 0},
    "expectile": {"tau": 0.5},
    "extremile": {"r": 1},
    "focal": {"gamma": 0},
    "gce": {"q": 0},
    "human_aligned": {"b": 1},
    "inverted_cvar": {"alpha": 1},
    "logit_adjusted": {"tau": 0},
    "mean_variance": {"c": 0},
    "trimmed": {"alpha": 0},
}
_NO_STAMPS = {TEST: ["", ""]}
_TEST_ARRAYS = {"loss": "losses", "label": "labels", "predicted": "predicted", "confidence": "confidence"}


def plan(stored: Mapping[str, Any]) -> Plan:
    if "format" in stored:
        return Plan.from_json(stored)
    # In format 1 a training was finished even if it lacked epochs that the plan evaluates.
    needs = "stored" if stored.get("allows_gaps", True) else "tables"
    return Plan.from_json({**stored, "needs": needs, "settings": list(map(_setting, stored["settings"]))})


def specification(stored: Mapping[str, Any], sources: Mapping[str, str]) -> Specification:
    return Specification.from_json(_with_data(stored), sources)


def record(stored: Mapping[str, Any]) -> Record:
    """Formats 1 and 2 kept one file of `examples`: the last epoch's results on the test split, without their rows."""
    fields = {"weights": [], "outputs": [], **stored}
    if examples := fields.pop("examples", None):
        fields["outputs"] = [examples | {"stamps": _NO_STAMPS}, *fields["outputs"]]
    return Record.from_json(fields)


def is_of_earlier_release(finished: Record) -> bool:
    return any(saved.stamps == _NO_STAMPS for saved in finished.outputs)


def outputs(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays of a file of outputs, as `SPLIT.INPUT`."""
    return {f"{TEST}.{_TEST_ARRAYS[name]}" if name in _TEST_ARRAYS else name: each for name, each in arrays.items()}


def _setting(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Those releases stored a plugin's secret arguments. They still serve a rerun, and are no longer shown."""
    criterion = stored["specification"]["criterion"]
    mean_at = _MEAN_AT.get(criterion["name"])
    return {
        **stored,
        "is_mean": mean_at is not None and mean_at.items() <= criterion["parameters"].items(),
        "values": secret_arguments.hidden(stored["values"]),
        "specification": _with_data(stored["specification"]),
        "trials": [_with_data(trial) if "data" in trial else trial for trial in stored["trials"]],
    }


def _with_data(holder: Mapping[str, Any]) -> dict[str, Any]:
    data = dict(holder["data"])
    rules = data.pop("rules", 1)
    if data["name"] in _AS_THEY_READ and not data.keys() & {"numbering", "read_by"}:
        added = _AS_THEY_READ[data["name"]]
        data |= {"read_by": _RELEASES[rules], "parameters": added | data["parameters"], "decided": list(added)}
    return {**holder, "data": data}
