"""What methods, metrics, settings and files are called. CSV files keep the study's own spellings."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from study.core import splits
from study.core.columns import MetricColumn
from study.core.plan import Setting
from study.core.records import exception_line
from study.core.specification import digest
from study.redaction import redacted
from study.reporting import formats
from study.reporting.report import numerals

_METHODS = {
    "plain ERM": "Plain ERM",
    "cvar": "CVaR",
    "dro": "DRO",
    "doro": "DORO",
    "group_dro": "GroupDRO",
    "irm": "IRM",
    "vrex": "V-REx",
    "flooding": "Flooding",
    "softad": "SoftAD",
    "tilted": "Tilted",
    "mixup": "Mixup",
    "and_mask": "AND-mask",
    "prospect": "Prospect",
    **{name: name.upper() for name in ("jtt", "dfr", "eiil", "arl", "coral", "dann", "iga", "lsvrg")},
}
_ROLES = {splits.TRAIN: "Training", splits.VAL: "Validation", splits.TEST: "Test"}
_GREEK = {"alpha": "α", "beta": "β", "gamma": "γ", "theta": "θ", "tau": "τ"}
_LONGEST_CAUSE, _MOST_NAMED = 160, 6
_PORTABLE = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)$)[a-z0-9][a-z0-9_-]{0,39}")


def methods(labels: Sequence[str], baselines: Collection[str]) -> dict[str, str]:
    """The papers' spelling of a method, unless the study has another method of that name."""
    spelled = {label: _METHODS.get(label, label) for label in labels}
    if len(plain := set(baselines)) == 1:  # the name that the sentences and the figures have for it
        spelled[plain.pop()] = _METHODS["plain ERM"]
    return {label: formats.printable(label if title in labels else title) for label, title in spelled.items()}


def metric(column: MetricColumn) -> str:
    """As it starts a sentence: `test_acc` is "Test accuracy"."""
    if column.split is None:
        return capitalized(column.metric.title)
    role = splits.role(column.split)
    return f"{_ROLES[role]}{column.split.removeprefix(role).replace('_', ' ')} {column.metric.title}"


def capitalized(words: str) -> str:
    """Unlike `str.capitalize`, it keeps the capitals of RMSE."""
    return words[:1].upper() + words[1:]


def in_sentence(column: MetricColumn) -> str:
    name = metric(column)
    return name[0].lower() + name[1:]


def as_object(column: MetricColumn) -> str:
    """What a method raises or lowers: "the worst group's accuracy"."""
    if column.split is None or splits.role(column.split) != splits.TEST:
        return f"the {in_sentence(column)}"
    title = re.sub(r"^worst-group ", "worst group's ", re.sub(r"^worst-class ", "worst class's ", column.metric.title))
    if column.split != splits.TEST:
        return f"the {title} on {column.split}"
    return f"the {title}" if title != column.metric.title else f"the test {title}"


def group(label: object) -> str:
    """A group is stored as `sex=Female, income=>50K`, which reads as "at least". This gives `income: >50K`."""
    return formats.printable(re.sub(r"(^|, )([^=,]+)=", r"\1\2: ", str(label)))


def heading(column: MetricColumn) -> str:
    """A metric with its unit."""
    return metric(column) + unit(column)


def brief_heading(column: MetricColumn) -> str:
    """Where there is little room."""
    return heading(column).replace("Validation", "Val.").replace("accuracy", "acc.").replace("Parameter norm", "Norm")


def unit(column: MetricColumn) -> str:
    return " (%)" if column.metric.percent else ""


def scale(column: MetricColumn) -> float:
    """From the stored value to the one that is shown."""
    return 100.0 if column.metric.percent else 1.0


def parameter(name: str, setting: Setting) -> str:
    if (setting.specification.criterion.name, name) == ("dro", "radius"):
        return "radius ε"
    return _GREEK.get(name, formats.printable(name))


def value(given: Any) -> str:
    if isinstance(given, float):
        return numerals.short(given, 4)
    if isinstance(given, list):
        return f"[{', '.join(map(value, given))}]"
    return formats.printable(given if isinstance(given, str) else json.dumps(given, ensure_ascii=False))


def setting(given: Setting) -> str:
    return ", ".join(f"{parameter(key, given)} = {value(each)}" for key, each in given.values.items())


def as_written(values: Mapping[str, Any]) -> str:
    """A setting in a study file's spelling, with every digit."""
    return ", ".join(f"{name}={json.dumps(each, ensure_ascii=False)}" for name, each in values.items())


def cause(text: str) -> str:
    """Why a trial failed or diverged, in one short line."""
    line = formats.printable(exception_line(redacted(text)))
    return line if len(line) <= _LONGEST_CAUSE else line[: _LONGEST_CAUSE - 1] + "…"


def file(label: str) -> str:
    """A name that is safe on any file system and in LaTeX, and that no other label has, whatever the case."""
    if _PORTABLE.fullmatch(label):
        return label
    return "-".join([*re.findall(r"[a-z0-9]+", label.lower()[:32]), digest(label, 8)])


def listed(words: Sequence[str], conjunction: str = "and") -> str:
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else "".join(words)


def some(words: Sequence[str], noun: str, conjunction: str = "and") -> str:
    """A long list is only counted."""
    return listed(words, conjunction) if len(words) <= _MOST_NAMED else f"{len(words)} of the {noun}s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
