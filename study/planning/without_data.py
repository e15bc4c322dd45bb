"""Plans a finished study whose data is gone. The stored plan stands for the data, if only the questions are new."""

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from search_spaces import StudyFileError
from search_spaces.loader import SearchSpace
from search_spaces.parser import parse
from study.core.errors import InputError
from study.core.plan import Plan
from study.core.specification import Plugin
from study.data import built_in
from study.redaction import redacted_file
from study.store.store import Store

_ONLY_MEASURED = ("metrics", "risks", "select", "report", "checkpoint", "resources")


def stand_in(space: SearchSpace, store: Store | None, plugins: Iterable[Plugin]) -> tuple[Plan, str] | None:
    """The stored plan and the path that is gone, if the file trains as that plan does. `plugins` are the file's."""
    with contextlib.suppress(InputError, StudyFileError):  # there is no plan, or a damaged one
        plan = store.plan() if store else None
        if plan is None:
            return None
        before, now = (parse(text, "the study file")[0] or {} for text in (plan.text, redacted_file(space.text)))
        # What a key of `select` would be without its line is decided by the data.
        if _trained(before) != _trained(now) or {*(before.get("select") or ())} - {*(now.get("select") or ())}:
            return None
        read = (setting.specification.data for setting in plan.settings)
        gone = [d.path for d in read if d.path and d.name not in built_in.READERS and not Path(d.path).exists()]
        is_unedited = {plugin.revision for plugin in plugins} <= {plugin.revision for plugin in plan.plugins}
        return (plan, gone[0]) if gone and is_unedited else None
    return None


def _trained(keys: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if key not in _ONLY_MEASURED}
