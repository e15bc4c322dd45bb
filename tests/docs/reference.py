"""Writes docs/api.md from the docstrings: `make reference`. A test fails if the page is out of date."""

import dataclasses
import importlib
import inspect
import re
import textwrap
from pathlib import Path

from study.analysis.selection import Selection
from study.analysis.status import StudyStatus
from study.api.comparison import Comparison
from study.api.diagnosis import Diagnosis
from study.api.export import Export
from study.api.predictions import ByClass
from study.api.reproduction import Reproduction
from study.checks.estimate import Estimate
from study.core.plan import Rule
from study.execution.rerun import Rerun
from study.planning.preview import Preview
from study.scheduling.jobs import Job

PAGE = Path(__file__).parents[2] / "docs" / "api.md"
MODULES = ("study", "criteria", "criteria.assessment", "criteria.collapse", "criteria.testing", "search_spaces")
RESULTS = {
    "plan()": Preview,
    "plan().estimate": Estimate,
    "reproduce()": Reproduction,
    "submit()": Job,
    "compare()": Comparison,
    "doctor()": Diagnosis,
    "Study.status()": StudyStatus,
    "Study.select()": Selection,
    "Study.select().rule": Rule,
    "Study.classes()": ByClass,
    "Study.rerun()": Rerun,
    "Study.export()": Export,
}
_TOP = """# API reference

Every public name, from its docstring. [Commands and Python](commands.md#python) has an example, and
[criteria](criteria.md) describes the built-in criteria. To change this page, edit the docstring and run
`make reference`.
"""
_SECTION = re.compile(r"^(\w+):\n((?:    .*\n?)+)", re.MULTILINE)


def entries():
    """By section, each entry's heading and object. A name that two modules export stands under the first."""
    sections, seen = {}, set()
    for module in map(importlib.import_module, MODULES):
        exported = [(f"{module.__name__}.{name}", getattr(module, name)) for name in module.__all__]
        sections[f"`{module.__name__}`"] = [
            entry for path, value in exported if value not in seen for entry in _with_members(path, value)
        ]
        seen |= {value for _, value in exported}
        if module.__name__ == "study":
            results = [entry for call, cls in RESULTS.items() for entry in _with_members(call, cls, made_by_user=False)]
            sections["What `study` returns"] = results
    return sections


def render():
    parts = [_TOP]
    for section, found in entries().items():
        parts.append(f"## {section}\n")
        parts += [f"{heading}\n\n{_markdown(value.__doc__ or '')}\n" for heading, value in found]
    return "\n".join(parts)


def _with_members(path, value, made_by_user=True):
    is_result = inspect.isclass(value) and (dataclasses.is_dataclass(value) or issubclass(value, Exception))
    has_arguments = made_by_user and not is_result and path not in ("study.Study", "criteria.Criterion")
    yield f"### `{path}{_arguments(value) if has_arguments else ''}`", value
    for name, member in vars(value).items() if inspect.isclass(value) else ():
        if not name.startswith("_") and (isinstance(member, property) or inspect.isfunction(member)):
            yield f"#### `.{name}{'' if isinstance(member, property) else _arguments(member)}`", member


def _arguments(function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    plain = [each.replace(annotation=each.empty) for each in parameters]
    return re.sub(r"<function (\w+) at \w+>", r"\1", str(inspect.Signature(plain)))


def _markdown(docstring):
    def converted(section):
        if section[1] in ("Example", "Returns"):
            text = textwrap.dedent(section[2]).strip()
            return f"```pycon\n{text}\n```\n" if section[1] == "Example" else f"Returns: {text}\n"
        items = re.split(r"^    (?=\S)", section[2], flags=re.MULTILINE)[1:]
        lines = [re.sub(r"^([\w*]+): ", r"`\1`: ", " ".join(item.split())) for item in items]
        return f"{section[1]}:\n\n" + "".join(f"- {line}\n" for line in lines)

    return _SECTION.sub(converted, inspect.cleandoc(docstring)).strip()


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
