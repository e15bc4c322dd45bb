"""`--set KEY=VALUE`: changes to a study file, given from outside it."""

import copy
from typing import Any

from search_spaces import paper
from search_spaces.document import Document, Key, StudyFileError
from search_spaces.grids import DISTRIBUTIONS, GENERATORS
from search_spaces.parser import parse
from search_spaces.recipes import is_recipe_key
from search_spaces.schema import NAMED_SECTIONS


def split(assignment: str) -> tuple[str, Any]:
    """The key of `KEY=VALUE`, and its value read as YAML."""
    name, equals, text = assignment.partition("=")
    if not (equals and name.strip() and text.strip()):
        raise StudyFileError(f"--set {assignment}: write KEY=VALUE, as in --set optimizer.lr=0.01")
    return name.strip(), parse(text, f"--set {name}")[0]


def apply(document: Document, name: str, value: Any) -> None:
    """Sets a dotted key, or removes it if `value` is None. A key of the whole study is set in its tasks too."""
    if name.startswith("methods.") and document.data.get("methods") is None:
        document.data["methods"] = {method: {} for method in paper.GRIDS}
    tasks = document.data.get("tasks")
    section = name.partition(".")[0]
    tasks_with_key = [
        index
        for index, task in enumerate(tasks if isinstance(tasks, list) and is_recipe_key(name) else [])
        if isinstance(task, dict) and (name in task or section in task)
    ]
    for index in tasks_with_key:
        _set(document, _parts(document, f"tasks.{index}.{name}"), name, copy.deepcopy(value))
    if not tasks_with_key or section in document.data or (value is not None and len(tasks_with_key) < len(tasks or ())):
        _set(document, _parts(document, name), name, value)


def _set(document: Document, parts: list[str], name: str, value: Any) -> None:
    *parents, last = parts
    container: Any = document.data
    key: Key = ()
    for part in parents:
        step = _key_or_index(container, part, name)
        key = (*key, step)
        child = container[step] if isinstance(container, list) else container.get(step)
        if child is None:
            document.overrides[key] = name  # --set created this section, so errors in it name --set
        if isinstance(child, str) and part in NAMED_SECTIONS:
            child = {"name": child}
        elif child is None or (len(key) == len(parents) and (last in GENERATORS or _is_range(parts))):
            child = {}
        container[step] = child
        container = child
    step = _key_or_index(container, last, name)
    if value is not None:
        container[step] = value
    elif isinstance(container, list) or step in container:
        del container[step]
    else:
        raise StudyFileError(f"--set {name}: null removes a key, but {document.origin} has no {'.'.join(parts)}")
    document.overrides[*key, step] = name


def _parts(document: Document, name: str) -> list[str]:
    """Splits a dotted key. A method's label and the keys inside a method may contain dots, as `optimizer.lr` does."""
    top, _, rest = name.partition(".")
    index, _, inner = rest.partition(".")
    if top == "tasks" and "." in inner and is_recipe_key(inner):
        task = _task(document, index)
        # Keep the key dotted to change one value. A new section in a task would replace the file's whole section.
        if inner in task or inner.partition(".")[0] not in task:
            return [top, index, inner]
    if (top, index) == ("search", "space") and inner:
        return [top, index, *_axis_parts(inner)]
    if top != "methods" or not rest:
        return name.split(".")
    methods = document.data.get("methods")
    labels = [label for label in methods if f"{rest}.".startswith(f"{label}.")] if isinstance(methods, dict) else []
    label = max(labels, key=len, default=rest.partition(".")[0])
    return [top, label, *_axis_parts(rest[len(label) + 1 :])]


def _axis_parts(inner: str) -> list[str]:
    axis, _, word = inner.rpartition(".")
    # In `model.uniform` the word is an argument of a user's model, and no distribution.
    is_generator = word in GENERATORS or (word in DISTRIBUTIONS and axis not in NAMED_SECTIONS)
    return [axis, word] if axis and is_generator else [inner] if inner else []


def _is_range(parts: list[str]) -> bool:
    return len(parts) == 4 and parts[0] in ("methods", "search") and parts[-1] in DISTRIBUTIONS


def _task(document: Document, index: str) -> dict[str, Any]:
    tasks = document.data.get("tasks")
    task = tasks[int(index)] if isinstance(tasks, list) and index.isdecimal() and int(index) < len(tasks) else None
    return task if isinstance(task, dict) else {}


def _key_or_index(container: Any, part: str, name: str) -> Any:
    if isinstance(container, dict):
        return part
    if not isinstance(container, list):
        raise StudyFileError(
            f"--set {name}: the key before {part!r} is the single value {container!r}, so it has no keys inside it: "
            "set that key itself"
        )
    if not part.isdecimal() or int(part) >= len(container):
        raise StudyFileError(f"--set {name}: {part!r} must be a position in a list, from 0 to {len(container) - 1}")
    return int(part)
